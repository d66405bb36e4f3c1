"""What cutting a region takes and gives, worked out without I/O. The dock, `--dry-run` and the exporter share it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from napari_ome_regions.arrays.blocks import memory_budget
from napari_ome_regions.arrays.jobs import Job, Progress
from napari_ome_regions.arrays.reading import ReadOptions, nothing_stored
from napari_ome_regions.errors import RegionError, TooLargeError
from napari_ome_regions.geometry.grid import SNAP
from napari_ome_regions.geometry.region import Region, Span
from napari_ome_regions.geometry.registration import level_for
from napari_ome_regions.geometry.units import format_lengths
from napari_ome_regions.pyramids.placement import fit_to, lies_on, register, turned_alike
from napari_ome_regions.pyramids.pyramid import ROTATED, Pyramid
from napari_ome_regions.regions.pairing import on_grids_of
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import format_bytes, format_shape

TEXTURE_LIMIT = 2048
"""The longest side that napari can show in 3D on common graphics cards."""


@dataclass(frozen=True)
class CropPlan:
    source: Pyramid
    labels: tuple[Pyramid, ...]
    """As they were given, before the cut."""
    region: Region
    level: int
    ranges: tuple[range, ...]
    """The voxels taken from that level."""
    parts: tuple[Pyramid, ...]
    """The source and then its labels, cut and lazy, each from the chosen level down."""
    overshoot: dict[str, Span]
    """Per axis, how far whole voxels reach beyond the region, below and above."""
    clipped: dict[str, Span]
    """Per axis, how much of the region lies outside the volume, below and above."""
    notices: tuple[str, ...]

    @property
    def covered(self) -> Region:
        return self.parts[0].region

    @property
    def memory_bytes(self) -> int:
        return sum(part.levels[0].voxels.nbytes for part in self.parts)

    @property
    def download_bytes(self) -> int:
        """The chunks touched, at their uncompressed size, which is all that is known without reading them."""
        return sum(part.levels[0].voxels.touched_bytes for part in self.parts)

    @property
    def fits_memory(self) -> bool:
        return self.memory_bytes <= memory_budget()

    @property
    def fits_3d(self) -> bool:
        return all(max(part.grid.space_shape) <= TEXTURE_LIMIT for part in self.parts)

    @property
    def row(self) -> str:
        """`s1 · 10.48 × 8 × 8 nm · 49 × 139 × 139 · 0.9 MB`"""
        part = self.parts[0]
        size = format_bytes(self.memory_bytes)
        return f"{part.levels[0].name} · {part.describe_voxel()} · {format_shape(part.grid.shape)} · {size}"

    def refusal(self, others: Sequence[CropPlan]) -> str | None:
        """Why this is too large to load, if it is, naming one of `others` that is not."""
        if self.fits_memory:
            return None
        fitting = next((other for other in others if other.fits_memory), None)
        advice = f"Level {fitting.row} fits." if fitting else "No level fits; choose a smaller region."
        sizes = format_bytes(self.memory_bytes), format_bytes(memory_budget())
        return f"This needs {sizes[0]} of memory, and at most {sizes[1]} may be used. {advice}"

    def label_level(self, labels: Pyramid) -> int:
        return _own_level(labels, self.parts[0], self.level)

    def summary(self) -> list[str]:
        lines = [f"Covers {self.covered.describe(self.source.unit)}."]
        for title, amounts in (("Overshoot", self.overshoot), ("Clipped", self.clipped)):
            listed = [
                f"{axis} {format_lengths(pair).replace(' × ', ' and ')}" for axis, pair in amounts.items() if any(pair)
            ]
            if listed:
                lines.append(f"{title} (below and above): {', '.join(listed)}.")
        sizes = format_bytes(self.download_bytes), format_bytes(self.memory_bytes)
        return [*lines, f"Download: at most {sizes[0]}. Memory: {sizes[1]}.", *self.notices]

    def __str__(self) -> str:
        return "\n".join([self.row, *self.summary()])

    def __repr__(self) -> str:
        return f"<CropPlan {self}>"


def plan_crop(
    source: Pyramid,
    region: Region | None = None,
    level: int | str = 0,
    labels: Sequence[Pyramid] = (),
    *,
    labels_on_image_grid: bool = True,
) -> CropPlan:
    """Cut `source` and `labels` by one region. Labels come with the source's shape, or else on their own grid."""
    region, number = region or Region(), source.level_number(level)
    part = source.crop(region, number)
    parts, notices = [part], [ROTATED] if source.affine and region.spans else []
    for item in labels:
        item = fit_to(item, source)
        if (fit := register(item, source)).relation == "apart":
            raise RegionError(f"{item.name} does not lie on {source.name}. {fit.reason}")
        inside = lies_on(item, part)
        if labels_on_image_grid and turned_alike(item, source):
            parts.append(on_grids_of(item, part))
        elif inside:
            parts.append(item.crop(part.region if item.has_units else None, _own_level(item, part, number)))
        if not inside:
            notices.append(f"{item.name} has no voxels in this region.")
    overshoot, clipped = {}, {}
    for axis, (low, high) in region.spans.items():
        if axis in part.grid.space:
            first, last = part.region.spans[axis]
            least = SNAP * part.grid.voxel_size[axis]
            below, above = (gap if abs(gap) > least else 0.0 for gap in (low - first, last - high))
            overshoot[axis], clipped[axis] = (
                (max(0.0, below), max(0.0, above)),
                (max(0.0, -below), max(0.0, -above)),
            )
    ranges = source.levels[number].grid.ranges(source.on_grids(region))
    return CropPlan(source, tuple(labels), region, number, ranges, tuple(parts), overshoot, clipped, tuple(notices))


def _own_level(labels: Pyramid, part: Pyramid, level: int) -> int:
    """The label level of the same voxel size. At the image's full resolution, finer labels still come at theirs."""
    number = level_for([item.grid for item in labels.levels], part.grid) if level else 0
    # A level that rounds down stops short of the far edge, where a finer one still has labels.
    while number and labels.in_world(labels.levels[number].grid.region).intersect(part.region) is None:
        number -= 1
    return number


def plan_each_level(
    source: Pyramid,
    region: Region | None,
    labels: Sequence[Pyramid] = (),
    *,
    labels_on_image_grid: bool = True,
) -> list[CropPlan]:
    """A plan for every level that the region reaches."""
    levels = range(len(source.crop(region).levels))
    return [plan_crop(source, region, n, labels, labels_on_image_grid=labels_on_image_grid) for n in levels]


def finest_that_fits(plans: Sequence[CropPlan]) -> CropPlan:
    """The first plan that fits in memory and can be shown in 3D, or else the last."""
    return next((plan for plan in plans if plan.fits_memory and plan.fits_3d), plans[-1])


def load(plan: CropPlan, *, progress: Progress | None = None, cancel: Cancel | None = None) -> list[Pyramid]:
    """Read the plan's parts into memory, at the chosen level. A failed read fails it all."""
    if not plan.fits_memory:
        raise TooLargeError(plan.refusal(plan_each_level(plan.source, plan.region)))
    job = Job(progress, cancel or Cancel(), total=plan.download_bytes)
    loaded = []
    options = ReadOptions(cancel=job.cancel, on_chunk=lambda nbytes, _: job.advance(nbytes))
    for part in plan.parts:
        voxels = part.levels[0].voxels
        result = voxels.read_result(voxels.whole, options)
        if result.nothing_stored and not part.is_labels:
            part = part.noting("nothing-stored", nothing_stored(part.name))
        loaded.append(part.with_data(result.block))
    return loaded
