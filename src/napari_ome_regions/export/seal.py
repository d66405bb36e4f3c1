"""Checksums that an export carries, by which it can show that it is unchanged, wherever it has been copied to.

A zarr folder has its seal among the attributes of its top group, because readers warn about files that they do not
know. A TIFF has it after its last byte, where nothing points to it, and where a tool that saves it again drops it.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from napari_ome_regions.arrays.jobs import Box, Job
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.export.receipts import has_receipt, keep_receipt
from napari_ome_regions.formats.fields import OWN_KEY

_VERSION = 1
_PIECE_BYTES = 2**24
"""A file has one checksum for each piece of this size. It is part of the format."""
_TASK_BYTES = 2**26
_READ_BYTES = 2**21
_RECEIPT_BYTES = 2**26
"""A folder of this size is worth a receipt, which saves reading it as long as none of its files is touched."""
_TRAILER = f"\n{OWN_KEY} seal ".encode()
_LITTER = frozenset((".DS_Store", "Thumbs.db", "desktop.ini", ".directory"))
_APPLE_DOUBLE = b"\x00\x05\x16\x07"


class _Item(NamedTuple):
    name: str
    """Its path within the export, which is empty for an export that is one file."""
    size: int
    """-1 for a folder, and -2 for a link or anything else that is no plain file."""
    stamp: tuple[int, ...] = ()
    """What the file system changes whenever the file is written to or replaced."""


def is_litter(path: Path) -> bool:
    """Whether a file is one that a file browser leaves in any folder that it shows or copies."""
    if path.name.startswith("._") and path.is_file():
        with path.open("rb") as file:
            return file.read(4) == _APPLE_DOUBLE
    return path.name in _LITTER and path.is_file()


def seal(path: Path, job: Job | None = None) -> None:
    """Add its seal to a zarr folder or a TIFF that was just written."""
    job = job or Job()
    if not path.is_dir():
        made = _seal_of(path, [_Item("", path.stat().st_size)], None, job)
        with path.open("ab") as file:
            file.write(_TRAILER + json.dumps(made).encode())
        return
    top, document, own = _top_document(path)
    items = _items(path, top, job)
    own["seal"] = _seal_of(path, items, document, job)
    top.write_bytes(json.dumps(document, indent=2).encode())
    _keep_receipt(items, document)


def is_sealed(path: Path, job: Job) -> bool:
    """Whether `path` has a seal, and holds just what it held then."""
    try:
        return _is_sealed_folder(path, job) if path.is_dir() else path.is_file() and _is_sealed_file(path, job)
    except (OSError, ValueError, LookupError, AttributeError, TypeError):  # anything at all may lie at a target
        return False


def _is_sealed_folder(path: Path, job: Job) -> bool:
    top, document, own = _top_document(path)
    stored = own["seal"]
    items = _items(path, top, job)
    if has_receipt(_receipt(items, document)):
        return True
    del own["seal"]
    if stored["files"] != _files_digest(items, document) or stored != _seal_of(path, items, document, job):
        return False
    own["seal"] = stored
    _keep_receipt(items, document)
    return True


def _is_sealed_file(path: Path, job: Job) -> bool:
    with path.open("rb") as file:
        start = file.seek(max(0, path.stat().st_size - 1000))
        before, _, stored = file.read().rpartition(_TRAILER)
    return bool(json.loads(stored) == _seal_of(path, [_Item("", start + len(before))], None, job))


def _top_document(folder: Path) -> tuple[Path, Any, Any]:
    """The file with the top group's attributes, what it holds, and our own attribute within that."""
    is_v3 = (folder / "zarr.json").exists()
    top = folder / ("zarr.json" if is_v3 else ".zattrs")
    document = json.loads(top.read_bytes())
    return top, document, (document["attributes"] if is_v3 else document).setdefault(OWN_KEY, {})


def _items(folder: Path, top: Path, job: Job) -> list[_Item]:
    def walk(inside: str, prefix: str) -> Iterator[_Item]:
        job.cancel.check()
        with os.scandir(inside) as entries:
            for entry in entries:
                name, status = prefix + entry.name, os.lstat(entry.path)  # on Windows, a listing's times may be old
                if stat.S_ISDIR(status.st_mode):
                    yield _Item(name, -1)
                    yield from walk(entry.path, f"{name}/")
                elif not stat.S_ISREG(status.st_mode):
                    yield _Item(name, -2)
                elif name != top.name and (entry.name.isdecimal() or not is_litter(Path(entry.path))):
                    yield _Item(name, status.st_size, (status.st_ino, status.st_mtime_ns, status.st_ctime_ns))

    return sorted(walk(str(folder), ""))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _files_digest(items: Sequence[_Item], document: Any) -> str:
    return _digest([document, [(item.name, item.size) for item in items]])


def _receipt(items: Sequence[_Item], document: Any) -> str:
    return _digest([document, items])


def _keep_receipt(items: Sequence[_Item], document: Any) -> None:
    if sum(item.size for item in items) >= _RECEIPT_BYTES:
        keep_receipt(_receipt(items, document))


def _seal_of(path: Path, items: Sequence[_Item], document: Any, job: Job) -> dict[str, Any]:
    """`files` covers names, sizes and the top document, and so shows most changes without reading a voxel."""
    pieces = [
        (item.name, start, min(_PIECE_BYTES, item.size - start))
        for item in items
        for start in range(0, item.size, _PIECE_BYTES)
    ]
    step = max(1, len(pieces) * _TASK_BYTES // max(1, sum(size for *_, size in pieces)))
    boxes = [(range(len(pieces))[start : start + step],) for start in range(0, len(pieces), step)]
    found = job.map(functools.partial(_checksums, str(path), pieces), boxes, 0)
    return {
        "version": _VERSION,
        "files": _files_digest(items, document),
        "contents": _digest([checksum for some in found for checksum in some]),
    }


def _checksums(root: str, pieces: Sequence[tuple[str, int, int]], box: Box, options: ReadOptions) -> list[int]:
    """CRC-32C, because this is to find accidents and edits, and should cost little beside the save."""
    import google_crc32c

    checksums = []
    for number in box[0]:
        options.cancel.check()
        name, start, size = pieces[number]
        checksum = 0
        with open(os.path.join(root, name) if name else root, "rb") as file:
            file.seek(start)
            for done in range(0, size, _READ_BYTES):
                checksum = google_crc32c.extend(checksum, file.read(min(_READ_BYTES, size - done)))
        checksums.append(checksum)
    return checksums
