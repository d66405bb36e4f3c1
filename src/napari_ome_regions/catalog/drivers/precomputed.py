"""A Neuroglancer precomputed volume: a folder with a file named `info`."""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from napari_ome_regions.catalog.drivers.driver import Driver, Place
from napari_ome_regions.catalog.precomputed.chunks import scale_voxels
from napari_ome_regions.catalog.precomputed.files import read_names
from napari_ome_regions.catalog.tree import Tree
from napari_ome_regions.errors import (
    AccessDeniedError,
    CorruptDataError,
    MetadataError,
    OmeRegionsError,
    SourceError,
    TooLargeError,
)
from napari_ome_regions.formats.display import Legend
from napari_ome_regions.formats.fields import Attributes, Fields, shown
from napari_ome_regions.formats.precomputed.info import PRECOMPUTED, content_of, geometry_of, parse_info, usable_scales
from napari_ome_regions.formats.precomputed.scale import INFO, Scale
from napari_ome_regions.pyramids.level import Level
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import Recipe, Source
from napari_ome_regions.storage.address import join, resolve
from napari_ome_regions.storage.stores.store import Part


class Precomputed(Driver):
    format_name = "Neuroglancer precomputed"
    documents = (INFO,)

    def __init__(self, place: Place, document: Attributes) -> None:
        super().__init__(place)
        self._document = document
        self._fields = Fields(self.tree.store.name(join(place.path, INFO)))

    @classmethod
    async def detect(cls, place: Place) -> Self | None:
        """Only a folder without zarr or N5 metadata is looked at, and such a folder is listed in any case."""
        tree, path = place.tree, place.path
        # A bucket that may not be listed denies absent keys. If there is no `info`, the next driver reports that.
        with contextlib.suppress(AccessDeniedError):
            if (await place.node()).flavour:
                return None
        if place.inherited or (place.outline and path != tree.path):
            listing = await tree.listing(path)
            document = await _read_info(tree, path) if listing and INFO in listing.files else None
        else:
            document = await _read_while_listing(tree, path)
        return cls(place, document) if document and content_of(document) else None

    async def open(self) -> Pyramid | None:
        tree, path, fields = self.tree, self.place.path, self._fields
        address = tree.store.address.at(path)
        if (content := content_of(self._document)) != "volume":
            if self.place.outline and path != tree.path:
                return None
            raise SourceError(f"{address} holds {content}, and no voxels. Open the segmentation that they belong to.")
        info = parse_info(self._document, fields)
        scales = usable_scales(await self._stored(info.scales), fields)
        geometry = geometry_of(scales, fields)
        name = address.name.removesuffix(".precomputed") or address.name
        meshes = self._folder(info.meshes, "mesh")
        image = None if info.is_segmentation else name
        levels = tuple(
            Level(scale.folder, grid, scale_voxels(tree.connection, path, scale, meshes), image)
            for scale, grid in zip(scales, geometry.grids, strict=True)
        )
        return Pyramid(
            name=name,
            kind="labels" if info.is_segmentation else "image",
            axes=geometry.axes,
            levels=levels,
            legend=Legend(await self._names(self._folder(info.properties, "segment_properties"))),
            recipe=Recipe(Source(address, PRECOMPUTED, name if path == tree.path else tree.dataset_name(path))),
            conventions=geometry.conventions,
            findings=tuple(fields.findings),
        )

    async def _stored(self, scales: Sequence[Scale]) -> list[Scale]:
        """Writers declare scales before they fill them, and every chunk of one that is not there would read as 0."""
        path, inside = self.place.path, []
        for scale in scales:
            if not (folder := (resolve(path, scale.folder, path) or "")[len(path) :].lstrip("/")):
                raise self._fields.error("key", f"is {shown(scale.folder)}, which is no folder inside the volume.")
            inside.append(replace(scale, folder=folder))
        listing = await self.tree.listing(path)
        stored = [scale for scale in inside if listing and scale.folder.partition("/")[0] in listing.folders]
        for scale in inside:
            if stored and scale not in stored:
                self._fields.note("absent-level", f"The level {shown(scale.folder)} is declared, but not stored.")
        return stored or inside

    def _folder(self, relative: str | None, field: str) -> str | None:
        folder = relative and self.tree.inside(self.place.path, relative)
        if relative and folder is None:
            self._fields.note("path-leaves", f"`{field}` names {shown(relative)}, outside the volume, and is not used.")
        return folder

    async def _names(self, folder: str | None) -> dict[int, str]:
        if folder is None or self.place.outline:
            return {}
        try:
            return await read_names(self.tree.store, folder)
        except OmeRegionsError as error:  # the voxels are still worth opening
            self._fields.note("unreadable-names", f"The segments have no names here. {error}")
            return {}


async def _read_while_listing(tree: Tree, path: str) -> Attributes | None:
    """A server may be unable to list, and asking for `info` only then would cost other formats a round trip."""
    listing, document = await asyncio.gather(tree.listing(path), _read_info(tree, path), return_exceptions=True)
    if not isinstance(document, BaseException):
        return document
    if isinstance(listing, BaseException):
        raise listing
    if INFO in listing.files if listing else not isinstance(document, AccessDeniedError | CorruptDataError):
        raise document
    return None


async def _read_info(tree: Tree, path: str) -> Attributes | None:
    """Any folder may have a file of this name, so one that is not JSON is an error only if it looks like ours."""
    try:
        return await tree.document(join(path, INFO))
    except (MetadataError, TooLargeError):
        start = await tree.store.get(join(path, INFO), Part(0, 4096))
        if start and re.search(rb"""["'](?:scales|data_type|num_channels|chunk_sizes)["']""", start.data):
            raise
        return None
