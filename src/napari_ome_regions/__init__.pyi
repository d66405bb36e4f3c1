from .catalog.container import Container
from .catalog.discovery import Entry
from .catalog.opening import Opening, open_container, open_pyramid, openorganelle_datasets, prepare
from .edits.opening import annotate, edit
from .edits.points import Voxel
from .edits.session import Edits
from .errors import (
    AccessDeniedError,
    CancelledError,
    CorruptDataError,
    EditError,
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
from .export.convert import convert
from .export.cutouts.crops import crop_cutouts
from .export.cutouts.plan import Cutout, CutoutPlan, plan_cutouts
from .export.cutouts.rows import read_cutouts
from .export.cutouts.saving import SavedCutouts, save_cutouts
from .export.save import Saved, save
from .findings import Finding
from .geometry.region import Region
from .geometry.registration import Registration
from .objects.components.saving import SavedComponents, components
from .objects.contacts.finding import contacts
from .objects.contacts.table import Contacts
from .objects.measure import Measurements, measure
from .objects.meshes.files import save_meshes
from .objects.meshes.mesh import mesh
from .objects.meshes.surface import Mesh
from .objects.totals import Totals
from .pyramids.level import Level
from .pyramids.placement import register
from .pyramids.pyramid import Pyramid
from .regions.plan import CropPlan, load, plan_crop
from .storage.chunks.decoded import set_cache_bytes
from .storage.loop import Cancel
from .storage.stores.disk.settings import (
    set_disk_cache_bytes,
    set_disk_cache_folder,
    set_disk_cache_private,
)

__all__ = [
    "AccessDeniedError",
    "Cancel",
    "CancelledError",
    "Contacts",
    "Container",
    "CorruptDataError",
    "CropPlan",
    "Cutout",
    "CutoutPlan",
    "EditError",
    "Edits",
    "Entry",
    "Finding",
    "Level",
    "Measurements",
    "Mesh",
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
    "SavedComponents",
    "SavedCutouts",
    "SourceError",
    "TargetError",
    "TargetExistsError",
    "TooLargeError",
    "Totals",
    "Voxel",
    "annotate",
    "components",
    "contacts",
    "convert",
    "crop_cutouts",
    "edit",
    "load",
    "measure",
    "mesh",
    "open_container",
    "open_pyramid",
    "openorganelle_datasets",
    "plan_crop",
    "plan_cutouts",
    "prepare",
    "read_cutouts",
    "register",
    "save",
    "save_cutouts",
    "save_meshes",
    "set_cache_bytes",
    "set_disk_cache_bytes",
    "set_disk_cache_folder",
    "set_disk_cache_private",
]
