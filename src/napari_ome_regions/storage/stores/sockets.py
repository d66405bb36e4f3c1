"""The connections of the process, kept within its limit of open files, which is 256 on macOS.

aiohttp bounds only the connections that are in use, and cannot be told to close an idle one. So each connection
is a session of its own here, which can be closed when another server needs its place.
"""

from __future__ import annotations

import asyncio
import functools
import socket
import sys
import time
from collections import deque
from collections.abc import Hashable

import aiohttp
from aiohttp.abc import ResolveResult

from napari_ome_regions.storage.loop import Shared, at_exit
from napari_ome_regions.storage.stores.store import Store

_MOST_FILES = 1024
_DISUSED_SECONDS = 1
_NAME_SECONDS = 10


def _file_limit() -> int:
    if sys.platform == "win32":
        return _MOST_FILES
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MOST_FILES if limit == resource.RLIM_INFINITY else min(limit, _MOST_FILES)


class _Resolver(aiohttp.ThreadedResolver):
    """Looks a name up once for all sessions."""

    def __init__(self) -> None:
        super().__init__()
        self._lookups: Shared[list[ResolveResult]] = Shared()
        self._known: dict[Hashable, tuple[float, deque[ResolveResult]]] = {}

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        key = host, port, family
        if key not in self._known or self._known[key][0] < time.monotonic():
            found = await self._lookups.get(key, functools.partial(super().resolve, host, port, family))
            self._known[key] = time.monotonic() + _NAME_SECONDS, deque(found)
        addresses = self._known[key][1]
        in_turn = list(addresses)
        addresses.rotate(-1)  # spreads the connections over a service's machines
        return in_turn


class _Server:
    def __init__(self) -> None:
        self.count = 0
        self.idle: deque[tuple[float, aiohttp.ClientSession]] = deque()
        self.waiting: deque[asyncio.Future[aiohttp.ClientSession]] = deque()


class Sockets:
    def __init__(self) -> None:
        # The rest is for napari, local reads and exports. One server leaves some to others, in case it stalls.
        self._most = _file_limit() * 5 // 8
        self._most_each = min(Store.slots, self._most * 4 // 5)
        self._servers: dict[Hashable, _Server] = {}
        self._sessions: set[aiohttp.ClientSession] = set()
        self._closing: set[asyncio.Task[None]] = set()
        self._resolver = _Resolver()

    async def borrow(self, route: Hashable) -> aiohttp.ClientSession:
        """A session for one request, to `give_back`. Requests with equal routes can use the same connection."""
        server = self._servers.get(route) or self._servers.setdefault(route, _Server())
        session = self._take(server) or await self._wait(server)
        try:
            if self._closing:  # or a burst of new connections would overlap those that made room for them
                await asyncio.wait(self._closing, timeout=1)
        except asyncio.CancelledError:
            self._give_back(server, session)
            raise
        return session

    def give_back(self, route: Hashable, session: aiohttp.ClientSession) -> None:
        self._give_back(self._servers[route], session)

    async def close(self) -> None:
        """All at once: a connection may take its time to close, and Python does not wait long at exit."""
        sessions, self._sessions = self._sessions, set()
        await asyncio.gather(*(session.close() for session in sessions), return_exceptions=True)

    async def _wait(self, server: _Server) -> aiohttp.ClientSession:
        turn: asyncio.Future[aiohttp.ClientSession] = asyncio.get_running_loop().create_future()
        server.waiting.append(turn)
        try:
            return await turn
        except asyncio.CancelledError:
            if turn.done() and not turn.cancelled():
                self._give_back(server, turn.result())
            raise

    def _give_back(self, server: _Server, session: aiohttp.ClientSession) -> None:
        server.idle.append((time.monotonic(), session))
        for needy in sorted((other for other in self._servers.values() if other.waiting), key=lambda s: s.count):
            while needy.waiting:
                if needy.waiting[0].cancelled():
                    needy.waiting.popleft()
                elif free := self._take(needy):
                    needy.waiting.popleft().set_result(free)
                else:
                    break

    def _take(self, server: _Server) -> aiohttp.ClientSession | None:
        if server.idle:
            return server.idle.pop()[1]
        if server.count >= self._most_each or (len(self._sessions) >= self._most and not self._make_room(server)):
            return None
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(keepalive_timeout=60, resolver=self._resolver, use_dns_cache=False),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "napari-ome-regions"},
            read_bufsize=2**20,
        )
        server.count += 1
        self._sessions.add(session)
        return session

    def _make_room(self, server: _Server) -> bool:
        """Servers that are both busy, as one and the CDN that it redirects to, settle at equal shares."""
        disused = time.monotonic() - _DISUSED_SECONDS
        for other in self._servers.values():
            if other.idle and (not server.count or other.count > server.count + 1 or other.idle[0][0] < disused):
                session = other.idle.popleft()[1]
                other.count -= 1
                self._sessions.remove(session)
                self._closing.add(closing := asyncio.create_task(session.close()))
                closing.add_done_callback(self._closing.discard)
                return True
        return False


@functools.cache
def sockets_of(loop: asyncio.AbstractEventLoop) -> Sockets:
    sockets = Sockets()
    at_exit(sockets.close)
    return sockets
