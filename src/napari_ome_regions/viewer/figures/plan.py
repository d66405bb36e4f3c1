"""What a figure will show, taken down at one moment, so that the user can go on browsing while it is made."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from napari_ome_regions.arrays.blocks import memory_budget
from napari_ome_regions.arrays.jobs import Job
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.arrays.reading import ReadOptions, nothing_stored
from napari_ome_regions.errors import RegionError, TooLargeError
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.chunks.fetcher import Urgency
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import format_bytes
from napari_ome_regions.viewer.canvases import SliceState
from napari_ome_regions.viewer.figures.parts import DrawnPart, VoxelPart, voxel_part
from napari_ome_regions.viewer.layers.origin import provenance_in
from napari_ome_regions.viewer.layers.ours import has_voxels
from napari_ome_regions.viewer.navigation.world import length_of, unwrapped, world_unit

SMALLEST_SIDE, LARGEST_SIDE = 64, 8192
_LARGEST_IN_PERSPECTIVE = 4096


def figure_height(viewer: Any, width: int) -> int:
    """With which it has the shape of the canvas."""
    rows, columns = viewer.canvas.viewbox_size(viewer.layers)
    return max(1, round(width * float(rows) / max(columns, 1)))


@dataclass(frozen=True, eq=False)
class FigurePlan:
    width: int
    height: int
    pixel_size: float
    """In µm, or in pixels of the image if it has no unit."""
    has_units: bool
    parts: Sequence[DrawnPart | VoxelPart]
    slice: SliceState
    order: tuple[int, ...]
    ndisplay: int
    camera: dict[str, Any]
    background: Any
    pyramids: Sequence[Pyramid]

    @classmethod
    def of(cls, viewer: Any, width: int, height: int | None = None) -> FigurePlan:
        """As wide a view as the canvas has, around the same middle."""
        viewer = unwrapped(viewer)
        dims, camera, height = viewer.dims, viewer.scene.camera, height or figure_height(viewer, width)
        largest = _LARGEST_IN_PERSPECTIVE if dims.ndisplay == 3 and camera.perspective else LARGEST_SIDE
        if not SMALLEST_SIDE <= min(width, height) <= max(width, height) <= largest:
            raise RegionError(
                f"A figure of {width} × {height} pixels cannot be made. Each side takes {SMALLEST_SIDE} to {largest}."
            )
        if viewer.canvas.grid.enabled:
            raise RegionError("A figure shows the layers on top of each other. Switch napari's grid mode off first.")
        enlargement = width / viewer.canvas.size[1]
        pixel, box = 1 / (camera.zoom * enlargement), {}
        if dims.ndisplay == 2:
            sides = zip(dims.displayed, camera.center[-2:], (height, width), strict=True)
            box = {i - dims.ndim: (at - side * pixel / 2, at + side * pixel / 2) for i, at, side in sides}
        found = (
            voxel_part(viewer, layer, box, pixel) if has_voxels(layer) else DrawnPart.of(viewer, layer, enlargement)
            for layer in viewer.layers
            if layer.visible
        )
        if not (parts := [part for part in found if part]):
            raise RegionError("The view shows no layer, so there is nothing to make a figure of.")
        units = viewer.layers.extent.units
        return cls(
            width,
            height,
            pixel * world_unit(viewer).micrometres,
            bool(units and length_of(units[-1])),
            parts,
            SliceState.of(viewer),
            tuple(i - dims.ndim for i in dims.order),
            dims.ndisplay,
            {name: getattr(camera, name) for name in ("orientation", "angles", "perspective", "center")},
            viewer.canvas.background_color,
            [origin.pyramid for layer in viewer.layers if (origin := provenance_in(layer.metadata))],
        )

    @property
    def voxel_parts(self) -> list[VoxelPart]:
        return [part for part in self.parts if isinstance(part, VoxelPart)]

    def sharpened(self, cancel: Cancel) -> FigurePlan:
        """On any thread, as is `read`."""
        parts = [part.sharpened(cancel) if isinstance(part, DrawnPart) else part for part in self.parts]
        return replace(self, parts=parts)

    def read(self, job: Job, share: float) -> tuple[dict[VoxelPart, Block], list[str]]:
        """The voxels, and a sentence for each image of which none is stored. That is `share` of the job."""
        needed = sum(part.voxels.nbytes for part in self.voxel_parts) + 8 * self.width * self.height
        if needed > memory_budget():
            sizes = format_bytes(needed), format_bytes(memory_budget())
            raise TooLargeError(
                f"This figure needs {sizes[0]} of memory, and at most {sizes[1]} may be used. Make it smaller."
            )
        total = max(1, sum(part.voxels.touched_bytes for part in self.voxel_parts))
        # Like a side plane, it needs only the start of each chunk, and leaves the link to the main view.
        options = ReadOptions(Urgency.BESIDE, job.cancel, lambda nbytes, _: job.advance(share * nbytes / total))
        blocks, notices = {}, []
        for part in self.voxel_parts:
            result = part.voxels.read_result(part.voxels.whole, options)
            blocks[part] = np.asarray(result.block)
            if result.nothing_stored and part.kind == "image":
                notices.append(nothing_stored(part.options["name"]))
        return blocks, notices
