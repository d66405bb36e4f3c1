"""A folder of sections, or those of its files that a pattern such as `raw_#.tif` picks."""

from __future__ import annotations

import functools
import posixpath
from collections.abc import Sequence
from typing import Self

from napari_ome_regions.catalog.drivers.driver import Driver, Place, is_on_a_drive
from napari_ome_regions.catalog.drivers.hdf5 import Hdf5
from napari_ome_regions.catalog.drivers.stacks import Mrc, Picture
from napari_ome_regions.catalog.files.pyramids import stack_pyramid
from napari_ome_regions.catalog.files.sections import KEEP_GAPS, SUFFIXES, are_one_image, open_sections
from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.formats.section_names import is_pattern, matching, series_in
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import Source
from napari_ome_regions.storage.loop import on_own_thread
from napari_ome_regions.text import natural_order

VOLUMES = (*Hdf5.suffixes, *Mrc.suffixes)


def pictures_among(names: Sequence[str]) -> list[str]:
    found = (name for name in names if name.lower().endswith(SUFFIXES) and not name.startswith("."))
    return sorted(found, key=natural_order)


def _series(folder: str, names: Sequence[str]) -> dict[str, list[str]]:
    """Those that are one image each. A damaged first file is left for opening to report."""
    found = {}
    for pattern, members in series_in(names).items():
        try:
            if (len(members) > 1 or len(names) == 1) and are_one_image(folder, members):
                found[pattern] = members
        except OmeRegionsError:
            found[pattern] = members
    return found


class Sections(Driver):
    """A folder that also holds other things is a group, and has its sections as a child."""

    format_name = "a folder of sections"

    def __init__(self, place: Place, folder: str, names: Sequence[str], *, keep_gaps: bool) -> None:
        super().__init__(place)
        self._folder, self._names, self._keep_gaps = self.tree.store.address.at(folder), names, keep_gaps

    @classmethod
    async def detect(cls, place: Place) -> Self | None:
        if not is_on_a_drive(place) or (await place.node()).flavour:
            return None
        tree, path = place.tree, place.path
        listing = await tree.listing(path)
        keep_gaps = place.name == KEEP_GAPS and not (listing and listing.files)
        if keep_gaps:
            listing = await tree.listing(path := posixpath.dirname(path))
        folder, pattern = posixpath.split(path)
        if listing and not listing.files and not listing.folders and is_pattern(pattern):
            beside = await tree.listing(folder)
            if not beside or pattern in beside.files:
                return None
            names = matching(pictures_among(beside.files), pattern)
            return cls(place, folder, names, keep_gaps=keep_gaps) if names else None
        if not listing or not (names := pictures_among(listing.files)):
            return None
        has_more = any(not name.startswith((".", "__MACOSX")) for name in listing.folders)
        if not keep_gaps and (has_more or any(name.lower().endswith(VOLUMES) for name in listing.files)):
            return None
        series = await on_own_thread(functools.partial(_series, tree.store.name(path), names))
        return cls(place, path, names, keep_gaps=keep_gaps) if list(series.values()) == [names] else None

    async def open(self) -> Pyramid:
        return await on_own_thread(self._open)

    def _open(self) -> Pyramid:
        address = self.tree.store.address.at(self.place.path)
        asked = address.parent if self._keep_gaps else address
        stack = open_sections(str(self._folder), self._names, str(asked), keep_gaps=self._keep_gaps)
        stem = posixpath.splitext(asked.name)[0].replace("#", "").replace("*", "").strip("_- .")
        name = self._folder.name if asked == self._folder or len(stem) < 2 else stem
        return stack_pyramid(stack, name, Source(address, "sections", name), self._folder)


async def with_sections_gathered(place: Place, files: Sequence[str]) -> list[str]:
    """A group's files, with one pattern in the place of each series of sections, and without stray pictures."""
    if not is_on_a_drive(place):  # one is enough to say why they cannot be read
        return [name for name in files if files[1:] or not name.lower().endswith(Picture.suffixes)][:1]
    series = {}
    if len(names := pictures_among(files)) > 1:
        series = await on_own_thread(functools.partial(_series, place.tree.store.name(place.path), names))
    taken = {name for members in series.values() for name in members}
    return [*series, *(name for name in files if name not in taken and not name.lower().endswith(Picture.suffixes))]
