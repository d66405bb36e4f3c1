"""The one look at the call stack: who is asking for voxels, or moving the view.

napari slices a layer through the same `data[...]` as a script does, and moves the view through the same events. Yet
it may be given a stand-in and a script may not, and no public API tells them apart. Whatever is not recognised here
counts as a script, which waits and gets voxels or an error. `tests/test_caller.py` fails when napari moves any of it.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass
from types import FrameType

_PLUGIN = "napari_ome_regions"
_PLUMBING = ("npe2.", "napari.", "vispy.", "superqt.", "magicgui.", "app_model.", "in_n_out.", "psygnal.", "pydantic.")
_OURS = tuple(f"{_PLUGIN}.{room}." for room in ("viewer", "widgets", "edits", "overlay"))
_CALLED_BY_QT = (
    *("napari._qt.", "vispy.app.", "superqt.", "magicgui.backends.", "app_model.backends."),
    *(f"{_PLUGIN}.widgets.", f"{_PLUGIN}.viewer.tasks", f"{_PLUGIN}.viewer.streaming.streamer"),
    *(f"{_PLUGIN}.viewer.planes.", f"{_PLUGIN}.viewer.places.markers", f"{_PLUGIN}.viewer.places.dialog"),
    *(f"{_PLUGIN}.viewer.editing.", f"{_PLUGIN}.viewer.gui_thread"),
)
_EVENT_LOOP = "napari._qt.qt_event_loop"


@dataclass(frozen=True)
class Caller:
    is_slicing: bool
    """The direct caller is napari, making a slice to draw."""
    is_new_layer: bool
    """A layer is being constructed, and so is in no viewer yet."""
    is_by_hand: bool
    """It comes from Qt's events, through no code but napari's and ours."""
    is_painting: bool
    """The canvas is being painted. That is when napari follows the camera, whoever moved it."""
    wants_new_label: bool = False
    """napari's "new label" action is running."""


def find_caller() -> Caller:
    """Who has called the function that calls this."""
    frame: FrameType | None = sys._getframe(1).f_back
    calls: list[tuple[str, str]] = []
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module.startswith(_PLUMBING + _OURS):
            calls.append((module, frame.f_code.co_name))
        elif module.partition(".")[0] not in sys.stdlib_module_names:
            break
        frame = None if module == _EVENT_LOOP else frame.f_back
    if not calls:
        return Caller(is_slicing=False, is_new_layer=False, is_by_hand=False, is_painting=False)
    nearest, outermost = calls[0][0], calls[-1][0]
    return Caller(
        is_slicing=nearest.startswith("napari.layers.") and nearest.endswith(("slice", "scalar_field")),
        is_new_layer=any(module.startswith("napari.layers.") and name == "_post_init" for module, name in calls),
        is_by_hand=outermost.startswith(_CALLED_BY_QT) and not any("screenshot" in name for _, name in calls),
        is_painting=any(name == "on_draw" for _, name in calls),
        wants_new_label=any(
            module.startswith("napari.layers.labels.") and name == "new_label" for module, name in calls
        ),
    )
