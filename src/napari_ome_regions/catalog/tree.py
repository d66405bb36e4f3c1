"""The groups and arrays of a store, read once each."""

from __future__ import annotations

import asyncio
import posixpath
import re
from collections.abc import Callable, Coroutine, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from napari_ome_regions.errors import AccessDeniedError, OmeRegionsError
from napari_ome_regions.formats import groups
from napari_ome_regions.formats.fields import MAX_DOCUMENT_BYTES, Attributes, parse_document
from napari_ome_regions.formats.layout import ARRAY_DOCUMENTS, Flavour
from napari_ome_regions.storage.address import is_within, join, resolve
from napari_ome_regions.storage.loop import Shared, gather
from napari_ome_regions.storage.stores.connection import Connection
from napari_ome_regions.storage.stores.store import Listing
from napari_ome_regions.text import natural_order

T = TypeVar("T")

DOCUMENTS = ("zarr.json", ".zattrs", ".zarray", ".zgroup", "attributes.json")
CONSOLIDATED = ".zmetadata"
CONTAINER_SUFFIX = re.compile(r"(\.ome)?\.(zarr[23]?|zr|n5|ozx)(\.zip)?$|\.zip$", re.IGNORECASE)

_SIBLINGS: dict[Flavour | None, tuple[str, ...]] = {
    "zarr3": ("zarr.json",),
    "zarr2": (".zattrs", ".zarray"),
    "n5": ("attributes.json",),
    None: DOCUMENTS,
}


@dataclass(frozen=True)
class Node:
    """A group or an array or, without a flavour, a folder in which no metadata was found."""

    path: str
    flavour: Flavour | None = None
    attributes: Attributes = field(default_factory=dict)
    array: Attributes | None = None

    @property
    def attributes_key(self) -> str:
        return join(self.path, _SIBLINGS[self.flavour][0])

    @property
    def array_key(self) -> str:
        return join(self.path, ARRAY_DOCUMENTS[self.flavour or "zarr3"])


class Tree:
    def __init__(self, connection: Connection, path: str, *, file: str | None = None) -> None:
        """`file` is the file that `path` is or lies in, for a format that is one. It is then the container."""
        self.connection, self.store = connection, connection.store
        self.path = path
        """What the user opened."""
        parts = path.split("/")
        self._suffixed = ["/".join(parts[:n]) for n, part in enumerate(parts, 1) if CONTAINER_SUFFIX.search(part)]
        if file:
            self._suffixed = [file]
        self._file = file
        self._documents: dict[str, Attributes | None] = {}
        self._listings: dict[str, Listing | None] = {}
        self._consolidated: dict[str, dict[str, list[str]]] = {}
        self._reads: Shared[Attributes | None] = Shared()
        self._root: str | None = None
        self._results: dict[Hashable, Any] = {}
        self._making: Shared[None] = Shared()

    def inside(self, folder: str, relative: str) -> str | None:
        """The path that metadata means by `relative`, or None if that would leave the container."""
        return resolve(
            folder,
            relative,
            self._suffixed[-1] if self._suffixed and is_within(folder, self._suffixed[-1]) else folder,
        )

    async def document(self, key: str) -> Attributes | None:
        if key not in self._documents:
            self._documents[key] = await self._reads.get(key, lambda: self._read(key))
        return self._documents[key]

    async def once(self, key: Hashable, make: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """What `make` gives, kept for all pyramids that share it, such as a parsed file beside them."""

        async def keep() -> None:  # within the task, or one who asks just as it ends would start another
            self._results[key] = await make()

        if key not in self._results:
            await self._making.get(key, keep)
        return cast(T, self._results[key])

    async def _read(self, key: str) -> Attributes | None:
        reply = await self.store.get(key, limit=MAX_DOCUMENT_BYTES)
        return None if reply is None else parse_document(reply.data, self.store.name(key))

    async def node(self, path: str, flavour: Flavour | None = None) -> Node:
        """Read the files that a node of its parent's `flavour` would have."""
        node = await self._probe(path, _SIBLINGS[flavour])
        # Every zarr v3 node has its file, whereas groups in the other formats may well have none of these.
        return await self._probe(path, DOCUMENTS) if flavour == "zarr3" and not node.flavour else node

    async def array(self, path: str, flavour: Flavour | None, *, attributes: bool) -> Node:
        """A node that is expected to be an array. Skipping its attributes saves a request in zarr v2."""
        node = await self._probe(path, (".zarray",) if flavour == "zarr2" and not attributes else _SIBLINGS[flavour])
        return node if node.array else await self._probe(path, DOCUMENTS)

    async def group(self, path: str, flavour: Flavour | None) -> Node:
        """A node that is either a group of that flavour or not there at all."""
        return await self._probe(path, (".zattrs", ".zgroup") if flavour == "zarr2" else _SIBLINGS[flavour])

    async def described(self, path: str, flavour: Flavour | None) -> Node:
        """A node that is of interest only if it has attributes."""
        return await self._probe(path, _SIBLINGS[flavour][: 1 if flavour else None])

    async def _probe(self, path: str, names: tuple[str, ...]) -> Node:
        if len(names) == 1:  # without the cost of a task, which tells in a search of thousands
            document = await self.document(join(path, names[0]))
            return _interpret(path, {} if document is None else {names[0]: document})

        async def read(names: Sequence[str]) -> dict[str, Attributes | BaseException | None]:
            reads = (self.document(join(path, name)) for name in names)
            return dict(zip(names, await asyncio.gather(*reads, return_exceptions=True), strict=True))

        outcomes = await read(names)
        denied = [name for name in names if isinstance(outcomes[name], AccessDeniedError)]
        # A server that denies absent keys can be told from one that denies all only after some read has worked.
        if denied and any(isinstance(outcome, dict) for outcome in outcomes.values()):
            outcomes |= await read(denied)
        node = _interpret(path, {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, dict)})
        for name, outcome in outcomes.items():
            if isinstance(outcome, BaseException) and name in _SIBLINGS[node.flavour]:
                raise outcome
        return node

    async def listing(self, path: str) -> Listing | None:
        if path not in self._listings:
            self._listings[path] = await self.store.list(path)
        return self._listings[path]

    async def children(self, node: Node) -> list[str] | None:
        """The names below a group, or None if neither the store nor any metadata can tell."""
        attributes = node.attributes
        named = [
            *groups.listed_labels(attributes),
            *groups.listed_fields(attributes),
            *groups.scene_members(attributes),
        ]
        listing = await self.listing(node.path)
        hidden: tuple[str, ...] = ("__MACOSX",)
        if "painteraData" in attributes:
            named, hidden = [*named, "data"], (*hidden, *groups.PAINTERA_INDEXES)
        names = await self._consolidated_children(node.path) if listing is None else list(listing.folders)
        if listing is None and groups.is_series(attributes):
            named += await self._series(node)
        if names is None and not named:
            return None
        visible = (name for name in names or () if not name.startswith(".") and name not in hidden)
        return list(dict.fromkeys([*named, *sorted(visible, key=natural_order)]))

    async def _series(self, node: Node) -> list[str]:
        listed = groups.listed_series((await self.group(join(node.path, "OME"), node.flavour)).attributes)
        return listed or await self.numbered(node, "")

    async def numbered(self, node: Node, prefix: str) -> list[str]:
        """Children named by counting from 0, found without a listing."""
        names: list[str] = []
        while len(names) < 4096:
            batch = [f"{prefix}{len(names) + n}" for n in range(max(1, len(names)))]
            for name, child in zip(
                batch, await gather(self.node(join(node.path, n), node.flavour) for n in batch), strict=True
            ):
                if child.flavour is None:
                    return names
                names.append(name)
        return names

    async def _consolidated_children(self, path: str) -> list[str] | None:
        """Consolidated metadata goes stale, so it only ever stands in for a listing, never for a node's own files."""
        tops = [self.path, *self._suffixed[::-1]]
        if self.store.address.is_brought:  # its root is that of a container, whatever it is called
            tops.append("")
        for top in dict.fromkeys(tops):
            if top not in self._consolidated:
                documents = await gather(self.document(join(top, name)) for name in (CONSOLIDATED, "zarr.json"))
                children: dict[str, dict[str, None]] = {}
                for relative in (item for document in documents for item in groups.consolidated_paths(document or {})):
                    inner = resolve(top, relative, top) or top
                    while inner != top:
                        inner, _, name = inner.rpartition("/")
                        children.setdefault(inner, {})[name] = None
                self._consolidated[top] = {folder: list(names) for folder, names in children.items()}
            if self._consolidated[top] and is_within(path, top):
                return self._consolidated[top].get(path, [])
        return None

    async def parent(self, node: Node) -> Node | None:
        """The group above a node, if there is one that can be read."""
        if not node.path:
            return None
        try:
            above = await self.group(posixpath.dirname(node.path), node.flavour)
        except OmeRegionsError:
            return None
        in_container = bool(self._suffixed) and is_within(above.path, self._suffixed[-1])
        return above if above.flavour else Node(above.path, node.flavour) if in_container else None

    async def root(self) -> str:
        """The top of the container: the folder named `.zarr` or `.n5`, or the highest of a chain of groups."""
        if self._root is None:
            top = self._suffixed[-1] if self._suffixed else self.path
            if len(self._suffixed) != 1:
                node: Node | None = await self.node(top)
                while node and (node := await self.parent(node)):
                    top = node.path
            self._root = top
        return self._root

    def name_of(self, path: str) -> str:
        name = self.store.address.at(path).name
        return CONTAINER_SUFFIX.sub("", name) or name

    def dataset_name(self, path: str) -> str:
        """The name of the innermost container around `path`, or else of what was opened, without its suffix."""
        if self._file:
            return posixpath.splitext(posixpath.basename(self._file))[0]
        named = [part for part in path.split("/") if CONTAINER_SUFFIX.search(part)]
        return self.name_of(named[-1] if named else self.path)


def _interpret(path: str, found: Mapping[str, Attributes]) -> Node:
    if (document := found.get("zarr.json")) is not None:
        attributes = document.get("attributes")
        is_array = document.get("node_type") == "array" or "shape" in document
        return Node(path, "zarr3", attributes if isinstance(attributes, dict) else {}, document if is_array else None)
    if not found.keys().isdisjoint((".zattrs", ".zarray", ".zgroup")):
        return Node(path, "zarr2", found.get(".zattrs", {}), found.get(".zarray"))
    if (document := found.get("attributes.json")) is not None:
        return Node(path, "n5", document, document if "dimensions" in document and "dataType" in document else None)
    return Node(path)
