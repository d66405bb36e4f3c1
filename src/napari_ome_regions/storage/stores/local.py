"""Files on a drive."""

import errno
import os
import stat
from collections.abc import Hashable, Sequence

from napari_ome_regions.errors import AccessDeniedError, ReadError
from napari_ome_regions.storage.address import Address
from napari_ome_regions.storage.loop import THREADS
from napari_ome_regions.storage.stores.store import MAX_READ_BYTES, Listing, Part, Read, Reply, Store, Use
from napari_ome_regions.storage.stores.threads import Threads

_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


def _never_blocking(path: str, flags: int) -> int:
    """Opening a named pipe would otherwise wait for ever."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


class LocalStore(Store):
    """Each source has its own queue and threads, since even asking which mount a path lies on can hang."""

    batch = 8
    slots = batch * THREADS

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._threads = Threads("local", THREADS)
        self._opened = address

    @property
    def lane(self) -> Hashable:
        return self._opened

    async def get(self, key: str, part: Part | None = None, limit: int = MAX_READ_BYTES) -> Reply | None:
        return await self._threads.run(self._read, key, part, limit)

    async def get_each(self, reads: Sequence[Read], limit: int, use: Use, decoders: Threads) -> None:
        def use_all(replies: Sequence[Reply | None]) -> None:
            for number, reply in enumerate(replies):
                use(number, reply)

        await decoders.run(use_all, await self._threads.run(lambda: [self._read(*read, limit) for read in reads]))

    async def list(self, folder: str) -> Listing | None:
        return await self._threads.run(self._list, folder)

    def identity(self, folder: str) -> str:
        return os.path.realpath(self.name(folder))

    async def identify(self, folder: str) -> str:
        return await self._threads.run(self.identity, folder)

    def _read(self, key: str, part: Part | None, limit: int) -> Reply | None:
        path = os.path.join(self.address.host, key)
        try:
            with open(path, "rb", opener=_never_blocking) as file:
                status = os.fstat(file.fileno())
                if not stat.S_ISREG(status.st_mode):
                    raise OSError(errno.EINVAL, "it is not a regular file")
                start, length = part or (0, status.st_size)
                if length > limit:
                    raise self.too_large(key, limit)
                if start:
                    file.seek(start if start > 0 else max(0, status.st_size + start))
                version = f"{status.st_ino} {status.st_mtime_ns} {status.st_size}"
                return Reply(file.read(length), version, status.st_size)
        except _ABSENT:
            if os.path.islink(path) and not os.path.exists(path):
                raise ReadError(f"{self.name(key)} is a link to a file that is missing.") from None
            return None
        except (OSError, UnicodeError) as error:
            raise self._failure(key, error) from None

    def _list(self, folder: str) -> Listing:
        try:
            with os.scandir(self.name(folder)) as entries:
                is_folder = {entry.name: os.path.isdir(entry) for entry in entries}
        except _ABSENT:
            return Listing()
        except (OSError, UnicodeError) as error:
            raise self._failure(folder, error) from None
        return Listing(
            tuple(name for name, yes in is_folder.items() if yes),
            tuple(name for name, yes in is_folder.items() if not yes),
        )

    def _failure(self, key: str, error: Exception) -> ReadError:
        if isinstance(error, PermissionError):
            return AccessDeniedError(f"Access denied to {self.name(key)}. Check the file's permissions.")
        return ReadError(f"Could not read {self.name(key)}: {getattr(error, 'strerror', None) or error}.")
