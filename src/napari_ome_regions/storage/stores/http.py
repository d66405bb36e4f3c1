"""Files on a web server."""

from __future__ import annotations

import base64
import os
import posixpath
import re
import tempfile
import uuid
import weakref
import zlib
from collections import deque
from collections.abc import Awaitable, Callable
from urllib.parse import quote, unquote, urlencode

from yarl import URL

from napari_ome_regions.errors import (
    AccessDeniedError,
    CorruptDataError,
    ReadError,
    SourceError,
    TooLargeError,
)
from napari_ome_regions.storage.address import Address, join
from napari_ome_regions.storage.cache import Cache
from napari_ome_regions.storage.loop import Shared, gather
from napari_ome_regions.storage.stores.client import Client, Response, header_time
from napari_ome_regions.storage.stores.listing import parse_bucket_page, parse_index_page
from napari_ome_regions.storage.stores.store import MAX_LISTED, MAX_READ_BYTES, Listing, Part, Reply, Store

_PAGE_BYTES = 2**26
_CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-(\d{1,19})/(\d{1,19}|\*)")

_SPOOL_BYTES = 2**24


class _WholeFile:
    """From a server that ignores Range, kept so that a shard is not downloaded once per chunk. On disk if large."""

    def __init__(self, data: bytes) -> None:
        self._file = tempfile.SpooledTemporaryFile(_SPOOL_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._size, self._version = self._file.write(data), str(zlib.crc32(data))

    def cut(self, part: Part) -> Reply:
        self._file.seek(part.start if part.start >= 0 else max(0, self._size + part.start))
        return Reply(self._file.read(part.length), self._version, self._size)


_whole_files: Cache[_WholeFile] = Cache(16 * _SPOOL_BYTES)

Lister = Callable[[str], Awaitable[Listing | None]]


class HttpStore(Store):
    denied_hint = "Check that the link or its token has not expired."

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._client = Client()
        self._lister: Lister | None = None
        self._latencies: deque[float] = deque(maxlen=16)
        self._landmarks: dict[str, str] = {}
        self._checks: Shared[bool] = Shared()

    async def request(
        self, key: str, limit: int, headers: dict[str, str] | None = None, query: dict[str, str] | None = None
    ) -> Response:
        url = self.url(f"{self.address.scheme}://{self.address.host}", key, query)
        login = {"Authorization": f"Basic {base64.b64encode(unquote(self.address.login).encode()).decode()}"}
        authorize = (lambda *_: login) if self.address.login else None
        return await self._client.get(url, self.name(key), limit, headers or {}, authorize)

    def url(self, base: str, key: str, query: dict[str, str] | None) -> URL:
        token = quote(self.address.query, safe="%=&+/:,;@!$'()*?")
        text = "&".join(filter(None, (urlencode(query or {}, quote_via=quote), token)))
        try:
            path = quote(key, errors="replace")
            return URL(f"{str(URL(base)).rstrip('/')}/{path}{'?' * bool(text)}{text}", encoded=True)
        except ValueError:
            raise SourceError(f"{self.name(key)} is not a valid web address.") from None

    async def get(self, key: str, part: Part | None = None, limit: int = MAX_READ_BYTES) -> Reply | None:
        if part and part.length > limit:
            raise self.too_large(key, limit)
        if part and (whole := _whole_files.get((self.token, key))):
            return whole.cut(part)
        headers = {}
        if part:
            span = part.start if part.start < 0 else f"{part.start}-{part.start + part.length - 1}"
            headers = {"Range": f"bytes={span}", "Accept-Encoding": "identity"}
            limit = MAX_READ_BYTES
        response = await self.request(key, limit, headers)
        self._adapt(response)
        if response.status in (404, 410) or (response.status == 403 and await self._denial_means_absent(key)):
            return None
        if response.status in (401, 403):
            raise AccessDeniedError(f"Access denied to {self.name(key)}. {self.denied_hint}")
        if part and response.status == 416:
            return Reply(b"")
        if response.status != 200 and not (part and response.status == 206):
            raise ReadError(f"Could not read {self.name(key)}: the server answers HTTP {response.status}.")
        if len(response.body) > limit:
            raise self.too_large(key, limit)
        if part and response.status == 206:
            return self._partial(key, part, response)
        if _is_web_page(response):
            raise CorruptDataError(f"{self.name(key)} is a web page, not data. The server may want a login.")
        if part:
            whole = _WholeFile(response.body)
            _whole_files.put((self.token, key), whole, min(len(response.body), _SPOOL_BYTES))
            return whole.cut(part)
        if key.endswith((".json", ".zarray", ".zattrs", ".zgroup")):
            self._landmarks[posixpath.dirname(key)] = key
        return Reply(response.body, _version(response), len(response.body))

    def forget(self, key: str) -> None:
        _whole_files.discard((self.token, key))

    def _partial(self, key: str, part: Part, response: Response) -> Reply:
        if match := _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", "")):
            first, last = int(match[1]), int(match[2])
            size = None if match[3] == "*" else int(match[3])
            placed = first == part.start if part.start >= 0 else size in (None, last + 1)
            if placed and len(response.body) == last + 1 - first:
                return Reply(response.body[: part.length], _version(response), size or (part.start < 0) * (last + 1))
        raise CorruptDataError(f"Could not read {self.name(key)}: the server sent another range than was asked for.")

    def _adapt(self, response: Response) -> None:
        """A nearby server that closes each connection (`python -m http.server`) drops a burst of new ones."""
        if not response.keeps_alive:
            self._latencies.append(response.latency)
            self.slots = max(5, min(Store.slots, int((min(self._latencies) - 0.005) * 3000)))

    async def _denial_means_absent(self, key: str) -> bool:
        """Buckets that may not be listed answer 403 for absent keys, and so does everything once a token expires."""
        if not self._landmarks:
            return False
        folder = key
        while folder and folder not in self._landmarks:
            folder = posixpath.dirname(folder)
        known = self._landmarks.get(folder) or max(
            self._landmarks.values(), key=lambda other: len(os.path.commonprefix([other, key]))
        )

        async def check() -> bool:
            absent = join(posixpath.dirname(known), f"absent-{uuid.uuid4().hex}")
            responses = await gather(self.request(path, 0) for path in (known, absent))
            return [response.status for response in responses] == [200, 403]

        return await self._checks.get_fresh(known, check)

    async def list(self, folder: str) -> Listing | None:
        if self._lister:
            return await self._lister(folder)
        bucket = folder.partition("/")[0]
        listers: list[Lister] = [
            lambda path: self.list_bucket(bucket, path.partition("/")[2], azure=".blob." in self.address.host),
            lambda path: self.list_bucket("", path),
            self._list_index,
        ]

        async def attempt(lister: Lister) -> Listing | ReadError | None:
            try:
                return await lister(folder)
            except ReadError as error:
                return error

        outcomes = await gather(map(attempt, listers))
        for lister, outcome in zip(listers, outcomes, strict=True):
            if isinstance(outcome, Listing) and outcome != Listing():
                self._lister = lister
                return outcome
        if isinstance(outcomes[-1], ReadError):
            raise outcomes[-1]
        return None

    async def list_bucket(self, bucket: str, folder: str, *, azure: bool = False) -> Listing | None:
        prefix = folder and folder + "/"
        query = {"restype": "container", "comp": "list"} if azure else {"list-type": "2"}
        query |= {"prefix": prefix, "delimiter": "/"}
        folders: list[str] = []
        files: list[str] = []
        for number in range(MAX_LISTED // 100):
            response = await self.request(bucket, _PAGE_BYTES, query=query)
            page = parse_bucket_page(response.body, prefix) if response.status == 200 else None
            if page is None and number:
                raise ReadError(f"The listing of {self.name(join(bucket, folder))} broke off. Try again.")
            if page is None:
                return None
            folders += page[0].folders
            files += page[0].files
            if not page[1]:
                return Listing(tuple(dict.fromkeys(folders)), tuple(files))
            if len(folders) + len(files) > MAX_LISTED:
                break
            query["marker" if azure else "continuation-token"] = page[1]
        raise TooLargeError(f"{self.name(join(bucket, folder))} holds over {MAX_LISTED} entries. Type a full path.")

    async def _list_index(self, folder: str) -> Listing | None:
        response = await self.request(folder and folder + "/", _PAGE_BYTES, {"Accept": "text/html"})
        if response.status != 200 or len(response.body) > _PAGE_BYTES:
            return None
        return parse_index_page(response.body, str(response.url.with_query(None)))


def _is_web_page(response: Response) -> bool:
    return response.body[:64].lstrip().lower().startswith((b"<!doctype html", b"<html"))


def _version(response: Response) -> str | None:
    headers = response.headers
    if (etag := headers.get("ETag")) and not etag.startswith("W/"):
        return etag
    # A date tells versions apart only once its second is over (RFC 9110, 8.8.2.2).
    modified, now = header_time(headers.get("Last-Modified")), header_time(headers.get("Date"))
    return str(modified) if modified and now and now - modified > 1 else None
