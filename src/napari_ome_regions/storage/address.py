"""Where something is stored: a local path, a URL or a bucket key."""

from __future__ import annotations

import os
import posixpath
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit
from urllib.request import url2pathname

from napari_ome_regions.errors import SourceError

BROUGHT_SCHEME = "zarr-store"

_URL = re.compile(r"(?P<scheme>[a-zA-Z][a-zA-Z0-9+.-]+)://(?P<rest>.*)", re.DOTALL)
_AWS_HOST = re.compile(r"(?:(?P<bucket>.+)\.)?(?P<host>s3(?:[.-][a-z0-9-]+){0,2}\.amazonaws\.com)")
_NOT_A_NAME = re.compile(r"^[a-zA-Z]:$|[\0\ud800-\udc7f\udd00-\udfff]")
"""A Windows drive, or characters that no file name can hold."""
_BUCKET = re.compile(r"\w[\w.-]*", re.ASCII)
_AZURE = re.compile(r"(?P<container>[\w$-]+)@(?P<account>\w+)\.(?:dfs|blob)\.(?P<cloud>[\w.]+)", re.ASCII)


@dataclass(frozen=True)
class Address:
    """`str(address)` holds no secret and parses back to the same place."""

    scheme: str
    """`file`, `http`, `https` or `s3`."""
    host: str
    """The server, the bucket, or the root of the drive."""
    path: str
    """Not percent-encoded, with `/` between its parts and none around them."""
    query: str = field(default="", repr=False, compare=False)
    login: str = field(default="", repr=False, compare=False)
    aws_host: str = field(default="", repr=False, compare=False)
    """The S3 host, where a bucket was given by its HTTPS address at AWS."""
    shows_host: bool = field(default=False, repr=False, compare=False)
    """Whether that host is written out, because `s3://` would lead elsewhere."""

    def __str__(self) -> str:
        if self.is_local:
            return str(Path(self.host, self.path))
        if self.shows_host:
            return str(Address("https", self.aws_host, join(self.host, self.path)))
        path = self.path if self.scheme == "s3" else quote(self.path, errors="replace")
        return f"{self.scheme}://{self.host}/{path}".removesuffix("/")

    def __reduce__(self) -> tuple[type[Address], tuple[object, ...]]:
        return Address, (self.scheme, self.host, self.path, "", "", self.aws_host, self.shows_host)

    def __deepcopy__(self, memo: object) -> Address:
        return self

    @property
    def is_local(self) -> bool:
        return self.scheme == "file"

    @property
    def is_brought(self) -> bool:
        """Whether it only names a zarr store that the user brought, and so cannot be opened from text."""
        return self.scheme == BROUGHT_SCHEME

    @property
    def name(self) -> str:
        return posixpath.basename(self.path) or self.host

    @property
    def parent(self) -> Address:
        return self.at(posixpath.dirname(self.path))

    def at(self, path: str) -> Address:
        """Another path in the same store."""
        return replace(self, path=path)

    def __truediv__(self, name: str) -> Address:
        return self.at(join(self.path, name))


def join(*parts: str) -> str:
    return "/".join(part for part in parts if part)


def is_within(path: str, folder: str) -> bool:
    return not folder or path == folder or path.startswith(folder + "/")


def resolve(folder: str, relative: str, root: str) -> str | None:
    """The path that metadata in `folder` means by `relative`, or None if that leaves `root`."""
    parts = folder.split("/") if folder else []
    for part in relative.replace("\\", "/").split("/"):
        if part == ".." and not parts:
            return None
        if part == "..":
            parts.pop()
        elif _NOT_A_NAME.search(part):
            return None
        elif part not in ("", "."):
            parts.append(part)
    return path if is_within(path := "/".join(parts), root) else None


def unwrap(text: str) -> str:
    """Remove the spaces, quotes and brackets that come along when an address is copied."""
    text = text.strip()
    while len(text) > 1 and text[0] + text[-1] in ('""', "''", "<>", "“”", "‘’", "``"):
        text = text[1:-1].strip()
    return text


def parse_address(source: str | os.PathLike[str]) -> Address:
    """Read a path or URL. Does no network I/O."""
    text = os.fspath(source)
    if "\0" in text or not unwrap(text):
        raise SourceError("The address is empty or not text. Give a folder or a URL.")
    if isinstance(source, str) and not os.path.exists(text):
        text = unwrap(text)
    if not (match := _URL.fullmatch(text)):
        return _local(os.path.expanduser(text))
    scheme, rest = match["scheme"].lower(), match["rest"]
    host, _, path = rest.partition("/")
    if scheme == "file":
        return _local(url2pathname(f"/{path}" if host in ("", "localhost") else f"//{rest}"))
    if scheme in ("http", "https"):
        return _web(scheme, rest)
    if scheme in ("s3", "s3a"):
        return _bucket(host, path)
    if scheme in ("gs", "gcs"):
        server = os.environ.get("STORAGE_EMULATOR_HOST") or "https://storage.googleapis.com"
        return _web(*(server if "://" in server else f"http://{server}").split("://", 1)).at(
            join(_bucket(host, path).host, _tidy(path))
        )
    if scheme in ("az", "azure", "abfs", "abfss", "wasb", "wasbs"):
        return _azure(host, path)
    raise SourceError(f"Addresses that start with {scheme}:// are not supported. Use a folder, http(s), s3, gs or az.")


def _tidy(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/")).strip("/")


def _local(text: str) -> Address:
    if "\0" in text:
        raise SourceError("The address is not a valid path.")
    if "\\" in text and not os.path.exists(text):
        text = text.replace("\\", "/")
    path = Path(os.path.abspath(text))
    return Address("file", path.anchor, "/".join(path.parts[1:]))


def _bucket(name: str, path: str) -> Address:
    if not _BUCKET.fullmatch(name):
        raise SourceError("The address has no valid bucket name. Write it as s3://bucket/path.")
    return Address("s3", name, _tidy(path))


def _web(scheme: str, rest: str) -> Address:
    try:
        # Stores have no use for fragments, so a bare # is part of a name.
        url = urlsplit(f"{scheme}://{rest}", allow_fragments=False)
        _ = url.port
    except ValueError:
        raise SourceError("The URL's host or port is not valid.") from None
    login, _, host = url.netloc.rpartition("@")
    if not url.hostname or re.search(r"[\s#\\%]", host):
        raise SourceError("The URL has no valid host.")
    path = _tidy(unquote(url.path))
    if (aws := _AWS_HOST.fullmatch(host.lower())) and not url.query:
        bucket = _bucket(aws["bucket"], path) if aws["bucket"] else _bucket(*path.partition("/")[::2])
        return replace(bucket, aws_host=aws["host"])
    return Address(scheme, host.lower(), path, url.query, login)


def _azure(host: str, path: str) -> Address:
    if match := _AZURE.fullmatch(host):
        return _web("https", f"{match['account']}.blob.{match['cloud']}/{match['container']}/{path}")
    account = os.environ.get("AZURE_STORAGE_ACCOUNT_NAME") or os.environ.get("AZURE_STORAGE_ACCOUNT")
    if not account:
        raise SourceError(
            "This Azure address names no account. Write it as abfs://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH, "
            "or set AZURE_STORAGE_ACCOUNT_NAME."
        )
    return _web("https", f"{account}.blob.core.windows.net/{host}/{path}")
