"""What the headers of a zstd frame say (RFC 8878, 3.1.1)."""

from __future__ import annotations

BLOCK_BYTES = 2**17
"""The most that one block decodes to."""

_MAGIC = b"\x28\xb5\x2f\xfd"
_BARE_HEADER = _MAGIC + b"\x00\x88"
"""No size, dictionary or checksum, and a window of 2**27 bytes."""
_REPEATED_BYTE = 1


def _size_field(data: bytes | memoryview) -> slice | None:
    """Where the Frame_Content_Size lies. The first block follows it."""
    if len(data) < 5 or data[:4] != _MAGIC:
        return None
    descriptor = data[4]
    single_segment = descriptor >> 5 & 1
    start = 6 - single_segment + (0, 1, 2, 4)[descriptor & 3]
    return slice(start, start + (single_segment, 2, 4, 8)[descriptor >> 6])


def stated_bytes(data: bytes | memoryview) -> int | None:
    """What the first frame decodes to, which streaming writers leave out."""
    if (field := _size_field(data)) is None or not (stated := data[field]):
        return None
    return int.from_bytes(stated, "little") + (256 if len(stated) == 2 else 0)


def closed_start(data: bytes | memoryview) -> tuple[bytearray, int] | None:
    """The whole blocks at the start of a frame as a frame of their own, and their number.

    None unless `data` ends within a compressed block of its first frame, or between two blocks, and has one whole.
    """
    if (field := _size_field(data)) is None or data[4] & 0b1011:  # a dictionary, or the reserved bit
        return None
    at, last, count = field.stop, 0, 0
    while at + 3 <= len(data):
        header = int.from_bytes(data[at : at + 3], "little")
        kind = header >> 1 & 3
        end = at + 3 + (1 if kind == _REPEATED_BYTE else header >> 3)
        if end > len(data):
            if not kind:  # the start of a block that is not compressed is of use as it is
                return None
            break
        if header & 1:
            return None
        at, last, count = end, at, count + 1
    if not count:
        return None
    frame = bytearray(_BARE_HEADER)
    frame += memoryview(data)[field.stop : at]
    frame[len(_BARE_HEADER) + last - field.stop] |= 1
    return frame, count
