"""An HTTP reply, and what its headers say."""

from __future__ import annotations

import contextlib
import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from yarl import URL

DATED = "modified "
"""Starts a version that is a date, and not an ETag."""

_CONTENT_RANGE = re.compile(r"bytes (?:(\d{1,19})-(\d{1,19})|\*)/(?:(\d{1,19})|\*)")
_ERROR_CODE = re.compile(rb"<Code>([\w.]{1,64})</Code>")


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes
    """Longer than the limit if, and only if, the reply was."""
    url: URL
    latency: float
    keeps_alive: bool
    cache_control: str
    """All lines of that header."""

    @property
    def etag(self) -> str | None:
        """Only a strong one promises the same bytes."""
        etag = self.headers.get("ETag")
        return etag if etag and not etag.startswith("W/") else None

    @property
    def version(self) -> str | None:
        if self.etag:
            return self.etag
        # A date tells versions apart only once its second is over (RFC 9110, 8.8.2.2).
        modified, now = _header_time(self.headers.get("Last-Modified")), _header_time(self.headers.get("Date"))
        return f"{DATED}{modified:.0f}" if modified and now and now - modified > 1 else None

    @property
    def span(self) -> tuple[int, int] | None:
        """Where in the file a partial reply starts and stops."""
        match = _CONTENT_RANGE.fullmatch(self.headers.get("Content-Range", ""))
        return (int(match[1]), int(match[2]) + 1) if match and match[1] else None

    @property
    def size(self) -> int | None:
        """Of the whole file, as the headers state it."""
        if self.is_encoded:
            return None
        if self.status == 200:
            length = self.headers.get("Content-Length", "")
            return int(length) if length.isdecimal() else None
        match = _CONTENT_RANGE.fullmatch(self.headers.get("Content-Range", ""))
        return int(match[3]) if match and match[3] else None

    @property
    def is_encoded(self) -> bool:
        return self.headers.get("Content-Encoding", "").lower() in ("gzip", "deflate", "br", "zstd")

    @property
    def forbids_keeping(self) -> bool:
        return "no-store" in self.cache_control.lower()

    @property
    def may_be_kept(self) -> bool:
        """A reply that ends only by closing its connection may have been cut off unnoticed."""
        has_end = self.status == 206 or "Content-Length" in self.headers or "Transfer-Encoding" in self.headers
        return has_end and not self.forbids_keeping and bool(self.version) and str(self.version).isascii()

    @property
    def is_web_page(self) -> bool:
        return self.body[:64].lstrip().lower().startswith((b"<!doctype html", b"<html"))

    @property
    def offers_ranges(self) -> bool:
        """Azure has them, though it does not say so to a request that names no version of its API."""
        return self.headers.get("Accept-Ranges") == "bytes" or "x-ms-blob-type" in self.headers

    @property
    def error_code(self) -> str | None:
        """As S3, Google and Azure write it."""
        match = _ERROR_CODE.search(self.body)
        return match[1].decode() if match else None

    @property
    def seconds_to_wait(self) -> float:
        """From `Retry-After`, or from a used-up quota in `RateLimit: "name";r=0;t=55`, as Hugging Face sends it."""
        waits = [0.0]
        retry_after = self.headers.get("Retry-After", "")
        with contextlib.suppress(ValueError):
            waits.append(float(retry_after))
        if until := _header_time(retry_after):
            waits.append(until - (_header_time(self.headers.get("Date")) or time.time()))
        for quota in self.headers.get("RateLimit", "").split(","):
            numbers = dict(re.findall(r";\s*([rt])=(\d{1,9})", quota))
            if numbers.get("r") == "0":
                waits.append(float(numbers.get("t", 0)))
        return max(filter(math.isfinite, waits))


def _header_time(text: str | None) -> float | None:
    try:
        return parsedate_to_datetime(text or "").timestamp()
    except (ValueError, OverflowError):
        return None
