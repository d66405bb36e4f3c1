"""One page of a TIFF, read by its strips or tiles. tifffile parses its tags and decodes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.catalog.files.stack import PlaneForm, RawPlane
from napari_ome_regions.formats.palettes import Palette
from napari_ome_regions.formats.tiff.pages import Page, list_pages
from napari_ome_regions.storage.chunks.local_files import LocalFile
from napari_ome_regions.storage.stores.store import MAX_READ_BYTES

_MIN_IS_WHITE, _RGB, _PALETTE, _YCBCR = 0, 2, 3, 6


@functools.lru_cache(256)
def pages_of(file: LocalFile) -> list[Page]:
    with file.open() as stream:
        return list_pages(stream, file.size)


def open_tiff(stream: Any) -> Any:
    """Without tifffile's special cases, some of which read every page."""
    import tifffile

    stream.seek(0)
    return tifffile.TiffFile(stream, is_lsm=False, is_ndpi=False, is_scanimage=False)


def page_at(tiff: Any, offset: int) -> Any:
    import tifffile

    if offset == tiff.pages.first.offset:
        return tiff.pages.first
    tiff.filehandle.seek(offset)
    return tifffile.TiffPage(tiff, index=1)


def with_palette(form: PlaneForm, palette: Palette) -> PlaneForm:
    if palette.meaning in ("ramp", "inverted"):
        return replace(form, is_inverted=palette.meaning == "inverted")
    return replace(form, palette=palette)


@dataclass(frozen=True)
class Segments:
    """The strips or tiles of a page."""

    form: PlaneForm
    shaped: tuple[int, ...]
    """Separate samples, depth, rows, columns, and samples that lie together."""
    size: tuple[int, int, int]
    """The depth, rows and columns of one."""
    offsets: NDArray[np.uint64]
    lengths: NDArray[np.uint64]
    decode: Callable[..., Any]
    raw_offset: int | None
    """Where the page begins, if it is uncompressed and in one piece."""
    subpages: tuple[int, ...]

    def read(self, file: LocalFile, rows: range, columns: range) -> Block:
        separate, depth, _, _, together = self.shaped
        counts = [separate, *(-(-n // size) for n, size in zip(self.shaped[1:4], self.size, strict=True))]
        spans = (range(separate), range(depth), rows, columns)
        along = [range(s.start // n, (s.stop - 1) // n + 1) for s, n in zip(spans, (1, *self.size), strict=True)]
        out = np.empty((separate, depth, len(rows), len(columns), together), self.form.stored)
        with file.open() as stream:
            for sample, z, y, x in itertools.product(*along):
                number = ((sample * counts[1] + z) * counts[2] + y) * counts[3] + x
                stream.seek(int(self.offsets[number]))
                segment = self.decode(stream.read(int(self.lengths[number])), number)[0]
                target, source = [], []
                for span, at, size in zip(spans[1:], (z, y, x), self.size, strict=True):
                    start, stop = max(span.start, at * size), min(span.stop, (at + 1) * size)
                    target.append(slice(start - span.start, stop - span.start))
                    source.append(slice(start - at * size, stop - at * size))
                if (part := segment[tuple(source)]).shape != out[sample][tuple(target)].shape:
                    raise ValueError("a strip or tile is too short")
                out[sample][tuple(target)] = part
        return out.reshape(self.form.box(len(rows), len(columns)))


def segments_of(page: Any, file: LocalFile) -> Segments:
    """Raises where any of them is missing, which tifffile would fill with zeros."""
    shaped = tuple(map(int, page.shaped))
    if page.dtype is None or page.dtype.kind not in "buif" or min(shaped) < 1:
        raise ValueError("its pixels are of a type that is not supported")
    size = (page.tiledepth, page.tilelength, page.tilewidth) if page.is_tiled else (1, page.rowsperstrip, shaped[3])
    count = shaped[0] * math.prod(-(-n // length) for n, length in zip(shaped[1:4], size, strict=True))
    offsets, lengths = (np.array(values, np.uint64)[:count] for values in (page.dataoffsets, page.databytecounts))
    is_raw = page.is_final and not page.is_tiled and page.bitspersample == 8 * page.dtype.itemsize
    if not (len(offsets) == len(lengths) == count and offsets.all() and lengths.all()):
        raise ValueError("some of its strips or tiles were never written")
    file.must_reach(int((offsets.astype(float) + lengths).max()))
    if is_raw and int(lengths.sum()) < page.nbytes:
        raise ValueError("its strips are shorter than its size says")
    if not is_raw and math.prod(size) * shaped[4] * page.dtype.itemsize > MAX_READ_BYTES:
        raise ValueError("a strip or tile would be larger than 2 GB")
    axes = page.axes.lower().replace("s", "c")
    form = PlaneForm(
        axes,
        tuple(map(int, page.shape)),
        page.dtype.newbyteorder(page.parent.byteorder) if is_raw else page.dtype,
        axes.index("y"),
        (1, shaped[3]) if is_raw else size[1:],
        is_colour="c" in axes and page.photometric in (_RGB, _YCBCR),
        # Without the tag, tifffile also says 0.
        is_inverted=page.photometric == _MIN_IS_WHITE and "PhotometricInterpretation" in page.tags,
    )
    if page.photometric == _PALETTE and page.colormap is not None:
        table = page.colormap if page.colormap.max() < 256 else page.colormap >> 8
        form = with_palette(form, Palette(table.T.astype(np.uint8).tobytes()))
    decode = functools.partial(page.decode, jpegtables=page.jpegtables, jpegheader=page.jpegheader)
    raw_offset = int(offsets[0]) if is_raw else None
    return Segments(form, shaped, size, offsets, lengths, decode, raw_offset, tuple(page.subifds or ()))


@dataclass(frozen=True, slots=True)
class TiffPlane:
    file: LocalFile
    page: int
    level: int = 0
    """From 1, the smaller copies that hang below the page."""
    is_shifted: bool = False

    @property
    def segments(self) -> Segments:
        return _segments(self.file, self.page, self.level)

    @property
    def form(self) -> PlaneForm:
        return replace(self.segments.form, is_shifted=True) if self.is_shifted else self.segments.form

    def read(self, rows: range, columns: range) -> tuple[Block, PlaneForm]:
        segments, form = self.segments, self.form
        if segments.raw_offset is not None:
            return RawPlane(self.file, segments.raw_offset, form).read(rows, columns)
        if rows.stop > segments.shaped[2] or columns.stop > segments.shaped[3]:  # its stack refuses it by its form
            return np.empty(0), form
        return segments.read(self.file, rows, columns), form


@functools.lru_cache(512)
def _segments(file: LocalFile, number: int, level: int) -> Segments:
    pages = pages_of(file)
    with file.open() as stream:
        if number >= len(pages):
            raise ValueError(f"it is truncated: it ends after {len(pages)} pages, and page {number + 1} is needed")
        offset = _segments(file, number, 0).subpages[level - 1] if level else pages[number].offset
        return segments_of(page_at(open_tiff(stream), offset), file)
