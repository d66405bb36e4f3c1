"""Meshes as OBJ, STL and PLY files, which trimesh encodes. They hold x, y and z in µm, as other programs expect."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from napari_ome_regions.errors import TargetError
from napari_ome_regions.export.target import check_target, folder_names, source_paths, staged
from napari_ome_regions.formats.display import Colour
from napari_ome_regions.objects.meshes.surface import Mesh
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.loop import Cancel

FORMATS = ("obj", "stl", "ply")
ID_FIELD = "{id}"
"""In a file's name, it asks for one file for each id."""


def check_mesh_target(target: str | os.PathLike[str], sources: Sequence[Path], *, overwrite: bool) -> Path:
    if _format_of(target) not in FORMATS:
        raise TargetError(f"{os.fspath(target)} is not named like a mesh. End its name in .obj, .stl or .ply.")
    if Path(target).expanduser().is_dir():
        raise TargetError(f"{os.fspath(target)} is a folder. Choose another name.")
    return check_target(target, sources, Path.is_file, overwrite=overwrite)


def save_meshes(
    meshes: Mapping[int, Mesh] | Iterable[Mesh],
    target: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    colours: Mapping[Mesh, Colour] | None = None,
    protect: Iterable[Pyramid] = (),
    cancel: Cancel | None = None,
) -> list[Path]:
    """Write one file, or one for each id if the name holds `{id}`. A file appears whole or not at all.

    `colours` are red, green, blue and alpha from 0 to 255. Nothing is written into the store of the labels, nor into
    that of any pyramid in `protect`.
    """
    listed: list[Mesh] = list(meshes.values() if isinstance(meshes, Mapping) else meshes)
    if not listed:
        raise TargetError("There are no meshes to save. Choose a region with objects in it.")
    cancel = cancel or Cancel()
    files: dict[str, list[Mesh]] = {}
    sources = source_paths({*protect, *(item.labels for item in listed)})
    for item in listed:
        files.setdefault(os.fspath(target).replace(ID_FIELD, str(item.id)), []).append(item)
    checks = {name: functools.partial(check_mesh_target, name, sources, overwrite=overwrite) for name in files}
    paths = [check() for check in checks.values()]
    for path, (name, group) in zip(paths, files.items(), strict=True):
        with staged(path, checks[name], finish=lambda _: cancel.check()) as new:
            new.write_bytes(_encoded(group, _format_of(name), colours or {}))
    return paths


def _format_of(target: str | os.PathLike[str]) -> str:
    return Path(target).suffix.lower().removeprefix(".")


def _encoded(meshes: Sequence[Mesh], format: str, colours: Mapping[Mesh, Colour]) -> bytes:
    import trimesh

    names = folder_names(f"{item.labels.name[:40]}_{item.id}" for item in meshes) if format == "obj" else []
    parts: list[Any] = []
    for item in meshes:
        # Reversing the axes mirrors a mesh, so its triangles are turned over.
        part = trimesh.Trimesh(item.vertices[:, ::-1], item.faces[:, ::-1], process=False)
        if format != "stl" and (colour := colours.get(item) or item.labels.legend.colours.get(item.id)):
            part.visual = trimesh.visual.ColorVisuals(part, vertex_colors=np.array(colour, np.uint8))
        parts.append(part)
    if format != "obj":
        whole: Any = trimesh.util.concatenate(parts)
        return bytes(whole.export(file_type=format))
    for part, name in zip(parts, names, strict=True):
        part.metadata["name"] = name
    scene = trimesh.Scene(dict(zip(names, parts, strict=True)))
    return str(trimesh.exchange.obj.export_obj(scene, include_normals=False, header="x, y, z in micrometres")).encode()
