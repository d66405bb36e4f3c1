"""A loopback file server that records its requests, can pose as S3, and has faults to switch on."""

import contextlib
import email.utils
import gzip
import hashlib
import html
import socket
import threading
import time
import urllib.request
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

METADATA = ("zarr.json", ".zattrs", ".zarray", ".zgroup", ".zmetadata", "attributes.json")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(url):
    """Until a server in another process has started."""
    for _ in range(300):
        try:
            return urllib.request.urlopen(url).close()
        except OSError:
            time.sleep(0.1)
    raise TimeoutError(url)


@dataclass
class Request:
    path: str
    query: str
    headers: dict
    time: float
    sent: int = 0

    @property
    def is_listing(self):
        return "list-type" in self.query or "comp=list" in self.query or self.path.endswith("/")

    @property
    def is_chunk(self):
        return not self.is_listing and not self.path.endswith(METADATA) and "absent-" not in self.path


class Server(ThreadingHTTPServer):
    """`fault(request)` gives None, a status, (status, headers, body), or one of "cut", "stall", "silent", "slow"."""

    request_queue_size = 512
    daemon_threads = True
    block_on_close = False

    def __init__(self, folder, listing="html", tls=None, **options):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.listing = Path(folder), listing
        self.ranges = self.length = self.etag = True
        self.gzip, self.absent, self.delay, self.page = False, 404, 0, 1000
        self.conditional, self.headers = True, {}
        self.fault = lambda request: None
        vars(self).update(options)
        self.log, self.connections, self.stopped = [], set(), threading.Event()
        self.active = self.most_active = 0
        self.lock = threading.Lock()
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def chunks(self):
        return [request for request in self.log if request.is_chunk]

    def handle_error(self, request, client_address):
        pass  # clients hang up on purpose

    def stop(self):
        self.stopped.set()
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        server.connections.add(self.connection)
        request = Request(unquote(url.path), url.query, dict(self.headers), time.monotonic())
        with server.lock:
            server.log.append(request)
            server.active += 1
            server.most_active = max(server.most_active, server.active)
        try:
            time.sleep(server.delay)
            self.answer(request, server.fault(request))
        finally:
            with server.lock:
                server.active -= 1

    def answer(self, request, fault):
        server = self.server
        if fault == "silent":
            server.stopped.wait(60)
            self.close_connection = True
            return
        given = (fault, {}, b"") if isinstance(fault, int) else fault
        status, headers, body = given if isinstance(given, tuple) else self.content(request)
        if server.gzip and status == 200 and "gzip" in self.headers.get("Accept-Encoding", ""):
            headers, body = {**headers, "Content-Encoding": "gzip"}, gzip.compress(body)
        self.send_response(status)
        for name, value in {
            **headers,
            **({"Content-Length": len(body)} if server.length else {"Connection": "close"}),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        request.sent = len(body)
        if fault in ("cut", "stall"):
            self.wfile.write(body[: len(body) // 2])
            server.stopped.wait(60 if fault == "stall" else 0)
            self.close_connection = True
        elif fault == "slow":
            for part in range(10):
                self.wfile.write(body[part * len(body) // 10 : (part + 1) * len(body) // 10])
                time.sleep(0.15)
        else:
            self.wfile.write(body)

    def content(self, request):
        server = self.server
        path = server.folder / request.path.lstrip("/")
        query = {name: values[0] for name, values in parse_qs(request.query).items()}
        if (
            server.listing == "s3"
            and "list-type" in query
            and request.path.rstrip("/").count("/") == 1
            and path.is_dir()
        ):
            return 200, {}, self.bucket_page(path, query)
        if server.listing == "html" and path.is_dir():
            names = [item.name + "/" * item.is_dir() for item in path.iterdir()]
            links = "".join(f'<a href="{quote(name)}">{html.escape(name)}</a>' for name in ["../", *names])
            return 200, {}, f'<html><a href="?C=N">Name</a>{links}</html>'.encode()
        if not path.is_file():
            return server.absent, {}, b""
        body = path.read_bytes()
        headers = {"ETag": f'"{hashlib.md5(body).hexdigest()}"'} if server.etag else {}
        headers["Last-Modified"] = email.utils.formatdate(path.stat().st_mtime, usegmt=True)
        headers |= server.headers
        if server.conditional and "ETag" in headers and self.headers.get("If-None-Match") == headers["ETag"]:
            return 304, headers, b""
        if not server.ranges or "Range" not in self.headers:
            return 200, headers, body
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        start, stop = (
            (int(first), min(int(last) + 1, len(body))) if first else (max(0, len(body) - int(last)), len(body))
        )
        if start >= len(body):
            return 416, {}, b""
        return 206, {**headers, "Content-Range": f"bytes {start}-{stop - 1}/{len(body)}"}, body[start:stop]

    def bucket_page(self, bucket, query):
        prefix, start = query.get("prefix", ""), int(query.get("continuation-token", 0))
        name = prefix.rpartition("/")[2]
        prefix = prefix.removesuffix(name)
        items = sorted((bucket / prefix).iterdir()) if (bucket / prefix).is_dir() else []
        items = [item for item in items if item.name.startswith(name)]
        rows = [
            f"<CommonPrefixes><Prefix>{html.escape(prefix + item.name)}/</Prefix></CommonPrefixes>"
            if item.is_dir()
            else f"<Contents><Key>{html.escape(prefix + item.name)}</Key></Contents>"
            for item in items[start : start + self.server.page]
        ]
        if start + len(rows) < len(items):
            rows.append(f"<NextContinuationToken>{start + len(rows)}</NextContinuationToken>")
        return f'<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">{"".join(rows)}</ListBucketResult>'.encode()
