"""The list of drivers, and what follows from the names of their files."""

from __future__ import annotations

import os

from napari_ome_regions.catalog.drivers.arrays import BareArray
from napari_ome_regions.catalog.drivers.driver import Driver
from napari_ome_regions.catalog.drivers.ground_truth import GroundTruth
from napari_ome_regions.catalog.drivers.hdf5 import Hdf5
from napari_ome_regions.catalog.drivers.multiscales import LaterMultiscale, Multiscale
from napari_ome_regions.catalog.drivers.paintera import Paintera
from napari_ome_regions.catalog.drivers.plates import Plate
from napari_ome_regions.catalog.drivers.precomputed import Precomputed
from napari_ome_regions.catalog.drivers.sections import Sections
from napari_ome_regions.catalog.drivers.stacks import Mrc, Picture, Tiff
from napari_ome_regions.catalog.drivers.tables import Table
from napari_ome_regions.catalog.tree import CONSOLIDATED, CONTAINER_SUFFIX, DOCUMENTS
from napari_ome_regions.formats.webknossos import PROPERTIES
from napari_ome_regions.overlay.folder import edits_folder

DRIVERS: list[type[Driver]] = [
    Tiff,
    Hdf5,
    Mrc,
    Picture,
    LaterMultiscale,
    Precomputed,  # the first to read a place's metadata, for buckets that deny absent keys
    Table,
    GroundTruth,
    Paintera,
    Multiscale,
    BareArray,
    Plate,
    Sections,
]
"""The first that detects a place has it. What none detects is a group of levels, or else a plain group."""


def format_names() -> list[str]:
    return ["zarr", "N5", *(driver.format_name for driver in DRIVERS if driver.format_name)]


def marking_documents() -> list[str]:
    """The files by which a folder is known to be of some format."""
    return [*DOCUMENTS, CONSOLIDATED, *(name for driver in DRIVERS for name in driver.documents)]


def file_suffixes() -> tuple[str, ...]:
    return tuple(suffix for driver in DRIVERS for suffix in driver.suffixes)


def may_be_ours(path: str) -> bool:
    """Whether something that was dropped on napari is worth opening. Looks only at local names."""
    parts = os.path.abspath(path).split(os.sep)
    marks = marking_documents()
    suffixes = tuple(suffix for driver in DRIVERS if driver.takes_drops for suffix in driver.suffixes)
    if "://" in path or parts[-1] in marks or edits_folder(path):
        return True
    if any(CONTAINER_SUFFIX.search(part) or part.lower().endswith(suffixes) for part in parts):
        return True
    # A folder with metadata, a dataset's folder with its containers, or a bare group of levels.
    inside = [*marks, f"{parts[-1]}.zarr", f"{parts[-1]}.n5", *(os.path.join("s0", name) for name in DOCUMENTS)]
    inside += [PROPERTIES, os.path.join(os.pardir, PROPERTIES)]  # a webKnossos dataset or layer
    return any(os.path.exists(os.path.join(path, name)) for name in inside)
