"""Stored meshes: legacy fragments, and Draco fragments at several levels of detail. Vertices are x, y, z in nm."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.formats.codecs import Bytes
from napari_ome_regions.formats.fields import Attributes, Fields, optional_integer, shown
from napari_ome_regions.formats.precomputed.sharding import Sharding, parse_sharding

MAX_FRAGMENTS = 2**20
_MAX_DETAILS = 32
_FARTHEST = 1e15


class Triangles(NamedTuple):
    vertices: NDArray[np.float64]
    faces: NDArray[np.int64]


def _checked(vertices: NDArray[Any], faces: NDArray[Any]) -> Triangles:
    if not (np.abs(vertices) < _FARTHEST).all():
        raise ValueError("a vertex has no valid position")
    if faces.size and faces.max() >= len(vertices):
        raise ValueError("a triangle names a vertex that is not there")
    return Triangles(vertices.astype(float), faces.astype(np.int64))


def legacy_fragment_names(manifest: Attributes, fields: Fields) -> list[str]:
    names = fields.get(manifest, "fragments")
    if not isinstance(names, list) or len(names) > MAX_FRAGMENTS or not all(isinstance(name, str) for name in names):
        raise fields.error("fragments", f"must list up to {MAX_FRAGMENTS} files, but is {shown(names)}.")
    return list(dict.fromkeys(names))


def decode_legacy(data: Bytes) -> Triangles:
    count = int.from_bytes(data[:4], "little")
    if len(data) < 4 + 12 * count or len(data) % 12 != 4:
        raise ValueError("it is cut short")
    vertices = np.frombuffer(data, "<f4", 3 * count, 4)
    return _checked(vertices.reshape(-1, 3), np.frombuffer(data, "<u4", offset=4 + 12 * count).reshape(-1, 3))


@dataclass(frozen=True, eq=False)
class Detail:
    """One level of detail of one object. Its fragments follow each other from `start` in the object's data."""

    number: int
    start: int
    sizes: list[int]
    corners: NDArray[np.float64]
    box: NDArray[np.float64]
    """Each fragment fills a box of this size from its corner, in the writer's own units."""

    @property
    def nbytes(self) -> int:
        return sum(self.sizes)


def parse_manifest(data: Bytes) -> list[Detail]:
    """The levels that have triangles, from the finest."""
    offset = 0

    def take(dtype: str, count: int) -> NDArray[Any]:
        nonlocal offset
        if (offset := offset + 4 * count) > len(data):
            raise ValueError("it is cut short")
        with np.errstate(invalid="ignore"):
            return np.frombuffer(data, dtype, count, offset - 4 * count).astype(float if "f" in dtype else np.int64)

    box, origin = take("<f4", 6).reshape(2, 3)
    if (levels := int(take("<u4", 1)[0])) > _MAX_DETAILS:
        raise ValueError(f"it has {levels} levels of detail")
    shifts = take("<f4", 4 * levels)[levels:].reshape(-1, 3)
    if not (np.abs([box, origin, *shifts]) < _FARTHEST).all():
        raise ValueError("it has no valid position")
    details, start = [], 0
    for number, count in enumerate(take("<u4", levels).tolist()):
        if count > MAX_FRAGMENTS:
            raise ValueError(f"it has {count} fragments")
        places, sizes = take("<u4", 3 * count).reshape(3, -1).T, take("<u4", count).tolist()
        if any(sizes):
            size = box * 2.0**number
            details.append(Detail(number, start, sizes, origin + shifts[number] + places * size, size))
        start += sum(sizes)
    if offset != len(data):
        raise ValueError("it is longer than its fragments need")
    return details


@dataclass(frozen=True, eq=False)
class DracoMeshes:
    bits: int
    transform: NDArray[np.float64]
    """Three rows of four, from the writer's units to nm."""
    sharding: Sharding | None

    def decode(self, data: Bytes, detail: Detail, fragment: int) -> Triangles:
        import DracoPy

        try:
            decoded = DracoPy.decode(bytes(data))
            points, faces = np.reshape(decoded.points, (-1, 3)), np.reshape(decoded.faces, (-1, 3))
        except Exception as error:  # it has several error types, and gives a point cloud no faces
            raise ValueError(f"Draco cannot decode it ({error})") from None
        points, faces = _checked(points, faces)
        own = detail.corners[fragment] + points * (detail.box / (2**self.bits - 1))
        return _checked(own @ self.transform[:, :3].T + self.transform[:, 3], faces)


def parse_mesh_info(document: Attributes | None, fields: Fields) -> DracoMeshes | None:
    """None for legacy meshes, which need no `info`."""
    kind = fields.text(document, "@type")
    if kind in (None, "neuroglancer_legacy_mesh"):
        return None
    if kind != "neuroglancer_multilod_draco":
        raise fields.error("@type", f"is {shown(kind)}, which is no kind of mesh that is supported.")
    bits = optional_integer(given := fields.get(document, "vertex_quantization_bits"))
    if bits is None or not 1 <= bits <= 32:
        raise fields.error("vertex_quantization_bits", f"must be 10 or 16, but is {shown(given)}.")
    transform = fields.numbers(fields.get(document, "transform"), "transform") or np.eye(3, 4).ravel().tolist()
    if len(transform) != 12 or max(map(abs, transform)) > _FARTHEST:
        raise fields.error("transform", f"must hold 12 numbers, but is {shown(transform)}.")
    return DracoMeshes(bits, np.reshape(transform, (3, 4)), parse_sharding(fields.get(document, "sharding"), fields))
