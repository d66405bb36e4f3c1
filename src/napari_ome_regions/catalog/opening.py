"""What an address or a link opens."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from napari_ome_regions.catalog.container import Container
from napari_ome_regions.catalog.discovery import Entry
from napari_ome_regions.catalog.links.layers import first_layer, open_first, open_link, source_of, view_of
from napari_ome_regions.catalog.sources import Options, Source, candidates, locate
from napari_ome_regions.errors import ReadError, SourceError
from napari_ome_regions.formats import links
from napari_ome_regions.formats.neuroglancer.state import LinkState
from napari_ome_regions.overlay.folder import edits_folder
from napari_ome_regions.pyramids.placement import lies_on, placed_on
from napari_ome_regions.pyramids.pyramid import Pyramid, VoxelSize
from napari_ome_regions.pyramids.recipe import Kind
from napari_ome_regions.storage.address import Address, join, parse_address
from napari_ome_regions.storage.loop import Cancel, run
from napari_ome_regions.storage.stores.access import Access
from napari_ome_regions.storage.stores.connection import connect
from napari_ome_regions.text import natural_order


@dataclass(frozen=True)
class Opening:
    """What a source shows at once."""

    container: Container | None
    pyramids: tuple[Pyramid, ...] = ()
    """Images first. Empty if the user has to choose."""
    choices: tuple[Entry, ...] = ()
    more: bool = False
    """Whether the container may hold more than `pyramids`."""
    subject: Pyramid | None = None
    """The one that was asked for, where the others only come along."""
    view: LinkState = field(default_factory=LinkState)
    hidden: tuple[Pyramid, ...] = ()
    notices: tuple[str, ...] = ()

    def chosen(self) -> Pyramid:
        """The pyramid that the source names, or else the first. Raises if the user has to choose."""
        if not self.pyramids:
            raise self.choice_error()
        return self.subject or self.pyramids[0]

    def choice_error(self) -> SourceError:
        paths = [entry.path for entry in self.choices]
        listed = ", ".join(paths[:20]) + (f" and {len(paths) - 20} more" if len(paths) > 20 else "")
        return SourceError(
            f"{self.container and self.container.source} holds several pyramids. Add one to the path: {listed}."
        )


def open_container(source: Source, *, storage_options: Options = None, cancel: Cancel | None = None) -> Container:
    """Open a folder, a URL, a bucket prefix or any group in one. A Neuroglancer link gives its first layer's."""
    if folder := _edits_at(source):
        raise SourceError(f"{folder} holds edits, and is no container. Use `ome-regions info` or `open_pyramid`.")
    if view := view_of(source, storage_options, cancel):
        first = source_of(first_layer(view), view, storage_options)
        return open_container(first, storage_options=storage_options, cancel=cancel).whole(cancel)
    return locate(source, storage_options, cancel)


def open_pyramid(
    source: Source,
    *,
    kind: Kind | None = None,
    voxel_size: VoxelSize | None = None,
    storage_options: Options = None,
    cancel: Cancel | None = None,
) -> Pyramid:
    """The pyramid at a path or URL or, for a container, its only image. A link gives its first, where it puts it."""
    if folder := _edits_at(source):
        from napari_ome_regions.catalog.edited import open_edited

        return _overridden(open_edited(folder, storage_options, cancel or Cancel()), kind, voxel_size)
    if view := view_of(source, storage_options, cancel):
        if first_layer(view).transform:
            return _overridden(open_first(view, storage_options, cancel), kind, voxel_size)
        source = source_of(first_layer(view), view, storage_options)
    container = open_container(source, storage_options=storage_options, cancel=cancel)
    choices, _ = candidates(container, cancel)
    if len(choices) > 1:
        raise Opening(container, choices=choices).choice_error()
    return container.open(choices[0].path, kind=kind, voxel_size=voxel_size, cancel=cancel)


def _edits_at(source: Source) -> Path | None:
    """Edits lie over a pyramid that has to be opened first, so no driver can have them."""
    if not isinstance(source, str | os.PathLike | Address):
        return None
    with contextlib.suppress(SourceError):  # it may be a link
        address = source if isinstance(source, Address) else parse_address(source)
        return edits_folder(str(address)) if address.is_local else None
    return None


def _overridden(pyramid: Pyramid, kind: Kind | None, voxel_size: VoxelSize | None) -> Pyramid:
    pyramid = pyramid.as_kind(kind) if kind else pyramid
    return pyramid if voxel_size is None else pyramid.with_voxel_size(voxel_size)


def prepare(
    source: Source,
    *,
    voxel_size: VoxelSize | None = None,
    storage_options: Options = None,
    cancel: Cancel | None = None,
) -> Opening:
    """What a viewer shows at once: an image with its linked labels, labels with their image, or a link's layers."""
    if folder := _edits_at(source):
        from napari_ome_regions.catalog.edited import prepare_edited

        if voxel_size is not None:
            alone = open_pyramid(folder, voxel_size=voxel_size, storage_options=storage_options, cancel=cancel)
            return Opening(None, (alone,), subject=alone)
        return prepare_edited(folder, storage_options, cancel or Cancel())
    if view := view_of(source, storage_options, cancel):
        return _prepare_link(view, storage_options, cancel)
    container = open_container(source, storage_options=storage_options, cancel=cancel)
    choices, rest = candidates(container, cancel)
    if len(choices) > 1 and container.is_scene(cancel):
        return Opening(container, tuple(container.open(entry.path, cancel=cancel) for entry in choices))
    if len(choices) > 1:
        return Opening(container, choices=choices, more=True)
    opening = prepare_entry(container, choices[0].path, voxel_size=voxel_size, cancel=cancel)
    if opening.subject and opening.subject.is_labels:
        return replace(opening, container=container.whole(cancel), more=bool(rest) or len(opening.pyramids) > 1)
    labels, failed = container.linked_labels(opening.pyramids[0], cancel)
    image = opening.pyramids[0]
    if labels and not failed and image.address:
        rest.discard(join(image.address.path, "labels"))
    if image.address and image.address.name != image.levels[0].name:  # a single level keeps its name
        image = replace(image, name=image.dataset)
    return Opening(container, (image, *labels), more=bool(rest), subject=image, notices=tuple(map(str, failed)))


def prepare_entry(
    container: Container,
    path: str,
    *,
    kind: Kind | None = None,
    voxel_size: VoxelSize | None = None,
    cancel: Cancel | None = None,
) -> Opening:
    """One pyramid of a container and, for labels, the image that they lie on."""
    pyramid = container.open(path, kind=kind, voxel_size=voxel_size, cancel=cancel)
    image = container.image_for(pyramid, cancel) if pyramid.is_labels else None
    if image is None:
        return Opening(container, (pyramid,), subject=pyramid)
    labels = placed_on(pyramid, image)
    return Opening(container, (image, labels) if lies_on(labels, image) else (labels,), subject=labels)


def _prepare_link(view: LinkState, storage_options: Options, cancel: Cancel | None) -> Opening:
    link = open_link(view, storage_options, cancel)
    return Opening(
        link.layers[0].container.whole(cancel),
        tuple(item.pyramid for item in link.layers),
        view=link.view,
        hidden=tuple(item.pyramid for item in link.layers if not item.layer.visible),
        notices=link.notices,
    )


def openorganelle_datasets(*, cancel: Cancel | None = None) -> dict[str, str]:
    """The address of each OpenOrganelle dataset, by its name, from a listing of the bucket."""
    bucket = parse_address(links.OPENORGANELLE)
    listing = run(connect(bucket, Access(anonymous=True)).store.list(""), cancel)
    if listing is None:
        raise ReadError(f"{bucket} could not be listed. Paste a dataset's address instead.")
    names = (name for name in listing.folders if name.startswith(("jrc_", "aic_")))
    return {name: str(bucket / name) for name in sorted(names, key=natural_order)}
