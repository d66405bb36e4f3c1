"""Which meshes show the same object twice. Their ids do not tell: in a mask, every object has the same."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from napari_ome_regions.objects.meshes.surface import Mesh
from napari_ome_regions.viewer.meshes.layer import MeshLayer

_SAMPLES = 7


def doubles(old: MeshLayer, new: MeshLayer) -> Iterator[Mesh]:
    """The meshes of either layer that can go. The newer stays, unless it is only a cut or a coarser copy."""
    if (old.source.layer, old.source.index) != (new.source.layer, new.source.index):
        return
    fresh = {mesh.id: mesh for mesh in new.meshes}
    for before, now in ((mesh, fresh[mesh.id]) for mesh in old.meshes if mesh.id in fresh):
        if new.request.id is None:
            if old.request.id is not None and _lies_on(now, before):
                yield now
            # All in a region has every piece of the id within its box.
            elif now.region.grow(_reach(now, before)).intersect(before.region) == before.region:
                yield before
        # After an edit, the object may be more than it was, or only a part.
        elif _lies_on(before, now) or (old.request.point and _lies_on(now, before)):
            yield before


def _reach(a: Mesh, b: Mesh) -> float:
    return 1.5 * max(*a.voxel_size, *b.voxel_size)


def _lies_on(mesh: Mesh, other: Mesh) -> bool:
    """Whether `other` shows what `mesh` does, but for a lid where that was cut."""
    if mesh.region.intersect(other.region) is None:
        return False
    samples = mesh.vertices[np.linspace(0, len(mesh.vertices) - 1, _SAMPLES).astype(int)]
    gaps = [np.linalg.norm(other.vertices - sample, axis=1).min() for sample in samples]
    return bool(np.quantile(gaps, 2 / 3) <= _reach(mesh, other))
