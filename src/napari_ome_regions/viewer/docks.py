"""Opening one of the plugin's docks, so that a window has it once."""

from __future__ import annotations

from typing import Any

from npe2 import PluginManager

from napari_ome_regions.viewer.plugin.settings import PLUGIN


def _titles(name: str) -> tuple[str, str]:
    """napari knows a dock by its title. Its Plugins menu gives one title, and `add_plugin_dock_widget` another."""
    return f"{name} ({PluginManager.instance().get_manifest(PLUGIN).display_name})", f"{name} ({PLUGIN})"


def find_dock(viewer: Any, name: str) -> Any:
    """The widget of a dock such as "Region", or None if it is not open."""
    docks = viewer.window.dock_widgets
    return next((docks[title] for title in _titles(name) if title in docks), None)


def open_dock(viewer: Any, name: str) -> Any:
    """The one that is open, or else a new tab, with the title by which the menu finds it."""
    if (dock := find_dock(viewer, name)) is None:
        widgets = PluginManager.instance().get_manifest(PLUGIN).contributions.widgets or []
        dock = next(widget for widget in widgets if widget.display_name == name).get_callable()(viewer)
        viewer.window.add_dock_widget(dock, name=_titles(name)[0], tabify=True)
    return dock
