"""From a coarse level of an object to the finest that a number of triangles allows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_ome_regions.arrays.jobs import Progress
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.errors import TooLargeError
from napari_ome_regions.objects.following import Follower
from napari_ome_regions.objects.meshes.marching import count_triangles
from napari_ome_regions.objects.meshes.surface import Found, most_triangles
from napari_ome_regions.objects.runs import Runs, box_of
from napari_ome_regions.pyramids.pyramid import Pyramid

_FIRST_LOOK = 30_000
"""The triangles at which to aim while an object is still a few voxels."""
_EXCESS = 8
"""A level is given up when the object has this many times the budget in it."""


@dataclass(frozen=True)
class Refinement:
    """One object, followed at ever finer levels."""

    labels: Pyramid
    id: int
    starts: Mapping[int, Sequence[int]] | None
    """For each level a voxel of the object. Without them, pieces of the id count also if they are not joined."""
    budget: int | None
    options: ReadOptions
    progress: Progress

    def steps(self, levels: Iterable[int], known: Found | None = None, *, is_complete: bool = False) -> Iterator[Found]:
        """The object at some of `levels`, from coarse to fine. The last may have more triangles than the budget.

        `known` is where to begin: a part of the object or, with `is_complete`, all of it at a coarser level.
        A level says what the next will cost, but only as a guess: thin parts vanish in it, and neighbours merge.
        So the first level that is over the budget is followed too, and taken if it shows more of the object.
        """
        left, last, given_up = sorted(levels), known if is_complete else None, None
        while left:
            level = self._next_level(left, last) if last else left[-1]
            limit = self.budget * _EXCESS if self.budget and last else most_triangles()
            found, is_whole = self._follow(level, last or known, limit)
            if not is_whole:
                if last is None:
                    raise TooLargeError(f"Id {self.id} of {self.labels.name} is too large to follow. Choose a region.")
                left, given_up = [number for number in left if number > level], found
            elif not len(found.runs):  # levels need not agree
                left.remove(level)
            elif self.budget is None or _triangles(found.runs) <= self.budget:
                left, last = [number for number in left if number < level], found
                yield last
            elif last is None or self._reaches_beyond(last, found):
                left, last = [], found
                yield last
            else:
                left = [number for number in left if number > level]
        if last and given_up and self._reaches_beyond(last, given_up):
            yield replace(last, may_go_on=True)

    def _next_level(self, left: Sequence[int], last: Found) -> int:
        """Triangles are taken to grow as the number of voxel sides on the same surface."""
        count, own = _triangles(last.runs), self.labels.levels[last.level].scale
        ratios = [np.divide(own, self.labels.levels[number].scale) for number in left]
        guesses = [count * float(np.mean(ratio * np.roll(ratio, 1))) for ratio in ratios]
        aim = min(_FIRST_LOOK if guesses[-1] < _FIRST_LOOK / 4 else math.inf, self.budget or math.inf)
        return next((number for number, guess in zip(left, guesses, strict=True) if guess <= aim), left[-1])

    def _follow(self, level: int, known: Found | None, limit: int) -> tuple[Found, bool]:
        """What was found before it had `limit` triangles, and whether that is all."""
        voxels = self.labels.levels[level].voxels
        follower = Follower(voxels, self.id, self.starts[level] if self.starts else None, self.options)
        if known:
            follower.expect(self._carried(known, level))
        counted = 0
        while not follower.is_done:
            follower.advance()
            self.progress(follower.share)
            if not follower.is_done and follower.block_count > 1.25 * counted:
                counted = follower.block_count
                if _triangles(follower.runs()) > limit:
                    break
        return Found(self.id, level, follower.runs()), follower.is_done

    def _carried(self, known: Found, level: int) -> Runs:
        """Runs through the middles of the known voxels, at another level."""
        old, new = (self.labels.levels[number].grid for number in (known.level, level))
        z, y, x = new.indexes_for(old, reach=max(new.shape))
        runs = known.runs
        return np.stack([z[runs[:, 0]], y[runs[:, 1]], x[runs[:, 2]], x[runs[:, 3] - 1] + 1], axis=1)

    def _reaches_beyond(self, coarse: Found, fine: Found) -> bool:
        """Whether the finer leaves the box of the coarser, by more than the size of its voxels explains."""
        box, other = (self.labels.levels[item.level].grid.select(box_of(item.runs)).region for item in (coarse, fine))
        return box.grow(2 * max(self.labels.levels[coarse.level].scale)).intersect(other) != other


def _triangles(runs: Runs) -> int:
    return int(count_triangles([runs])[0])
