"""The Edit dock while editing: the tools, and the history."""

from __future__ import annotations

from qtpy.QtCore import QModelIndex, Qt, QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QGridLayout, QPushButton, QVBoxLayout, QWidget
from superqt import QElidingLabel

from napari_ome_regions.text import plain, without_markup
from napari_ome_regions.viewer.editing.clicks import TOOLS
from napari_ome_regions.viewer.editing.editor import NEW_ID_KEY, Editor
from napari_ome_regions.widgets.base import row
from napari_ome_regions.widgets.edit.history import History

_CHOSEN = "QPushButton:checked { background: #0d6fc4; color: white }"


def _button(text: str, key: str, tooltip: str) -> QPushButton:
    """It takes no focus, so keys go on to reach the canvas."""
    return QPushButton(text, toolTip=f"{tooltip} ({key})" if key else tooltip, focusPolicy=Qt.FocusPolicy.NoFocus)


class Tools(QWidget):
    def __init__(self, editor: Editor) -> None:
        super().__init__()
        self._editor, folder = editor, editor.edits.folder
        self.folder = QElidingLabel(plain(folder), toolTip=f"Each edit is saved at once, in {without_markup(folder)}")
        self.folder.setTextFormat(Qt.TextFormat.PlainText)
        self.folder.setElideMode(Qt.TextElideMode.ElideLeft)
        self.folder.setStyleSheet("padding: 0")  # which it does not reckon with
        self.buttons = {tool.name: _button(tool.name, tool.key, tool.tooltip) for tool in TOOLS}
        for tool, button in zip(TOOLS, self.buttons.values(), strict=True):
            button.setCheckable(True)
            button.setStyleSheet(_CHOSEN)
            button.clicked.connect(lambda _=False, tool=tool: editor.toggle(tool))
        for text, key, tooltip, act in (
            ("New id", NEW_ID_KEY, "Paint a new object, with an id that the whole volume does not have", editor.new_id),
            ("Undo", "Ctrl+Z", "Take back the last edit of any kind", editor.undo),
            ("Redo", "Ctrl+Shift+Z", "Make it again", editor.redo),
            ("Folder", "", "Show the folder of these edits, to move or send it", self._show_folder),
        ):
            self.buttons[text] = _button(text, key, tooltip)
            self.buttons[text].clicked.connect(lambda _=False, act=act: act())
        self.save_button = _button("Save…", "", "Write the whole corrected segmentation. The Region dock saves a part")
        self.done_button = _button("Done", "", "Stop editing. All edits are on the disk already")
        self.history = History()

        grid = QGridLayout()
        grid.setSpacing(4)
        for number, button in enumerate(self.buttons.values()):
            grid.addWidget(button, *divmod(number, 3))
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        layout.addWidget(self.folder)
        layout.addLayout(grid)
        layout.addWidget(row(self.save_button, self.done_button))
        layout.addWidget(self.history, 1)
        self.history.clicked.connect(self._go_to)
        editor.changed.connect(self.follow)
        self.follow()

    def follow(self) -> None:
        editor, journal = self._editor, self._editor.edits.journal
        for tool in TOOLS:
            self.buttons[tool.name].setChecked(editor.tool is tool)
        self.buttons["Undo"].setEnabled(bool(journal.state.actions))
        self.buttons["Redo"].setEnabled(bool(journal.undone))
        self.history.show_actions(journal.state.actions, journal.undone)

    def on_visibility(self, is_visible: bool) -> None:
        if not is_visible and self._editor.tool:
            self._editor.put_tool_down()

    def _go_to(self, index: QModelIndex) -> None:
        if voxel := self.history.action_at(index).voxel:
            self._editor.target.look_at(voxel)
        else:
            self._editor.refuse("That edit was made by id, and has no place.")

    def _show_folder(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._editor.edits.folder.parent)))
