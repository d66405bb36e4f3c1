"""Volume EM in napari: nested containers, labels in place, regions in micrometres.

Importing this package imports neither napari nor Qt.
"""

from napari_ome_regions.catalog.container import Container
from napari_ome_regions.catalog.discovery import Entry
from napari_ome_regions.catalog.opening import Opening, open_container, open_pyramid, openorganelle_datasets, prepare
from napari_ome_regions.errors import (
    AccessDeniedError,
    CancelledError,
    CorruptDataError,
    MetadataError,
    NothingStoredError,
    NothingStoredWarning,
    OmeRegionsError,
    ReadError,
    RegionError,
    SourceError,
    TargetError,
    TargetExistsError,
    TooLargeError,
)
from napari_ome_regions.export.convert import convert
from napari_ome_regions.export.save import Saved, save
from napari_ome_regions.findings import Finding
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.geometry.registration import Registration
from napari_ome_regions.objects.measure import Measurements, measure
from napari_ome_regions.pyramids.level import Level
from napari_ome_regions.pyramids.placement import register
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.regions.plan import CropPlan, load, plan_crop
from napari_ome_regions.storage.chunks.decoded import set_cache_bytes
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.storage.stores.disk.settings import (
    set_disk_cache_bytes,
    set_disk_cache_folder,
    set_disk_cache_private,
)

__all__ = [
    "AccessDeniedError",
    "Cancel",
    "CancelledError",
    "Container",
    "CorruptDataError",
    "CropPlan",
    "Entry",
    "Finding",
    "Level",
    "Measurements",
    "MetadataError",
    "NothingStoredError",
    "NothingStoredWarning",
    "OmeRegionsError",
    "Opening",
    "Pyramid",
    "ReadError",
    "Region",
    "RegionError",
    "Registration",
    "Saved",
    "SourceError",
    "TargetError",
    "TargetExistsError",
    "TooLargeError",
    "convert",
    "load",
    "measure",
    "open_container",
    "open_pyramid",
    "openorganelle_datasets",
    "plan_crop",
    "prepare",
    "register",
    "save",
    "set_cache_bytes",
    "set_disk_cache_bytes",
    "set_disk_cache_folder",
    "set_disk_cache_private",
]
