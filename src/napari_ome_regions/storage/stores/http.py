"""Files on a web server."""

from __future__ import annotations

import asyncio
import base64
import functools
import zlib
from collections import deque
from collections.abc import Sequence
from urllib.parse import quote, unquote, urlencode

from yarl import URL

from napari_ome_regions.errors import AccessDeniedError, CorruptDataError, ReadError, SourceError
from napari_ome_regions.storage.address import Address
from napari_ome_regions.storage.stores.client import Client, ignores_suffix, refusal
from napari_ome_regions.storage.stores.denials import Denials
from napari_ome_regions.storage.stores.disk.files import CachedFiles
from napari_ome_regions.storage.stores.lister import Lister
from napari_ome_regions.storage.stores.response import DATED, Response
from napari_ome_regions.storage.stores.store import MAX_READ_BYTES, Listing, Part, Reply, Store
from napari_ome_regions.storage.stores.whole_files import WholeFile, whole_files

_FIRST_BYTE = Part(0, 1)


class HttpStore(Store):
    denied_hint = "Check that the link or its token has not expired."

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._client = Client()
        self._lister = Lister(self, is_bucket=address.scheme == "s3")
        self._denials = Denials(self._peek, self._lister.is_listed)
        self._cached = CachedFiles(self)
        self._latencies: deque[float] = deque(maxlen=16)
        self._takes_suffixes = ".blob." not in address.host
        self._made_up_versions: dict[str, set[str]] = {}
        """By key, the checksums that have stood in for a validator."""

    @property
    def is_private(self) -> bool:
        return bool(self.address.query or self.address.login)

    def location(self, key: str) -> str:
        """All that decides which file a server sends for a key. It may hold secrets."""
        return f"{self.base()}/{key}\0{self.address.query}\0{self.address.login}"

    def base(self) -> str:
        return f"{self.address.scheme}://{self.address.host}"

    async def request(
        self, key: str, limit: int, headers: dict[str, str] | None = None, query: dict[str, str] | None = None
    ) -> Response:
        authorize = self._log_in if self.address.login else None
        return await self._client.get(
            self.url(self.base(), key, query), self.name(key), limit, headers or {}, authorize
        )

    async def _log_in(self, _: URL) -> dict[str, str]:
        return {"Authorization": f"Basic {base64.b64encode(unquote(self.address.login).encode()).decode()}"}

    def url(self, base: str, key: str, query: dict[str, str] | None) -> URL:
        text = quote(self.address.query, safe="%=&+/:,;@!$'()*?")
        if query:
            text = "&".join(filter(None, (urlencode(query, quote_via=quote), text)))
        try:
            path = quote(key, errors="replace")
            location = f"{_encoded(base)}/{path}"
            return URL(f"{location}?{text}" if text else location, encoded=True)
        except ValueError:
            raise SourceError(f"{self.name(key)} is not a valid web address.") from None

    async def list(self, folder: str) -> Listing | None:
        return await self._lister.list(folder)

    async def get(self, key: str, part: Part | None = None, limit: int = MAX_READ_BYTES) -> Reply | None:
        if part and part.length > limit:
            raise self.too_large(key, limit)
        return await self._cached.get(key, part, limit)

    def forget(self, key: str) -> None:
        whole_files.discard((self.token, key))
        self._cached.forget(key)

    def forget_part(self, key: str, part: Part) -> None:
        self._cached.forget(key, part)

    def recheck(self, key: str) -> None:
        whole_files.discard((self.token, key))
        self._cached.recheck(key)

    def expect(self, keys: Sequence[str]) -> None:
        self._cached.expect(keys)

    async def confirm(self, keys: Sequence[str]) -> None:
        await self._cached.confirm(keys, self.slots)

    def refusal(self) -> ReadError | None:
        return refusal(self.url(self.base(), "", None))

    async def is_current(self, key: str, version: str, size: int) -> bool:
        # Dates are compared here, since If-Modified-Since would pass a file that was replaced by an older one.
        response = await self._peek(key, {} if version.startswith(DATED) else {"If-None-Match": version})
        self._adapt(response)
        is_same = response.status in (200, 206) and response.version == version and response.size in (None, size)
        if response.forbids_keeping or not (is_same or response.status == 304):
            return False
        self._denials.note_read(key)
        return True

    async def fetch(self, key: str, part: Part | None, limit: int) -> Reply | None:
        """Like `get`, but never from the disk cache."""
        if part and (whole := whole_files.get((self.token, key))):
            return await asyncio.to_thread(whole.cut, part)
        limit = MAX_READ_BYTES if part else limit
        response = await (self._request_part(key, part) if part else self.request(key, limit))
        self._adapt(response)
        if await self._is_absent(key, response):
            self._cached.note(key, 0, None)
            return None
        if part and response.status == 416:
            return Reply(b"")
        if response.status != 200 and not (part and response.status == 206):
            raise ReadError(f"Could not read {self.name(key)}: the server answers HTTP {response.status}.")
        if len(response.body) > limit:
            raise self.too_large(key, limit)
        if response.status == 200 and response.is_web_page:
            raise CorruptDataError(f"{self.name(key)} is a web page, not data. The server may want a login.")
        self._denials.note_read(key)
        if part and response.status == 206:
            start, reply = self._partial(key, part, response)
        else:
            start, reply = 0, Reply(response.body, response.version, len(response.body))
        # From the disk cache, the same bytes would come back under another version than the one made up for them.
        self._cached.note(key, start, reply if response.may_be_kept and key not in self._made_up_versions else None)
        if part and response.status == 200:
            whole = await asyncio.to_thread(self._whole_file, key, response)
            reply = await asyncio.to_thread(whole.cut, part)
            # Only now: a caller that was cancelled meanwhile would not see that it is damaged, and forget it.
            whole_files.put((self.token, key), whole, whole.weight)
        return reply

    async def _is_absent(self, key: str, response: Response) -> bool:
        if response.status in (404, 410):
            self._denials.note_not_found(key)
            return True
        if response.status == 403 and await self._denials.means_absent(key, response):
            return True
        if response.status in (401, 403):
            code = "" if response.error_code in (None, "AccessDenied") else f" ({response.error_code})"
            raise AccessDeniedError(f"Access denied to {self.name(key)}{code}. {self.denied_hint}")
        return False

    async def _peek(self, key: str, headers: dict[str, str] | None = None) -> Response:
        """A file's status and headers, for next to no bytes. Signed addresses do not allow HEAD."""
        return await self.request(key, 1, _range(_FIRST_BYTE) | (headers or {}))

    async def _request_part(self, key: str, part: Part) -> Response:
        if part.start >= 0 or self._takes_suffixes:
            response = await self.request(key, MAX_READ_BYTES, _range(part))
            if ignores_suffix(response, _range(part)):
                self._takes_suffixes = False
                response = await self._request_end(key, part, response)
        else:
            response = await self.request(key, MAX_READ_BYTES, _range(_FIRST_BYTE))
            if response.status == 206:
                response = await self._request_end(key, part, response)
        if response.is_encoded and response.status in (200, 206, 416):  # ranges then count the encoded bytes
            return await self.request(key, MAX_READ_BYTES)
        return response

    async def _request_end(self, key: str, part: Part, sized: Response) -> Response:
        """The end of a file by its position, for servers without suffix ranges. `sized` tells the file's size."""
        for _ in range(3):
            if not sized.size:
                return await self.request(key, MAX_READ_BYTES)
            start, stop = part.within(sized.size)
            response = await self.request(key, MAX_READ_BYTES, _range(Part(start, stop - start)))
            if response.status not in (206, 416) or response.size == sized.size:
                return response
            sized = response
        raise ReadError(f"Could not read {self.name(key)}: it keeps changing. Try again once it is written.")

    def _partial(self, key: str, part: Part, response: Response) -> tuple[int, Reply]:
        """The reply, and where in the file it starts."""
        if span := response.span:
            size = response.size or (span[1] if part.start < 0 else None)
            start = part.within(size)[0] if size else part.start
            if span == (start, start + len(response.body)):
                return start, Reply(response.body[: part.length], response.version, size)
        raise CorruptDataError(f"Could not read {self.name(key)}: the server sent another range than was asked for.")

    def _whole_file(self, key: str, response: Response) -> WholeFile:
        # The same bytes keep their version if they are fetched again, even where the first reply had no validator.
        checksum = str(zlib.crc32(response.body))
        if response.version and checksum not in self._made_up_versions.get(key, ()):
            return WholeFile(response.body, response.version)
        self._made_up_versions.setdefault(key, set()).add(checksum)
        return WholeFile(response.body, checksum)

    def _adapt(self, response: Response) -> None:
        """A nearby server that closes each connection (`python -m http.server`) drops a burst of new ones."""
        if not response.keeps_alive:
            self._latencies.append(response.latency)
            self.slots = max(5, min(Store.slots, int((min(self._latencies) - 0.005) * 3000)))


@functools.lru_cache(256)
def _encoded(base: str) -> str:
    return str(URL(base)).rstrip("/")


def _range(part: Part) -> dict[str, str]:
    span = part.start if part.start < 0 else f"{part.start}-{part.start + part.length - 1}"
    return {"Range": f"bytes={span}", "Accept-Encoding": "identity"}
