"""What a format has to say of a path: whether it is its own, what lies below it, and which pyramid it is."""

from __future__ import annotations

import posixpath
from abc import ABC, abstractmethod
from typing import ClassVar, Self

from napari_ome_regions.catalog.tree import Node, Tree
from napari_ome_regions.errors import SourceError
from napari_ome_regions.formats.layout import Flavour
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import Source
from napari_ome_regions.storage.chunks.local_files import LocalFile, reading
from napari_ome_regions.storage.loop import Shared, on_own_thread
from napari_ome_regions.storage.stores.local import LocalStore


class Place:
    """A path that is being looked at."""

    def __init__(self, tree: Tree, path: str, inherited: Flavour | None = None, *, outline: bool = False) -> None:
        self.tree, self.path = tree, path
        self.inherited = inherited
        """The flavour of the group through which a search came here."""
        self.outline = outline
        """Whether a search is asking, which needs no more of a pyramid than its finest level."""
        self._node: Node | None = None

    @classmethod
    def of(cls, tree: Tree, node: Node) -> Self:
        place = cls(tree, node.path)
        place._node = node
        return place

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def flavour(self) -> Flavour | None:
        """What its children are expected to be."""
        return (self._node and self._node.flavour) or self.inherited

    async def node(self) -> Node:
        """Its zarr or N5 metadata, which is read when the first driver asks for it."""
        if self._node is None:
            self._node = await self.tree.node(self.path, self.inherited)
        return self._node

    async def read_every_flavour(self) -> None:
        self._node = await self.tree.node(self.path)


class Driver(ABC):
    """An instance is one thing that was detected. Its methods run on the I/O loop, and may not block."""

    format_name: ClassVar[str] = ""
    """For messages, where the format is neither zarr nor N5."""
    documents: ClassVar[tuple[str, ...]] = ()
    """The names of the files that mark a folder as this format's, besides those of zarr and N5."""
    suffixes: ClassVar[tuple[str, ...]] = ()
    """How the names of this format's files end, in lower case, where it is a file and not a folder."""
    takes_drops: ClassVar[bool] = True
    """False leaves such a file to napari's other readers."""

    def __init__(self, place: Place) -> None:
        self.place, self.tree = place, place.tree

    @classmethod
    @abstractmethod
    async def detect(cls, place: Place) -> Self | None:
        """Every place of a search is offered, so rule out by names or by `place.node()` before making a request."""

    async def children(self) -> list[str] | None:
        """The paths below it that are worth a visit, or None if they cannot be told."""
        return []

    async def open(self) -> Pyramid | None:
        """The pyramid that it is, if it is one."""
        return None


class FileDriver(Driver):
    """A format that is one file, perhaps with paths inside it, as in `sample.h5/volumes/raw`.

    The chunk sources of its pyramids take the file's address, which is what keeps exports away from it.
    """

    def __init__(self, place: Place, file: str) -> None:
        super().__init__(place)
        self.file = self.tree.store.address.at(file)
        self.inner = place.path[len(file) :].lstrip("/")

    @classmethod
    async def detect(cls, place: Place) -> Self | None:
        parts = place.path.split("/")
        for depth, name in enumerate(parts):
            if name.lower().endswith(cls.suffixes):
                # Converters often name a zarr group after the file that it came from.
                listing = await place.tree.listing("/".join(parts[:depth]))
                is_file = name in listing.files if listing else not (await place.node()).flavour
                if is_file:
                    return cls(place, "/".join(parts[: depth + 1]))
        return None


def is_on_a_drive(place: Place) -> bool:
    """As opposed to a server, an archive or a zarr store."""
    return isinstance(place.tree.store, LocalStore)


class LocalFileDriver(FileDriver):
    """A file that a library reads, which it can only do from a drive."""

    format: ClassVar[str]
    """For `Pyramid.format`."""

    def __init__(self, place: Place, file: str) -> None:
        super().__init__(place, file)
        stem = posixpath.splitext(self.file.name)[0].removesuffix(".ome")
        self.name = place.name if self.inner else stem
        self.source = Source(self.tree.store.address.at(place.path), self.format, stem)
        self._looks: Shared[tuple[Pyramid | None, list[str]]] = Shared()

    @abstractmethod
    def look(self, file: LocalFile) -> tuple[Pyramid | None, list[str]]:
        """The pyramid at `inner`, and the names below it. It runs on a thread of its own, and may block."""

    async def _contents(self) -> tuple[Pyramid | None, list[str]]:
        def look() -> tuple[Pyramid | None, list[str]]:
            with reading(str(self.file)):
                return self.look(LocalFile.at(str(self.file)))

        if not is_on_a_drive(self.place):
            raise SourceError(
                f"{self.file} is {self.format_name}, which is read only from a drive, not from a server or an "
                "archive. Copy it to one, or convert it to OME-Zarr where it lies."
            )
        return await self._looks.get(None, lambda: on_own_thread(look))

    async def children(self) -> list[str]:
        return (await self._contents())[1]

    async def open(self) -> Pyramid | None:
        return (await self._contents())[0]
