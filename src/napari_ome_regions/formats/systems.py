"""OME-NGFF 0.6 coordinate systems: finding the way from an image's own system to the one that it is shown in."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from napari_ome_regions.formats.fields import Attributes, Fields, as_list, shown
from napari_ome_regions.formats.geometry import StoredAxis
from napari_ome_regions.formats.transforms import (
    Parameters,
    Transform,
    UnusableTransformError,
    compose,
    invert,
)

System = tuple[str, str]
"""The path of a group, and the name of one of its coordinate systems."""


@dataclass(frozen=True)
class Declaration:
    """A multiscale or a scene in the group at `path`."""

    path: str
    content: Attributes
    parameters: Parameters


@dataclass(frozen=True)
class _Link:
    start: System
    end: System
    step: Attributes
    parameters: Parameters
    backwards: bool = False


def parse_axes(value: object, fields: Fields) -> list[StoredAxis]:
    axes = []
    for item in list(value) if isinstance(value, str) else as_list(value):
        name = item if isinstance(item, str) else fields.text(item, "name")
        if name is None:
            raise fields.error("axes", f"has an entry without a name: {shown(item)}.")
        unit = fields.text(item, "unit") or fields.text(item, "units")
        axes.append(StoredAxis(name, fields.text(item, "type"), unit))
    return axes


def declared_systems(content: Attributes, fields: Fields) -> dict[str, list[StoredAxis]]:
    return {
        fields.text(system, "name") or "": parse_axes(fields.get(system, "axes"), fields)
        for system in fields.objects(fields.get(content, "coordinateSystems"))
    }


def own_system(multiscale: Attributes, fields: Fields) -> str:
    """The name of the system that the levels are placed in."""
    for dataset in fields.objects(fields.get(multiscale, "datasets")):
        for step in fields.objects(fields.get(dataset, "coordinateTransformations")):
            if (output := fields.get(step, "output")) is not None:
                return _reference(output, "", fields)[1]
    return next(reversed(declared_systems(multiscale, fields)), "")


def _reference(value: object, path: str, fields: Fields) -> System:
    if not isinstance(value, Mapping):
        return path, str(value)
    target = posixpath.normpath(posixpath.join("/", path, fields.text(value, "path") or "")).strip("/")
    return target, fields.text(value, "name") or ""


def route(
    own: Declaration, around: Sequence[Declaration], ndim: int, fields: Fields
) -> tuple[Transform, list[StoredAxis]]:
    """The transform from the image's own system to the world, and the world's axes.

    The world is the first system of a scene in `around` that holds the image. Without one, it is wherever the
    transformations lead. The way ends before a transformation that a layer cannot show.
    """
    systems: dict[System, list[StoredAxis]] = {}
    links: list[_Link] = []
    worlds: list[System] = []
    start = own.path, own_system(own.content, fields)
    for declaration in (*around, own):
        declared = [(declaration.path, name) for name in declared_systems(declaration.content, fields)]
        systems |= dict(zip(declared, declared_systems(declaration.content, fields).values(), strict=True))
        is_scene = fields.get(declaration.content, "datasets") is None
        if is_scene or declaration is own:
            worlds += declared[:1]
        found = []
        for step in fields.objects(fields.get(declaration.content, "coordinateTransformations")):
            ends = [_reference(fields.get(step, end), declaration.path, fields) for end in ("input", "output")]
            if is_scene:  # early drafts name an image by its bare path
                ends = [start if posixpath.join(*end) == own.path or end == (own.path, "") else end for end in ends]
            found.append(_Link(ends[0], ends[1], step, declaration.parameters))
        links += sorted(found, key=lambda link: declared.index(link.end) if link.end in declared else len(declared))
        leads_on = fields.get(own.content, "coordinateTransformations") or any(a.start == start for a in links)
        if not is_scene and declaration is not own and not leads_on:  # labels lie in the system of their image
            image = declaration.path, own_system(declaration.content, fields)
            links.append(_Link(start, image, {"type": "identity"}, {}))

    own_world = worlds.pop() if declared else start
    way = next((way for world in worlds if (way := _search(start, world, links))), None)
    way = way or _follow(start, links) or _search(start, own_world, links)
    transform, axes = np.eye(ndim + 1), systems.get(start, [])
    for link in way:
        try:
            size = len(systems.get(link.end, axes)) if link.backwards else len(transform) - 1
            matrix = compose([link.step], size, fields, link.parameters)
            matrix = invert(matrix) if link.backwards else matrix
            if matrix.shape[1] != len(transform):
                raise UnusableTransformError("has another number of axes")
        except UnusableTransformError as reason:
            fields.note(
                "transform-not-applied",
                f"The transformation to {shown(link.end[1])} {reason}. The image is in its own coordinates.",
            )
            break
        transform = matrix @ transform
        axes = _world_axes(systems.get(link.end), axes, len(transform) - 1, link.end[0] != own.path, fields)
    return transform, axes


def _world_axes(
    declared: list[StoredAxis] | None, axes: list[StoredAxis], ndim: int, in_scene: bool, fields: Fields
) -> list[StoredAxis]:
    if not declared or len(declared) != ndim:
        return axes
    own = {axis.name: axis for axis in axes}
    if in_scene and list(own) != [axis.name for axis in declared] and own.keys() == {axis.name for axis in declared}:
        fields.note("scene-axis-order", "The scene lists the image's axes in another order; the image's is kept.")
        return [StoredAxis(mine.name, theirs.kind, theirs.unit) for mine, theirs in zip(axes, declared, strict=True)]
    return declared


def _follow(start: System, links: Sequence[_Link]) -> list[_Link]:
    onward = {link.start: link for link in reversed(links)}
    way: list[_Link] = []
    seen = {start}
    while (link := onward.get(way[-1].end if way else start)) and link.end not in seen:
        way.append(link)
        seen.add(link.end)
    return way


def _search(start: System, goal: System, links: Sequence[_Link]) -> list[_Link]:
    onward: dict[System, list[_Link]] = {}
    for link in (*links, *(_Link(a.end, a.start, a.step, a.parameters, backwards=True) for a in links)):
        onward.setdefault(link.start, []).append(link)
    ways: dict[System, list[_Link]] = {start: []}
    for system in (queue := [start]):
        for link in onward.get(system, ()):
            if link.end not in ways:
                ways[link.end] = [*ways[system], link]
                queue.append(link.end)
    return ways.get(goal, [])
