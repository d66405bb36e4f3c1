"""Codecs whose data says how large it is. Left alone, their libraries allocate whatever it asks for."""

from __future__ import annotations

import contextlib
import importlib
import math
import re
import struct
from typing import Any

import numpy as np

TOO_LARGE = "it is larger than a chunk"

_JPEG_MARKER = re.compile(rb"\xff([^\x00\x01\xd0-\xd8\xff])")
"""Those that begin a segment with a length."""
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PCODEC_TYPES = ("u2", "u4", "u8", "i2", "i4", "i8", "f2", "f4", "f8", "u1", "i1")


def decode_within(name: str, codec: Any, data: bytes | memoryview, limit: int) -> Any:
    """What the numcodecs `codec` makes of `data`. Raises before decoding if that would be over `limit` bytes."""
    if name == "pcodec":
        return _decode_pcodec(bytes(data), limit)
    if name == "zfpy":
        header = importlib.import_module("zfpy").header(bytes(data))
        _check(math.prod(header[axis] or 1 for axis in ("nx", "ny", "nz", "nw")) * header["type"]().itemsize, limit)
    if not name.startswith("imagecodecs_"):
        return codec.decode(data)
    # imagecodecs compares `out` with the header first, but these two may have decoded the picture by then.
    if name == "imagecodecs_jpeg":
        _check(_jpeg_samples((codec.header or b"") + bytes(data)), limit)
    if name == "imagecodecs_jpeg2k":
        _check(_jpeg2000_samples(data), limit)
    try:
        decoded = codec.decode(data, out=np.empty(limit + 1, np.uint8).data)
    except ValueError as error:
        raise ValueError(TOO_LARGE if "smaller than requested" in str(error) else error) from None
    _check(memoryview(decoded).nbytes, limit)  # LZW has no header, and stops where `out` ends
    return decoded


def _check(nbytes: int, limit: int) -> None:
    if nbytes > limit:
        raise ValueError(TOO_LARGE)


def _jpeg_samples(data: bytes) -> int:
    """From the frame header (ITU-T T.81, B.2.2)."""
    position = 0
    while marker := _JPEG_MARKER.search(data, position):
        if marker[1][0] in _JPEG_FRAMES:
            return int(math.prod(struct.unpack_from(">HHB", data, marker.end() + 3)))
        position = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
    raise ValueError("it has no frame header")


def _jpeg2000_samples(data: bytes | memoryview) -> int:
    """From the SIZ segment (ITU-T T.800, A.5.1), which opens the codestream. That is bare, or in a box."""
    position = 0
    while data[position : position + 4] != b"\xff\x4f\xff\x51":
        length, kind = struct.unpack_from(">I4s", data, position)
        header = 8
        if length == 1:
            (length,), header = struct.unpack_from(">Q", data, position + 8), 16
        position += header if kind == b"jp2c" else max(length, header)
    right, bottom, left, top, components = struct.unpack_from(">4I16xH", data, position + 8)
    return int((right - left) * (bottom - top) * components)


def _decode_pcodec(data: bytes, limit: int) -> Any:
    """Its header need not hold the count or the type, but it stops at the end of a buffer of the right type."""
    standalone = importlib.import_module("pcodec").standalone
    for dtype in map(np.dtype, _PCODEC_TYPES):
        out = np.empty(limit // dtype.itemsize, dtype)
        with contextlib.suppress(RuntimeError, TypeError):
            progress = standalone.simple_decompress_into(data, out)
            if not progress.finished:
                raise ValueError(TOO_LARGE)
            return out[: progress.n_processed]
    raise ValueError("it is not whole pcodec data")
