"""The images in a TIFF file."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from napari_ome_regions.catalog.files.stack import Plane, RawPlane, Stack
from napari_ome_regions.catalog.files.tiff_planes import TiffPlane, open_tiff, page_at, pages_of
from napari_ome_regions.errors import SourceError
from napari_ome_regions.formats.calibration import Calibration
from napari_ome_regions.formats.display import Channel, parse_legend
from napari_ome_regions.formats.fields import MAX_DOCUMENT_BYTES, OWN_KEY, Fields
from napari_ome_regions.formats.multiscales import MAX_LEVELS
from napari_ome_regions.formats.tiff import descriptions, ome
from napari_ome_regions.formats.tiff.descriptions import Counts, named_axes
from napari_ome_regions.formats.tiff.pages import MAX_PLANES, full_pages
from napari_ome_regions.formats.writing import TIFF_SOFTWARE
from napari_ome_regions.storage.chunks.local_files import LocalFile

SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")

_ATLAS_TAG = 51023


def open_images(file: LocalFile) -> list[Stack]:
    """Only an OME-TIFF has more than one."""
    pages = pages_of(file)
    with file.open() as stream:
        tiff = open_tiff(stream)
        if tiff.is_ome and (images := _ome_images(file, tiff)):
            return images
        numbers = full_pages(pages)
        return [_plain_stack(file, tiff, page_at(tiff, pages[numbers[0]].offset), numbers)]


def _stack(counts: Counts, planes: Sequence[TiffPlane], **details: Any) -> Stack:
    """The last plane is looked at too, as that is where a file is cut off."""
    first = planes[0]
    stack = Stack("".join(a for a, _ in counts), tuple(n for _, n in counts), first.form, planes, **details)
    stack.check_alike(planes[-1].file, planes[-1].form)
    coarser = [stack]
    for level in range(1, min(len(first.segments.subpages), len(planes[-1].segments.subpages), MAX_LEVELS) + 1):
        form = replace(first, level=level).form
        if (form.axes, form.dtype) == (first.form.axes, first.form.dtype) and form.nbytes < coarser[-1].form.nbytes:
            coarser.append(replace(stack, form=form, planes=[replace(plane, level=level) for plane in planes]))
    return replace(stack, coarser=tuple(coarser[1:]))


def _plain_stack(file: LocalFile, tiff: Any, page: Any, numbers: Sequence[int]) -> Stack:
    fields, imagej = Fields(file.path), descriptions.imagej_properties(page.description)
    is_shifted = descriptions.is_imagej_signed(imagej) and page.dtype == "uint16"
    if "c0" in imagej and not is_shifted:
        fields.note("imagej-values", "ImageJ's calibration of the values is not applied: they are as stored.")
    first = TiffPlane(file, numbers[0], is_shifted=is_shifted)
    counts = _declared_counts(tiff, page, imagej)
    if imagej and "c" in first.form.axes and math.prod(n for _, n in counts) > len(numbers):
        counts = [(a, n) for a, n in counts if (a, n) != ("c", page.samplesperpixel)]  # Bio-Formats counts colours
    declared = math.prod(length for _, length in counts)
    if declared == 1:
        counts, declared = [("?", len(numbers))], len(numbers)
    counts = named_axes(counts, first.form.axes)
    calibration = _calibration(page, imagej, any(axis == "z" for axis, _ in counts), fields)
    details: dict[str, Any] = {"calibration": calibration, "findings": tuple(fields.findings)}
    if declared == len(numbers):
        return _stack(counts, [replace(first, page=number) for number in numbers], **details)
    start, form = first.segments.raw_offset, first.form
    if len(numbers) > 1 or start is None or declared > MAX_PLANES:
        cause = "it is truncated" if declared > len(numbers) else "it holds several images"
        raise ValueError(f"{cause}, with {len(numbers)} pages where its description says {declared}")
    # ImageJ's stacks above 4 GB describe only their first plane.
    file.must_reach(start + declared * form.nbytes)
    planes: list[Plane] = [RawPlane(file, start + number * form.nbytes, form) for number in range(declared)]
    return replace(_stack(counts, [first], **details), planes=planes, coarser=())


def _declared_counts(tiff: Any, page: Any, imagej: dict[str, str]) -> Counts:
    if imagej:
        return descriptions.imagej_counts(imagej)
    if page.is_stk or page.is_fluoview or page.is_sis:
        series = tiff.series[0]
        return list(zip(series.axes.lower(), series.shape[: -page.ndim], strict=False))
    return descriptions.shaped_counts(page.description, page.size)


def _calibration(page: Any, imagej: dict[str, str], is_stack: bool, fields: Fields) -> Calibration:
    """What someone has set in ImageJ outranks the microscope, whose own tags outrank the general ones."""
    tags = page.tags
    height, width = (_pixel_size(tags.valueof(name)) for name in ("YResolution", "XResolution"))
    pixel = height or width, width
    if imagej and "x" in (found := descriptions.imagej_calibration(imagej, pixel, is_stack, fields)).sizes:
        return found
    fei, atlas = tags.valueof("FEI_HELIOS") or tags.valueof("FEI_SFEG"), tags.valueof(_ATLAS_TAG)
    lines = Fields().get(fei, "Image", "ResolutionY")
    if isinstance(lines, int) and 0 < lines < page.imagelength:
        fields.note("data-bar", f"The rows from {lines} on are the microscope's data bar.")
    candidates = (
        descriptions.fei_calibration(fei),
        descriptions.zeiss_calibration(tags.valueof("CZ_SEM"), page.imagewidth),
        descriptions.atlas_calibration(atlas.decode("latin-1") if isinstance(atlas, bytes) else str(atlas)),
        descriptions.plain_calibration(pixel, page.resolutionunit),
    )
    general = next((item for item in candidates if item.sizes), Calibration())
    return replace(found, sizes={**found.sizes, **general.sizes}) if imagej else general


def _pixel_size(resolution: object) -> float | None:
    match resolution:
        case (int(pixels), int(length)) if pixels > 0:
            return length / pixels
    return None


def _beside(file: LocalFile, name: str) -> LocalFile:
    """Whatever folder the metadata names, only the file's own is looked in."""
    path = os.path.join(os.path.dirname(file.path), re.split(r"[/\\:]", name)[-1])
    if not os.path.exists(path):
        raise SourceError(f"{file.path} is one part of an OME-TIFF, and {path} is missing. Put it back beside it.")
    return LocalFile.at(path)


def _ome_images(file: LocalFile, tiff: Any) -> list[Stack]:
    root = ome.parse_ome(tiff.ome_metadata, file.path)
    uuid = root.get("UUID")
    if name := ome.metadata_file(root):
        holder = _beside(file, name)
        with holder.open() as stream:
            is_tiff = name.lower().endswith(SUFFIXES)
            text = open_tiff(stream).ome_metadata if is_tiff else stream.read(MAX_DOCUMENT_BYTES)
            root = ome.parse_ome(text, holder.path)
    images = ome.parse_images(root, uuid, len(pages_of(file)))
    names = {where[0] for image in images for where in image.planes if where}
    files = {name: file if name in (None, file.name) else _beside(file, name or "") for name in names}
    stacks = [_ome_stack(file, image, files) for image in images]
    if tiff.pages.first.software == TIFF_SOFTWARE:
        return [_as_exported(*pair, is_first=not n) for n, pair in enumerate(zip(stacks, images, strict=True))]
    # Where each position has its own file, the one that was opened is meant.
    return sorted(stacks, key=lambda stack: file not in stack.files)


def _ome_stack(file: LocalFile, image: ome.OmeImage, files: dict[str | None, LocalFile]) -> Stack:
    if lacking := image.planes.count(None):
        raise ValueError(f"it is truncated: {lacking} of its {len(image.planes)} planes were never written")
    planes = [TiffPlane(files[where[0]], where[1]) for where in image.planes if where]
    form = planes[0].form
    counts = named_axes(image.counts, form.axes)
    if "z" in image.calibration.sizes and "z" not in form.axes and all(axis != "z" for axis, _ in counts):
        counts.append(("z", 1))  # one slice of a volume still has its place in it
    is_named = all(image.channels) and len(image.channels) == dict(counts).get("c", 1) and "c" not in form.axes
    channels = tuple(map(Channel, image.channels)) if is_named else ()
    return _stack(counts, planes, calibration=image.calibration, channels=channels)


def _as_exported(stack: Stack, image: ome.OmeImage, *, is_first: bool) -> Stack:
    """With what our own OME-TIFFs say of a series. All but the first are labels."""
    try:
        own = json.loads(image.description)
    except (ValueError, RecursionError):  # edited in another program
        own = {}
    is_labels = not is_first or Fields().get(own, "image-label") is not None
    return replace(stack, name=image.name, legend=parse_legend({OWN_KEY: own}, Fields()) if is_labels else None)
