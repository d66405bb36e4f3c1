"""Finding what a container holds: breadth first, each depth at once, within bounds."""

from __future__ import annotations

import asyncio
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from napari_ome_regions.catalog import assemble
from napari_ome_regions.catalog.ground_truth import from_ground_truth
from napari_ome_regions.catalog.plates import from_plate
from napari_ome_regions.catalog.tree import DOCUMENTS, Node, Tree
from napari_ome_regions.errors import OmeRegionsError, SourceError
from napari_ome_regions.findings import Finding
from napari_ome_regions.formats import groups
from napari_ome_regions.formats.cellmap import ground_truth_classes
from napari_ome_regions.formats.fields import Fields, as_list
from napari_ome_regions.formats.layout import Flavour
from napari_ome_regions.formats.multiscales import multiscales_of
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import Kind
from napari_ome_regions.storage.address import join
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
class Contents:
    """What one node is, and the names below it that are worth a visit."""

    pyramids: list[Pyramid] = field(default_factory=list)
    children: list[str] = field(default_factory=list)
    flavour: Flavour | None = None
    unlisted: bool = False


async def inspect(tree: Tree, node: Node, inherited: Flavour | None, *, outline: bool) -> Contents:
    attributes, flavour = node.attributes, node.flavour or inherited
    if groups.is_table(attributes):
        return Contents()
    if count := len(multiscales_of(attributes, Fields())) * (node.array is None):
        pyramid, labels = await asyncio.gather(
            assemble.from_multiscale(tree, node, outline=outline), _has_labels(tree, node, outline=outline)
        )
        extra = [f"multiscale[{number}]" for number in range(1, min(count, 10_000))]
        return Contents([pyramid], [*extra, *["labels"] * labels], flavour)
    if node.array is not None:
        shape = as_list(node.array.get("shape") or node.array.get("dimensions"))
        return Contents([await assemble.from_array(tree, node)] if len(shape) > 1 or not outline else [])
    if (classes := ground_truth_classes(attributes)) is not None:
        return Contents([await from_ground_truth(tree, node, classes, outline=outline)])
    if wells := groups.wells_of(attributes):
        return Contents([await from_plate(tree, node, wells, outline=outline)], [well.path for well in wells], flavour)
    names = await tree.children(node)
    listing = await tree.listing(node.path)
    if inherited and not node.flavour and listing and not set(listing.files).isdisjoint({*DOCUMENTS} - {".zgroup"}):
        return await inspect(tree, await tree.node(node.path), None, outline=outline)  # of another format
    levels = await tree.numbered(node, "s") if names is None and flavour else names or []
    if pyramid_of_levels := await assemble.from_levels(tree, node, levels):
        return Contents([pyramid_of_levels], [n for n in levels if not assemble.LEVEL_NAME.fullmatch(n)], flavour)
    # The N5 copy of a dataset may lie differently from its zarr copy, so the two are never listed together.
    twins = {name[:-5] + ".n5" for name in levels if name.endswith(".zarr")}
    # Scenes keep deformation fields here.
    return Contents(
        [], [n for n in levels if n not in twins and n != "coordinateTransformations"], flavour, names is None
    )


async def _has_labels(tree: Tree, node: Node, *, outline: bool) -> bool:
    if not outline or node.flavour == "n5" or "labels" in node.path[len(tree.path) :].split("/"):
        return False
    try:
        return (await tree.group(join(node.path, "labels"), node.flavour)).flavour is not None
    except OmeRegionsError:
        return True  # visiting it reports the fault, and leaves the image alone


async def inspect_path(tree: Tree, path: str, inherited: Flavour | None, *, outline: bool) -> Contents:
    folder, name = posixpath.split(path)
    if extra := assemble.EXTRA_MULTISCALE.fullmatch(name):
        node = await tree.node(folder, inherited)
        if int(extra[1]) < len(multiscales_of(node.attributes, Fields())):
            return Contents([await assemble.from_multiscale(tree, node, int(extra[1]), outline=outline)])
    node = await tree.node(path, inherited)
    if name == "all" and (crop := await tree.parent(node)) and ground_truth_classes(crop.attributes) is not None:
        node = crop  # only the crop says what its values mean
    if node.array is not None and inherited is None and (level := await _level_of_parent(tree, node)):
        return Contents([level])
    return await inspect(tree, node, inherited, outline=outline)


async def _level_of_parent(tree: Tree, node: Node) -> Pyramid | None:
    """An array that was opened by its own path takes its geometry from the pyramid that it is a level of."""
    above = await tree.parent(node)
    for distance in range(2):  # some writers put each level in a group of its own
        if above is None:
            break
        count = len(multiscales_of(above.attributes, Fields()))
        for number in range(count):
            if level := assemble.single_level(await assemble.from_multiscale(tree, above, number), node.path):
                return level
        if not count and not distance and assemble.LEVEL_NAME.fullmatch(posixpath.basename(node.path)):
            names = await tree.children(above) or await tree.numbered(above, "s")
            if pyramid := await assemble.from_levels(tree, above, names):
                return assemble.single_level(pyramid, node.path)
        above = await tree.parent(above)
    return None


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
    take the walk past `enough` groups once an image has been found."""
    result = Survey()
    seen = {tree.store.identity(top)}

    async def visit(path: str, flavour: Flavour | None) -> tuple[list[Entry], list[tuple[str, Flavour | None]]]:
        place = tree.store.name(path)
        try:
            contents = await inspect_path(tree, path, flavour, outline=True)
        except OmeRegionsError as error:
            result.errors.append(error)
            result.findings.append(Finding("unreadable", "", str(error)))
            return [], []
        if contents.unlisted:
            message = "The server cannot list this folder. Type the full path of a pyramid in it."
            result.findings.append(Finding("cannot-list", place, message))
            result.errors.append(SourceError(f"{place}: {message}"))
        entries = [Entry(path[len(top) :].lstrip("/"), _role(pyramid), pyramid) for pyramid in contents.pyramids]
        if on_entry:
            for entry in entries:
                on_entry(entry)
        children = []
        for name in contents.children:
            if (child := tree.inside(path, name)) is None:
                result.findings.append(Finding("path-leaves", place, f"It names {name!r}, outside the container."))
            else:
                children.append((child, contents.flavour))
        return entries, children

    frontier: list[tuple[str, Flavour | None]] = [(top, None)]
    visited = 0
    for depth in range(max_depth + 1):
        room = max_groups - visited
        visits = await map_bounded(lambda item: visit(*item), frontier[:room], tree.store.slots)
        visited += len(visits)
        result.entries += [entry for entries, _ in visits for entry in entries]
        overflow, frontier = frontier[room:], []
        for path, flavour in (child for _, children in visits for child in children):
            if images_only and posixpath.basename(path).casefold() == "labels":
                result.skipped.append(path)
            elif (identity := tree.store.identity(path)) not in seen and path.startswith(top):
                seen.add(identity)
                frontier.append((path, flavour))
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
    return (
        "predictions" if pyramid.is_labels or assemble.is_prediction(pyramid.name) or "inference" in parts else "images"
    )
