"""What napari gets when it slices one of our layers, and whether it has to wait for it.

After a move by code it waits, so that a script sees final pixels. After a move by hand it gets a Tile at once, which
the viewer's Streamer marks on the canvas and has drawn again as chunks arrive. napari has no way to show that a slice
is missing (on an error it keeps the previous one), so what cannot be read is drawn as stripes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from napari_ome_regions.arrays.blocks import memory_budget
from napari_ome_regions.arrays.picks import Block, Selection
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.errors import CancelledError, ReadError, TooLargeError
from napari_ome_regions.pyramids.contrast import limits_of
from napari_ome_regions.regions.plan import TEXTURE_LIMIT
from napari_ome_regions.storage.chunks.fetcher import Urgency, give_way, pause
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import format_bytes, format_shape
from napari_ome_regions.viewer.caller import Caller
from napari_ome_regions.viewer.layers.origin import LayerOrigin
from napari_ome_regions.viewer.streaming.missing import Missing
from napari_ome_regions.viewer.streaming.tile import Shades, Tile, stripes
from napari_ome_regions.viewer.streaming.watcher import Watcher, start_view

_MAX_PLANE_VOXELS = 2**27


@dataclass(frozen=True)
class StreamLevel:
    voxels: Voxels
    budget: float = math.inf
    """A level that is not stored skips voxels of a finer one, and is refused when a view of it would cost more."""

    @property
    def is_stored(self) -> bool:
        return self.budget == math.inf


@dataclass(frozen=True)
class Drawn:
    """How the last slice fell short of the whole truth, if it did."""

    level: int = 0
    tile: Tile | None = None
    is_too_wide: bool = False
    nothing_stored: bool = False

    @property
    def failure(self) -> BaseException | None:
        return self.tile.failure if self.tile else None


@dataclass(eq=False)
class LayerStream:
    """The levels of one layer. Only the thread on which napari slices writes `view`, `overview` and what follows."""

    name: str
    levels: Sequence[StreamLevel]
    is_image: bool
    shades: Shades
    origin: LayerOrigin | None
    wants_limits: bool = False
    watcher: Watcher | None = None
    """Without one, napari waits for every slice, and a failure is raised."""
    hold: Callable[[Caller], bool] | None = None
    """Says whether the view is not in place yet, so that a slice is not worth reading."""
    view: Drawn = field(default_factory=Drawn)
    overview: Drawn = field(default_factory=Drawn)
    """The whole plane of the coarsest level."""
    draw_count: int = 0
    found_limits: tuple[float, float] | None = None

    @property
    def last_stored(self) -> Voxels:
        return next((level.voxels for level in reversed(self.levels) if level.is_stored), self.levels[0].voxels)

    @property
    def _urgency(self) -> Urgency:
        return self.watcher.urgency if self.watcher else Urgency.VISIBLE

    def with_levels(self, numbers: Iterable[int]) -> LayerStream:
        """A stream for another layer that shows the same voxels."""
        levels = [self.levels[number] for number in numbers]
        origin = self.origin if levels == list(self.levels) else None
        return LayerStream(self.name, levels, self.is_image, self.shades, origin)

    def stop(self) -> None:
        """Stop fetching for a layer that is hidden or gone. Any thread may call it."""
        for drawn in (self.view, self.overview):
            if drawn.tile:
                drawn.tile.release()

    def draw(self, level: int, selection: Selection, caller: Caller) -> Block:
        block, self.view = self._draw(level, selection, caller, self.view, self._urgency)
        if self.wants_limits and not self.found_limits and self.view == Drawn(level) and not self.hold:
            self.found_limits = limits_of(block, self.levels[level].voxels.fill)
        return block

    def draw_thumbnail(self, selection: Selection, caller: Caller) -> Block:
        """Nobody waits for a thumbnail, and a side canvas shows none."""
        if self.watcher and self.watcher.is_secondary:
            return np.zeros(tuple(map(len, selection)), self.levels[-1].voxels.dtype)
        block, self.overview = self._draw(len(self.levels) - 1, selection, caller, self.overview, Urgency.AHEAD)
        return block

    def draw_kept_level(self, caller: Caller) -> Block:
        """napari reads the coarsest level of a 2D pyramid once, and shows that until it gets new data."""
        level = len(self.levels) - 1
        block, self.overview = self._draw(level, self.levels[level].voxels.whole, caller, self.overview, self._urgency)
        return block

    def _draw(
        self, level: int, selection: Selection, caller: Caller, last: Drawn, urgency: Urgency
    ) -> tuple[Block, Drawn]:
        voxels, shape = self.levels[level].voxels, tuple(map(len, selection))
        if self.hold and self.hold(caller):
            return np.zeros(shape, voxels.dtype), Drawn(level)
        self.draw_count += 1
        self._refuse_huge(shape, voxels.dtype.itemsize)
        if self._is_too_wide(level, selection):
            block, drawn = stripes(shape, voxels.dtype, self.shades), Drawn(level, is_too_wide=True)
        elif self.watcher is None:
            block, drawn = self._read(level, selection, Cancel())
        else:
            block, drawn = self._stream(level, selection, caller, last.tile, urgency, self.watcher)
        if last.tile and last.tile is not drawn.tile:
            last.tile.release()  # only now, so that what both want stays on its way
        return block, drawn

    def _read(self, level: int, selection: Selection, cancel: Cancel) -> tuple[Block, Drawn]:
        result = self.levels[level].voxels.read_result(selection, ReadOptions(self._urgency, cancel))
        return result.block, Drawn(level, nothing_stored=self.is_image and result.nothing_stored)

    def _stream(
        self, level: int, selection: Selection, caller: Caller, last: Tile | None, urgency: Urgency, watcher: Watcher
    ) -> tuple[Block, Drawn]:
        missing = Missing.of(self.levels[level].voxels.touched(selection))
        if not missing:
            give_way()
        must_wait = bool(missing) and urgency.is_on_screen and not start_view(watcher, caller)
        failure = last.failure if last else None
        # Once a source fails, not even a script waits half a minute at every step to see it fail again.
        if not missing or (must_wait and not failure):
            try:
                return self._read(level, selection, watcher.interrupt)
            except CancelledError:
                pass
            except ReadError as error:
                failure = error
        if last and last.is_of(level, selection):
            return self._draw_tile(last, failure)
        tile = Tile([item.voxels for item in self.levels], level, selection, self.shades, urgency, missing)
        if urgency == Urgency.VISIBLE:
            if missing.is_local and last is None:  # it may be quick enough to need no stand-in
                tile.wait(watcher.deadline)
            else:
                pause()
        return self._draw_tile(tile, failure)

    def _draw_tile(self, tile: Tile, failure: BaseException | None) -> tuple[Block, Drawn]:
        tile.failure = failure
        block = tile.draw()
        if tile.gaps:
            return block, Drawn(tile.level, tile)
        tile.release()
        return block, Drawn(tile.level, nothing_stored=self.is_image and tile.nothing_stored)

    def _is_too_wide(self, level: int, selection: Selection) -> bool:
        if self.levels[level].is_stored:
            return False
        is_overview_in_3d = level == len(self.levels) - 1 and sum(len(pick) > 1 for pick in selection) > 2
        cost = sum(chunks.nbytes for chunks in self.levels[level].voxels.touched(selection))
        return cost > self.levels[level].budget * (16 if is_overview_in_3d else 1)

    def _refuse_huge(self, shape: tuple[int, ...], itemsize: int) -> None:
        count = math.prod(shape)
        if sum(size > 1 for size in shape) > 2 and count > _MAX_PLANE_VOXELS // 64:
            too_large = max(shape) > TEXTURE_LIMIT or count * itemsize > min(memory_budget(), 2**32)
        else:
            too_large = count > _MAX_PLANE_VOXELS
        if too_large:
            raise TooLargeError(
                f"{self.name} cannot be shown whole at this resolution: that is {format_shape(shape)} voxels "
                f"({format_bytes(count * itemsize)}). Set its resolution back to auto, and load a region."
            )
