"""Fetching each chunk once, however many cut-outs need it.

An export alone keeps nothing that it reads. So the chunks of the next few are brought into the cache first, and
neighbours are saved one after another.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Sequence

import numpy as np

from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.storage.chunks.claims import Claim, Urgency
from napari_ome_regions.storage.chunks.decoded import patch_bytes
from napari_ome_regions.storage.loop import Cancel

_AHEAD = 4


def nearby_order(regions: Sequence[Region]) -> list[int]:
    """Their numbers, by halving space again and again along its longest side."""
    centres = np.array([list(region.centre.values()) for region in regions])

    def ordered(numbers: list[int]) -> list[int]:
        if len(numbers) < 3:
            return numbers
        along = centres[numbers, np.ptp(centres[numbers], axis=0).argmax()]
        numbers = [numbers[i] for i in np.argsort(along, kind="stable")]
        return ordered(numbers[: len(numbers) // 2]) + ordered(numbers[len(numbers) // 2 :])

    return ordered(list(range(len(regions))))


def fetched(reads: Sequence[Sequence[Voxels]], cancel: Cancel) -> Generator[int]:
    """The number of each of `reads`, once its chunks have come. One that could not is left to the export to report."""
    ahead: deque[tuple[list[Claim], int]] = deque()
    room = patch_bytes() // 2
    try:
        for number in range(len(reads)):
            while len(ahead) <= _AHEAD and number + len(ahead) < len(reads):
                wanted = reads[number + len(ahead)]
                if ahead and sum(size for _, size in ahead) + sum(item.touched_bytes for item in wanted) > room:
                    break
                ahead.append(_claims(wanted, room))
            for claim in ahead[0][0]:
                cancel.wait_for(claim.done)
                claim.release()
            cancel.check()
            ahead.popleft()
            yield number
    finally:
        for claim in (claim for claims, _ in ahead for claim in claims):
            claim.release()


def _claims(read: Sequence[Voxels], room: int) -> tuple[list[Claim], int]:
    """For as many of the arrays as there is room for, and their size."""
    claims, size = [], 0
    for chunks in sorted((c for voxels in read for c in voxels.touched(voxels.whole)), key=lambda c: c.nbytes):
        if size + chunks.nbytes > room:
            break
        size += chunks.nbytes
        claims.append(chunks.claim(Urgency.PATCH))
    return claims, size
