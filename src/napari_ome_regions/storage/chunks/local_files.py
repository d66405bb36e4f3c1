"""Chunks that a library reads from files on a drive, such as TIFF or HDF5. No file stays open between reads."""

from __future__ import annotations

import contextlib
import math
import os
import stat
import uuid
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, Protocol

import numpy as np

from napari_ome_regions.errors import AccessDeniedError, CorruptDataError, OmeRegionsError, ReadError, SourceError
from napari_ome_regions.storage.address import Address
from napari_ome_regions.storage.chunks.source import Chunk, ChunkSource, Emit, Index, IsUnchanged
from napari_ome_regions.storage.loop import THREADS
from napari_ome_regions.storage.stores.threads import Threads

_BATCH_BYTES = 2**21


class BadFileError(CorruptDataError, SourceError):
    """A file is cut off, damaged or unlike its neighbours. That may show when it is opened, or only in a read."""


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    """Turn whatever a library or its codecs raise into an error that names the file."""
    try:
        yield
    except OmeRegionsError:
        raise
    except PermissionError:
        raise AccessDeniedError(f"Access denied to {path}. Check the file's permissions.") from None
    except FileNotFoundError:
        raise ReadError(f"{path} is not there. Was it moved, or its drive unplugged?") from None
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise ReadError(f"Could not read {path}: {error.strerror}.") from None
        cause = str(error)[:300].rstrip(".") or type(error).__name__
        raise BadFileError(f"{path} cannot be read: {cause}. Copy or export it again.") from None


@dataclass(frozen=True, eq=False)
class LocalFile:
    """A file as it was when its source was opened. Each opening has its own, which makes it a key for caches."""

    path: str
    size: int
    modified: int

    @classmethod
    def at(cls, path: str) -> LocalFile:
        with reading(path):
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):  # opening a named pipe would wait for ever
                raise ValueError("it is not a regular file")
        return cls(path, status.st_size, status.st_mtime_ns)

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def is_unchanged(self) -> bool:
        now = LocalFile.at(self.path)
        return (now.size, now.modified) == (self.size, self.modified)

    def check(self) -> None:
        """What was learnt from its header holds only while it is the same."""
        if not self.is_unchanged():
            raise ReadError(f"{self.path} was changed while it was read. Open it again once it is complete.")

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        self.check()
        with reading(self.path), open(self.path, "rb") as stream:
            yield stream

    def must_reach(self, end: int) -> None:
        if end > self.size:
            raise BadFileError(
                f"{self.path} is truncated: it has {self.size} bytes, and needs at least {end}. Copy it again."
            )


class ChunkReader(Protocol):
    """It must pickle."""

    @property
    def shape(self) -> Index: ...
    @property
    def chunks(self) -> Index: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def files(self) -> Sequence[LocalFile]: ...
    def read(self, indexes: Sequence[Index]) -> Iterator[Chunk]:
        """Each chunk in turn, or ABSENT. Those at the far edges may be cut to the array."""


class LocalChunks(ChunkSource):
    """Each has its own queue and threads, so that a drive that hangs holds up no other."""

    def __init__(self, address: Address, reader: ChunkReader, token: str | None = None) -> None:
        self.address, self.reader, self.token = address, reader, token or uuid.uuid4().hex
        self.nbytes = math.prod(reader.chunks) * reader.dtype.itemsize
        self.batch = min(max(1, _BATCH_BYTES // self.nbytes), 64)
        self._threads = Threads("files", THREADS)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.address, self.reader, self.token)

    @property
    def lane(self) -> Hashable:
        return self.address, self.nbytes

    @property
    def lane_slots(self) -> int:
        """Decoding a huge section takes several times its size, so few of those are under way."""
        return self.batch * min(THREADS, max(1, 2**29 // self.nbytes))

    async def load(self, indexes: Sequence[Index], emit: Emit, vacate: Callable[[], None]) -> None:
        await self._threads.run(self._load, list(indexes), emit)

    def _load(self, indexes: list[Index], emit: Emit) -> None:
        done = 0
        while done < len(indexes):
            try:
                for chunk in self.reader.read(indexes[done:]):
                    emit(indexes[done], chunk)
                    done += 1
            except CorruptDataError as error:  # one damaged section says nothing about the next
                if done < len(indexes):
                    emit(indexes[done], error)
                done += 1

    async def watch(self, indexes: Sequence[Index], cached: Mapping[Index, Chunk]) -> IsUnchanged | None:
        """Compares the size and time of every file, which costs less than decoding again."""

        async def is_unchanged() -> bool:
            return await self._threads.run(lambda: all(file.is_unchanged() for file in self.reader.files))

        return is_unchanged if await is_unchanged() else None
