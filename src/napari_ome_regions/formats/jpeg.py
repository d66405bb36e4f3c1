"""A JPEG's size, which Pillow will not tell of a large one, and its first rows. libjpeg makes up what is cut off."""

from __future__ import annotations

import io
import struct
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_ROW_BY_ROW = (0xC0, 0xC1)
"""The kinds of frame that are sequential and Huffman-coded."""
_MOST_SEGMENTS = 10_000
_BLOCK_ROWS = 8
_MADE_UP = 128
END = b"\xff\xd9"


def read_frame(stream: BinaryIO) -> tuple[int, int, int, int]:
    """Bits, height, width and bands. The stream is left after them, and so past any thumbnail."""
    return _read_kind_and_frame(stream)[1:]


def first_samples(data: bytes | memoryview, count: int) -> NDArray[np.uint8] | None:
    """Those that are certain from the start of a grey JPEG of `count` samples. None if only all of it will do."""
    from imagecodecs import Jpeg8Error, jpeg8_decode

    closed = bytes(data) + END
    try:
        kind, bits, height, width, bands = _read_kind_and_frame(io.BytesIO(closed))
        if kind not in _ROW_BY_ROW or (bits, bands, height * width) != (8, 1, count):
            return None
        picture: NDArray[np.uint8] = jpeg8_decode(closed)
    except (ValueError, struct.error, Jpeg8Error):
        return None
    # libjpeg spoils the block in which the data ends, and leaves all later ones mid-grey.
    samples = picture.ravel()
    last = len(samples.tobytes().rstrip(bytes([_MADE_UP]))) - 1
    return samples[: max(0, last) // (_BLOCK_ROWS * width) * _BLOCK_ROWS * width]


def _read_kind_and_frame(stream: BinaryIO) -> tuple[int, int, int, int, int]:
    stream.seek(2)
    for _ in range(_MOST_SEGMENTS):
        mark, kind, length = struct.unpack(">BBH", stream.read(4))
        if mark != 0xFF:
            break
        if kind in _FRAMES:
            bits, height, width, bands = struct.unpack(">BHHB", stream.read(6))
            if height and width and bands in (1, 3):
                return kind, bits, height, width, bands
            raise ValueError("it is a JPEG that is neither grey nor RGB")
        stream.seek(-3 if kind == 0xFF else length - 2, 1)  # a marker may be padded
    raise ValueError("its JPEG header is damaged")
