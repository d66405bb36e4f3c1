"""A window has each dock once, whoever opens it."""

import pytest
import stores
from gui import double_click, open_in, press, settle

from napari_ome_regions.viewer.docks import find_dock
from napari_ome_regions.widgets.objects.dock import ObjectsDock
from napari_ome_regions.widgets.region.dock import RegionDock


def choose_in_menu(qtbot, viewer, name):
    (ours,) = (action.menu() for action in viewer.window.plugins_menu.actions() if action.text() == "OME Regions")
    (action,) = (action for action in ours.actions() if action.text() == name)
    action.trigger()
    settle(qtbot, viewer)


def docks_of(viewer, kind):
    return [dock for dock in viewer.window.dock_widgets.values() if isinstance(dock, kind)]


def test_the_menu_and_the_buttons_of_other_docks_reach_the_same_dock(qtbot, viewer, cell):
    open_in(qtbot, viewer, cell)
    choose_in_menu(qtbot, viewer, "Region")
    tree = find_dock(viewer, "Container").tree
    double_click(qtbot, tree, tree.rows[f"{stores.CROPS}/crop1"])
    settle(qtbot, viewer)
    (region,) = docks_of(viewer, RegionDock)
    assert region.choices.bounds.region.x == pytest.approx((0.456, 0.936))
    region.bring_to_front()
    press(qtbot, viewer, region.measure_button)
    choose_in_menu(qtbot, viewer, "Objects")
    assert len(docks_of(viewer, ObjectsDock)) == 1
