"""From a link's state to pyramids, and to a view in their coordinates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from napari_ome_regions.catalog.container import Container
from napari_ome_regions.catalog.links import placing
from napari_ome_regions.catalog.links.several import volume_and_names
from napari_ome_regions.catalog.links.spaces import read_finest
from napari_ome_regions.catalog.sources import Options, Source, address_of
from napari_ome_regions.catalog.tree import Tree
from napari_ome_regions.errors import CancelledError, MetadataError, OmeRegionsError, SourceError
from napari_ome_regions.formats import links
from napari_ome_regions.formats.display import Channel
from napari_ome_regions.formats.neuroglancer.state import LinkLayer, LinkState, parse_inline_state, parse_state
from napari_ome_regions.formats.neuroglancer.transforms import land
from napari_ome_regions.formats.places import Point, View
from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.pyramids.placement import choose_image, placed_on
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.transforming import Place, place_of
from napari_ome_regions.storage.address import Address, parse_address, unwrap
from napari_ome_regions.storage.loop import Cancel, run
from napari_ome_regions.storage.stores.access import Access
from napari_ome_regions.storage.stores.connection import connect

_MAX_LAYERS = 200


@dataclass(frozen=True, eq=False)
class OpenLayer:
    layer: LinkLayer
    container: Container
    pyramid: Pyramid
    shown_at: placing.LinkPlace | None = None
    """None where the link has no transform, and it is unknown where Neuroglancer shows the layer."""
    channel: int | None = None
    """The one that the layer shows."""

    @property
    def stays(self) -> bool:
        return self.shown_at is None or self.shown_at.stays


@dataclass(frozen=True)
class OpenLink:
    layers: tuple[OpenLayer, ...]
    """Images first."""
    view: LinkState
    notices: tuple[str, ...]


def view_of(source: Source, storage_options: Options = None, cancel: Cancel | None = None) -> LinkState | None:
    """The state behind a Neuroglancer link, or None if `source` is something else."""
    state = links.state_in(unwrap(source)) if isinstance(source, str) else None
    if state is None:
        return None
    if state.lstrip().startswith("{"):
        return parse_inline_state(state)
    address = parse_address(links.plain_address(state))
    if address.is_local:
        raise SourceError("The Neuroglancer link points to a local file, which a link may not do.")
    tree = Tree(connect(address, Access.from_options(storage_options)), address.path)
    if (document := run(tree.document(address.path), cancel)) is None:
        raise SourceError(f"The Neuroglancer link points to {address}, which does not exist.")
    return parse_state(document)


def first_layer(view: LinkState) -> LinkLayer:
    if not view.layers:
        raise _no_layer_error(view.skipped)
    # A precomputed segmentation may turn out to be meshes alone.
    return min(view.layers, key=lambda layer: (layer.is_labels, layer.is_labels and layer.is_precomputed))


def source_of(layer: LinkLayer, view: LinkState, storage_options: Options) -> Address:
    """To Neuroglancer `s3://` is AWS, wherever the user's profile leads. To our first release it was not."""
    address = address_of(layer.source)
    if address.scheme == "s3" and not (address.aws_host or storage_options or view.version == 0):
        return replace(address, aws_host="s3.amazonaws.com")
    return address


def _no_layer_error(skipped: Sequence[str]) -> SourceError:
    return SourceError(f"The link has no layer that can be opened. Skipped: {', '.join(skipped) or 'none'}.")


def open_first(view: LinkState, storage_options: Options, cancel: Cancel | None) -> Pyramid:
    """The first image of a link, in the place that it has among all the link's layers."""
    first = _open_layer(first_layer(view), view, storage_options, cancel)
    if first.stays:
        return first.pyramid
    rest = [layer for layer in view.layers[:_MAX_LAYERS] if layer is not first_layer(view)]
    others, _ = _open_layers(rest, view, storage_options, cancel)
    try:
        return _moved(first, _reference(view, others)).pyramid
    except MetadataError as reason:
        raise _no_layer_error([f"{first.layer.name} ({reason})"]) from None


def open_link(view: LinkState, storage_options: Options, cancel: Cancel | None) -> OpenLink:
    opened, errors = _open_layers(view.layers[:_MAX_LAYERS], view, storage_options, cancel)
    if errors and not opened:
        raise errors[0][1]
    skipped = [*view.skipped, *(f"{layer.name} ({error})" for layer, error in errors)]
    skipped += [f"{layer.name} (past the first {_MAX_LAYERS})" for layer in view.layers[_MAX_LAYERS:]]
    reference = _reference(view, opened)
    layers = []
    for item in sorted(opened, key=lambda item: item.pyramid.is_labels):
        try:
            layers.append(item if item.stays else _moved(item, reference))
        except MetadataError as reason:
            skipped.append(f"{item.layer.name} ({reason})")
    if not layers:
        raise _no_layer_error(skipped)
    layers = _with_channels_joined(layers)
    images = [item.pyramid for item in layers if not item.pyramid.is_labels]
    for n, item in enumerate(layers):
        if item.pyramid.is_labels and (image := choose_image(item.pyramid, images)):
            layers[n] = replace(item, pyramid=placed_on(item.pyramid, image))
    notices = [f"Skipped from the link: {', '.join(skipped)}."] if skipped else []
    if elsewhere := [item.layer.name for item in opened if item.stays and not view.is_ours and _is_elsewhere(item)]:
        notices.append(f"Shown where their stores put them, which Neuroglancer does not: {', '.join(elsewhere)}.")
    if view.is_oblique:
        notices.append("The link shows an oblique plane. This is the nearest one along the axes.")
    return OpenLink(tuple(layers), _view_among(view, reference), tuple(notices))


def _open_layers(
    layers: Sequence[LinkLayer], view: LinkState, storage_options: Options, cancel: Cancel | None
) -> tuple[list[OpenLayer], list[tuple[LinkLayer, OmeRegionsError]]]:
    with ThreadPoolExecutor(16) as threads:
        futures = [threads.submit(_open_layer, layer, view, storage_options, cancel) for layer in layers]
    opened, errors = [], []
    for layer, future in zip(layers, futures, strict=True):
        try:
            opened.append(future.result())
        except CancelledError:
            raise
        except OmeRegionsError as error:
            errors.append((layer, error))
    return opened, errors


def _tree_of(layer: LinkLayer, view: LinkState, storage_options: Options) -> Tree:
    address = source_of(layer, view, storage_options)
    return Tree(connect(address, Access.from_options(storage_options)), address.path)


def _open_layer(layer: LinkLayer, view: LinkState, storage_options: Options, cancel: Cancel | None) -> OpenLayer:
    tree = _tree_of(layer, view, storage_options)
    names: dict[int, str] = {}
    if layer.others:
        choices = [layer, *(replace(layer, source=source, transform=moved) for source, moved in layer.others)]
        trees = [tree, *(_tree_of(choice, view, storage_options) for choice in choices[1:])]
        number, names = run(volume_and_names(trees), cancel)
        layer, tree = choices[number], trees[number]
    address, container = tree.connection.address, Container(tree, tree.path)
    pyramid = replace(container.open(cancel=cancel), name=layer.name)
    if names:
        pyramid = replace(pyramid, legend=replace(pyramid.legend, names={**names, **pyramid.legend.names}))
    if layer.is_labels and not pyramid.is_labels and pyramid.dtype.kind != "f":
        pyramid = pyramid.as_kind("labels")
    elif view.is_ours and not layer.is_labels:
        pyramid = pyramid.as_kind("image")
    try:
        array = run(read_finest(tree, address.path, pyramid), cancel)
        shown_at = placing.link_place(pyramid, array, layer.transform, is_ours=view.is_ours)
    except MetadataError as reason:
        if layer.transform:
            raise SourceError(f"{address} cannot be placed, as {reason}.") from None
        return OpenLayer(layer, container, _with_contrast(pyramid, layer, None))
    channel = None
    if "c" in pyramid.grid.axes:
        at = pyramid.grid.axes.index("c")
        position = layer.local_position.get(land(array, layer.transform).outputs[at].name)
        if position is not None:
            channel = min(max(math.floor(position - array.level.translation[at] + 0.5), 0), pyramid.grid.shape[at] - 1)
    is_known = layer.transform or array.space.levels
    return OpenLayer(layer, container, _with_contrast(pyramid, layer, channel), shown_at if is_known else None, channel)


def _channels(pyramid: Pyramid) -> tuple[Channel, ...]:
    grid = pyramid.grid
    return pyramid.channels or (Channel(),) * (grid.shape[grid.axes.index("c")] if "c" in grid.axes else 1)


def _with_contrast(pyramid: Pyramid, layer: LinkLayer, channel: int | None) -> Pyramid:
    if pyramid.is_labels or layer.contrast is None:
        return pyramid
    channels = (
        replace(item, window=layer.contrast) if channel in (None, n) else item
        for n, item in enumerate(_channels(pyramid))
    )
    return replace(pyramid, channels=tuple(channels))


def _with_channels_joined(layers: Sequence[OpenLayer]) -> list[OpenLayer]:
    """Neuroglancer has a layer for each channel of an image, where we have one pyramid."""
    groups: dict[object, list[OpenLayer]] = {}
    for n, item in enumerate(layers):
        is_channel = item.channel is not None and not item.pyramid.is_labels
        groups.setdefault((item.layer.source, item.layer.transform) if is_channel else n, []).append(item)
    joined = []
    for group in groups.values():
        first = group[0]
        if first.channel is not None and not first.pyramid.is_labels:
            channels = [replace(channel, active=False) for channel in _channels(first.pyramid)]
            for item in group:
                number = item.channel or 0
                channels[number] = replace(_channels(item.pyramid)[number], active=item.layer.visible)
            name = first.layer.name if len(group) == 1 else first.container.name
            layer = replace(first.layer, visible=any(item.layer.visible for item in group))
            first = replace(first, layer=layer, pyramid=replace(first.pyramid, name=name, channels=tuple(channels)))
        joined.append(first)
    return joined


@dataclass(frozen=True, eq=False)
class _Reference:
    """How the link's coordinates become ours."""

    to_world: Place
    link_has_units: bool
    has_units: bool


def _reference(view: LinkState, layers: Sequence[OpenLayer]) -> _Reference | None:
    """Neuroglancer may show a layer that stays a little off: by half a voxel, in N5. All else then follows that layer.

    So a moved layer lies on it, and the position falls on its voxels, just as they do in Neuroglancer.
    """
    staying = [
        (item.pyramid, item.shown_at.place)
        for item in layers
        if item.shown_at and item.stays and item.shown_at.has_units == view.has_units
    ]
    if view.is_ours or not staying:
        return None
    pyramid, place = min(staying, key=lambda item: (item[0].is_labels, min(item[0].grid.scale) < 0))
    if placing.voxels_apart(pyramid, place) < placing.SAME_PLACE:
        return _Reference(np.eye(4), view.has_units, pyramid.has_units)
    return _Reference(place_of(pyramid) @ np.linalg.inv(place), view.has_units, pyramid.has_units)


def _moved(item: OpenLayer, reference: _Reference | None) -> OpenLayer:
    assert item.shown_at
    place, has_units = item.shown_at.place, item.shown_at.has_units
    if reference and has_units == reference.link_has_units:
        place, has_units = reference.to_world @ place, reference.has_units
    return replace(item, pyramid=placing.moved_to(item.pyramid, place, has_units=has_units))


def _is_elsewhere(item: OpenLayer) -> bool:
    shown_at, pyramid = item.shown_at, item.pyramid
    if shown_at is None or shown_at.has_units != pyramid.has_units:
        return False
    return placing.voxels_apart(pyramid, shown_at.place) > 1


def _view_among(view: LinkState, reference: _Reference | None) -> LinkState:
    """The view in the coordinates of the opened layers."""
    if reference is None:
        return view

    def moved(position: Point) -> Point:
        point = reference.to_world @ [*(position.get(axis, 0) for axis in SPACE), 1]
        return {axis: float(point[SPACE.index(axis)]) for axis in position}

    down, across = (reference.to_world[:3, SPACE.index(axis)] for axis in view.plane)
    plane = SPACE[np.abs(down).argmax()], SPACE[np.abs(across).argmax()]
    return replace(
        view,
        position=moved(view.position),
        places=tuple(replace(place, view=View(moved(place.view.point))) for place in view.places),
        pixel_size=view.pixel_size and view.pixel_size * float(np.linalg.norm(across)),
        plane=plane if plane[0] != plane[1] else view.plane,
        has_units=reference.has_units,
    )
