"""A zip archive (`.zarr.zip`, `.ozx`) in another store, read by byte ranges."""

from __future__ import annotations

import asyncio
import io
import os
import struct
import zipfile
import zlib
from collections.abc import Hashable

from napari_ome_regions.errors import CorruptDataError, MetadataError, ReadError
from napari_ome_regions.storage.address import Address, is_within, resolve
from napari_ome_regions.storage.loop import Shared, run
from napari_ome_regions.storage.stores.store import MAX_READ_BYTES, Listing, Part, Reply, Store
from napari_ome_regions.storage.stores.threads import Threads

_TAIL_BYTES = 2**17
_HEADER = struct.Struct("<4s22xHH")
"""A member's own header: its signature, and the lengths of the name and extra field that follow it."""


def archive_path(address: Address) -> str | None:
    """The path of the archive that `address` is, or lies in."""
    parts = address.path.split("/")
    for depth, part in enumerate(parts, 1):
        path = "/".join(parts[:depth])
        if part.lower().endswith((".zip", ".ozx")) and not (address.is_local and os.path.isdir(str(address.at(path)))):
            return path
    return None


class _RangeFile(io.RawIOBase):
    """Lets zipfile, on a thread of its own, read the directory at the end of an archive."""

    def __init__(self, store: Store, key: str, tail: Reply) -> None:
        self._store, self._key, self._tail = store, key, tail.data
        self._size = tail.size or len(tail.data)
        self._position = 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        size = self._size - self._position if size is None or size < 0 else size
        into_tail = self._position - (self._size - len(self._tail))
        if into_tail >= 0 or not size:
            data = self._tail[into_tail : into_tail + size]
        else:
            reply = run(self._store.get(self._key, Part(self._position, size)))
            data = reply.data if reply else b""
        self._position += len(data)
        return data


class ZipStore(Store):
    def __init__(self, outer: Store, archive: str) -> None:
        super().__init__(outer.address)
        self.slots, self.batch = outer.slots, outer.batch
        self._outer, self._archive = outer, archive
        self._members: dict[str, zipfile.ZipInfo] = {}
        self._folders: dict[str, dict[str, bool]] | None = None
        self._starts: dict[str, int] = {}
        self._version: str | None = None
        self._opening: Shared[None] = Shared()

    @property
    def lane(self) -> Hashable:
        return self._outer.lane

    def forget(self, key: str) -> None:
        if member := self._members.get(key):
            stop = self._starts.get(key, member.header_offset + _HEADER.size) + member.compress_size
            self._outer.forget_part(self._archive, Part(member.header_offset, stop - member.header_offset))

    def refusal(self) -> ReadError | None:
        return self._outer.refusal()

    async def _open(self) -> None:
        tail = await self._outer.get(self._archive, Part(-_TAIL_BYTES, _TAIL_BYTES))
        folders: dict[str, dict[str, bool]] = {}
        if tail is not None:
            file = _RangeFile(self._outer, self._archive, tail)
            try:
                archive = await Threads("zip", 1).run(zipfile.ZipFile, file)
            except (zipfile.BadZipFile, ValueError, NotImplementedError, struct.error):
                self._outer.forget(self._archive)
                raise MetadataError(f"{self.name(self._archive)} is not a whole zip archive.") from None
            self._version = tail.version
            for member in archive.infolist():
                key = resolve(self._archive, member.filename, self._archive)
                if key and not member.is_dir():
                    self._members[key] = member
                    is_folder = False
                    while key != self._archive:
                        key, _, name = key.rpartition("/")
                        folders.setdefault(key, {})[name] = is_folder
                        is_folder = True
        self._folders = folders

    async def list(self, folder: str) -> Listing | None:
        if self._folders is None:
            await self._opening.get(None, self._open)
        names = (self._folders or {}).get(folder, {})
        return Listing(tuple(n for n in names if names[n]), tuple(n for n in names if not names[n]))

    async def get(self, key: str, part: Part | None = None, limit: int = MAX_READ_BYTES) -> Reply | None:
        if not is_within(key, self._archive):
            return None
        if self._folders is None:
            await self._opening.get(None, self._open)
        if (member := self._members.get(key)) is None:
            return None
        if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise MetadataError(f"{self.name(key)} is encrypted, or neither stored nor deflated. Unzip the archive.")
        start, stop = part.within(member.file_size) if part else (0, member.file_size)
        length = stop - start
        if length > limit or (member.compress_type and max(member.file_size, member.compress_size) > MAX_READ_BYTES):
            raise self.too_large(key, limit)
        if length <= 0:
            data = b""
        elif part and member.compress_type == zipfile.ZIP_STORED:
            data = await self._stored(key, start, length)
        else:
            packed = await self._stored(key, 0, member.compress_size)
            data = (await asyncio.to_thread(self._unpack, key, packed))[start : start + length]
        return Reply(data, str(member.CRC), member.file_size)

    def _unpack(self, key: str, data: bytes) -> bytes:
        member = self._members[key]
        try:
            data = zlib.decompressobj(-15).decompress(data, member.file_size) if member.compress_type else data
        except zlib.error:
            data = b""
        if zlib.crc32(data) != member.CRC:
            self.forget(key)
            raise CorruptDataError(f"{self.name(key)} is damaged: it does not match the archive's checksum.")
        return data

    async def _stored(self, key: str, start: int, length: int) -> bytes:
        """Bytes of a member as they lie in the archive, behind a header whose length only it knows."""
        if key not in self._starts:
            offset = self._members[key].header_offset
            head = await self._read(offset, _HEADER.size + len(key.encode()) + 256 + (0 if start else length))
            signature, *lengths = _HEADER.unpack_from(head.ljust(_HEADER.size))
            if signature != b"PK\x03\x04":
                self._outer.forget(self._archive)
                raise CorruptDataError(f"{self.name(key)} is not where the archive's directory says.")
            size = _HEADER.size + sum(lengths)
            self._starts[key] = offset + size
            if len(data := head[size + start :][:length]) == length:
                return data
        return await self._read(self._starts[key] + start, length)

    async def _read(self, start: int, length: int) -> bytes:
        reply = await self._outer.get(self._archive, Part(max(0, start), length))
        if reply is None or (self._version and reply.version != self._version):
            self._outer.forget(self._archive)
            raise ReadError(f"{self.name(self._archive)} was changed or removed since it was opened. Open it again.")
        return reply.data
