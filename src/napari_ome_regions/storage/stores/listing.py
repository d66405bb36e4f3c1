"""Folder listings as servers write them: S3 and Azure XML, and HTML index pages."""

from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import unquote, urljoin, urlsplit
from xml.etree import ElementTree

from napari_ome_regions.storage.stores.store import Listing


def _listing(paths: list[str], prefix: str) -> Listing:
    """The direct children of `prefix` among `paths`, where folders end in a slash."""
    names = dict.fromkeys(path[len(prefix) :] for path in paths if path.startswith(prefix))
    children = [name for name in names if _is_child(name.removesuffix("/"))]
    return Listing(
        tuple(name[:-1] for name in children if name.endswith("/")),
        tuple(name for name in children if not name.endswith("/")),
    )


def _is_child(name: str) -> bool:
    return name not in ("", ".", "..") and not any(char in name for char in "/\\\0")


class Page(NamedTuple):
    listing: Listing
    onward: dict[str, str] | None
    """What to add to the query for the next page: None on the last page, and empty if there is no telling."""


def parse_bucket_page(body: bytes, prefix: str) -> Page | None:
    """One page of an S3 or Azure listing, or None if `body` is not one."""
    if b"<!DOCTYPE" in body:  # no bucket declares entities
        return None
    try:
        root = ElementTree.fromstring(body)
    except (ElementTree.ParseError, LookupError, ValueError):
        return None
    if root.tag.endswith("ListBucketResult"):
        fields = "{*}CommonPrefixes/{*}Prefix", "{*}Contents/{*}Key"
    elif root.tag.endswith("EnumerationResults"):
        fields = "Blobs/BlobPrefix/Name", "Blobs/Blob/Name"
    else:
        return None
    paths = [node.text or "" for field in fields for node in root.iterfind(field)]
    return Page(_listing(paths, prefix), _onward(root, paths))


def _onward(root: ElementTree.Element, paths: list[str]) -> dict[str, str] | None:
    is_truncated = root.findtext("{*}IsTruncated", "").strip().lower()
    if is_truncated == "false":
        return None
    if token := root.findtext("{*}NextContinuationToken"):
        return {"continuation-token": token}
    if marker := root.findtext("{*}NextMarker"):  # Azure, and servers that know only S3's first version
        return {"marker": marker}
    if is_truncated != "true":
        return None
    # Each version of S3's listing has its own word for going on after the last name.
    return {"marker": max(paths), "start-after": max(paths)} if paths else {}


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (target := dict(attrs).get("href")):
            self.targets.append(target)


def parse_index_page(body: bytes, url: str) -> Listing:
    """The links of an HTML page at `url` that lead to the folder's own children."""
    links = _Links()
    try:
        links.feed(body.decode(errors="replace"))
    except (AssertionError, ValueError):  # how html.parser rejects a broken declaration
        return Listing()
    page = urlsplit(url)
    paths = []
    for target in links.targets:
        try:
            link = urlsplit(urljoin(url, target))
        except ValueError:
            continue
        if link.netloc == page.netloc:
            paths.append(unquote(link.path))
    return _listing(paths, unquote(page.path).removesuffix("/") + "/")
