"""Neuroglancer's names for a source: `zarr://s3://bucket/path`, or `https://host/a.zip|zip:path/|zarr2:`."""

from __future__ import annotations

import re
from urllib.parse import unquote

from napari_ome_regions.errors import MetadataError

_DRIVER = re.compile(r"(?:zarr[23]?|n5|precomputed)://(?=[\w+]+://)", re.I)
_PIPE = re.compile(r"(?:\||%7C)(?:zarr[23]?|n5|neuroglancer-precomputed|zip|auto)(?::|$|(?=\|))", re.I)
_SEPARATOR = re.compile(r"[?#]dimension_separator=(?:[./]|%2F)$", re.I)
_WEB_STORE = re.compile(r"^(?:s3|middleauth)\+(?=https?://)", re.I)
_GOOGLE_STORE = re.compile(r"^gs\+(?:(?:xml|json)://|(?:xml\+)?ngauth\+https?://[^/]*/)", re.I)
_BUCKET = re.compile(r"(?:s3|gs)://", re.I)
_REMOTE = re.compile(r"(?:https?|s3|gs)://", re.I)
_PRECOMPUTED = re.compile(r"^\s*precomputed://|(?:\||%7C)neuroglancer-precomputed", re.I)
_LOCAL = re.compile(r"(?:zarr[23]?|n5|precomputed|file)://|(?![\w+.-]+://)", re.I)


def store_address(url: str) -> str:
    """A source without its drivers, and with a scheme that we know. Other text is returned as it is."""
    match = _DRIVER.match(url)
    if match or _PIPE.search(url):
        url = _SEPARATOR.sub("", url[match.end() :] if match else url)
    base, *inner = _PIPE.split(_GOOGLE_STORE.sub("gs://", _WEB_STORE.sub("", url)))
    if not any(inner):
        return base
    base, mark, query = base.partition("?")
    return "/".join([base.rstrip("/"), *filter(None, (part.strip("/") for part in inner))]) + mark + query


def names_precomputed(url: str) -> bool:
    return bool(_PRECOMPUTED.search(url))


def layer_address(url: str) -> str | None:
    """Where a layer's source is stored, or None if it names another driver. One without any may be any format."""
    address = store_address(url.strip().rstrip("|"))
    if "|" in address or not address or address.endswith("type=mesh"):
        return None
    if _REMOTE.match(address):
        # Neuroglancer percent-encodes the keys of a bucket, which we write as they are.
        return unquote(address) if _BUCKET.match(address) else address
    if _LOCAL.match(address) or address != url:
        raise MetadataError("a local file, or on a kind of server that is not supported")
    return None
