"""Which cut-outs there are, and what they take, worked out without I/O."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from napari_ome_regions.arrays.jobs import Job, Progress
from napari_ome_regions.errors import RegionError
from napari_ome_regions.export.target import folder_names
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.regions.plan import CropPlan, plan_crop
from napari_ome_regions.storage.chunks.source import Index
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import format_bytes, plain

FACTS = ("name", "id", "site", "id_a", "id_b", "class", "t", "c")
"""The columns of a table that say what a row is, and go into the index."""

_COUNTED_CHUNKS = 2**16


@dataclass(frozen=True)
class Cutout:
    name: str
    """Its file's name is made from this."""
    region: Region | Mapping[str, float]
    """A box, or a point in µm, which the margin makes one."""
    facts: Mapping[str, str] = field(default_factory=dict)
    """Further columns of the index."""
    labels: tuple[Pyramid, ...] = ()
    """Labels for this one alone."""

    def grown(self, margin: float) -> Region:
        if isinstance(self.region, Region):
            return self.region.grow(margin)
        if margin <= 0:
            raise RegionError("It is a point, so it needs a margin.")
        return Region(**{axis: (at - margin, at + margin) for axis, at in self.region.items()})


def name_for(facts: Mapping[str, str], number: int) -> str:
    """By what a row is rather than by its `number`, so that sorting a table renames nothing."""
    keys = [f"{key}{facts[key]}" for key in ("id", "site") if facts.get(key)]
    stem = facts.get("name") or next(iter(keys), f"row{number}")
    return stem + "".join(f"_{axis}{facts[axis]}" for axis in "tc" if facts.get(axis))


@dataclass(frozen=True, repr=False)
class CutoutPlan:
    cutouts: tuple[Cutout, ...]
    stems: tuple[str, ...]
    """The names of their files, without an ending."""
    plans: tuple[CropPlan, ...]

    def __len__(self) -> int:
        return len(self.plans)

    @property
    def voxel_bytes(self) -> int:
        """All cut-outs at the chosen level, uncompressed."""
        return sum(plan.memory_bytes for plan in self.plans)

    @functools.cached_property
    def download_bytes(self) -> int:
        """The chunks that they touch at that level, uncompressed. One that several share counts once."""
        seen: dict[str, set[Index]] = {}
        total = 0
        for voxels in (part.levels[0].voxels for plan in self.plans for part in plan.parts):
            for chunks in voxels.touched(voxels.whole):
                count = math.prod(map(len, chunks.along))
                if count <= _COUNTED_CHUNKS:  # what a vast cut-out shares is too much work to find
                    known = seen.setdefault(chunks.source.token, set())
                    new = set(chunks.indexes()) - known
                    known |= new
                    count = len(new)
                total += count * chunks.source.nbytes
        return total

    def __str__(self) -> str:
        part = self.plans[0].parts[0]
        return (
            f"{len(self):,} {'cut-out' if len(self) == 1 else 'cut-outs'} at level {plain(part.levels[0].name)} "
            f"({part.describe_voxel()}): {format_bytes(self.voxel_bytes)} uncompressed. "
            f"Download for that level: at most {format_bytes(self.download_bytes)}."
        )

    def __repr__(self) -> str:
        return f"<CutoutPlan {self}>"


def plan_cutouts(
    source: Pyramid,
    cutouts: Iterable[Cutout],
    level: int | str = 0,
    labels: Sequence[Pyramid] = (),
    margin: float = 0.0,
    *,
    progress: Progress | None = None,
    cancel: Cancel | None = None,
) -> CutoutPlan:
    """Cut `source` and `labels` around each cut-out, with `margin` µm more on every side."""
    cutouts, plans, number = tuple(cutouts), [], source.level_number(level)
    if not cutouts:
        raise RegionError("There is nothing to cut out. Give at least one row.")
    job = Job(progress, cancel or Cancel(), total=len(cutouts))
    for cutout in cutouts:
        job.cancel.check()
        job.advance(1)
        try:
            region = cutout.grown(margin)
            for axis in source.grid.space.keys() - region.spans.keys():
                if source.grid.shape[source.grid.space[axis]] > 1:
                    raise RegionError(
                        f"It has no place along {axis}. Add min_{axis}_um and max_{axis}_um, or {axis}_um."
                    )
            plans.append(plan_crop(source, region, number, [*cutout.labels, *labels]))
        except RegionError as error:
            raise RegionError(f"{cutout.name}: {error}") from None
    return CutoutPlan(cutouts, tuple(folder_names(cutout.name for cutout in cutouts)), tuple(plans))
