"""Which layers a table has given other colours, for whatever copies or saves their look."""

from __future__ import annotations

import weakref
from typing import Any

TINTS: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
"""The `Tint` of each such layer."""


def own_opacity(layer: Any) -> float:
    """As the user chose, although the layer is clear while it has a tint."""
    return float(TINTS.get(layer, layer).opacity)


def colours_of(layer: Any) -> Any:
    """That whose `map` gives the colours in which its values are seen."""
    return TINTS.get(layer) or layer.colormap
