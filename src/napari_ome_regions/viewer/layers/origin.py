"""Where a layer came from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from napari_ome_regions.geometry.grid import Grid
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.text import plain

if TYPE_CHECKING:
    from napari_ome_regions.edits.loaded import AsLoaded

KEY = "ome_regions"


@dataclass(frozen=True, eq=False, repr=False)
class LayerOrigin:
    """In `layer.metadata["ome_regions"]`. napari copies that to layers with other data, so it proves nothing."""

    pyramid: Pyramid
    grid: Grid
    """Of level 0, with the layer's axes, in µm."""
    channel: int | None = None
    array: Any = None
    """What the layer was given, where that is in memory."""
    checksum: int | None = None
    """Of labels in memory, as they were loaded."""
    as_loaded: AsLoaded | None = None

    def own_channel(self) -> Pyramid:
        """`pyramid` without the channels that other layers show."""
        return self.pyramid if self.channel is None else self.pyramid.channel(self.channel)

    def __deepcopy__(self, memo: object) -> LayerOrigin:
        return self

    def __repr__(self) -> str:
        return f"<{plain(self.pyramid.source or self.pyramid.name)}>"


def provenance_in(metadata: dict[str, Any]) -> LayerOrigin | None:
    origin = metadata.get(KEY)
    return origin if isinstance(origin, LayerOrigin) else None
