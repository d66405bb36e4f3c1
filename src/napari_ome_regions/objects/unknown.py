"""Which ids share a face with a voxel that nobody annotated, and so may go on where the labels do not."""

from __future__ import annotations

import hashlib
from typing import NamedTuple

import numpy as np

from napari_ome_regions.arrays.jobs import Box
from napari_ome_regions.arrays.picks import Block


class Face(NamedTuple):
    """What a block shows to one neighbour."""

    seam: Box
    """Its outermost layer of voxels, and the neighbour's."""
    unknown: bytes
    """A digest of where that layer is unknown. It is empty if it is so nowhere."""
    has_objects: bool


def ids_beside_unknown(block: Block, unknown: int) -> list[int]:
    is_unknown = block == unknown
    if not is_unknown.any():
        return []
    beside = np.zeros_like(is_unknown)
    for axis in range(block.ndim):
        target, source = np.moveaxis(beside, axis, 0), np.moveaxis(is_unknown, axis, 0)
        target[1:] |= source[:-1]
        target[:-1] |= source[1:]
    return list(np.unique(block[beside & ~is_unknown]).tolist())


def faces_of(block: Block, box: Box, shape: tuple[int, ...], unknown: int) -> list[Face]:
    """The faces of `block` that lie inside a volume of `shape`."""
    faces = []
    for axis, span in enumerate(box):
        for border, index in ((span.start, 0), (span.stop, -1)):
            if 0 < border < shape[axis]:
                layer = block.take([index], axis)
                is_unknown = layer == unknown
                digest = hashlib.sha256(np.packbits(is_unknown).tobytes()).digest() if is_unknown.any() else b""
                seam = (*box[:axis], range(border - 1, border + 1), *box[axis + 1 :])
                faces.append(Face(seam, digest, bool(((layer != 0) & ~is_unknown).any())))
    return faces


class Seams:
    """The seams between blocks that need a second look.

    Reading each block with a rim would fetch its neighbours' chunks too. But an object can meet an unknown voxel
    across a seam only where the two sides are unknown in different places, and that is rare.
    """

    def __init__(self) -> None:
        self.doubtful: list[Box] = []
        self._unpaired: dict[Box, Face] = {}

    def add(self, face: Face) -> None:
        other = self._unpaired.pop(face.seam, None)
        if other is None:
            self._unpaired[face.seam] = face
        elif face.unknown != other.unknown and (
            (face.unknown and other.has_objects) or (other.unknown and face.has_objects)
        ):
            self.doubtful.append(face.seam)
