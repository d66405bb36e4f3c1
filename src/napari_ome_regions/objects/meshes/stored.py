"""Meshes that a precomputed segmentation brings along, for labels that are still those that they were made from."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from napari_ome_regions.arrays.chunked import ChunkedVoxels
from napari_ome_regions.arrays.voxels import SelectedVoxels
from napari_ome_regions.catalog.precomputed.chunks import ScaleChunks
from napari_ome_regions.catalog.precomputed.meshes import MeshFolder
from napari_ome_regions.formats.precomputed.meshes import Triangles
from napari_ome_regions.objects.meshes.surface import Mesh, most_triangles
from napari_ome_regions.objects.meshes.welding import joined, thinned, welded
from napari_ome_regions.objects.space import turned
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.loop import Cancel, run

STORED = "stored"
"""Stands in `Mesh.level` for the level that a mesh was made from."""


class StoredMeshes:
    """They follow labels that were moved, scaled, mirrored or turned. Any thread may ask for them."""

    def __init__(self, labels: Pyramid, source: ScaleChunks, picks: Sequence[range], cancel: Cancel) -> None:
        assert source.meshes is not None
        self._labels, self._scale, self._picks, self._cancel = labels, source.scale, picks, cancel
        self._folder = run(MeshFolder.open(source.store, source.meshes, most_triangles()), cancel)

    @classmethod
    def of(cls, labels: Pyramid, cancel: Cancel) -> StoredMeshes | None:
        """None unless level 0 is all of a stored scale, as it is. `labels` has only the axes of space."""
        level = labels.levels[0]
        voxels, picks = level.voxels, list(level.voxels.whole)
        if isinstance(voxels, SelectedVoxels) and voxels.order == (0, 1, 2):
            picks, voxels = list(voxels.picks), voxels.base
        if level.is_changed or not isinstance(voxels, ChunkedVoxels) or not isinstance(voxels.source, ScaleChunks):
            return None
        if voxels.source.meshes is None or voxels.source.scale.channels > 1:
            return None
        ranges = [pick for pick in picks if isinstance(pick, range)]
        is_whole = len(ranges) == 3 and all(
            pick in (range(length), range(length)[::-1]) for pick, length in zip(ranges, voxels.shape, strict=True)
        )
        return cls(labels, voxels.source, ranges, cancel) if is_whole else None

    def steps(self, value: int, budget: int | None) -> Iterator[Mesh]:
        """Ever finer, from the coarsest. Its triangles tell what those of the others will be, from their bytes."""
        left = run(self._folder.details(value), self._cancel) if value >= 0 else []
        most, is_first = budget or math.inf, True
        while left:
            detail = left[-1] if is_first else left[0]
            surface = welded(joined(self._until_cancelled(run(detail.fetch(), self._cancel))))
            count, voxel_size = len(surface.faces), min(self._scale.resolution) * 2**detail.number
            if count > most and is_first:
                surface, cell = thinned(surface, int(most), self._cancel)
                if len(surface.faces):
                    yield self._placed(value, surface, max(voxel_size, cell))
                return
            if not 0 < count <= most:
                left.remove(detail)
                continue
            yield self._placed(value, surface, voxel_size)
            finer = left[: left.index(detail)]
            left, is_first = [item for item in finer if item.nbytes * count <= most * detail.nbytes], False

    def _until_cancelled(self, fragments: Iterable[Triangles]) -> Iterator[Triangles]:
        for fragment in fragments:
            self._cancel.check()
            yield fragment

    def _placed(self, value: int, surface: Triangles, voxel_size: float) -> Mesh:
        """`voxel_size` is about that of its finest features, in the store's nm."""
        labels, grid, scale = self._labels, self._labels.grid, self._scale
        indexes = (surface.vertices[:, ::-1] - scale.first_centre) / scale.resolution
        indexes = (indexes - [pick.start for pick in self._picks]) * [pick.step for pick in self._picks]
        vertices = np.ascontiguousarray(turned(grid.centres(indexes), labels.affine))
        sizes = tuple(
            max(size, size * voxel_size / own) for size, own in zip(grid.scale, scale.resolution, strict=True)
        )
        mesh = Mesh(value, vertices, surface.faces.astype(np.int32), labels, STORED, sizes, 0)
        # Writers differ in which way round their triangles go.
        volume = mesh.volume
        return replace(
            mesh, faces=mesh.faces if volume >= 0 else mesh.faces[:, ::-1].copy(), counted_volume=abs(volume)
        )
