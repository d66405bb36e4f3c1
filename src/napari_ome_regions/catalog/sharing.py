"""A view as a Neuroglancer link to hand on. Addresses hold no secrets, so neither does this."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from napari_ome_regions.errors import SourceError
from napari_ome_regions.formats.links import LinkLayer, LinkState, neuroglancer_link
from napari_ome_regions.pyramids.pyramid import Pyramid

_DRIVERS = {"zarr2": "zarr2", "zarr3": "zarr3", "n5": "n5"}


@dataclass(frozen=True)
class SharedLayer:
    pyramid: Pyramid
    name: str
    visible: bool = True
    contrast: tuple[float, float] | None = None


def link_to(
    layers: Sequence[SharedLayer], position: Mapping[str, float], pixel_size: float, plane: tuple[str, str] = ("y", "x")
) -> tuple[str, list[str]]:
    """A Neuroglancer link to the remote ones among `layers`, and a sentence for each thing that it leaves out."""
    listed: dict[str, LinkLayer] = {}
    left_out = []
    sizes: dict[str, float] = {}
    for layer in layers:
        pyramid, name, visible = layer.pyramid, layer.name, layer.visible
        if not pyramid.address or pyramid.address.is_local or pyramid.recipe.crop:
            left_out.append(f"{name} is left out, as it is local or cut.")
            continue
        # Neuroglancer knows pyramids, not crops: it gets the crop's `all`, which stands for the crop in our picker.
        address = pyramid.address / "all" if pyramid.kind == "crop" and pyramid.format else pyramid.address
        source = f"{_DRIVERS.get(pyramid.format, 'zarr')}://{address}"
        listed.setdefault(source, LinkLayer(name, source, pyramid.is_labels, visible))
        sizes = pyramid.grid.voxel_size | sizes
    if not listed:
        raise SourceError("A link can hold only whole layers that are on a server, and there are none.")
    return neuroglancer_link(LinkState(tuple(listed.values()), position, pixel_size, plane=plane), sizes), left_out
