"""One resolution of a pyramid."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_ome_regions.arrays.voxels import ArrayVoxels, Voxels
from napari_ome_regions.arrays.whole_numbers import WholeNumbers
from napari_ome_regions.geometry.grid import Grid
from napari_ome_regions.text import format_shape, plain

if TYPE_CHECKING:
    import dask.array as da


class Level:
    """Tuples are in axis order, lengths in µm, and `translation` is the centre of voxel 0."""

    def __init__(
        self, name: str, grid: Grid, voxels: Voxels, image: str | None = None, *, is_changed: bool = False
    ) -> None:
        self.name, self.grid = name, grid
        self.image = image
        """The name of the image, where this is a level of one."""
        self._voxels, self._is_changed = voxels, is_changed
        self._data: da.Array | None = None
        self._first_graph = ""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.grid.shape

    @property
    def scale(self) -> tuple[float, ...]:
        return self.grid.scale

    @property
    def translation(self) -> tuple[float, ...]:
        return self.grid.translation

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.voxels.dtype

    @property
    def data(self) -> da.Array:
        """A lazy dask array. What is assigned into it is part of the level from then on, but never of its source."""
        if self._data is None:
            # dask takes longer to import than `ome-regions ls` takes to run.
            from napari_ome_regions.arrays.lazy import LazyArray, read_now

            data = LazyArray.over(self._voxels, functools.partial(read_now, image=self.image))
            self._first_graph, self._data = data.name, data
        return self._data

    @property
    def _is_assigned_to(self) -> bool:
        return self._data is not None and self._data.name != self._first_graph

    @property
    def is_changed(self) -> bool:
        """Whether something was assigned into `data`, here or in the level that this was made from."""
        return self._is_changed or self._is_assigned_to

    @property
    def voxels(self) -> Voxels:
        return ArrayVoxels(self.data.copy()) if self._is_assigned_to else self._voxels

    def but(self, *, name: str | None = None, grid: Grid | None = None, voxels: Voxels | None = None) -> Level:
        """A level like this one, but for what is given."""
        return Level(
            name or self.name, grid or self.grid, voxels or self.voxels, self.image, is_changed=self.is_changed
        )

    def of_image(self, image: str) -> Level:
        voxels = self.voxels.base if isinstance(self.voxels, WholeNumbers) else self.voxels
        return Level(self.name, self.grid, voxels, image, is_changed=self.is_changed)

    def of_labels(self, labels: str) -> Level:
        voxels = WholeNumbers(self.voxels, labels) if self.dtype.kind == "f" else self.voxels
        return Level(self.name, self.grid, voxels, is_changed=self.is_changed)

    def select(self, ranges: Sequence[range]) -> Level:
        return self.but(grid=self.grid.select(ranges), voxels=self.voxels.view(ranges))

    def on(self, grid: Grid, *, reach: int = 0, outside: int = 0) -> Level:
        """This level on another grid: each voxel takes the value at its centre, or `outside` where there is none."""
        picks = self.grid.indexes_for(grid, reach=reach)
        return self.but(grid=grid, voxels=self.voxels.view(picks, outside=outside))

    def __repr__(self) -> str:
        scale, translation = (tuple(float(f"{v:.10g}") for v in vector) for vector in (self.scale, self.translation))
        return f"<Level {plain(self.name)}: {format_shape(self.shape)} {self.dtype}, {scale=}, {translation=}>"
