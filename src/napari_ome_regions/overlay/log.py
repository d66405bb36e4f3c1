"""A file of records that only ever grows at its end.

So a record is there whole or not at all, a reader needs no lock and never writes, and a copy made at any moment is
sound. A database would give the first, but after a crash must be written to before it can be read.
"""

from __future__ import annotations

import contextlib
import io
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from napari_ome_regions.errors import CorruptDataError, EditError

Record = tuple[bytes, bytes]
"""Text and data."""

_HEAD = struct.Struct("<QQI")
"""The lengths of the text and the data, and the CRC-32 of both."""
_CHECK = struct.Struct("<I")
"""The CRC-32 of the head, without which a damaged length would look like a record that was never finished."""
_END = b"\n"


def framed(record: Record) -> bytes:
    text, data = record
    head = _HEAD.pack(len(text), len(data), zlib.crc32(data, zlib.crc32(text)))
    return b"".join([head, _CHECK.pack(zlib.crc32(head)), text, data, _END])


def read_records(content: bytes, path: Path) -> tuple[list[Record], int]:
    """The whole records, and where they end. What follows was never finished; a power cut may leave it as zeros."""
    records: list[Record] = []
    at, size = 0, len(content.rstrip(b"\0"))
    while (body := at + _HEAD.size + _CHECK.size) <= size:
        text_bytes, data_bytes, checksum = _HEAD.unpack_from(content, at)
        if (zlib.crc32(content[at : at + _HEAD.size]),) != _CHECK.unpack_from(content, at + _HEAD.size):
            raise damaged(path, len(records), at, "its checksum is wrong")
        if (end := body + text_bytes + data_bytes) >= size:
            break
        text, data = content[body : body + text_bytes], content[body + text_bytes : end]
        if zlib.crc32(data, zlib.crc32(text)) != checksum:
            raise damaged(path, len(records), at, "its checksum is wrong")
        records.append((text, data))
        at = end + len(_END)
    return records, at


def damaged(path: Path, number: int, at: int, cause: str) -> CorruptDataError:
    return CorruptDataError(
        f"Record {number + 1} of {path} is damaged: {cause}. Use another copy of the folder, or keep the edits before "
        f"it by cutting a copy of that file to {at} bytes."
    )


def append(path: Path, record: Record, end: int) -> int:
    """Add a record to a file that ends at `end`, and return the new end once it is on the disk."""
    content = framed(record)
    with _opened(path, end) as file:
        try:
            while (written := file.tell() - end) < len(content):
                file.write(memoryview(content)[written:])
            os.fsync(file.fileno())
        except BaseException:
            file.truncate(end)
            raise
    return end + len(content)


def cut(path: Path, end: int, size: int) -> None:
    """Remove a record that was never finished, from a file of `size` bytes."""
    with _opened(path, size) as file:
        file.truncate(end)


@contextlib.contextmanager
def _opened(path: Path, size: int) -> Iterator[io.FileIO]:
    """Anew each time: a file that was kept open would take records even after it was deleted."""
    try:
        with io.FileIO(path, "r+") as file:
            if file.seek(0, os.SEEK_END) != size:
                raise EditError(f"{path} was changed by another program. Open the edits again.")
            yield file
    except OSError as error:
        raise EditError(f"Could not write {path}: {error.strerror or error}. This edit was not made.") from None
