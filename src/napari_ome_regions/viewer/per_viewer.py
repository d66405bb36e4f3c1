"""Things of which each viewer has one."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from napari_ome_regions.viewer.navigation.world import unwrapped

T = TypeVar("T")


def one_per_viewer(make: Callable[[Any], T]) -> Callable[[Any], T]:
    """A function that gives a viewer's own, which it makes at the first call. That must not hold the viewer."""
    made: weakref.WeakKeyDictionary[Any, T] = weakref.WeakKeyDictionary()

    def of(viewer: Any) -> T:
        viewer = unwrapped(viewer)
        if viewer not in made:
            made[viewer] = make(viewer)
        return made[viewer]

    return of
