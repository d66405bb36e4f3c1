"""Editing one layer by mouse and keys."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

from napari.utils.notifications import notification_manager
from psygnal import Signal

from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.overlay.actions import Action
from napari_ome_regions.viewer.caller import find_caller
from napari_ome_regions.viewer.editing.brush import PAINTING_MODES, Brush
from napari_ome_regions.viewer.editing.clicks import FILL_BETWEEN, TOOLS, Click, Tool
from napari_ome_regions.viewer.editing.target import ZOOM_IN, Target
from napari_ome_regions.viewer.gui_thread import on_gui_thread
from napari_ome_regions.viewer.tasks import Tasks
from napari_ome_regions.viewer.windows import services_of, viewer_in_use

NEW_ID_KEY = "Shift+N"

_TASK = "edit"
_DRAG_PIXELS = 4


class Editor:
    """Long actions run among `tasks`, one at a time."""

    changed = Signal()
    """The tool, or the history."""
    said = Signal(str, bool)
    """A line for the user, and whether it is an error."""

    def __init__(self, target: Target, tasks: Tasks) -> None:
        self.target, self._tasks = target, tasks
        self.viewer, self.layer, self.edits = target.viewer, target.layer, target.edits
        self.tool: Tool | None = None
        self._clicks: list[Click] = []
        self._refusal = ""
        self._brush = Brush(target, self)
        keys: dict[str, Callable[[], None]] = {tool.key: functools.partial(self.toggle, tool) for tool in TOOLS}
        keys |= {NEW_ID_KEY: self.new_id, "Control+Z": self.undo, "Control+Shift+Z": self.redo, "Escape": self.escape}
        self._keymaps = [(holder, dict(holder.keymap)) for holder in (self.viewer, self.layer)]
        for key, act in keys.items():
            self.viewer.bind_key(key, lambda _, act=act: act(), overwrite=True)
        self.layer.bind_key("M", lambda _: self.new_id(), overwrite=True)  # napari's key for a new label
        self._bound = [
            {key: act for key, act in holder.keymap.items() if old.get(key) is not act} for holder, old in self._keymaps
        ]
        self.viewer.mouse_drag_callbacks.append(self._on_press)
        self.layer.events.mode.connect(self._on_mode)
        self.layer.events.set_data.connect(self._tell)
        self.edits.journal.changed.connect(self._on_edit)
        notification_manager.notification_ready.connect(self._on_notification)
        self._last = self.edits.history

    def close(self) -> None:
        self._tasks.stop(_TASK)
        self._choose(None)
        self._brush.close()
        self.edits.close()
        for (holder, old), bound in zip(self._keymaps, self._bound, strict=True):
            for key in bound:
                holder.bind_key(key, old.get(key), overwrite=True)
        self.viewer.mouse_drag_callbacks.remove(self._on_press)
        self.layer.events.mode.disconnect(self._on_mode)
        self.layer.events.set_data.disconnect(self._tell)
        self.edits.journal.changed.disconnect(self._on_edit)
        notification_manager.notification_ready.disconnect(self._on_notification)
        services_of(self.viewer).status.say("editing", [])

    @property
    def is_busy(self) -> bool:
        return _TASK in self._tasks.running

    @property
    def prompt(self) -> str:
        if self.tool is None:
            return ZOOM_IN if self.layer.mode in PAINTING_MODES and self.layer.data_level else ""
        first = self._clicks[0].id if self._clicks else None
        return f"{self.tool.name}: {self.tool.prompts[len(self._clicks)].format(first)}"

    def toggle(self, tool: Tool) -> None:
        """It stays chosen, for one object after another."""
        self._choose(None if self.tool is tool else tool)

    def put_tool_down(self) -> None:
        self._choose(None)

    def escape(self) -> None:
        self._choose(self.tool if self._clicks else None)

    def _choose(self, tool: Tool | None) -> None:
        self.tool, self._clicks, self._refusal = tool, [], ""
        services_of(self.viewer).has_click_tool = tool is not None
        if tool:
            self.viewer.layers.selection.active = self.layer
            self.layer.mode = "pan_zoom"
            self.layer.bind_key("Escape", lambda _: self.escape(), overwrite=True)
        else:
            self.layer.bind_key("Escape", None, overwrite=True)  # napari's own ends a polygon
        self._tell()
        self.changed.emit()

    def _on_edit(self) -> None:
        if self.edits.history is not self._last:  # and not just the stroke under way
            self._last = self.edits.history
            if threading.current_thread() is threading.main_thread():  # a task has its own say when it ends
                self.said.emit("", False)
            on_gui_thread(lambda: self.changed.emit())

    def _on_mode(self, _: object = None) -> None:
        if self.tool and self.layer.mode != "pan_zoom":
            self._choose(None)
        self._tell()

    def new_id(self) -> None:
        self._at_once(lambda: setattr(self.layer, "selected_label", self.edits.new_id()))

    def _on_notification(self, _: object) -> None:
        """On a pyramid, all that napari's "new" button does is to say that it is not supported."""
        if find_caller().wants_new_label and self.layer is viewer_in_use().layers.selection.active:
            self.new_id()

    def undo(self) -> None:
        self._step(self.edits.undo, "Undone", "There is nothing to undo.")

    def redo(self) -> None:
        self._step(self.edits.redo, "Redone", "There is nothing to redo.")

    def _step(self, step: Callable[[], Action | None], done: str, nothing: str) -> None:
        def work() -> None:
            self._brush.finish()
            self.said.emit(f"{done}: {action}." if (action := step()) else nothing, False)

        self._choose(self.tool)
        self._at_once(work)

    def _at_once(self, work: Callable[[], object]) -> None:
        if self.is_busy:
            self.refuse("Another edit is being worked out. Wait for it, or cancel it.")
            return
        try:
            work()
        except OmeRegionsError as error:
            self.refuse(error)

    def run(self, work: Callable[..., object], done: Callable[[Any], object] = lambda _: None) -> None:
        """In the background. `work` takes the keywords `progress` and `cancel`."""
        self._brush.finish()
        self.said.emit("", False)
        self._at_once(lambda: self._tasks.start(_TASK, lambda task: work(progress=task.report, cancel=task), done))

    def refuse(self, reason: object) -> None:
        """On the canvas too, as that is where the user is looking."""
        self._refusal = str(reason)
        self._tell()
        self.said.emit(self._refusal, True)

    def _tell(self, _: object = None) -> None:
        if self._refusal == ZOOM_IN and not self.layer.data_level:
            self._refusal = ""
        lines = [
            line if len(line) < 80 else f"{line[:78]}…" for line in dict.fromkeys([self.prompt, self._refusal]) if line
        ]
        services_of(self.viewer).status.say("editing", lines, alarm=bool(self._refusal))

    def _on_press(self, _: object, event: Any) -> Iterator[None]:
        start, button = event.pos, event.button
        if self._refusal:
            self._refusal = ""
            self._tell()
        is_drag = False
        yield
        while event.type == "mouse_move":
            is_drag = is_drag or math.dist(event.pos, start) > _DRAG_PIXELS
            yield
        if self.tool and button == 1 and not is_drag:
            self._at_once(lambda: self._on_click(event))

    def _on_click(self, event: Any) -> None:
        assert self.tool
        if not (value := self.target.id_under(event) if self.layer.visible else None):
            self.refuse("That is the background." if value == 0 else f"{self.layer.name} is not shown there.")
            return
        self._clicks.append(self._click(value, event))
        tool, clicks = self.tool, self._clicks
        if len(clicks) < len(tool.prompts):
            self._tell()
            self.changed.emit()
            return
        self._choose(tool)
        options = {"preserve_labels": self.layer.preserve_labels} if tool is FILL_BETWEEN else {}
        act = functools.partial(tool.act, self.edits, *clicks, **options)
        if tool.reads:
            self.run(act)
        else:
            act()

    def _click(self, value: int, event: Any) -> Click:
        voxel = self.target.voxel(self.layer.world_to_data(event.position))
        is_placed = self.viewer.dims.ndisplay == 2 and self.target.holds(voxel)
        factors = dict(
            zip(self.target.origin.grid.axes, self.layer.downsample_factors[self.layer.data_level], strict=True)
        )
        reach = [round(factors.get(axis, 1)) for axis in self.edits.source.grid.axes]
        sliced = [axis for axis in self.target.order()[:-2] if axis in self.edits.source.grid.space]
        return Click(value, voxel if is_placed else None, reach, sliced[-1] if sliced else "")
