"""A PNG, JPEG, JPEG 2000 or BMP file, which can only be decoded whole."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.catalog.files.stack import PlaneForm, Stack, cut
from napari_ome_regions.catalog.files.tiff_planes import with_palette
from napari_ome_regions.formats import jpeg
from napari_ome_regions.formats.palettes import Palette
from napari_ome_regions.storage.chunks.local_files import LocalFile
from napari_ome_regions.storage.stores.store import MAX_READ_BYTES

SUFFIXES = (".png", ".jpg", ".jpeg", ".jp2", ".bmp")

Opened = tuple[PlaneForm, Callable[[], Any]]
"""What the header says, and what decodes the rest."""

_GREY_WITH_ALPHA = 4


def _form(height: int, width: int, bands: int, dtype: Any) -> PlaneForm:
    shape = (height, width, bands) if bands > 1 else (height, width)
    return PlaneForm("yxc"[: len(shape)], shape, np.dtype(dtype), 0, (height, width), is_colour=bands >= 3)


def _by_pillow(picture: Any) -> Opened:
    from PIL import ImageMode

    mode = ImageMode.getmode(picture.mode)
    form = _form(picture.height, picture.width, len(mode.bands), mode.typestr)
    if picture.mode == "P" and picture.palette:
        raw_mode, data = picture.palette.getdata()
        table = np.frombuffer(data, np.uint8).reshape(-1, len(raw_mode))
        form = with_palette(form, Palette(table[:, [raw_mode.index(band) for band in "RGB"]].tobytes()))
    # Pillow's true is the byte 255.
    return form, lambda: np.asarray(picture).view(np.uint8) != 0 if picture.mode == "1" else np.asarray(picture)


def _all_of(stream: BinaryIO) -> bytes:
    stream.seek(0)
    return stream.read()


def _png(stream: BinaryIO, bits: int, colour_type: int) -> Opened:
    """Pillow would cut 16-bit colours to 8 bits, stretch 2 and 4 bits to 8, and hold a section three times over."""
    import imagecodecs
    from PIL.PngImagePlugin import PngImageFile

    form, decode = _by_pillow(picture := PngImageFile(stream))
    if picture.mode in ("P", "1"):
        return form, decode
    if bits < 8:
        return form, lambda: decode() // (255 // (2**bits - 1))
    bands = 2 if colour_type == _GREY_WITH_ALPHA else len(picture.getbands())
    # libpng makes a further channel of one transparent value.
    kept = () if "transparency" not in picture.info else (..., 0) if bands == 1 else (..., slice(bands))
    form = _form(picture.height, picture.width, bands, f"u{bits // 8}")
    return form, lambda: imagecodecs.png_decode(_all_of(stream))[kept]


def _jpeg(stream: BinaryIO) -> Opened:
    import imagecodecs

    bits, height, width, bands = jpeg.read_frame(stream)
    start = stream.tell()

    def decode() -> Any:
        if (data := _all_of(stream)).rfind(jpeg.END, start) < 0:
            raise ValueError("it is truncated")
        return imagecodecs.jpeg8_decode(data)

    return _form(height, width, bands, "u1" if bits <= 8 else "u2"), decode


def _open(stream: BinaryIO) -> Opened:
    """Not by `Image.open`, whose limit on pixels is below an EM section, and can be lifted only for everyone."""
    from PIL.BmpImagePlugin import BmpImageFile
    from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile

    start = stream.read(26)
    stream.seek(0)
    if start.startswith(b"\x89PNG"):
        return _png(stream, start[24], start[25])
    if start.startswith(b"\xff\xd8"):
        return _jpeg(stream)
    if start.startswith(b"BM"):
        return _by_pillow(BmpImageFile(stream))
    if start.startswith(b"\0\0\0\x0cjP"):
        return _by_pillow(Jpeg2KImageFile(stream))
    raise ValueError("it is not a PNG, JPEG or BMP picture")


@dataclass(frozen=True, slots=True)
class Picture:
    file: LocalFile
    form: PlaneForm

    def read(self, rows: range, columns: range) -> tuple[Block, PlaneForm]:
        with self.file.open() as stream:
            if (block := _open(stream)[1]()).shape != self.form.shape:
                raise ValueError("its pixels are not what its header says")
        return cut(block, self.form, rows, columns), self.form


def open_picture(file: LocalFile) -> Stack:
    with file.open() as stream:
        form, _ = _open(stream)
        if form.nbytes > MAX_READ_BYTES:
            raise ValueError("it would be larger than 2 GB in memory, a limit that a tiled TIFF does not have")
    return Stack("", (), form, [Picture(file, form)])
