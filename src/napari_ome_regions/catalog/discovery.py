"""Finding what a container holds: breadth first, each depth at once, within bounds."""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from napari_ome_regions.catalog.assemble import is_prediction
from napari_ome_regions.catalog.detection import inspect
from napari_ome_regions.catalog.drivers.driver import Place
from napari_ome_regions.catalog.tree import Tree
from napari_ome_regions.errors import OmeRegionsError, SourceError
from napari_ome_regions.findings import Finding
from napari_ome_regions.formats.layout import Flavour
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import Kind
from napari_ome_regions.storage.loop import map_bounded
from napari_ome_regions.text import plain

MAX_DEPTH = 12
MAX_GROUPS = 20_000

Role = Literal["images", "predictions", "ground truth"]


@dataclass(frozen=True, repr=False)
class Entry:
    """Something that `Container.open(entry.path)` opens."""

    path: str
    role: Role
    outline: Pyramid
    """Enough of it to describe it: perhaps only its finest level."""

    @property
    def kind(self) -> Kind:
        return self.outline.kind

    @property
    def name(self) -> str:
        return self.outline.name

    @property
    def region(self) -> Region:
        return self.outline.region

    @property
    def classes(self) -> tuple[str, ...]:
        return self.outline.classes

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.outline.findings

    def matches(self, text: str) -> bool:
        """Whether every word of `text` is in its path, kind or classes."""
        haystack = " ".join([self.path, self.name, self.kind, *self.classes]).casefold()
        return all(word in haystack for word in text.casefold().split())

    def __repr__(self) -> str:
        voxel, extent = self.outline.describe_voxel(), self.region.describe(self.outline.unit)
        return f"<Entry {plain(self.path) or '.'}: {self.kind}, {voxel}, {extent}>"


@dataclass
class Survey:
    entries: list[Entry] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    errors: list[OmeRegionsError] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """The groups that were left out on purpose, as only images were asked for."""


async def survey(
    tree: Tree,
    top: str,
    *,
    max_depth: int = MAX_DEPTH,
    max_groups: int = MAX_GROUPS,
    images_only: bool = False,
    enough: int | None = None,
    on_entry: Callable[[Entry], None] | None = None,
) -> Survey:
    """Walk down from `top`. With `images_only`, `labels` groups are left out, and so is any depth that would
    take the walk past `enough` groups once an image has been found. `on_entry` runs on the I/O loop."""
    result = Survey()
    seen = {await tree.store.identify(top)}

    async def visit(path: str, flavour: Flavour | None) -> tuple[Entry | None, list[tuple[str, Flavour | None]]]:
        place = Place(tree, path, flavour, outline=True)
        try:
            contents = await inspect(place)
        except OmeRegionsError as error:
            result.errors.append(error)
            result.findings.append(Finding("unreadable", "", str(error)))
            return None, []
        if contents.children is None:
            message = "The server cannot list this folder. Type the full path of a pyramid in it."
            result.findings.append(Finding("cannot-list", tree.store.name(path), message))
            result.errors.append(SourceError(f"{tree.store.name(path)}: {message}"))
        entry = None
        if contents.pyramid:
            entry = Entry(path[len(top) :].lstrip("/"), _role(contents.pyramid), contents.pyramid)
            if on_entry:
                on_entry(entry)
        children = []
        for name in contents.children or ():
            if (child := tree.inside(path, name)) is None:
                message = f"It names {name!r}, outside the container."
                result.findings.append(Finding("path-leaves", tree.store.name(path), message))
            else:
                children.append((child, place.flavour))
        return entry, children

    frontier: list[tuple[str, Flavour | None]] = [(top, None)]
    visited = 0
    for depth in range(max_depth + 1):
        room = max_groups - visited
        visits = await map_bounded(lambda item: visit(*item), frontier[:room], tree.store.slots)
        visited += len(visits)
        result.entries += [entry for entry, _ in visits if entry]
        overflow, frontier, below = frontier[room:], [], []
        for path, flavour in (child for _, children in visits for child in children):
            if images_only and posixpath.basename(path).casefold() == "labels":
                result.skipped.append(path)
            elif path.startswith(top):
                below.append((path, flavour))
        identities = await map_bounded(tree.store.identify, [path for path, _ in below], tree.store.slots)
        for child, identity in zip(below, identities, strict=True):
            if identity not in seen:
                seen.add(identity)
                frontier.append(child)
        if overflow or (frontier and depth == max_depth):
            limit = f"{max_groups} groups" if overflow else f"a depth of {max_depth}"
            message = f"The search stopped early, at {limit}. Open a group further down to see the rest."
            result.findings.append(Finding("stopped-early", tree.store.name(top), message))
            break
        if enough and visited + len(frontier) > enough and any(entry.kind == "image" for entry in result.entries):
            result.skipped += [path for path, _ in frontier]
            break
    return result


def _role(pyramid: Pyramid) -> Role:
    if pyramid.kind == "crop" or pyramid.legend.unknown is not None:
        return "ground truth"
    parts = pyramid.address.path.casefold().split("/")[-5:] if pyramid.address else []
    return "predictions" if pyramid.is_labels or is_prediction(pyramid.name) or "inference" in parts else "images"
