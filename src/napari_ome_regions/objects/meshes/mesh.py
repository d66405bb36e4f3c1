"""Meshes of the objects that are asked for: by a point, by their ids, or all in a region."""

from __future__ import annotations

import functools
import operator
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from napari_ome_regions.arrays.jobs import Job, Progress
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.unchanged import sources_unchanged
from napari_ome_regions.errors import RegionError
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.objects.meshes.refining import Refinement
from napari_ome_regions.objects.meshes.searching import finest_with, id_at, scan, search, starts_near
from napari_ome_regions.objects.meshes.stored import StoredMeshes
from napari_ome_regions.objects.meshes.surface import Found, Mesh, meshes_of, triangle_counts, within
from napari_ome_regions.objects.space import Point, space_only
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.chunks.fetcher import Urgency
from napari_ome_regions.storage.loop import Cancel

TRIANGLES = 1_000_000
"""The budget of one object, unless a level is chosen."""

_STORED_AT_ONCE = 8
_READ_WHOLE, _FOR_A_FIRST_LOOK = 2**27, 2**20
"""The most voxels of a level that is read whole: for a result, and to find an object that is then followed."""


def mesh(
    labels: Pyramid,
    ids: Iterable[int] | None = None,
    level: int | str | None = None,
    *,
    region: Region | None = None,
    point: Sequence[float] | None = None,
    index: Mapping[str, int] | None = None,
    triangles: int | None = None,
    smooth: bool = True,
    stored: bool = True,
    progress: Progress | None = None,
    cancel: Cancel | None = None,
) -> dict[int, Mesh]:
    """`mesh(labels, [7, 9])[7].vertices`: closed surfaces in µm, by id. Without ids, those of all objects.

    With `point` (z, y, x in µm), it is the one object that is joined to that point. `region` cuts objects off.
    `index` chooses a time point or channel, as in `{"t": 3}`. Without a level, each object comes at the finest that
    gives it no more than `triangles`.

    Where precomputed labels bring a mesh for an id, or for the id at the point, that is taken, with all its pieces.
    With `stored=False`, a level or `smooth=False`, and for labels that are cut or edited, it is made from the voxels.
    """
    if not labels.has_units:
        raise RegionError(f"{labels.name} has no voxel size, so its meshes cannot be in µm. Give a voxel size first.")
    if triangles is not None and triangles < 100:
        raise RegionError(f"{triangles} triangles are too few for a mesh. Allow at least 100.")
    if point is not None and (ids is not None or len(point) != 3 or not np.isfinite(point).all()):
        raise RegionError("A point is three numbers in µm (z, y, x), and takes the place of ids.")
    number = None if level is None else labels.level_number(level)
    part = labels.as_kind(labels.kind if labels.is_labels else "labels").crop(region, number or 0)
    budget = triangles or (TRIANGLES if level is None else None)
    mesher = Mesher(
        space_only(part, index or {}), None if level is None else 0, budget, smooth, progress, cancel or Cancel()
    )
    wanted = None if ids is None else list(dict.fromkeys(map(operator.index, ids)))
    place = None if point is None else (point[0], point[1], point[2])
    taken = mesher.take_stored(wanted, place) if stored else {}
    if taken and (wanted is None or len(taken) == len(wanted)):
        return taken
    with sources_unchanged([mesher.labels.levels[0].voxels], mesher.cancel):
        if place is not None:
            *_, last = mesher.find_at(place)
            found = [last]
        else:
            found = mesher.find_all() if wanted is None else mesher.find_ids([n for n in wanted if n not in taken])
    made = {item.id: item for item in mesher.meshes(found)} | taken
    return {value: made[value] for value in wanted} if wanted else made


@dataclass
class Mesher:
    """Finds objects, and makes their meshes. The first half of its progress is the finding."""

    labels: Pyramid
    """With only the axes of space."""
    level: int | None = None
    budget: int | None = TRIANGLES
    smooth: bool = True
    progress: Progress | None = None
    cancel: Cancel = field(default_factory=Cancel)
    _share: float = 0

    @functools.cached_property
    def _stored(self) -> StoredMeshes | None:
        return StoredMeshes.of(self.labels, self.cancel) if self.level is None and self.smooth else None

    def stored_steps(self, value: int) -> Iterator[Mesh]:
        """The mesh that the source has for an id, ever finer. Nothing if it has none that fits these labels."""
        self._check([value])
        return self._stored.steps(value, self.budget) if self._stored else iter(())

    def take_stored(self, ids: Sequence[int] | None, point: Point | None) -> dict[int, Mesh]:
        """The finest of those meshes, for the ids or for that at the point."""
        if (ids is None and point is None) or self._stored is None:
            return {}
        ids = [id_at(self.labels, 0, point, self._options)] if point else ids or ()
        taken, stage = {}, self._stage(0, 1)
        threads = ThreadPoolExecutor(_STORED_AT_ONCE)
        try:
            for steps in threads.map(lambda value: deque(self.stored_steps(value), maxlen=1), ids):
                taken.update({item.id: item for item in steps})
                stage(len(taken) / len(ids))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
        return taken

    def find_at(self, point: Point, value: int | None = None, reach: float = 0) -> Iterator[Found]:
        """The object at a point, ever finer. One of a known id may lie up to `reach` µm away."""
        if value is None:
            value = id_at(self.labels, self.level or 0, point, self._options)
        self._check([value])
        starts = starts_near(self.labels, self._levels(len(self.labels.levels)), value, point, reach, self._options)
        if not starts:
            raise RegionError(f"{self.labels.name} has no id {value} at this place. It may have been edited.")
        return Refinement(self.labels, value, starts, self.budget, self._options, self._stage(0, 0.5)).steps(starts)

    def find_near(self, value: int, region: Region) -> Iterator[Found]:
        """The pieces of an id in a region, and all that they lead to beyond it, ever finer."""
        self._check([value])
        first = finest_with(self.labels, _FOR_A_FIRST_LOOK, region)
        (known,) = search(self.labels, self._search_order(first), [value], self._job(0, 0.1), region)
        refinement = Refinement(self.labels, value, None, self.budget, self._options, self._stage(0.1, 0.5))
        return refinement.steps(self._levels(known.level + 1), known)

    def find_ids(self, ids: Sequence[int]) -> list[Found]:
        """A level that is small enough is read whole, and what it holds is followed in the finer ones."""
        if not (ids := list(dict.fromkeys(ids))):
            return []
        self._check(ids)
        order = self._search_order(finest_with(self.labels, _READ_WHOLE))
        found = search(self.labels, order, ids, self._job(0, 0.25))
        for n, known in enumerate(found):
            stage = self._stage(0.25 + 0.25 * n / len(ids), 0.25 + 0.25 * (n + 1) / len(ids))
            refinement = Refinement(self.labels, known.id, None, self.budget, self._options, stage)
            levels = [number for number in self._levels(known.level) if number < known.level]
            found[n] = [known, *refinement.steps(levels, known, is_complete=True)][-1]
        return found

    def find_all(self) -> list[Found]:
        level = finest_with(self.labels, _READ_WHOLE) if self.level is None else self.level
        return list(scan(self.labels, level, None, self._job(0, 0.5)).values())

    def meshes(self, found: Sequence[Found], *, share_budget: bool = False) -> list[Mesh]:
        """Each within the budget, or, with `share_budget`, all of them together."""
        if self.budget is not None and found and share_budget:
            found = within(found, self.labels, self.budget, self.cancel)
        elif self.budget is not None:
            found = [
                item if count <= self.budget else within([item], self.labels, self.budget, self.cancel)[0]
                for item, count in zip(found, triangle_counts(found, self.cancel), strict=True)
            ]
        meshes = meshes_of(found, self.labels, self._job(0.5, 1), smooth=self.smooth)
        self._stage(0, 1)(1)
        return meshes

    @property
    def _options(self) -> ReadOptions:
        """Chunks are kept, as the next object may lie in the same."""
        return ReadOptions(Urgency.PATCH, self.cancel)

    def _levels(self, count: int) -> list[int]:
        return list(range(count)) if self.level is None else [self.level]

    def _search_order(self, first: int) -> list[int]:
        finest = self.level or 0
        return list(range(max(first, finest), finest - 1, -1))

    def _check(self, ids: Iterable[int]) -> None:
        limits = np.iinfo(self.labels.dtype)
        for value in ids:
            if value in (0, self.labels.legend.unknown):
                meaning = "the background" if value == 0 else "unknown voxels"
                raise RegionError(f"In {self.labels.name}, {value} marks {meaning}, and is not an object.")
            if not limits.min <= value <= limits.max:
                raise RegionError(f"{self.labels.name} holds {self.labels.dtype} values, so it has no id {value}.")

    def _job(self, low: float, high: float) -> Job:
        return Job(self._stage(low, high), self.cancel)

    def _stage(self, low: float, high: float) -> Progress:
        """For a part of the work. How far an object goes is not known ahead, but progress never falls."""

        def report(share: float) -> None:
            self._share = max(self._share, low + share * (high - low))
            if self.progress:
                self.progress(self._share)

        return report
