"""Opening an edits folder: finding its source, and making sure that it is still the one that was edited."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.catalog.files.sections import without_pattern
from napari_ome_regions.catalog.links.placing import voxels_apart
from napari_ome_regions.catalog.opening import Opening, open_container
from napari_ome_regions.catalog.replay import Replay
from napari_ome_regions.catalog.segments import fragments_under
from napari_ome_regions.catalog.sources import Options
from napari_ome_regions.errors import CancelledError, OmeRegionsError, SourceError
from napari_ome_regions.geometry.grid import SNAP
from napari_ome_regions.overlay.folder import edits_folder
from napari_ome_regions.overlay.header import Header, Reference, read_header
from napari_ome_regions.overlay.journal import journal_in
from napari_ome_regions.overlay.voxels import blank_labels, with_edits
from napari_ome_regions.pyramids.placement import lies_on, placed_on
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import FitToImage, Recipe
from napari_ome_regions.pyramids.transforming import place_of, without_stated_transform
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import format_shape

_FIND_THEM = "Open the labels where they are now, and give them with the folder to the Edit dock or to `omr.edit`."
_SAMPLE_SIDE = 128


def open_edited(folder: Path, options: Options, cancel: Cancel) -> Pyramid:
    header = read_header(folder)
    with ThreadPoolExecutor(1) as thread:  # the log is read while the source's server answers
        labels = thread.submit(open_source, folder, header, options, cancel)
        journal = journal_in(folder, header)
        return with_edits(labels.result() or blank_labels(header), journal)


def prepare_edited(folder: Path, options: Options, cancel: Cancel) -> Opening:
    """The edited labels, and the image that they lie on."""
    header = read_header(folder)
    with ThreadPoolExecutor(1) as thread:
        found = thread.submit(_image, header, options, cancel)
        labels = open_edited(folder, options, cancel)
        try:
            image = found.result()
        except CancelledError:
            raise
        except OmeRegionsError as error:
            return Opening(None, (labels,), subject=labels, notices=(f"The image did not open. {error}",))
    if image and lies_on(labels, image):
        labels = placed_on(labels, image)
        return Opening(None, (image, labels), subject=labels)
    return Opening(None, (labels,), subject=labels)


def _image(header: Header, options: Options, cancel: Cancel) -> Pyramid | None:
    if header.image:
        return _follow((findable(header.image) or [header.image.recipe])[0], options, cancel)
    for recipe in findable(header.source) if header.source else ():
        container = open_container(recipe.source.address or "", storage_options=options, cancel=cancel)
        labels = container.open(cancel=cancel)
        image = container.image_for(labels, cancel) if labels.is_labels else None
        return image if image is None or as_begun(labels, header) is labels else without_stated_transform(image)
    return None


def as_begun(pyramid: Pyramid, header: Header) -> Pyramid:
    """`pyramid` without Paintera's merges, or the transform that its files state, if the edits were begun so."""
    was = header.source and header.source.recipe.source.address
    if was and was.name == "data" and pyramid.address != was:
        pyramid = fragments_under(pyramid) or pyramid
    own = without_stated_transform(pyramid)
    begun = place_of(blank_labels(header))
    is_own = own is not pyramid and any(voxels_apart(own.crop(None, n), begun) <= SNAP for n in range(len(own.levels)))
    return own if is_own else pyramid


def findable(reference: Reference) -> list[Recipe]:
    """Its recipes, but for those at whose place there is nothing on this computer."""
    found: dict[object, Recipe] = {}
    for recipe in reference.recipes():
        address = recipe.source.address
        assert address
        # A path may go on inside a file, such as a zip archive.
        path = without_pattern(Path(str(address)))
        if not address.is_local or os.path.exists(path) or any(map(os.path.isfile, path.parents)):
            found.setdefault(os.path.realpath(path), recipe)
    return list(found.values())


def _follow(recipe: Recipe, options: Options, cancel: Cancel) -> Pyramid:
    address = recipe.source.address
    if address and address.is_local and edits_folder(str(address)):
        raise SourceError(f"{address} holds edits itself, and cannot be the source of others.")
    return Replay([recipe], options, cancel).pyramid(recipe)


def open_source(folder: Path, header: Header, options: Options, cancel: Cancel) -> Pyramid | None:
    """The labels under the edits, or None if these are new labels."""
    if header.source_dtype is None:
        return None
    if header.source is None:
        raise SourceError(f"{folder} lies over labels that have no address. {_FIND_THEM}")
    if not (recipes := findable(header.source)):
        was = header.source.absolute or header.source.recipe.source.address
        raise SourceError(f"{folder} lies over {was}, which is gone. {_FIND_THEM}")
    found, errors = [], []
    for recipe in recipes:
        try:
            labels = _follow(recipe, options, cancel)
            # An image in another container had placed them, and only the header remembers where.
            is_unplaced = bool(recipe.last(FitToImage)) and not labels.recipe.last(FitToImage)
            found.append(checked(_placed(labels, header) if is_unplaced else labels, header, folder))
        except CancelledError:
            raise
        except OmeRegionsError as error:
            errors.append(error)
    if not found:
        raise errors[0]
    if len(found) > 1 and not _look_alike(*found, cancel=cancel):
        places = " or ".join(labels.source for labels in found)
        raise SourceError(f"{folder} was moved, and may lie over {places}, which differ. {_FIND_THEM}")
    return found[0]


def _placed(labels: Pyramid, header: Header) -> Pyramid:
    if labels.grid.axes != header.grids[0].axes:
        return labels
    grids = [level.grid.mapped(labels.grid, header.grids[0]) for level in labels.levels]
    return replace(labels.with_grids(grids), axes=header.axes, affine=header.affine, findings=()).after(FitToImage())


def checked(labels: Pyramid, header: Header, folder: Path) -> Pyramid:
    """`labels`, if they are stored and lie as when the edits were begun."""
    was, now = header.grids[0], labels.grid
    if (was.axes, was.shape) != (now.axes, now.shape):
        then, found = (f"{format_shape(grid.shape)} voxels along {' '.join(grid.axes)}" for grid in (was, now))
    elif labels.dtype.name != (header.source_dtype and header.source_dtype.name):
        then, found = f"the type {header.source_dtype}", f"the type {labels.dtype.name}"
    elif not _lies_as_before(labels, header):
        then, found = (f"the grid {grid.scale} from {grid.translation}" for grid in (was, now))
    else:
        return labels if labels.is_labels else labels.as_kind("labels")
    raise SourceError(
        f"{folder} was made for labels with {then}, but {labels.source or labels.name} has {found}. "
        "The edits are unchanged; they open again once the source is as it was."
    )


def _lies_as_before(labels: Pyramid, header: Header) -> bool:
    was, now = header.grids[0], labels.grid
    shifts = [
        (now.edge(i, index) - was.edge(i, index)) / was.scale[i]
        for i in was.space.values()
        for index in (0, was.shape[i])
    ]
    return (
        max(map(abs, shifts)) <= SNAP
        and labels.has_units == all(axis.unit for axis in header.axes if axis.kind == "space")
        and np.allclose(labels.affine or np.eye(4), header.affine or np.eye(4))
    )


def _look_alike(*candidates: Pyramid, cancel: Cancel) -> bool:
    """By the middle of their finest and coarsest levels, as when the source was copied along with the edits."""
    samples = []
    for labels in candidates:
        for level in (labels.levels[0], labels.levels[-1]):
            box = [range(size)[max(0, (size - _SAMPLE_SIDE) // 2) :][:_SAMPLE_SIDE] for size in level.shape]
            samples.append(level.voxels.read(box, ReadOptions(cancel=cancel)))
    return all(map(np.array_equal, samples[:2], samples[2:]))
