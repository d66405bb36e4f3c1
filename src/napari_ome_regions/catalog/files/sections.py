"""Many files as one stack, by the numbers in their names."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.catalog.files import pictures, tiff
from napari_ome_regions.catalog.files.stack import Plane, PlaneForm, Stack
from napari_ome_regions.errors import SourceError
from napari_ome_regions.findings import Finding
from napari_ome_regions.formats.section_names import Arrangement, arrange, is_pattern
from napari_ome_regions.formats.tiff.pages import MAX_PLANES
from napari_ome_regions.storage.chunks.local_files import BadFileError, LocalFile

SUFFIXES = (*tiff.SUFFIXES, *pictures.SUFFIXES)
KEEP_GAPS = "with-gaps"
"""After the path of sections, it asks for missing ones to be blank. Being part of the address, it is never lost."""


def open_images(file: LocalFile) -> list[Stack]:
    return tiff.open_images(file) if file.name.lower().endswith(tiff.SUFFIXES) else [pictures.open_picture(file)]


@functools.lru_cache(512)
def _first_image(file: LocalFile) -> Stack:
    return open_images(file)[0]


@dataclass(frozen=True, slots=True)
class _SectionPlane:
    """A plane of a file that is not looked into until it is read."""

    file: LocalFile
    number: int
    count: int
    pixel: float | None
    """The width of the first section's pixels."""

    def image(self) -> Stack:
        image = _first_image(self.file)
        if len(image.planes) != self.count:
            raise BadFileError(
                f"{self.file.path} has {len(image.planes)} planes, but the first file has {self.count}. "
                "Open it on its own, or move it out of the folder."
            )
        pixel = image.calibration.sizes.get("x")
        if pixel and self.pixel and not math.isclose(pixel, self.pixel, rel_tol=0.01):
            raise BadFileError(
                f"{self.file.path} has pixels of {pixel:g} µm, but the first section has {self.pixel:g} µm. "
                "All sections must be alike."
            )
        return image

    def read(self, rows: range, columns: range) -> tuple[Block, PlaneForm]:
        plane = self.image().planes[self.number]
        assert plane
        return plane.read(rows, columns)


def are_one_image(folder: str, names: Sequence[str]) -> bool:
    """False for a folder of stacks, unless they are the channels or times of one."""
    first = open_images(LocalFile.at(os.path.join(folder, names[0])))[0]
    if len(first.files) > 1:
        return set(names) <= {file.name for file in first.files}
    if len(first.planes) == 1 or len(names) == 1:
        return len(first.planes) == 1
    try:
        return set(arrange(names).axes).isdisjoint("z" + first.axes)
    except ValueError:
        return False


def open_sections(folder: str, names: Sequence[str], address: str, *, keep_gaps: bool) -> Stack:
    """`names` are in natural order, and `address` is what the user called them."""
    first = open_images(LocalFile.at(os.path.join(folder, names[0])))[0]
    if len(first.files) > 1:  # an OME-TIFF, which says itself how its files go together
        return first
    try:
        order = arrange(names)
    except ValueError as error:
        raise SourceError(f"{address} is not one stack: {error}.") from None
    findings = [Finding("section-names", address, order.remark)] if order.remark else []
    if order.missing:
        findings.append(_gaps(order, address, keep_gaps=keep_gaps))
    inner = [(axis, length) for axis, length in zip(first.outer, first.counts, strict=True) if length > 1]
    axes = order.axes + "".join(axis for axis, _ in inner)
    if (
        len(set(axes + first.form.axes)) < len(axes + first.form.axes)
        or len(order.names) * len(first.planes) > MAX_PLANES
    ):
        raise SourceError(f"{first.files[0].path} is a stack or has channels, so it is not one section. Open it alone.")
    count, pixel = len(first.planes), first.calibration.sizes.get("x")
    files = [LocalFile.at(os.path.join(folder, name)) if name else None for name in order.names]
    planes: list[Plane | None] = [
        _SectionPlane(file, number, count, pixel) if file else None for file in files for number in range(count)
    ]
    stack = replace(
        first,
        outer=axes,
        counts=order.counts + tuple(length for _, length in inner),
        planes=planes,
        findings=(*first.findings, *findings),
        name="",
        channels=() if "c" in order.axes else first.channels,
        coarser=(),
    )
    last = next(plane for plane in reversed(planes) if isinstance(plane, _SectionPlane))
    stack.check_alike(last.file, last.image().form)
    return stack


def _gaps(order: Arrangement, address: str, *, keep_gaps: bool) -> Finding:
    more = order.names.count(None) - len(order.missing)
    listed = ", ".join(order.missing) + (f" and {more} more" if more else "")
    if not keep_gaps:
        raise SourceError(
            f"{address} lacks {listed}, so later sections would lie in the wrong place. To keep the gap blank, "
            f"open {os.path.join(address, KEEP_GAPS)}, or convert with --keep-gaps."
        )
    return Finding("missing-sections", address, f"These sections are missing, and blank: {listed}.")


def without_pattern(path: Path) -> Path:
    """The folder of sections, where `path` goes on to say which of them are meant, or how. Any other path stays."""
    if path.name == KEEP_GAPS and not os.path.exists(path):
        path = path.parent
    return path.parent if is_pattern(path.name) and not os.path.exists(path) else path
