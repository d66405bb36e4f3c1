"""What a 403 means. A bucket that may not be listed answers it for absent keys, and so does any server for secrets."""

from __future__ import annotations

import os
import posixpath
import uuid
from collections.abc import Awaitable, Callable

from napari_ome_regions.storage.address import is_within, join
from napari_ome_regions.storage.loop import Shared, gather
from napari_ome_regions.storage.stores.response import Response
from napari_ome_regions.storage.stores.store import is_document


class Denials:
    """Takes a 403 for "absent" only where nothing that the server has said, or says when asked, contradicts that."""

    def __init__(
        self, peek: Callable[[str], Awaitable[Response]], is_listed: Callable[[str, str], Awaitable[bool]]
    ) -> None:
        self._peek, self._is_listed = peek, is_listed
        self._documents: dict[str, str] = {}
        """A metadata file that could be read, by its folder."""
        self._chunks: dict[str, str] = {}
        """Another file that could be read, by the nearest of those folders."""
        self._not_found: set[str] = set()
        """Folders in which an absent key got 404."""
        self._checks: Shared[Response | None] = Shared()

    def note_read(self, key: str) -> None:
        if is_document(key):
            self._documents[posixpath.dirname(key)] = key
        elif folders := self._described(key):
            self._chunks[folders[0]] = key

    def note_not_found(self, key: str) -> None:
        folders = self._described(key)
        self._not_found.add(folders[0] if folders else posixpath.dirname(key))

    def _described(self, key: str) -> list[str]:
        """The folders around `key` whose metadata was read, from the nearest outward."""
        folders = []
        while key:
            key = key.rpartition("/")[0]
            if key in self._documents:
                folders.append(key)
        return folders

    async def means_absent(self, key: str, denial: Response) -> bool:
        if not self._documents:
            return False
        folders = self._described(key) or [
            max(self._documents, key=lambda other: len(os.path.commonprefix([other, key])))
        ]
        # A 404 from outside the container says nothing: on a shared host, that is another bucket.
        if any(is_within(folder, folders[-1]) for folder in self._not_found):
            return False
        usual = await self._checks.get_fresh(folders[0], lambda: self._denial_of_absent_keys(folders[0]))
        # An archived object, for one, is refused with a code of its own.
        if usual is None or usual.error_code != denial.error_code:
            return False
        return not await self._is_listed(key, self._documents[folders[0]])

    async def _denial_of_absent_keys(self, folder: str) -> Response | None:
        """None unless keys that cannot exist are denied, while those that were read before still can be."""
        document = self._documents[folder]
        absent = join(folder, f"absent-{uuid.uuid4().hex}")
        # Access rules often go by a file's name, so both kinds of file are tried.
        keys = [absent, join(absent, posixpath.basename(document)), document]
        if folder in self._chunks:
            keys.append(self._chunks[folder])
        responses = await gather(map(self._peek, keys))
        are_denied = all(response.status == 403 for response in responses[:2])
        are_read = all(response.status in (200, 206) for response in responses[2:])
        return responses[0] if are_denied and are_read else None
