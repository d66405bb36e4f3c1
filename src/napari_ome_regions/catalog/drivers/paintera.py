"""Paintera's labels with their merges. The group stands for the segments, and its `data` for the fragments."""

from __future__ import annotations

from dataclasses import replace
from typing import Self

from napari_ome_regions.arrays.chunked import stored_voxels
from napari_ome_regions.catalog.assemble import layout_of
from napari_ome_regions.catalog.drivers.arrays import BareArray
from napari_ome_regions.catalog.drivers.driver import Driver, Place
from napari_ome_regions.catalog.drivers.levels import Levels
from napari_ome_regions.catalog.drivers.multiscales import Multiscale
from napari_ome_regions.catalog.surroundings import paintera_merges
from napari_ome_regions.catalog.tree import Node
from napari_ome_regions.formats.fields import Fields
from napari_ome_regions.formats.groups import is_paintera_labels
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.address import join
from napari_ome_regions.storage.loop import on_own_thread


class Paintera(Driver):
    def __init__(self, place: Place, fragments: Driver, table: Node) -> None:
        super().__init__(place)
        self._fragments, self._table = fragments, table

    @classmethod
    async def detect(cls, place: Place) -> Self | None:
        """Without merges, it is a plain group."""
        node = await place.node()
        if "painteraData" not in node.attributes or not is_paintera_labels(node.attributes, {}):
            return None
        if table := await paintera_merges(place.tree, node.path, node.flavour):
            data = Place(place.tree, join(node.path, "data"), node.flavour, outline=place.outline)
            for driver in (Multiscale, BareArray, Levels):
                if fragments := await driver.detect(data):
                    return cls(place, fragments, table)
        return None

    async def open(self) -> Pyramid | None:
        from napari_ome_regions.catalog.segments import Merges, Segments  # its codecs are slow to import

        labels = await self._fragments.open()
        if labels is None or not labels.is_labels:
            return labels
        layout = await layout_of(self.tree, self._table, Fields())
        stored = stored_voxels(self.tree.connection, self._table.path, layout)
        merges = Merges(stored, self.tree.store.name(self._table.path))
        if not self.place.outline:  # or the first slice would wait for it
            await on_own_thread(lambda: merges.table)
        segments = replace(
            labels,
            levels=tuple(level.but(voxels=Segments(level.voxels, merges)) for level in labels.levels),
            findings=tuple(finding for finding in labels.findings if finding.code != "paintera-merges"),
        )
        return segments.opened_as(labels.name, address=self.tree.store.address.at(self.place.path))
