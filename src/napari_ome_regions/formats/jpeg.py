"""The size of a JPEG. Pillow will not tell it for a large one, and libjpeg makes up the end of one that is cut off."""

from __future__ import annotations

import struct
from typing import BinaryIO

_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MOST_SEGMENTS = 10_000
END = b"\xff\xd9"


def read_frame(stream: BinaryIO) -> tuple[int, int, int, int]:
    """Bits, height, width and bands. The stream is left after them, and so past any thumbnail."""
    stream.seek(2)
    for _ in range(_MOST_SEGMENTS):
        mark, kind, length = struct.unpack(">BBH", stream.read(4))
        if mark != 0xFF:
            break
        if kind in _FRAMES:
            bits, height, width, bands = struct.unpack(">BHHB", stream.read(6))
            if height and width and bands in (1, 3):
                return bits, height, width, bands
            raise ValueError("it is a JPEG that is neither grey nor RGB")
        stream.seek(-3 if kind == 0xFF else length - 2, 1)  # a marker may be padded
    raise ValueError("its JPEG header is damaged")
