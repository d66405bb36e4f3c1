"""A folder, URL or bucket prefix with pyramids somewhere in it."""

from __future__ import annotations

import contextlib
import posixpath
import queue
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from napari_ome_regions.catalog.detection import inspect
from napari_ome_regions.catalog.discovery import MAX_DEPTH, MAX_GROUPS, Entry, Survey, survey
from napari_ome_regions.catalog.drivers.driver import Place
from napari_ome_regions.catalog.tree import Tree
from napari_ome_regions.errors import OmeRegionsError, SourceError
from napari_ome_regions.findings import Finding
from napari_ome_regions.formats import groups
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.pyramids.placement import choose_image, fit_to, needs_image, placed_on
from napari_ome_regions.pyramids.pyramid import Pyramid, VoxelSize
from napari_ome_regions.pyramids.recipe import Kind
from napari_ome_regions.storage.address import Address, join
from napari_ome_regions.storage.loop import WAIT_SLICE_SECONDS, Cancel, gather, run
from napari_ome_regions.text import plain

_ENOUGH_GROUPS = 16
"""How far the search for a second image goes before the first is opened."""


class Container:
    """`container.find()` says what it holds, and `container.open(path)` opens one of those."""

    def __init__(self, tree: Tree, path: str) -> None:
        self._tree = tree
        self.address: Address = tree.store.address.at(path)
        self.name = tree.dataset_name(path)
        self.findings: tuple[Finding, ...] = ()
        """What the last `find` could not read or list, and whether it stopped early."""

    @property
    def source(self) -> str:
        """Its path or URL, without any secret."""
        return str(self.address)

    def __repr__(self) -> str:
        return f"<Container {plain(self.name)} at {plain(self.source)}>"

    def find(
        self,
        *,
        region: Region | None = None,
        annotates: str | None = None,
        max_depth: int = MAX_DEPTH,
        max_groups: int = MAX_GROUPS,
        on_entry: Callable[[Entry], None] | None = None,
        cancel: Cancel | None = None,
    ) -> list[Entry]:
        """Every image, label pyramid and crop, shallowest first.

        `region` keeps those that reach into it, and `annotates` the crops that have that class. `on_entry` is called
        on the caller's thread as each is found, and the search goes on meanwhile.
        """
        if on_entry:
            found = self._find_reporting(max_depth, max_groups, on_entry, cancel or Cancel())
        else:
            found = run(self._find(max_depth, max_groups, None), cancel)
        self.findings = tuple(found.findings)
        if not found.entries and found.errors:
            raise found.errors[0]
        return [
            entry
            for entry in found.entries
            if (region is None or (entry.outline.has_units and entry.region.intersect(region) is not None))
            and (annotates is None or annotates.casefold() in map(str.casefold, entry.classes))
        ]

    def crops(self, region: Region | None = None, annotates: str | None = None) -> list[Entry]:
        """The ground-truth crops that reach into `region` and annotate the class `annotates`."""
        return [entry for entry in self.find(region=region, annotates=annotates) if entry.kind == "crop"]

    def _find_reporting(
        self, max_depth: int, max_groups: int, on_entry: Callable[[Entry], None], cancel: Cancel
    ) -> Survey:
        """A callback may block, or call us, so it must not run on the I/O loop."""
        entries: queue.SimpleQueue[Entry | None] = queue.SimpleQueue()
        stop = Cancel()
        with ThreadPoolExecutor(1) as thread:
            try:
                search = thread.submit(run, self._find(max_depth, max_groups, entries.put), stop)
                search.add_done_callback(lambda _: entries.put(None))
                while True:
                    cancel.check()
                    try:
                        entry = entries.get(timeout=WAIT_SLICE_SECONDS)
                    except queue.Empty:
                        continue
                    if entry is None:
                        return search.result()
                    on_entry(entry)
            finally:
                stop.cancel()

    async def _find(self, max_depth: int, max_groups: int, on_entry: Callable[[Entry], None] | None) -> Survey:
        found = await survey(
            self._tree, self.address.path, max_depth=max_depth, max_groups=max_groups, on_entry=on_entry
        )
        images = [entry.outline for entry in found.entries if entry.role == "images"]
        by_path = {image.address.path: image for image in images if image.address}
        for n, entry in enumerate(found.entries):
            if entry.outline.is_labels:
                owner = by_path.get(_owner_path(entry.outline))
                if image := owner or choose_image(entry.outline, images[:64]):
                    found.entries[n] = replace(entry, outline=placed_on(entry.outline, image))
        return found

    def images(self, cancel: Cancel | None = None) -> Survey:
        """A quick search that stays out of `labels` groups, and does not go far once it has an image."""
        return run(survey(self._tree, self.address.path, images_only=True, enough=_ENOUGH_GROUPS), cancel)

    def open(
        self,
        path: str = "",
        *,
        kind: Kind | None = None,
        voxel_size: VoxelSize | None = None,
        cancel: Cancel | None = None,
    ) -> Pyramid:
        """The pyramid, crop, array or single level at `path`. `kind` and `voxel_size` (µm) override the store's."""
        pyramid = run(self._open(path), cancel)
        pyramid = pyramid.as_kind(kind) if kind else pyramid
        if voxel_size is not None:
            return pyramid.with_voxel_size(voxel_size)
        if needs_image(pyramid) and (image := self.image_for(pyramid, cancel)):
            return fit_to(pyramid, image)
        return pyramid

    async def _open(self, relative: str) -> Pyramid:
        if (path := self._tree.inside(self.address.path, relative)) is None:
            raise SourceError(f"The path {relative!r} leaves the container {self.source}.")
        return await self._open_at(path)

    async def _open_at(self, path: str) -> Pyramid:
        contents = await inspect(Place(self._tree, path))
        if contents.pyramid:
            return contents.pyramid
        name = self._tree.store.name(path)
        if contents.children:
            raise SourceError(f"{name} is a group, not a pyramid. It holds {', '.join(contents.children[:12])}.")
        raise SourceError(f"There is no pyramid at {name}. Check the path.")

    def linked_labels(self, image: Pyramid, cancel: Cancel | None = None) -> tuple[list[Pyramid], list[Finding]]:
        """The label pyramids that an image's own `labels` group lists, in place on it, and those that failed."""

        async def one(folder: str, name: str) -> Pyramid | Finding:
            try:
                if (path := self._tree.inside(folder, name)) is None:
                    raise SourceError(f"{self._tree.store.name(folder)} lists {name!r}, which leaves the container.")
                flavour = (await self._tree.node(posixpath.dirname(folder))).flavour
                contents = await inspect(Place(self._tree, path, flavour))
                return placed_on(contents.pyramid or await self._open_at(path), image)
            except OmeRegionsError as error:
                return Finding("unreadable", "", str(error))

        async def each() -> list[Pyramid | Finding]:
            if image.address is None or image.format not in ("zarr2", "zarr3", "tiff"):
                return []
            folder = join(image.address.path, "labels")
            if image.format == "tiff":  # our own exports
                names = (await inspect(Place(self._tree, folder))).children or []
                return await gather(one(folder, name) for name in names[:1000])
            try:
                node = await self._tree.group(folder, "zarr2" if image.format == "zarr2" else "zarr3")
            except OmeRegionsError as error:
                return [Finding("unreadable", "", str(error))]
            return await gather(one(folder, name) for name in groups.listed_labels(node.attributes)[:1000])

        found = run(each(), cancel)
        return [item for item in found if isinstance(item, Pyramid)], [
            item for item in found if isinstance(item, Finding)
        ]

    def image_for(self, labels: Pyramid, cancel: Cancel | None = None) -> Pyramid | None:
        """The image, anywhere in the whole container, that `labels` belong to."""

        async def search() -> Pyramid | None:
            root = await self._tree.root()
            if len(owner := _owner_path(labels)) >= len(root):
                with contextlib.suppress(OmeRegionsError):
                    if groups.is_image((await self._tree.node(owner)).attributes):
                        return await self._open_at(owner)
            found = await survey(self._tree, root, images_only=True, enough=256)
            images = [e.outline for e in found.entries if e.role == "images" and e.outline.address != labels.address]
            image = choose_image(labels, images)
            return await self._open_at(image.address.path) if image and image.address else None

        return run(search(), cancel)

    def whole(self, cancel: Cancel | None = None) -> Container:
        """The container that this group is a part of."""
        return Container(self._tree, run(self._tree.root(), cancel))

    def is_scene(self, cancel: Cancel | None = None) -> bool:
        """Whether its images are meant to be seen together."""
        return groups.scene_of(run(self._tree.node(self.address.path), cancel).attributes) is not None

    def twin(self, cancel: Cancel | None = None) -> Address | None:
        """The zarr copy beside an N5 container, or the N5 copy beside a zarr one."""

        async def look() -> Address | None:
            stem, suffix = posixpath.splitext(await self._tree.root())
            other = {".n5": ".zarr", ".zarr": ".n5"}.get(suffix)
            with contextlib.suppress(OmeRegionsError):
                if other and (await self._tree.node(stem + other)).flavour:
                    return self.address.at(stem + other)
            return None

        return run(look(), cancel)


def _owner_path(labels: Pyramid) -> str:
    """Where the spec puts the image of labels: just above their `labels` group."""
    return f"/{labels.address.path if labels.address else ''}".rpartition("/labels/")[0].lstrip("/")
