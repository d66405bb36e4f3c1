"""A layer as a pyramid again: the voxels that it holds now, where it lies now."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Labels

from napari_ome_regions.arrays.lazy import LazyArray, voxels_of
from napari_ome_regions.errors import TargetError
from napari_ome_regions.formats.fields import Fields
from napari_ome_regions.formats.geometry import PyramidGeometry, StoredAxis, make_geometry
from napari_ome_regions.geometry.grid import Grid
from napari_ome_regions.geometry.region import SPACE, Matrix
from napari_ome_regions.geometry.units import micrometres_per
from napari_ome_regions.pyramids.level import Level
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import Kind, Recipe, Replaced
from napari_ome_regions.viewer.layers.origin import LayerOrigin, provenance_in
from napari_ome_regions.viewer.layers.ours import arrays_of, origin_behind

if TYPE_CHECKING:
    from napari_ome_regions.edits.loaded import AsLoaded

_OPTIONS = ("name", "metadata", "scale", "translate", "rotate", "shear", "units", "axis_labels")


@dataclass(frozen=True, eq=False)
class LayerState:
    """What is known of an image or labels layer. napari gives a writer this much, and not the layer."""

    arrays: list[Any]
    options: dict[str, Any]
    is_labels: bool

    @classmethod
    def of(cls, layer: Any) -> LayerState:
        options = {key: getattr(layer, key) for key in _OPTIONS}
        options |= {"affine": layer.affine.affine_matrix, "rgb": getattr(layer, "rgb", False)}
        return cls(arrays_of(layer), options, isinstance(layer, Labels))

    @property
    def name(self) -> str:
        return str(self.options["name"])

    @property
    def origin(self) -> LayerOrigin | None:
        """Only while it holds the very arrays that we gave it."""
        return origin_behind(self.arrays, self.options.get("metadata", {}))

    @property
    def provenance(self) -> LayerOrigin | None:
        return self.origin or provenance_in(self.options.get("metadata", {}))

    @property
    def as_loaded(self) -> AsLoaded | None:
        """What it held at first, if these are labels that were loaded."""
        before, array = self.provenance.as_loaded if self.provenance else None, self.arrays[0]
        is_alike = before and self.is_labels and isinstance(array, np.ndarray) and before.voxels.shape == array.shape
        return before if is_alike else None

    @property
    def length_unit(self) -> str | None:
        units = self.options.get("units")
        return str(units[-1]) if units and micrometres_per(str(units[-1])) else None


def common_unit(states: Iterable[LayerState]) -> str | None:
    """napari draws a layer that has no unit by its bare numbers, so those are in the unit of the others."""
    return next(filter(None, (state.length_unit for state in states)), None)


def pyramid_of(state: LayerState, unit: str | None = None) -> Pyramid:
    """One layer by itself. `unit` is that of the layers around it."""
    geometry = geometry_of(state, unit)
    origin = state.origin
    pyramid = in_place(origin.own_channel(), geometry) if origin else _from_arrays(state, geometry)
    if state.is_labels != pyramid.is_labels:
        return pyramid.as_kind("labels" if state.is_labels else "image")
    return pyramid


def as_in_layer(state: LayerState, unit: str | None) -> Pyramid:
    """With its axes in the order of the layer's."""
    return _from_arrays(state, geometry_of(state, unit))


def in_place(pyramid: Pyramid, geometry: PyramidGeometry) -> Pyramid:
    """A pyramid where its layer is. Unless that was moved, it keeps its exact numbers."""
    axes = list(pyramid.grid.space)
    now = geometry.grids[0].pick(axes)
    if not pyramid.has_units and all(axis.unit for axis in geometry.axes if axis.kind == "space"):
        pyramid = pyramid.with_voxel_size(list(now.voxel_size.values()))
    if is_same_place(pyramid.grid.pick(axes), now) and np.allclose(
        pyramid.affine or np.eye(4), geometry.affine or np.eye(4)
    ):
        return pyramid
    return pyramid.moved(now.scale, now.translation, geometry.affine)


def is_same_place(a: Grid, b: Grid) -> bool:
    if (a.axes, a.shape) != (b.axes, b.shape):
        return False
    shift = np.subtract(a.translation, b.translation) / a.scale
    return np.allclose(a.scale, b.scale, rtol=1e-9, atol=0) and np.allclose(shift, 0, atol=1e-6)


def geometry_of(state: LayerState, unit: str | None) -> PyramidGeometry:
    options, names = state.options, _axis_names(state)
    ndim = len(names)
    if not np.allclose(options.get("rotate", np.eye(ndim)), np.eye(ndim)) or np.any(options.get("shear", 0)):
        raise TargetError(
            f"{state.name} has a rotate or shear of its own, which cannot be saved. Put it into its affine."
        )
    affine = np.asarray(options.get("affine", np.eye(ndim + 1)))
    axes = [StoredAxis(name, unit=own) for name, own in zip(names, _units(state, names, unit), strict=True)]
    scale = list(options["scale"])
    translation = list(options["translate"] + np.linalg.solve(affine[:-1, :-1], affine[:-1, -1]))
    if options.get("rgb"):
        axes, scale, translation = [*axes, StoredAxis("c")], [*scale, 1.0], [*translation, 0.0]
    geometry = make_geometry(axes, [tuple(state.arrays[0].shape)], [(scale, translation)], Fields(state.name))
    return replace(geometry, affine=_turn(affine, names))


def _axis_names(state: LayerState) -> list[str]:
    ndim, provenance = len(state.options["scale"]), state.provenance
    labels = [str(label) for label in state.options.get("axis_labels") or ()]
    if state.origin is None and {"y", "x"} <= set(labels):
        return labels
    if provenance and ndim <= len(provenance.grid.axes):  # a projection and a split take away the first axis
        return list(provenance.grid.axes[-ndim:])
    return [*(f"axis{n}" for n in range(ndim - 5)), *"tczyx"[-ndim:]]


def _units(state: LayerState, names: list[str], around: str | None) -> list[str]:
    units = [str(unit) for unit in state.options.get("units") or [""] * len(names)]
    provenance = state.provenance
    if state.length_unit or (provenance and not provenance.pyramid.has_units):
        return units
    if provenance and np.isclose(state.options["scale"][-1], provenance.grid.scale[-1]):
        around = "um"  # Split Stack keeps the numbers, and drops their unit
    return [around if around and name in SPACE else unit for name, unit in zip(names, units, strict=True)]


def _turn(affine: Any, names: list[str]) -> Matrix | None:
    numbers = [i for i, name in enumerate(names) if name in SPACE]
    slots = [SPACE.index(names[i]) for i in numbers]
    turn = np.eye(4)
    turn[np.ix_(slots, slots)] = affine[np.ix_(numbers, numbers)]
    return None if np.allclose(turn, np.eye(4)) else tuple(map(tuple, turn.tolist()))


def _from_arrays(state: LayerState, geometry: PyramidGeometry) -> Pyramid:
    """Voxels that are not, or no longer, ours. They keep the meaning of those that they were made from."""
    grid, first, parent = geometry.grids[0], state.arrays[0], state.provenance
    is_changed = isinstance(first, LazyArray) and not first.is_direct
    levels = [
        Level(f"s{n}", grid.resized(array.shape), voxels_of(array), is_changed=is_changed)
        for n, array in enumerate(state.arrays)
    ]
    kind: Kind = "labels" if state.is_labels else "image"
    pyramid = Pyramid(state.name, kind, geometry.axes, tuple(levels), geometry.affine)
    if parent is None:
        return replace(pyramid, recipe=Recipe().then(Replaced(state.name)))
    old = parent.own_channel()
    if grid.voxel_size == parent.grid.voxel_size:
        levels[0] = levels[0].but(name=old.levels[0].name)
    return replace(
        pyramid,
        levels=tuple(levels),
        channels=old.channels if "c" not in grid.axes and len(old.channels) == 1 else (),
        legend=old.legend,
        recipe=replace(old.recipe, source=replace(old.recipe.source, anchor="centre")).then(Replaced(state.name)),
    )
