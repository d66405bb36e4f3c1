"""Asking the drivers what is at a path."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass

from napari_ome_regions.catalog.drivers import webknossos
from napari_ome_regions.catalog.drivers.driver import Driver, Place
from napari_ome_regions.catalog.drivers.groups import Group
from napari_ome_regions.catalog.drivers.known import DRIVERS
from napari_ome_regions.catalog.drivers.levels import Levels
from napari_ome_regions.catalog.tree import DOCUMENTS
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.transforming import with_stated_transform


@dataclass(frozen=True)
class Contents:
    pyramid: Pyramid | None
    children: list[str] | None
    """The paths below it that are worth a visit, or None if they cannot be told."""


async def detect_marked(place: Place) -> Driver | None:
    """The driver of what says by its name or its metadata what it is."""
    for driver in DRIVERS:
        if found := await driver.detect(place):
            return found
    return None


async def detect(place: Place) -> Driver:
    found = await detect_marked(place)
    if not found and await _is_of_another_flavour(place):
        await place.read_every_flavour()
        found = await detect_marked(place)
    for driver in (Levels, webknossos.Layer, webknossos.Dataset):  # these are known by what they hold
        found = found or await driver.detect(place)
    return found or await Group.detect(place)


async def _is_of_another_flavour(place: Place) -> bool:
    """To save requests, only the files of its parent's flavour were read."""
    if not place.inherited or (await place.node()).flavour:
        return False
    listing = await place.tree.listing(place.path)
    return listing is not None and any(name in DOCUMENTS and name != ".zgroup" for name in listing.files)


async def inspect(place: Place) -> Contents:
    driver = await detect(place)
    pyramid, children = await asyncio.gather(driver.open(), driver.children())
    return Contents(pyramid and with_stated_transform(pyramid), children)
