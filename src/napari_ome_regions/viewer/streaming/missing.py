"""The chunks that a view lacks, in the order in which they should come."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from napari_ome_regions.arrays.voxels import TouchedChunks
from napari_ome_regions.storage.chunks.fetcher import Claim, Urgency
from napari_ome_regions.storage.chunks.source import Index


def centre_first(chunks: TouchedChunks, indexes: Sequence[Index]) -> list[Index]:
    """Some of the chunks, from the middle of the view outward."""
    middle = [(along[0] + along[-1]) / 2 if along else 0 for along in chunks.along]
    return sorted(indexes, key=lambda index: sum((i - at) ** 2 for i, at in zip(index, middle, strict=True)))


@dataclass(frozen=True)
class Missing:
    """False if nothing is."""

    parts: Sequence[tuple[TouchedChunks, Sequence[Index]]] = ()

    @classmethod
    def of(cls, touched: Iterable[TouchedChunks]) -> Missing:
        return cls([(chunks, indexes) for chunks in touched if (indexes := chunks.missing())])

    def __bool__(self) -> bool:
        return bool(self.parts)

    def __add__(self, later: Missing) -> Missing:
        return Missing([*self.parts, *later.parts])

    @property
    def nbytes(self) -> int:
        return sum(len(indexes) * chunks.source.nbytes for chunks, indexes in self.parts)

    @property
    def is_local(self) -> bool:
        return all(chunks.source.address.is_local for chunks, _ in self.parts)

    def claim(self, urgency: Urgency) -> list[Claim]:
        return [chunks.claim(urgency, centre_first(chunks, indexes)) for chunks, indexes in self.parts]
