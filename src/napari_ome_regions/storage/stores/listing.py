"""Folder listings as servers write them: S3 and Azure XML, and HTML index pages."""

from html.parser import HTMLParser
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


def parse_bucket_page(body: bytes, prefix: str) -> tuple[Listing, str | None] | None:
    """One page of an S3 or Azure listing and the token of the next, or None if `body` is not one."""
    if b"<!DOCTYPE" in body:  # no bucket declares entities
        return None
    try:
        root = ElementTree.fromstring(body)
    except (ElementTree.ParseError, LookupError, ValueError):
        return None
    if root.tag.endswith("ListBucketResult"):
        fields = "{*}CommonPrefixes/{*}Prefix", "{*}Contents/{*}Key"
        token = root.findtext("{*}NextContinuationToken")
    elif root.tag.endswith("EnumerationResults"):
        fields = "Blobs/BlobPrefix/Name", "Blobs/Blob/Name"
        token = root.findtext("NextMarker")
    else:
        return None
    return _listing([node.text or "" for field in fields for node in root.iterfind(field)], prefix), token or None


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
