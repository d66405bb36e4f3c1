"""A view as a Neuroglancer link to hand on. Addresses hold no secrets, so neither does this."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from napari_ome_regions.errors import SourceError
from napari_ome_regions.formats.links import LinkLayer, LinkState, neuroglancer_link
from napari_ome_regions.pyramids.pyramid import Pyramid

_DRIVERS = {"zarr2": "zarr2", "zarr3": "zarr3", "n5": "n5"}


def link_to(
    layers: Sequence[tuple[Pyramid, str, bool]], position: Mapping[str, float], pixel_size: float
) -> tuple[str, list[str]]:
    """A Neuroglancer link to the remote ones among (pyramid, name, visible), and the names that it leaves out."""
    listed: dict[str, LinkLayer] = {}
    left_out = []
    sizes: dict[str, float] = {}
    for pyramid, name, visible in layers:
        if not pyramid.address or pyramid.address.is_local or pyramid.recipe.crop:
            left_out.append(name)
            continue
        # Neuroglancer knows pyramids, not crops: it gets the crop's `all`, which stands for the crop in our picker.
        address = pyramid.address / "all" if pyramid.kind == "crop" and pyramid.format else pyramid.address
        source = f"{_DRIVERS.get(pyramid.format, 'zarr')}://{address}"
        listed.setdefault(source, LinkLayer(name, source, pyramid.is_labels, visible))
        sizes = pyramid.grid.voxel_size | sizes
    if not listed:
        raise SourceError("A link can hold only whole layers that are on a server, and there are none.")
    return neuroglancer_link(LinkState(tuple(listed.values()), position, pixel_size), sizes), left_out
