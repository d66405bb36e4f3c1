"""One HTTP GET, done properly: bounded retries, stalls, redirects, proxies and certificates.

aiohttp's own messages quote URLs, query tokens included, so they never reach the user or a traceback.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import ipaddress
import math
import os
import random
import ssl
import urllib.request
from collections.abc import Awaitable, Callable, Mapping

import aiohttp
import certifi
from yarl import URL

from napari_ome_regions.errors import ReadError
from napari_ome_regions.storage.stores.rate_limits import pause_host, rate_limit_waits, sit_out
from napari_ome_regions.storage.stores.response import Response
from napari_ome_regions.storage.stores.sockets import sockets_of
from napari_ome_regions.storage.stores.store import is_bulk

STALL_SECONDS = 8.0
"""How long a connection may deliver nothing. A slow link that delivers anything is never cut off."""
RETRY_SECONDS = 20.0
"""No attempt starts later than this after the first; with one more stall that is under 30 s."""
ATTEMPTS = 10
PAUSE_SECONDS = 3600.0
"""How long in all one read of a job waits for a server that asks it to."""

_REDIRECTS = (301, 302, 303, 307, 308)
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE")

Authorize = Callable[[URL], Awaitable[Mapping[str, str]]]
"""Gives the secret headers for a URL."""


@functools.lru_cache(256)
def is_metadata_host(host: str) -> bool:
    """Whether `host` is where cloud machines hand out their credentials."""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_link_local or host.startswith("fd00:ec2:")
    return host.rstrip(".") == "metadata.google.internal"


@functools.cache
def _trust(bundles: tuple[str, ...]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    for bundle in bundles:
        try:
            context.load_verify_locations(bundle)
        except OSError:
            raise ReadError(f"The certificate bundle {bundle} named in the environment cannot be read.") from None
    return context


@functools.cache
def _timeout(stall_seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(sock_connect=stall_seconds, sock_read=stall_seconds)


class Client:
    """Makes the requests of one store, with the proxy and certificate settings of the time that it was opened."""

    def __init__(self) -> None:
        self._bundles = (
            certifi.where(),
            *sorted({os.environ.get(name, "") for name in _CA_VARIABLES} - {""}),
        )
        self._proxies: dict[tuple[str, str], str | None] = {}

    async def get(
        self,
        url: URL,
        name: str,
        limit: int,
        headers: dict[str, str],
        authorize: Authorize | None = None,
        final: int = 0,
    ) -> Response:
        """Fetch `url`, which errors call `name`. Passing faults are retried, unless their status is `final`."""
        clock, host = asyncio.get_running_loop().time, url.host_port_subcomponent or ""
        deadline, attempt, paused = clock() + RETRY_SECONDS, 0, 0.0
        while True:
            if is_bulk.get() and (seconds := await sit_out(host)):
                paused += seconds
                deadline = clock() + RETRY_SECONDS
            advice = "Check the address and the connection, then try again."
            wait = random.uniform(0.5, 1) * min(0.04 * 2**attempt, 1.5)
            try:
                response = await self._follow(url, name, limit, headers, authorize)
            except ReadError:
                raise
            except aiohttp.ClientSSLError:
                cause = "its certificate is not trusted (name your CA in SSL_CERT_FILE)"
                break
            except TimeoutError:
                cause = f"the server sent nothing for {STALL_SECONDS:g} s"
            except aiohttp.ClientConnectorError:
                cause = "the server cannot be reached"
                if attempt >= 5:
                    break
            except (aiohttp.ClientError, OSError):
                cause = "the reply was cut off"
            else:
                if response.status == final or (response.status < 500 and response.status not in (408, 429)):
                    return response
                cause = f"the server keeps answering HTTP {response.status}"
                if asked := response.seconds_to_wait:
                    cause = f"the server asks for a pause of {math.ceil(asked)} s (HTTP {response.status})"
                    advice = "Try again after that."
                    if paused + asked <= PAUSE_SECONDS:
                        pause_host(host, asked + wait)
                        if is_bulk.get():
                            continue
                    wait += asked
            attempt += 1
            if attempt == ATTEMPTS or clock() + wait > deadline:
                break
            await asyncio.sleep(wait)
        raise ReadError(f"Could not read {name}: {cause}. {advice}")

    async def _follow(
        self, url: URL, name: str, limit: int, headers: dict[str, str], authorize: Authorize | None
    ) -> Response:
        first = url
        for _ in range(10):
            secrets = await authorize(url) if authorize and url.origin() == first.origin() else {}
            response = await self._request(url, name, limit, {**headers, **secrets})
            if response.status not in _REDIRECTS or "Location" not in response.headers:
                return response
            if secrets and "x-amz-bucket-region" in response.headers:
                return response  # the signature must not follow, so the caller signs anew for that region
            try:
                target = url.join(URL(response.headers["Location"], encoded=True))
                followable = target.scheme in ("http", "https") and target.host and target.port
            except ValueError:
                followable = False
            if not followable:
                raise ReadError(f"Could not read {name}: the server redirects to something that is not a web address.")
            if target.origin() == url.origin() and not target.raw_query_string and url.raw_query_string:
                target = URL(f"{target}?{url.raw_query_string}", encoded=True)
            url = target
        raise ReadError(f"Could not read {name}: the server redirects in a loop.")

    async def _request(self, url: URL, name: str, limit: int, headers: dict[str, str]) -> Response:
        if is_metadata_host(url.host or ""):
            raise ReadError(f"{name} leads to the cloud metadata address, which is never contacted for data.")
        loop, proxy = asyncio.get_running_loop(), self._proxy(url)
        sockets, route = sockets_of(loop), (url.scheme, url.raw_authority, proxy, self._bundles)
        session = await sockets.borrow(route)
        try:
            started = loop.time()
            async with session.get(
                url,
                headers=headers,
                allow_redirects=False,
                auto_decompress="Range" not in headers,  # a part of an encoded file cannot be decoded
                proxy=proxy,
                ssl=_trust(self._bundles) if url.scheme == "https" else True,
                timeout=_timeout(STALL_SECONDS),
            ) as reply:
                keeps_alive = reply.version != aiohttp.HttpVersion10
                control = ",".join(reply.headers.getall("Cache-Control", ()))
                head = Response(reply.status, reply.headers, b"", url, loop.time() - started, keeps_alive, control)
                if ignores_suffix(head, headers):
                    return head
                pieces, size = [], 0
                limit = limit if reply.status < 300 else 2**16
                while size <= limit and (piece := await reply.content.readany()):
                    pieces.append(piece)
                    size += len(piece)
                return head._replace(body=b"".join(pieces))
        finally:
            sockets.give_back(route, session)

    def _proxy(self, url: URL) -> str | None:
        # aiohttp's trust_env would look this up again, on a thread, for every chunk.
        if (origin := (url.scheme, url.raw_authority)) not in self._proxies:
            proxies = {} if urllib.request.proxy_bypass(url.origin().authority) else urllib.request.getproxies()
            proxy = proxies.get(url.scheme)
            self._proxies[origin] = proxy and (proxy if "://" in proxy else f"http://{proxy}")
        return self._proxies[origin]


def refusal(url: URL) -> ReadError | None:
    host = url.host_port_subcomponent or ""
    if (seconds := rate_limit_waits().get(host, 0)) <= STALL_SECONDS:
        return None
    return ReadError(
        f"Could not read from {host}: it asks for a pause of {math.ceil(seconds)} s. Try again after that."
    )


def ignores_suffix(response: Response, asked: Mapping[str, str]) -> bool:
    """Whether a server that has ranges sends a whole file for its end, as Azure does. That body is left unread."""
    _, is_suffix, length = asked.get("Range", "").partition("=-")
    return bool(is_suffix) and response.status == 200 and response.offers_ranges and (response.size or 0) > int(length)
