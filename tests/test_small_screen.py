"""The Container and Views docks on a screen of 1366 × 768."""

import pytest
import stores
from gui import open_in, settle, tick
from qtpy.QtWidgets import QAbstractButton, QAbstractScrollArea

from napari_ome_regions.formats.places import Place, View
from napari_ome_regions.viewer.docks import open_dock
from napari_ome_regions.viewer.places.collection import places_of
from napari_ome_regions.widgets.parts import Notes

WINDOW = 1366, 700
"""Less a title bar and a task bar."""


def buttons(dock):
    shown = (button for button in dock.findChildren(QAbstractButton) if button.isVisible() and button.text())
    return {button: button.mapTo(dock.window(), button.rect().topLeft()) for button in shown}


@pytest.mark.parametrize(("name", "theme"), [("Container", "dark"), ("Views", "light")])
def test_a_dock_fits_and_no_button_moves_when_its_text_grows(qtbot, viewer, cell, name, theme):
    viewer.theme = theme
    open_in(qtbot, viewer, cell)
    picker = open_dock(viewer, "Container")
    dock = open_dock(viewer, name)
    viewer.window.resize(*WINDOW)
    dock.status.say("One line.")
    settle(qtbot, viewer)
    before = buttons(dock)
    assert not dock.findChild(Notes).verticalScrollBar().isVisible()

    tick(qtbot, picker.tree, picker.tree.rows[f"{stores.CROPS}/crop1"])
    places_of(viewer).add(*(Place(f"{n}" * 200, View({"z": 0}), "long " * 100) for n in range(30)))
    settle(qtbot, viewer)
    dock.status.say(*["A long sentence that goes on and on. " * 5] * 20)
    settle(qtbot, viewer)
    assert buttons(dock) == before
    assert (dock.window().width(), dock.window().height()) == WINDOW
    assert dock.width() < 450
    for button in before:
        assert button.visibleRegion().boundingRect().size() == button.size()
        assert button.width() >= button.fontMetrics().horizontalAdvance(button.text())
    assert not any(area.horizontalScrollBar().maximum() for area in dock.findChildren(QAbstractScrollArea))
    if name == "Container":
        assert all(picker.tree.columnWidth(n) >= picker.tree.sizeHintForColumn(n) for n in range(4))
