"""Labels that are held compressed, until they are needed again."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numcodecs import zstd

from napari_ome_regions.arrays.picks import Block

_STEP_BYTES = 2**28
"""zstd takes less than 2 GB at a time."""


@dataclass(frozen=True, eq=False, repr=False)
class Packed:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    data: tuple[bytes, ...]

    @classmethod
    def of(cls, block: Block) -> Packed:
        return cls(
            block.shape, block.dtype, tuple(zstd.compress(part, 1) for part in _parts(np.ascontiguousarray(block)))
        )

    def unpack(self) -> Block:
        block = np.empty(self.shape, self.dtype)
        for data, part in zip(self.data, _parts(block), strict=True):
            zstd.decompress(data, part)
        return block


def _parts(block: Block) -> list[Block]:
    flat = block.reshape(-1).view(np.uint8)
    return [flat[at : at + _STEP_BYTES] for at in range(0, flat.size, _STEP_BYTES)]
