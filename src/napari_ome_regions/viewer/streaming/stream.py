"""What napari gets when it slices one of our layers. Anyone else who reads `layer.data` gets voxels or an error.

napari has no way to show that a slice is missing: on an error it keeps the previous one. So whatever cannot be
read is drawn as stripes, and the session says why on the canvas.
"""

from __future__ import annotations

import functools
import math
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from napari_ome_regions.arrays.blocks import memory_budget
from napari_ome_regions.arrays.lazy import LazyArray, basic_view, read_now
from napari_ome_regions.arrays.picks import Block, Selection, indexes_of
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Derived, TouchedChunks, Voxels
from napari_ome_regions.errors import ReadError, TooLargeError
from napari_ome_regions.pyramids.contrast import limits_of
from napari_ome_regions.regions.plan import TEXTURE_LIMIT
from napari_ome_regions.storage.chunks.decoded import cache, is_cached
from napari_ome_regions.storage.chunks.fetcher import Claim, Urgency, claim, give_way
from napari_ome_regions.text import format_bytes, format_shape
from napari_ome_regions.viewer.streaming.tiles import cached_boxes

PATIENCE = 0.75
"""Seconds that async slicing waits for a view. Its one thread must get back to newer views, and to closing."""
PATIENCE_AFTER_FAILURE = 0.05
RETRY_SECONDS = 2.0
_MAX_PLANE_VOXELS = 2**27

_gave_up_at = 0.0


@dataclass
class Shortfall:
    """Why the last read of a level was not the whole truth."""

    needs: list[TouchedChunks] = field(default_factory=list)
    failure: BaseException | None = None
    too_wide: bool = False
    nothing_stored: bool = False
    claims: list[Claim] = field(default_factory=list)
    """On the chunks that it still lacks."""
    retries: int = 0
    since: float = field(default_factory=time.monotonic)

    def ask_again(self) -> None:
        held = self.claims
        self.claims = [claim(need.source, need.indexes(), Urgency.VISIBLE) for need in self.needs]
        self.since = time.monotonic()
        for old in held:
            old.release()

    def release(self) -> None:
        claims, self.claims = self.claims, []
        for held in claims:
            held.release()

    def is_mended(self) -> bool:
        """Whether reading again would now give the voxels. Retries after a failure."""
        if self.claims and all(held.done.is_set() and not held.error for held in self.claims):
            return True
        self.failure = next((held.error for held in self.claims if held.error), self.failure)
        finished = all(held.done.is_set() for held in self.claims)
        if self.failure and finished and time.monotonic() - self.since > RETRY_SECONDS * min(2**self.retries, 8):
            self.retries += 1
            self.ask_again()
        return False


class _Drawing(ReadOptions):
    """napari is making a slice."""


class Screen:
    """The levels of one layer. A level with a budget is refused when one view of it would cost more."""

    def __init__(self, name: str, levels: Sequence[Voxels], budgets: Sequence[float], *, is_image: bool) -> None:
        self.name, self.levels, self.budgets, self.is_image = name, levels, budgets, is_image
        self.stripe: tuple[float, float] = (0, 1)
        self.shortfalls: dict[int, Shortfall] = {}
        self.is_watched = False
        """Whether a session is there to explain stripes. Without one, a failure is raised."""
        self.wants_limits = False
        self.found_limits: tuple[float, float] | None = None
        self.on_miss: Callable[[], None] | None = None
        """Starts on the other layers while this one waits. Set by the session, which also redraws what comes late."""

    def arrays(self) -> list[LazyArray]:
        """What the layer holds. Tiles grow to the dask chunks, so those are the stored chunks here."""
        reader = functools.partial(read_now, image=self.name if self.is_image else None)
        return [
            _ScreenArray.over(_OnScreen(self, number), reader, list(map(level.chunk_edges, range(len(level.shape)))))
            for number, level in enumerate(self.levels)
        ]

    def reading(self) -> ReadOptions:
        return _Drawing(Urgency.VISIBLE)

    def _stripes(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Block:
        period = max(2, max(shape) // 40)
        diagonal = sum(np.ix_(*(np.arange(size, dtype=np.int16) for size in shape)))
        return np.asarray(np.array(self.stripe).astype(dtype)[np.asarray(diagonal) // period % 2])

    def show(self, number: int, selection: Selection, reading: ReadOptions) -> Block:
        global _gave_up_at
        give_way()
        voxels = self.levels[number]
        shape = tuple(map(len, selection))
        needs = list(voxels.touched(selection))
        touched = sum(need.nbytes for need in needs)
        is_volume = sum(size > 1 for size in shape) > 2
        self._check_size(shape, voxels.dtype, is_volume=is_volume and math.prod(shape) > _MAX_PLANE_VOXELS // 64)
        if touched > self.budgets[number] * (16 if is_volume and number == len(self.levels) - 1 else 1):
            self._record(number, Shortfall(too_wide=True))
            return self._stripes(shape, voxels.dtype)

        on_gui_thread = threading.current_thread() is threading.main_thread()
        deadline, now = None, time.monotonic()
        if self.on_miss and touched <= cache.limit // 2:
            if any(shortfall.failure for shortfall in self.shortfalls.values()):
                deadline = now + PATIENCE_AFTER_FAILURE
            elif now - _gave_up_at < 0.1:  # the reads of one slice wait only once between them
                deadline = now
            elif not on_gui_thread:
                deadline = now + PATIENCE
        shortfall, failure = Shortfall(needs), None
        if deadline:
            shortfall.ask_again()  # keeps the requests alive past the deadline
            for held in shortfall.claims:
                held.done.wait(max(0, deadline - time.monotonic()))
                failure = failure or held.error
        if self.on_miss and on_gui_thread and any(need.missing() for need in needs):
            self.on_miss()
        result = None
        if not deadline or not any(need.missing() for need in needs):
            try:
                result = voxels.read_result(selection, reading)
            except ReadError as error:
                if not self.is_watched:
                    raise
                failure = error
        if result is None:
            previous = self.shortfalls.get(number)
            shortfall.failure = failure or (previous.failure if previous else None)
            self._record(number, shortfall)
            _gave_up_at = time.monotonic()
            coarse = None if shortfall.failure else self._from_coarser_level(number, selection)
            block = self._stripes(shape, voxels.dtype) if coarse is None else coarse
            for box in cached_boxes(voxels, selection):
                block[box] = voxels.read([pick[part] for pick, part in zip(selection, box, strict=True)], reading)
            return block
        block = result.block
        shortfall.release()
        self._record(number, Shortfall(nothing_stored=True) if self.is_image and result.nothing_stored else None)
        if self.wants_limits and not self.found_limits and not result.nothing_stored:
            self.found_limits = limits_of(block, voxels.fill)
        return block

    def _record(self, number: int, shortfall: Shortfall | None) -> None:
        """napari holds one tile, and a thumbnail from the coarsest level."""
        coarsest = len(self.levels) - 1
        kept = {n: old for n, old in self.shortfalls.items() if (n == coarsest) != (number == coarsest)}
        dropped = [old for n, old in self.shortfalls.items() if n not in kept]
        self.shortfalls = kept | ({number: shortfall} if shortfall else {})
        for old in dropped:
            old.release()

    def pause(self) -> None:
        """Stop fetching for a layer that is hidden or gone."""
        for shortfall in list(self.shortfalls.values()):
            shortfall.release()

    def forget(self) -> None:
        self.pause()
        self.shortfalls = {}

    def _check_size(self, shape: tuple[int, ...], dtype: np.dtype[Any], *, is_volume: bool) -> None:
        nbytes = math.prod(shape) * dtype.itemsize
        if is_volume:
            too_large = max(shape) > TEXTURE_LIMIT or nbytes > min(memory_budget(), 2**32)
        else:
            too_large = math.prod(shape) > _MAX_PLANE_VOXELS
        if too_large:
            raise TooLargeError(
                f"{self.name} cannot be shown whole at this resolution: that is {format_shape(shape)} voxels "
                f"({format_bytes(nbytes)}). Set its resolution back to auto, and load a part in the Region dock."
            )

    def _from_coarser_level(self, number: int, selection: Selection) -> Block | None:
        """The same view from the finest level that is at hand, until its own chunks have come."""
        shape = self.levels[number].shape
        for voxels in self.levels[number + 1 :]:
            picks = [
                (2 * indexes_of(pick) + 1) * coarse // (2 * fine)
                for pick, coarse, fine in zip(selection, voxels.shape, shape, strict=True)
            ]
            if all(is_cached(need.source, index) for need in voxels.touched(picks) for index in need.indexes()):
                return voxels.read(picks, ReadOptions(Urgency.VISIBLE))
        return None


class _OnScreen(Derived):
    """One level of a Screen."""

    def __init__(self, screen: Screen, number: int) -> None:
        super().__init__(screen.levels[number])
        self.screen, self._number = screen, number

    def __reduce__(self) -> Any:
        return self.base.view, (self.base.whole,)

    def read(self, selection: Selection, reading: ReadOptions) -> Block:
        if isinstance(reading, _Drawing):
            return self.screen.show(self._number, selection, reading)
        return self.base.read(selection, reading)


def _napari_is_slicing() -> bool:
    """Whether the caller's caller is napari, making a slice to draw. Should this miss it, failed reads just raise."""
    module = sys._getframe(2).f_globals.get("__name__", "")
    return bool(module.startswith("napari.layers.") and module.endswith(("slice", "scalar_field")))


class _ScreenArray(LazyArray):
    voxels: _OnScreen

    def __getitem__(self, key: Any) -> Any:
        if self.is_direct and _napari_is_slicing() and (view := basic_view(self.voxels, key)):
            return view.read_all(self.voxels.screen.reading())
        return super().__getitem__(key)

    def __array__(self, dtype: Any = None, copy: bool | None = None, **kwargs: Any) -> Block:
        if self.is_direct and _napari_is_slicing():  # it keeps the coarsest level of a 2D image whole
            return self.voxels.read_all(self.voxels.screen.reading())
        return super().__array__(dtype, copy, **kwargs)
