"""A view or a region as text to hand on. Addresses hold no secrets, so neither does this."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from napari_ome_regions.core.plan import CropPlan
from napari_ome_regions.core.pyramid import Pyramid
from napari_ome_regions.errors import SourceError
from napari_ome_regions.formats.links import View, ViewLayer, neuroglancer_link

_DRIVERS = {"zarr2": "zarr2", "zarr3": "zarr3", "n5": "n5"}


def link_to(
    layers: Sequence[tuple[Pyramid, str, bool]], position: Mapping[str, float], pixel_size: float
) -> tuple[str, list[str]]:
    """A Neuroglancer link to the remote ones among (pyramid, name, visible), and the names that it leaves out."""
    listed: dict[str, ViewLayer] = {}
    left_out = []
    sizes: dict[str, float] = {}
    for pyramid, name, visible in layers:
        if not pyramid.address or pyramid.address.is_local or pyramid.cut_by:
            left_out.append(name)
            continue
        # Neuroglancer knows pyramids, not crops: it gets the crop's `all`, which stands for the crop in our picker.
        address = pyramid.address / "all" if pyramid.kind == "crop" and pyramid.format else pyramid.address
        source = f"{_DRIVERS.get(pyramid.format, 'zarr')}://{address}"
        listed.setdefault(source, ViewLayer(name, source, pyramid.is_labels, visible))
        sizes = pyramid.grid.voxel_size | sizes
    if not listed:
        raise SourceError("A link can hold only whole layers that are on a server, and there are none.")
    return neuroglancer_link(View(tuple(listed.values()), position, pixel_size), sizes), left_out


def _opening(pyramid: Pyramid) -> str:
    if not pyramid.source:
        raise SourceError(f"{pyramid.name} is not stored anywhere, so a script cannot open it. Save it first.")
    options = "" if pyramid.kind == "crop" else f", kind={pyramid.kind!r}"
    if pyramid.given_voxel_size:
        options += f", voxel_size={pyramid.given_voxel_size!r}"
    return f"omr.open_pyramid({pyramid.source!r}{options})"


def script_for(plan: CropPlan, *, labels_on_image_grid: bool = True) -> str:
    """Python that reads the same voxels as `plan`."""
    region = plan.region
    if plan.source.cut_by:  # a part of a part: no more than the first cut held
        region = plan.covered
    grid = "" if labels_on_image_grid else ", labels_on_image_grid=False"
    return "\n".join(
        [
            "import napari_ome_regions as omr",
            "",
            f"image = {_opening(plan.source)}",
            f"labels = [{', '.join(map(_opening, plan.parts[1:]))}]",
            f"region = omr.{region!r}",
            f"plan = omr.plan_crop(image, region, {plan.parts[0].levels[0].name!r}, labels{grid})",
            "print(plan)",
            "",
            "parts = omr.load(plan)  # the image, then its labels; or: omr.save(plan, 'region.zarr')",
            "arrays = [part.levels[0].data.compute() for part in parts]",
            "",
        ]
    )
