"""A TIFF's chain of pages. tifffile takes a chain that breaks off for a shorter stack, so we follow it ourselves."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

MAX_PLANES = 2**20

_SUBFILE_TYPE, _WIDTH, _HEIGHT, _DESCRIPTION = 254, 256, 257, 270
_REDUCED_OR_MASK = 0b101
_INTEGERS = {1: "B", 3: "H", 4: "I", 16: "Q"}


class Page(NamedTuple):
    offset: int
    height: int
    width: int
    is_preview: bool


def list_pages(stream: BinaryIO, size: int) -> list[Page]:
    """Raises ValueError where the file is no TIFF, or the chain leaves it."""

    def read(at: int, length: int) -> bytes:
        if at + length > size:
            raise ValueError(f"it is truncated, as page {len(pages) + 1} lies past its end")
        stream.seek(at)
        return stream.read(length)

    pages: dict[int, Page] = {}
    stream.seek(0)
    start = stream.read(4)
    if start not in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
        raise ValueError("it is not a TIFF")
    order, is_big = "<" if start[:2] == b"II" else ">", b"+" in start
    count, entry, pointer = (
        struct.Struct(order + code) for code in (("Q", "HHQ8s", "Q") if is_big else ("H", "HHI4s", "I"))
    )
    (offset,) = pointer.unpack(read(pointer.size, pointer.size))
    while offset:
        (tags,) = count.unpack(read(offset, count.size))
        if offset in pages or len(pages) >= MAX_PLANES or tags > 4096:
            raise ValueError(f"its list of pages is damaged, or longer than {MAX_PLANES}")
        values = {}
        for code, kind, length, value in entry.iter_unpack(read(offset + count.size, min(tags, 32) * entry.size)):
            # OME-XML is written last, and tifffile goes on without it.
            if code == _DESCRIPTION and length > pointer.size and pointer.unpack(value)[0] + length > size:
                raise ValueError("it is truncated, as its description lies past its end")
            if code in (_SUBFILE_TYPE, _WIDTH, _HEIGHT) and kind in _INTEGERS:
                (values[code],) = struct.unpack_from(order + _INTEGERS[kind], value.ljust(8, b"\0"))
        (following,) = pointer.unpack(read(offset + count.size + tags * entry.size, pointer.size))
        is_preview = bool(values.get(_SUBFILE_TYPE, 0) & _REDUCED_OR_MASK)
        pages[offset] = Page(offset, values.get(_HEIGHT, 0), values.get(_WIDTH, 0), is_preview)
        offset = following
    if not pages:
        raise ValueError("it has no pages, as when its writer was stopped")
    return list(pages.values())


def full_pages(pages: Sequence[Page]) -> list[int]:
    """The numbers of those that are no previews. Microscopes often leave a preview unmarked, but it is far smaller."""
    unmarked = [n for n, page in enumerate(pages) if not page.is_preview] or range(len(pages))
    height, width = max(((pages[n].height, pages[n].width) for n in unmarked), key=lambda size: size[0] * size[1])
    full = [n for n in unmarked if 2 * pages[n].height > height or 2 * pages[n].width > width]
    if not full or any((pages[n].height, pages[n].width) != (height, width) for n in full):
        raise ValueError("its pages have different sizes, so they are not one stack")
    return full
