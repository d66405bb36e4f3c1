"""What writers keep above and beside a pyramid. Names say where to look, so other layouts cost no request."""

from __future__ import annotations

import functools
import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace

from napari_ome_regions.catalog.tree import Node, Tree
from napari_ome_regions.errors import AccessDeniedError, MetadataError, TooLargeError
from napari_ome_regions.formats import bdv
from napari_ome_regions.formats.fields import MAX_DOCUMENT_BYTES, Attributes, Fields, as_list
from napari_ome_regions.formats.geometry import PyramidGeometry, Shape, level_factors
from napari_ome_regions.formats.layout import Flavour
from napari_ome_regions.formats.n5_viewer import stated_factors
from napari_ome_regions.storage.address import join
from napari_ome_regions.storage.loop import gather, on_own_thread

_CHANNEL = re.compile(r"c[0-9]+")
_VIEW = re.compile(r"(?:(.*)/)?setup([0-9]{1,9})/timepoint([0-9]{1,9})")
_MAX_XML_FILES = 32


async def with_inherited(tree: Tree, node: Node) -> Node:
    """`node`, with the attributes that N5 Viewer, Paintera and BigDataViewer keep for it in the group above."""
    name = posixpath.basename(node.path)
    if _CHANNEL.fullmatch(name):
        keys = ["pixelResolution", "scales", "affineTransform"]
    elif name == "data":
        keys = ["painteraData"]
    elif _VIEW.fullmatch(node.path):
        keys = ["downsamplingFactors"]
    else:
        return node
    above = await _group(tree, posixpath.dirname(node.path), node)
    inherited = {key: above[key] for key in keys if key in above}
    return replace(node, attributes={**inherited, **node.attributes})


async def _group(tree: Tree, path: str, like: Node) -> Attributes:
    try:
        return (await tree.described(path, like.flavour)).attributes
    except AccessDeniedError:  # as some servers say of what is absent
        return {}


def is_channel_group(node: Node) -> bool:
    """Whether it is named as N5 Viewer names the levels of one channel."""
    return _CHANNEL.fullmatch(posixpath.basename(node.path)) is not None


async def paintera_merges(tree: Tree, group: str, flavour: Flavour | None) -> Node | None:
    """Paintera keeps the merges of a proofreader in a table beside the labels, which stay as they were."""
    table = await tree.node(join(group, "fragment-segment-assignment"), flavour)
    shape = as_list((table.array or {}).get("dimensions") or (table.array or {}).get("shape"))
    return table if shape and all(shape) else None


async def bdv_geometry(
    tree: Tree, node: Node, arrays: Sequence[Attributes], shapes: Sequence[Shape], fields: Fields
) -> PyramidGeometry | None:
    """Where the XML beside the container puts a group of levels, if that is one of BigDataViewer's views."""
    if not (match := _VIEW.fullmatch(node.path)) or not (container := match[1]):
        return None
    stated = stated_factors(node.attributes, arrays, len(shapes[0]), fields)
    factors = [given or level_factors(shapes[0], shape) for given, shape in zip(stated, shapes, strict=True)]
    return await view_in_xml(tree, container, int(match[2]), int(match[3]), shapes, factors, fields)


async def view_in_xml(
    tree: Tree,
    container: str,
    setup: int,
    time: int,
    shapes: Sequence[Shape],
    factors: Sequence[Sequence[float]],
    fields: Fields,
) -> PyramidGeometry | None:
    """`container` is the path of the N5 folder or HDF5 file. Without one XML for it, there is a finding."""
    projects = await tree.once(("bdv", container), functools.partial(_projects_of, tree, container))
    if len(projects) != 1:
        names = ", ".join(map(posixpath.basename, projects))
        problem = f"Several XML files place it ({names})" if projects else "BigDataViewer's XML was not found"
        name = posixpath.basename(_xml_beside(container))
        fields.note("no-xml", f"{problem}, so its unit and place are unknown. Put the right one beside it as {name}.")
        return None
    ((key, project),) = projects.items()
    own = Fields(tree.store.name(key))
    geometry = bdv.view_geometry(project, setup, time, shapes, factors, own)
    fields.findings += own.findings
    return geometry


def _xml_beside(container: str) -> str:
    return posixpath.splitext(container)[0] + ".xml"


async def _projects_of(tree: Tree, container: str) -> dict[str, bdv.Project]:
    """The XML that is named after a container, or else all beside it that name it."""
    folder, name = posixpath.split(container)
    namesake = _xml_beside(container)
    own = await _project(tree, namesake)
    if own and own.container == name:
        return {namesake: own}
    listing = await tree.listing(folder)
    files = sorted(file for file in listing.files if file.lower().endswith(".xml")) if listing else []

    async def other(key: str) -> bdv.Project | None:
        try:
            return await _project(tree, key)
        except (MetadataError, TooLargeError):  # nothing says that it belongs here
            return None

    keys = [join(folder, file) for file in files[:_MAX_XML_FILES]]
    found = zip(keys, await gather(map(other, keys)), strict=True)
    projects = {key: project for key, project in found if project and project.container == name}
    # Both were renamed, and the XML still has the old name inside.
    is_orphan = own and listing and own.container not in (*listing.folders, *listing.files)
    return {namesake: own} if own and is_orphan and not projects else projects


async def _project(tree: Tree, key: str) -> bdv.Project | None:
    try:
        reply = await tree.store.get(key, limit=MAX_DOCUMENT_BYTES)
    except AccessDeniedError:
        return None
    return reply and await on_own_thread(functools.partial(bdv.parse_project, reply.data, tree.store.name(key)))
