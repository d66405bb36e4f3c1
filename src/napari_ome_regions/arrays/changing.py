"""Voxels that are being edited, and holding them still for a job that must see one state throughout."""

from __future__ import annotations

import copy
from abc import abstractmethod

from napari_ome_regions.arrays.derived import Patched
from napari_ome_regions.arrays.voxels import Derived, SelectedVoxels, Voxels


class Changing(Derived):
    @abstractmethod
    def now(self, *, narrow: bool) -> Voxels:
        """As they are at this moment. With `narrow`, in the smallest type that is sure to hold them."""


def frozen(voxels: Voxels, *, narrow: bool = False) -> Voxels:
    """`voxels`, which no later edit changes. With `narrow`, they give up the room that was kept for new ids."""
    if isinstance(voxels, Changing):
        return voxels.now(narrow=narrow)
    narrow = narrow and isinstance(voxels, SelectedVoxels | Patched)  # any other has a type of its own
    parts = {name: frozen(part, narrow=narrow) for name, part in vars(voxels).items() if isinstance(part, Voxels)}
    if all(part is getattr(voxels, name) for name, part in parts.items()):
        return voxels
    twin = copy.copy(voxels)
    vars(twin).update(parts)
    if narrow:
        twin.dtype = parts["base"].dtype
    return twin
