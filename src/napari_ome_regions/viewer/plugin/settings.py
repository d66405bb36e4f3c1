"""The plugin's page in napari's preferences."""

from __future__ import annotations

from napari.settings import get_plugin_settings

from napari_ome_regions.storage.chunks.decoded import set_cache_bytes
from napari_ome_regions.storage.stores.disk.settings import set_disk_cache_bytes, set_disk_cache_private

PLUGIN = "napari-ome-regions"


def follow_settings() -> None:
    """A setting that is at its default leaves alone what a script may have set."""
    settings = get_plugin_settings(PLUGIN).cache
    settings.events.gigabytes.connect(_apply_memory)
    if settings.gigabytes:
        _apply_memory()
    for event in (settings.events.on_disk, settings.events.disk_gigabytes, settings.events.private):
        event.connect(_apply_disk)
    if not settings.on_disk or settings.disk_gigabytes or settings.private:
        _apply_disk()


def _apply_memory(_: object = None) -> None:
    set_cache_bytes(int(get_plugin_settings(PLUGIN).cache.gigabytes * 1e9) or None)


def _apply_disk(_: object = None) -> None:
    settings = get_plugin_settings(PLUGIN).cache
    set_disk_cache_bytes((int(settings.disk_gigabytes * 1e9) or None) if settings.on_disk else 0)
    set_disk_cache_private(settings.private)
