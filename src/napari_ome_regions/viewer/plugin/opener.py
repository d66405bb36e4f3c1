"""Opening on behalf of napari: for a script at once, and for a drop or a menu in the background."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from napari import current_viewer

from napari_ome_regions.catalog.opening import Opening
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.viewer.caller import find_caller
from napari_ome_regions.viewer.plugin.settings import follow_settings

if TYPE_CHECKING:
    from napari_ome_regions.viewer.layers.build import LayerData

Prepare = Callable[..., Opening]
"""Takes the keyword `cancel`."""

_NOTHING_TO_ADD = [(None,)]


def open_for_napari(sources: Sequence[Prepare], *, is_remote: bool) -> list[Any]:
    """What a reader returns."""

    def prepare_all(cancel: Cancel) -> list[Opening]:
        return [prepare(cancel=cancel) for prepare in sources]

    if current_viewer() is not None and find_caller().is_by_hand:
        from napari_ome_regions.viewer.windows import viewer_in_use

        open_in_background(viewer_in_use(), prepare_all)
        return _NOTHING_TO_ADD
    if is_remote:  # first, so that the other imports run while the server answers
        importlib.import_module("napari_ome_regions.storage.stores.http")
    cancel = Cancel()
    with ThreadPoolExecutor(1) as thread:
        try:
            # The server's answers take longer than importing the rest, and reading the settings.
            pending = thread.submit(prepare_all, cancel)
            if is_remote:
                follow_settings()
            return _without_window(pending.result()) if current_viewer() is None else _with_window(pending)
        finally:
            cancel.cancel()


def _without_window(openings: Sequence[Opening]) -> list[LayerData]:
    from napari_ome_regions.viewer.layers.builder import LayerBuilder

    if unchosen := next((opening for opening in openings if not opening.pyramids), None):
        raise unchosen.choice_error()
    return [layer for opening in openings for layer in LayerBuilder().build(opening)]


def _with_window(pending: Future[list[Opening]]) -> list[Any]:
    from napari_ome_regions.viewer.layers.arrival import Arrival
    from napari_ome_regions.viewer.layers.builder import LayerBuilder
    from napari_ome_regions.viewer.streaming.head_start import start_first_view
    from napari_ome_regions.viewer.windows import open_viewers

    builder = LayerBuilder(current_viewer(), *open_viewers(visible_only=True))
    openings = pending.result()
    if openings:
        start_first_view(current_viewer(), openings[0])
    layers = [layer for opening in openings for layer in builder.build(opening)]
    if not layers:
        _offer_the_rest(openings, current_viewer())
        return _NOTHING_TO_ADD
    Arrival(open_viewers(), openings, layers, functools.partial(_offer_the_rest, openings))
    return layers


def open_in_background(viewer: Any, prepare: Callable[[Cancel], Sequence[Opening]]) -> None:
    from napari_ome_regions.viewer.layers.builder import LayerBuilder
    from napari_ome_regions.viewer.show import add_layers
    from napari_ome_regions.viewer.windows import open_viewers, services_of

    follow_settings()
    builder = LayerBuilder(viewer)

    def work(cancel: Cancel) -> list[tuple[Opening, list[LayerData]]]:
        return [(opening, builder.build(opening, cancel)) for opening in prepare(cancel)]

    def done(results: list[tuple[Opening, list[LayerData]]]) -> None:
        if any(other is viewer for other in open_viewers(visible_only=True)):
            _offer_the_rest([opening for opening, _ in results], viewer)  # first, as its dock narrows the canvas
            for opening, layers in results:
                add_layers(viewer, opening, layers)

    services_of(viewer).openings.start(object(), work, done)


def _offer_the_rest(openings: Sequence[Opening], viewer: Any) -> None:
    if (opening := next((opening for opening in openings if opening.more), None)) and hasattr(viewer, "window"):
        from napari_ome_regions.viewer.docks import open_dock

        dock = open_dock(viewer, "Container")
        dock.browse(opening.container)
        dock.bring_to_front()
