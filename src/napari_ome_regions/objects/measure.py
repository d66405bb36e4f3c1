"""A table of the objects in labels: their size and place, and on request their shape and what lies under them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.blocks import Edges, block_edges
from napari_ome_regions.arrays.jobs import Job, Progress
from napari_ome_regions.arrays.reading import nothing_stored
from napari_ome_regions.arrays.unchanged import sources_unchanged
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.errors import RegionError
from napari_ome_regions.export.parts import upright
from napari_ome_regions.export.stages import stage_of
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.geometry.registration import level_for
from napari_ome_regions.objects.intensity import intensities
from napari_ome_regions.objects.intercepts import Lines, lines_for
from napari_ome_regions.objects.masked import Mask, overlaps
from napari_ome_regions.objects.scanning import TooManyRunsError
from napari_ome_regions.objects.shape import shape_columns
from napari_ome_regions.objects.skeletons.tracing import skeleton_columns
from napari_ome_regions.objects.survey import survey
from napari_ome_regions.objects.table import Table
from napari_ome_regions.objects.tally import AXES, Tally, by_axis, looked_up
from napari_ome_regions.objects.totals import Totals
from napari_ome_regions.objects.underlay import (
    Underlay,
    indexes_under,
    level_under,
    space_grid,
    volume_at,
    world_matrix,
)
from napari_ome_regions.pyramids.placement import fit_to
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.regions.pairing import is_annotation
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import plain

_BLOCK_BYTES = 2**26
"""Large, so that many chunks are on their way at once."""
_BLOCK_VOXELS = 2**23
"""For the passes that need more room for each voxel."""
_MOST_RUNS = 2**21

_Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True, repr=False)
class Measurements(Table):
    """A table with one row per id."""

    unknown_voxels: int
    all_totals: tuple[Totals, ...] = ()
    """One for each time point and channel."""
    notices: tuple[str, ...] = ()
    under: tuple[Pyramid, ...] = ()
    """The image and the mask, as they were read."""

    @property
    def sources(self) -> Sequence[Pyramid]:
        return self.part, *self.under

    @property
    def totals(self) -> Totals:
        if len(self.all_totals) != 1:
            raise RegionError(f"{self.part.name} has totals for each time point or channel. They are in `all_totals`.")
        return self.all_totals[0]

    def __str__(self) -> str:
        return (
            f"{len(self)} {'id' if len(self) == 1 else 'ids'} in {plain(self.part.name)} at level {plain(self.level)} "
            f"({self.part.describe_voxel()}); {self.unknown_voxels} unknown voxels left out."
        )

    def __repr__(self) -> str:
        return f"<Measurements: {self}>"


def measure(
    labels: Pyramid,
    region: Region | None = None,
    level: int | str = 0,
    *,
    shape: bool = False,
    skeleton: bool = False,
    image: Pyramid | None = None,
    image_level: int | str | None = None,
    mask: Pyramid | None = None,
    mask_ids: Iterable[int] | None = None,
    scheduler: Any = None,
    progress: Progress | None = None,
    cancel: Cancel | None = None,
) -> Measurements:
    """Measure the voxels that `region` touches. Each time point and channel has rows of its own.

    `shape` adds surface, sphericity and axes; `skeleton` length, branches and radius; `image` its mean and deviation.
    The image is read at level 0 if the labels are, and else at their voxel size, unless `image_level` is given.
    Totals refer to the region, or to a `mask`: its values `mask_ids`, or else all but 0.
    """
    labels = labels.as_kind(labels.kind if labels.is_labels else "labels")
    if image is not None and not image.is_labels:
        labels, mask = fit_to(labels, image), mask and fit_to(mask, image)
    if not labels.has_units:
        raise RegionError(f"{labels.name} has no voxel size, so it cannot be measured in µm. Give a voxel size first.")
    part = upright(labels.crop(region, level))
    if image is not None:
        if image_level is None:
            image_level = _level_like(image, part) if labels.level_number(level) else 0
        image = level_under(image, image_level, part)
    if mask is not None:
        mask = level_under(mask, _level_like(mask, part), part)
    request = _Request(part, shape, skeleton, image, mask, _checked_ids(mask, mask_ids))
    job = Job(progress, cancel or Cancel(), scheduler, total=len(request.places) * request.passes)
    under = tuple(item for item in (image, mask) if item)
    with sources_unchanged([item.levels[0].voxels for item in (part, *under)], job.cancel):
        found = [_Volume(request, place, job).measure() for place in request.places]
    notices = [notice for item in found for notice in item.notices]
    if image is not None:
        notices.insert(0, f"{image.name} was read at level {image.levels[0].name} ({image.describe_voxel()}).")
    return Measurements(
        {name: np.concatenate([item.columns[name] for item in found]) for name in found[0].columns},
        part,
        sum(item.unknown_voxels for item in found),
        tuple(item.totals for item in found),
        tuple(dict.fromkeys(notices)),
        under,
    )


def _level_like(other: Pyramid, part: Pyramid) -> int:
    return level_for([level.grid for level in other.levels], part.grid)


def _checked_ids(mask: Pyramid | None, ids: Iterable[int] | None) -> tuple[int, ...] | None:
    if mask is not None and mask.dtype.kind not in "iu":
        raise RegionError(f"{mask.name} holds {mask.dtype} values, so it is no mask. Threshold it first.")
    if ids is None:
        return None
    if mask is None:
        raise RegionError("There are ids for a mask, but no mask. Give that too.")
    ids, limits = tuple(map(int, ids)), np.iinfo(mask.dtype)
    for value in ids:
        if not limits.min <= value <= limits.max:
            raise RegionError(f"{mask.name} holds {mask.dtype} values, so it cannot have the id {value}.")
    return ids


@dataclass(frozen=True)
class _Request:
    part: Pyramid
    shape: bool
    skeleton: bool
    image: Pyramid | None
    mask: Pyramid | None
    mask_ids: tuple[int, ...] | None

    @property
    def places(self) -> list[dict[str, int]]:
        """The index of each time point and channel, along the axes that have several."""
        grid = self.part.grid
        sizes = {axis: n for axis, n in zip(grid.axes, grid.shape, strict=True) if axis not in grid.space and n > 1}
        return [dict(zip(sizes, at, strict=True)) for at in np.ndindex(*sizes.values())]

    @property
    def passes(self) -> int:
        """How often a volume is gone through. Counting them finds the axes that do not agree, before any work."""
        images, masks = (
            len(indexes_under(other, self.part, self.places[0])) if other else 0 for other in (self.image, self.mask)
        )
        if self.mask and masks > 1:
            raise RegionError(f"{self.mask.name} has time points or channels that {self.part.name} lacks. Give one.")
        return 1 + self.skeleton + images + masks


@dataclass(frozen=True)
class _Found:
    columns: _Columns
    unknown_voxels: int
    totals: Totals
    notices: Sequence[str]


class _Volume:
    """The measuring of one time point and channel."""

    def __init__(self, request: _Request, place: dict[str, int], job: Job) -> None:
        self._request, self._part, self._place, self._job = request, request.part, place, job
        self._voxels, self._grid = volume_at(request.part, place), space_grid(request.part)
        self._edges = _edges_of(self._voxels, _BLOCK_VOXELS)
        self._matrix = world_matrix(request.part, self._grid)
        self._voxel = self._matrix[:-1, :-1]
        self._voxel_volume = abs(float(np.linalg.det(self._voxel)))
        self._notices: list[str] = []

    def measure(self) -> _Found:
        request, unknown = self._request, self._part.legend.unknown
        lines = lines_for(self._voxel) if request.shape or request.skeleton else None
        found = self._survey(lines)
        is_known = found["id"] != unknown if unknown is not None else np.ones(len(found["id"]), bool)
        tally = found if is_known.all() else {name: column[is_known] for name, column in found.items()}
        unknown_voxels = int(found["voxels"][~is_known].sum())
        columns = self._size_and_place(tally)
        if lines and request.shape:
            columns |= shape_columns(tally, lines, self._voxel)
        if lines and request.skeleton:
            columns |= skeleton_columns(self._voxels, self._edges, tally, lines, self._voxel, self._job)
        if request.image:
            columns |= self._intensities(request.image, tally["id"])
        inside = judged = tally["voxels"]
        reference = math.prod(self._grid.shape) - unknown_voxels
        if request.mask:
            shared, reference = overlaps(self._voxels, self._edges, self._mask(request.mask), self._job)
            rows = looked_up(shared, found["id"])
            reference -= int(rows["inside"][~is_known].sum())
            inside, judged = rows["inside"][is_known], judged - rows["unjudged"][is_known]
            columns["share_in_mask"] = np.divide(inside, judged, out=np.full(len(inside), np.nan), where=judged > 0)
        surface = columns.get("surface_um2", columns.get("perimeter_um"))
        totals = Totals(
            place=self._place,
            dimensions=len(self._voxel),
            count=len(inside),
            cut_off=int(columns["touches_edge"].sum()),
            volume=int(tally["voxels"].sum()) * self._voxel_volume,
            surface=None if surface is None else float(surface.sum()),
            mask=request.mask.name if request.mask else None,
            reference=reference * self._voxel_volume,
            inside=int(inside.sum()) * self._voxel_volume,
            count_inside=int(((2 * inside >= judged) & (inside > 0)).sum()),
        )
        return _Found(columns, unknown_voxels, totals, self._notices)

    def _survey(self, lines: Lines | None) -> Tally:
        unknown, large = self._part.legend.unknown, _edges_of(self._voxels, 4 * _BLOCK_VOXELS)
        progress = stage_of(self._job, 1)
        first, second = (Job(progress, self._job.cancel, self._job.scheduler) for _ in range(2))
        try:
            return survey(self._voxels, large, unknown, lines, first, _MOST_RUNS)
        except TooManyRunsError:  # noise has a run for each voxel, so it starts again in blocks that can hold those
            self._edges = _edges_of(self._voxels, min(_BLOCK_VOXELS, _MOST_RUNS))
            return survey(self._voxels, self._edges, unknown, lines, second, math.inf)

    def _size_and_place(self, tally: Tally) -> _Columns:
        ids, counts, axes = tally["id"], tally["voxels"], self._grid.axes
        sums, lows, highs = (by_axis(tally, name, AXES[-len(axes) :]) for name in ("sum", "low", "high"))
        centroids, middles = (
            at @ self._voxel.T + self._matrix[:-1, -1] for at in (sums / counts[:, None], (lows + highs) / 2)
        )
        halves = (highs + 1 - lows) / 2 @ np.abs(self._voxel).T
        columns = {
            "id": ids,
            "class": np.array([self._part.legend.name_of(value) for value in ids.tolist()], object),
            "voxels": counts,
            "volume_um3" if len(axes) == 3 else "area_um2": counts * self._voxel_volume,
            **{axis: np.full(len(ids), index) for axis, index in self._place.items()},
        }
        for name, values in (("centroid", centroids), ("min", middles - halves), ("max", middles + halves)):
            columns |= {f"{name}_{axis}_um": values[:, n] for n, axis in enumerate(axes)}
        at_edge = ((lows == 0) | (highs == np.subtract(self._grid.shape, 1))).any(axis=1)
        columns["touches_edge"] = at_edge | (tally["beside"] > 0)
        columns["level"] = np.full(len(ids), self._part.levels[0].name, object)
        return columns

    def _intensities(self, image: Pyramid, ids: NDArray[Any]) -> _Columns:
        columns: _Columns = {}
        for suffix, index in indexes_under(image, self._part, self._place).items():
            found = intensities(self._part, self._voxels, image, index, ids, self._job)
            columns |= {f"mean_intensity{suffix}": found.mean, f"std_intensity{suffix}": found.deviation}
            if found.is_blank:
                self._notices.append(f"{nothing_stored(image.name)} The intensities are those of its fill value.")
            if found.lacking.any():
                self._notices.append(f"{image.name} has no values for parts of some objects. Those parts are left out.")
        return columns

    def _mask(self, mask: Pyramid) -> Mask:
        (index,) = indexes_under(mask, self._part, self._place).values()
        under = Underlay.of(mask, index, self._part, self._grid)
        return Mask(under, self._request.mask_ids, mask.legend.unknown, is_annotation(mask.legend))


def _edges_of(volume: Voxels, voxels: int) -> Edges:
    """Along three axes, also for a plane."""
    edges = block_edges(volume, min(_BLOCK_BYTES, voxels * volume.dtype.itemsize))
    return [[0, 1], *edges][-3:]
