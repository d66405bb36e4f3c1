"""A loopback server behind a simulated link: every reply waits a fixed delay, then its turn on the wire."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from urllib.parse import unquote

from volumes import VOLUMES

_TOTALS = "not over the link"


class Link:
    def __init__(self, folder, delay, bits_per_second):
        self.folder, self.delay, self.rate = Path(folder), delay, bits_per_second / 8
        self.free_at, self.wire = 0.0, asyncio.Lock()
        self.totals = {"requests": 0, "bytes": 0}
        self.pool = {}

    def content(self, path):
        name, *parts = path.strip("/").split("/")
        volume = VOLUMES.get(name.removesuffix(".zarr"))
        if volume and len(parts) > 2 and parts[-1].isdigit():
            file = tuple(int(part) for part in parts[1:] if part != "c")
            key = f"{name}/pool/{volume.pool_number(int(parts[0][1:]), file)}"
            if key not in self.pool:
                self.pool[key] = memoryview((self.folder / key).read_bytes())
            return self.pool[key]
        target = self.folder / path.strip("/")
        if target.is_dir() and path.endswith("/"):
            return "".join(f'<a href="{item.name}{"/" * item.is_dir()}"></a>' for item in target.iterdir()).encode()
        return target.read_bytes() if target.is_file() else None

    def reply(self, head):
        request, *lines = head.decode().split("\r\n")
        method, path, _ = request.split()
        if path == "/stall":
            self.delay = 3600
        if path in ("/totals", "/stall"):
            return _TOTALS, "", json.dumps(self.totals).encode(), method
        if (body := self.content(unquote(path.partition("?")[0]))) is None:
            return "404 Not Found", "", b"", method
        if 'if-none-match: "1"' in map(str.lower, lines):
            return "304 Not Modified", "", b"", method
        span = next((line.partition("=")[2] for line in lines if line.lower().startswith("range:")), None)
        if span is None:
            return "200 OK", "", body, method
        first, last = span.split("-")
        start, stop = (
            (int(first), min(int(last or len(body)) + 1, len(body))) if first else (len(body) - int(last), len(body))
        )
        return (
            "206 Partial Content",
            f"Content-Range: bytes {start}-{stop - 1}/{len(body)}\r\n",
            body[start:stop],
            method,
        )

    async def serve(self, reader, writer):
        with contextlib.suppress(ConnectionError, asyncio.IncompleteReadError), contextlib.closing(writer):
            while True:
                status, extra, body, method = self.reply(await reader.readuntil(b"\r\n\r\n"))
                if status == _TOTALS:
                    writer.write(b"HTTP/1.0 200 OK\r\n\r\n" + body)
                    return
                await asyncio.sleep(self.delay)
                head = f'HTTP/1.1 {status}\r\nETag: "1"\r\n{extra}Content-Length: {len(body)}\r\n\r\n'
                writer.write(head.encode())
                self.totals["bytes"] += len(head)
                self.totals["requests"] += 1
                # Replies share the wire a piece at a time, and one whose client has hung up stops using it.
                for start in range(0, 0 if method == "HEAD" else len(body), 2**18):
                    piece = body[start : start + 2**18]
                    async with self.wire:
                        if reader.at_eof() or writer.is_closing():
                            return
                        # Time that a sleep overshot is made up for, or the link would be slower than it says.
                        self.free_at = max(self.free_at, time.monotonic() - 0.004) + len(piece) / self.rate
                        if (wait := self.free_at - time.monotonic()) > 0:
                            await asyncio.sleep(wait)
                    self.totals["bytes"] += len(piece)
                    writer.write(piece)
                await writer.drain()


@contextlib.contextmanager
def serving(folder, delay=0.05, bits_per_second=1e9):
    """The URL of a server in a process of its own."""
    command = [sys.executable, __file__, str(folder), str(delay), str(bits_per_second)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.terminate()


def totals(url):
    with urllib.request.urlopen(f"{url}/totals") as reply:
        return json.load(reply)


def stall(url):
    """From now on the server accepts requests, and never answers."""
    urllib.request.urlopen(f"{url}/stall").close()


async def _main(folder, delay, rate):
    server = await asyncio.start_server(Link(folder, float(delay), float(rate)).serve, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    parent = os.getppid()
    while os.getppid() == parent:
        await asyncio.sleep(1)


if __name__ == "__main__":
    asyncio.run(_main(*sys.argv[1:]))
