"""The two label volumes in one frame, and the blocks of them that are held in memory.

The frame is in µm along the axes of the first volume, from the centre of its voxel 0. Points and indexes have a row
for each axis. Each is worked out from indexes in the whole volume, and without BLAS, whose rounding depends on how many
there are: so a point is the same, to the last bit, in every block.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.jobs import Box
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.errors import RegionError
from napari_ome_regions.export.uniform import is_uniform, sparing
from napari_ome_regions.geometry.grid import SNAP
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.regions.pairing import unknown_value

Points = NDArray[np.float64]
Indexes = NDArray[np.intp]


def mapped(matrix: NDArray[Any], points: NDArray[Any]) -> Points:
    """`matrix @ points`, where a fourth column is a translation."""
    out = np.empty(points.shape)
    for row, factors in zip(out, matrix.tolist(), strict=False):
        row[...] = factors[3] if len(factors) > 3 else 0
        for factor, along in zip(factors, points, strict=False):
            if factor:
                row += factor * along
    return out


def to_world(labels: Pyramid) -> Points:
    """The 4 × 4 matrix from the indexes of a volume's first level to the world."""
    matrix = np.diag([*labels.grid.scale, 1.0])
    matrix[:3, 3] = labels.grid.translation
    matrix = np.array(labels.affine) @ matrix if labels.affine else matrix
    edges = matrix[:3, :3] / np.linalg.norm(matrix[:3, :3], axis=0)
    if not np.allclose(edges.T @ edges, np.eye(3), atol=1e-3):
        raise RegionError(f"{labels.name} is sheared, and contacts need voxels with right angles. Resample it first.")
    return matrix


def frame_of(labels: Pyramid) -> Points:
    """The 4 × 4 matrix from the frame that belongs to a volume to the world."""
    matrix = to_world(labels)
    matrix[:3, :3] /= np.linalg.norm(matrix[:3, :3], axis=0)
    return matrix


class Side:
    """One of the two volumes. Only its voxels in `region` count, but those around them say where its surface is."""

    def __init__(self, labels: Pyramid, frame: Points, region: Box | None = None) -> None:
        self.voxels: Voxels = sparing(labels.levels[0].voxels)
        self.unknown = unknown_value(labels)
        self.region = region or tuple(map(range, self.voxels.shape))
        self.to_frame = np.linalg.solve(frame, to_world(labels))
        self.size: Points = np.linalg.norm(self.to_frame[:3, :3], axis=0)
        self.to_frame[:3, :3][np.abs(self.to_frame[:3, :3]) < 1e-12 * self.size] = 0
        self.from_frame = np.linalg.inv(self.to_frame)

    def voxels_at(self, points: Points) -> Indexes:
        return np.floor(mapped(self.from_frame, points) + (0.5 + SNAP)).astype(np.intp)

    def corners_near(self, other: Side, corners: Box, reach: float) -> Box:
        """Those whose cells come within `reach` µm of the cells at some corners of the other volume."""
        ends = np.array(np.meshgrid(*([span.start - 1, span.stop - 1] for span in corners))).reshape(3, -1)
        at = mapped(self.from_frame, mapped(other.to_frame, ends))
        lows, highs = np.floor(at.min(axis=1) - reach / self.size), np.ceil(at.max(axis=1) + reach / self.size)
        return tuple(
            range(max(int(low), span.start), min(int(high) + 1, span.stop) + 1)
            for low, high, span in zip(lows, highs, self.region, strict=True)
        )

    def read(self, corners: Box, rim: tuple[int, ...], options: ReadOptions) -> Held | None:
        """The voxels around these corners, and `rim` more. None if there is no object among them."""
        wanted = [range(span.start - 1 - more, span.stop + more) for span, more in zip(corners, rim, strict=True)]
        box = [range(max(s.start, 0), min(s.stop, size)) for s, size in zip(wanted, self.voxels.shape, strict=True)]
        block = self.voxels.read(box, options)
        if not (block.flat[0] if is_uniform(block) else block.any()):
            return None
        beyond = [(own.start - span.start, span.stop - own.stop) for own, span in zip(box, wanted, strict=True)]
        if is_uniform(block):
            block = np.broadcast_to(block.flat[0], [len(span) for span in wanted])
        else:
            block = np.ascontiguousarray(np.pad(block, beyond, "edge") if np.any(beyond) else block)
        return Held(self, block, np.array([[span.start] for span in wanted]))


@dataclass(frozen=True)
class Held:
    """A block of a side. Beyond the volume its outermost voxels are repeated, so that the cut is no surface."""

    side: Side
    block: Block
    start: Indexes
    """The index of its first voxel, as a column."""

    @property
    def strides(self) -> Indexes:
        return np.array([self.block[0].size, self.block.shape[2], 1])

    def places(self, voxels: Indexes) -> Indexes:
        """In the flattened block."""
        z, y, x = voxels - self.start
        return np.asarray((z * self.block.shape[1] + y) * self.block.shape[2] + x)

    def values(self, places: Indexes) -> Block:
        if is_uniform(self.block):
            return np.full(places.shape, self.block.flat[0])
        return self.block.reshape(-1).take(places)

    def is_object(self, values: Block) -> NDArray[np.bool_]:
        return np.asarray(values != 0 if self.side.unknown is None else (values != 0) & (values != self.side.unknown))

    def ids_at(self, voxels: Indexes, box: Box) -> Block:
        """0 for a voxel that is unknown, or lies outside the region or `box`."""
        inside = np.ones(voxels.shape[1], bool)
        for at, span, own in zip(voxels, box, self.side.region, strict=True):
            inside &= (at >= max(span.start, own.start)) & (at < min(span.stop, own.stop))
        values = self.values(np.where(inside, self.places(voxels), 0))
        return np.asarray(values * (inside & self.is_object(values)))
