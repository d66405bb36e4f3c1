"""Contacts as a table."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.jobs import Progress
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.errors import SourceError
from napari_ome_regions.export.save import Saved, is_export, save
from napari_ome_regions.export.target import check_target, source_paths
from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.geometry.units import format_lengths
from napari_ome_regions.objects.contacts.pairs import Pairs
from napari_ome_regions.objects.contacts.sides import frame_of, mapped, to_world
from napari_ome_regions.objects.contacts.sites import sites_pyramid
from napari_ome_regions.objects.table import Table
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import plain


@dataclass(frozen=True, repr=False)
class Contacts(Table):
    """A table with one row per pair of objects, in µm. `part` is what was searched of the first labels."""

    partner: Pyramid
    """The second labels. Their first level was read."""
    distance: float
    notices: tuple[str, ...]
    _marked: Sequence[tuple[bytes, Block]] | None

    @property
    def sources(self) -> Sequence[Pyramid]:
        return self.part, self.partner

    def __str__(self) -> str:
        first, second = (f"{plain(labels.name)} ({labels.describe_voxel()})" for labels in self.sources)
        count, distance = len(self), format_lengths([self.distance], True)
        head = f"{count} {'contact' if count == 1 else 'contacts'} within {distance} between {first} and {second}."
        return " ".join([head, *map(plain, self.notices)])

    def __repr__(self) -> str:
        return f"<Contacts: {self}>"

    def sites(self, cancel: Cancel | None = None) -> Pyramid:
        """Labels on the first grid, in which the surface voxels of each contact have its `site` number."""
        if self._marked is None:
            raise SourceError("These contacts were found with sites=False. Find them again without it.")
        name = f"{self.part.name}_{self.partner.name}_contacts"
        return sites_pyramid(self.part, name, self._marked, self.columns["site"].dtype, cancel or Cancel())

    def save_sites(
        self,
        target: str | os.PathLike[str],
        *,
        format: str | None = None,
        overwrite: bool = False,
        progress: Progress | None = None,
        cancel: Cancel | None = None,
    ) -> Saved:
        check_sites_target(target, self.sources, overwrite=overwrite)
        return save(self.sites(cancel), target, format=format, overwrite=overwrite, progress=progress, cancel=cancel)


def check_sites_target(target: str | os.PathLike[str], sources: Sequence[Pyramid], *, overwrite: bool) -> None:
    """`save` knows only of the first labels, on whose grid the sites lie."""
    check_target(target, source_paths(sources), is_export, overwrite=overwrite)


def columns_of(pairs: Pairs, first: Pyramid, area_unit: float) -> dict[str, NDArray[Any]]:
    """The indexes of `pairs` are those of `first`."""
    count, matrix = len(pairs.gap), to_world(first)
    columns: dict[str, NDArray[Any]] = {
        "site": np.arange(1, count + 1, dtype=np.promote_types(np.uint16, np.min_scalar_type(count))),
        "id_a": pairs.first,
        "id_b": pairs.second,
        "gap_um": pairs.gap,
        "area_um2": pairs.area * area_unit,
    }
    middles = mapped(matrix, (pairs.lows + pairs.highs) / 2)
    halves = mapped(np.abs(matrix[:3, :3]), (pairs.highs + 1 - pairs.lows) / 2)
    places = {
        "closest": mapped(frame_of(first), pairs.closest),
        "centroid": mapped(matrix, pairs.sums / (2 * pairs.places)),
        "min": middles - halves,
        "max": middles + halves,
    }
    for name, points in places.items():
        columns |= {f"{name}_{axis}_um": along for axis, along in zip(SPACE, points, strict=True)}
    return columns | {"touches_edge": pairs.is_cut}
