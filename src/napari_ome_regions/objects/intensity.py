"""The mean and the deviation of an image under each object."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.blocks import blocks_between, grown_edges, regular_edges, stored_edges
from napari_ome_regions.arrays.jobs import Box, Job
from napari_ome_regions.arrays.picks import Block, simplify, take
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.objects.lattice import Lattice
from napari_ome_regions.objects.runs import run_borders
from napari_ome_regions.objects.scanning import read_runs
from napari_ome_regions.objects.tally import RunningTally, Tally, looked_up, merged
from napari_ome_regions.objects.underlay import Underlay, finer_grid, space_grid
from napari_ome_regions.pyramids.pyramid import Pyramid

_BLOCK_VOXELS = 2**22
_VOXELS_AT_ONCE = 2**18

_LOWEST_POWER = -1140
"""Every float is a whole multiple of 2 to this power."""
_DIGITS, _LIMB = 54, 18
"""The bits of a float that count, and of the parts in which they are multiplied, so that no sum leaves 64 bits."""


@dataclass(frozen=True)
class Intensities:
    mean: NDArray[np.float64]
    deviation: NDArray[np.float64]
    lacking: NDArray[np.bool_]
    """Whether the image has no value for some of the object."""
    is_blank: bool
    """Whether nothing at all is stored under the objects."""


def intensities(
    labels: Pyramid, volume: Voxels, image: Pyramid, index: Mapping[str, int], ids: NDArray[Any], job: Job
) -> Intensities:
    """For `ids` of one `volume` of the labels. It advances the job by one."""
    grid = finer_grid(labels, image)
    under = Underlay.of(image, index, labels, grid)
    picks = space_grid(labels).indexes_for(grid, reach=1)
    cells = regular_edges(grid.shape, [64] * len(picks))
    edges = grown_edges(stored_edges(under.voxels.view(under.picks)) if under.picks else cells, _BLOCK_VOXELS)
    running, stored = RunningTally(_no_sums(ids)), set[bool]()

    def collect(_: int, found: tuple[Tally, set[bool]]) -> None:
        running.add(found[0])
        stored.update(found[1])

    job.feed(_Sampler(volume, picks, labels.legend.unknown, under), list(blocks_between(edges)), 1, collect)
    sums = looked_up(running.total(), ids)
    scale = 1 if _is_narrow(image.dtype) else 2**-_LOWEST_POWER
    rows = zip(sums["count"].tolist(), sums["total"].tolist(), sums["squares"].tolist(), strict=True)
    moments = np.array([_moments(*row, scale) for row in rows], float).reshape(-1, 2)
    return Intensities(moments[:, 0], moments[:, 1], sums["lacking"] > 0, stored == {False})


def _moments(count: int, total: int, squares: int, scale: int) -> tuple[float, float]:
    if not count:
        return math.nan, math.nan
    return total / (count * scale), math.isqrt((count * squares - total**2) << 128) / ((count * scale) << 64)


@dataclass(frozen=True)
class _Sampler:
    labels: Voxels
    picks: tuple[NDArray[np.intp], ...]
    unknown: int | None
    image: Underlay

    def __call__(self, box: Box, options: ReadOptions) -> tuple[Tally, set[bool]]:
        stored: set[bool] = set()
        found = self._objects_in(box, options)
        if found is None:
            return _no_sums(np.empty(0, self.labels.dtype)), stored
        box, ids = found
        noting = ReadOptions(options.urgency, options.cancel, lambda _, is_stored: stored.add(is_stored))
        values, covered = self.image.read(box, noting)
        if values.dtype.kind == "f":
            covered = np.isfinite(values) if covered is None else np.isfinite(values) & covered
        running, step = RunningTally(), max(1, _VOXELS_AT_ONCE * len(ids) // ids.size)
        for part in (slice(start, start + step) for start in range(0, len(ids), step)):
            options.cancel.check()
            running.add(_sums(ids[part], values[part], None if covered is None else covered[part]))
        return running.total(), stored

    def _objects_in(self, box: Box, options: ReadOptions) -> tuple[Box, Block] | None:
        """The part of `box` around its objects, and the labels there. The image is read nowhere else."""
        picks = [along[span.start : span.stop] for along, span in zip(self.picks, box, strict=True)]
        own = (range(1), *(range(pick[0], pick[-1] + 1) for pick in picks))[-3:]
        lattice = Lattice((1, *self.labels.shape)[-3:], ())
        runs = read_runs(self.labels, lattice, own, options)
        runs = runs if self.unknown is None else runs.take(runs.ids != self.unknown)
        if not runs.size:
            return None
        z, y, x = lattice.place(runs.starts)
        lows, stops = (z.min(), y.min(), x.min()), (z.max() + 1, y.max() + 1, (x + runs.lengths).max())
        shape = tuple(stop - low for low, stop in zip(lows, stops, strict=True))
        firsts = np.ravel_multi_index((z - lows[0], y - lows[1], x - lows[2]), shape)
        borders = np.stack([firsts, firsts + runs.lengths], axis=1).reshape(-1)
        values = np.zeros(len(borders) + 1, runs.ids.dtype)
        values[1::2] = runs.ids
        block = np.repeat(values, np.diff(borders, prepend=0, append=math.prod(shape))).reshape(shape[-len(box) :])
        around, inner = [], []
        for pick, span, low, stop in zip(picks, box, lows[-len(box) :], stops[-len(box) :], strict=True):
            kept = slice(*np.searchsorted(pick, [low, stop]).tolist())
            around.append(span[kept])
            inner.append(simplify(pick[kept] - low))
        return (tuple(around), take(block, inner)) if all(around) else None


def _is_narrow(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu" and dtype.itemsize <= 2


def _no_sums(ids: NDArray[Any]) -> Tally:
    none = np.zeros(0, np.int64)
    return {"id": ids[:0], "count": none, "lacking": none, "total": none.astype(object), "squares": none.astype(object)}


def _sums(ids: Block, values: Block, covered: Block | None) -> Tally:
    """Totals are Python's integers, which neither round nor overflow."""
    ids = np.ascontiguousarray(ids)
    borders = run_borders(ids)
    lengths, owners = np.diff(borders), ids.reshape(-1)[borders[:-1]]
    is_object = ids != 0
    lengths, owners = lengths[owners != 0], owners[owners != 0]
    firsts, values = np.cumsum(lengths) - lengths, values[is_object]
    counts = lengths
    if covered is not None:
        counts = np.add.reduceat(covered[is_object].astype(np.int64), firsts)
        values = np.where(covered[is_object], values, values.dtype.type(0))
    rows = {"id": owners, "count": counts, "lacking": lengths - counts}
    if _is_narrow(values.dtype):
        wide = values.astype(np.int64)
        sums = merged(
            [rows | {"total": np.add.reduceat(wide, firsts), "squares": np.add.reduceat(wide * wide, firsts)}]
        )
        return sums | {name: sums[name].astype(object) for name in ("total", "squares")}
    sums = merged([rows])
    return sums | _exact_sums(np.repeat(np.searchsorted(sums["id"], owners), lengths), values, len(sums["id"]))


def _exact_sums(rows: NDArray[np.intp], values: Block, count: int) -> Tally:
    """Floats add up differently in another order. Their digits, added for each power of 2, do not."""
    fractions, powers = np.frexp(values.astype(float))
    digits = np.ldexp(fractions, _DIGITS).astype(np.int64)
    groups, members = np.unique(rows * 4096 + (powers - _DIGITS - _LOWEST_POWER), return_inverse=True)
    limbs = [digits & (2**_LIMB - 1), (digits >> _LIMB) & (2**_LIMB - 1), digits >> 2 * _LIMB]

    def added(terms: NDArray[np.int64], place: int) -> NDArray[np.object_]:
        sums = np.zeros(len(groups), np.int64)
        np.add.at(sums, members, terms)
        return np.asarray(sums.astype(object) << place * _LIMB)

    shifts = (groups % 4096).astype(object)
    total = sum(added(limb, i) for i, limb in enumerate(limbs))
    squares = sum(added(limbs[i] * limbs[j] * (1 + (i < j)), i + j) for j in range(3) for i in range(j + 1))
    firsts = np.searchsorted(groups // 4096, np.arange(count))
    return {
        "total": np.add.reduceat(total << shifts, firsts),
        "squares": np.add.reduceat(squares << 2 * shifts, firsts),
    }
