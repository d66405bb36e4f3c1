"""The tools that work by one or two clicks on objects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.edits.points import Voxel
from napari_ome_regions.edits.session import Edits
from napari_ome_regions.errors import EditError
from napari_ome_regions.storage.chunks.fetcher import Urgency
from napari_ome_regions.storage.loop import Cancel


@dataclass(frozen=True)
class Click:
    id: int
    voxel: Voxel | None
    """None in 3D, where a click is a ray."""
    reach: Sequence[int]
    """Along each axis, how many voxels of level 0 one voxel on the canvas stood for."""
    axis: str
    """That of the slider."""

    def on_object(self, edits: Edits, cancel: Cancel) -> Voxel:
        """The nearest voxel with its id. What a coarse level shows is not always what lies at that very place."""
        if self.voxel is None:
            raise EditError("This tool needs a place on the object. Go back to 2D.")
        level = edits.pyramid.levels[0]
        spans = zip(self.voxel, self.reach, level.shape, strict=True)
        box = [range(max(0, at - n + 1), min(size, at + n)) for at, n, size in spans]
        found = np.argwhere(level.voxels.read(box, ReadOptions(Urgency.PATCH, cancel)) == self.id)
        if not len(found):
            raise EditError(f"Id {self.id} is not there at full resolution. Zoom in, and click again.")
        found += [span.start for span in box]
        return Voxel(found[np.square((found - self.voxel) * level.scale).sum(axis=1).argmin()].tolist())


@dataclass(frozen=True)
class Tool:
    name: str
    key: str
    tooltip: str
    prompts: Sequence[str]
    """One for each click. `{}` is the id of the first."""
    act: Callable[..., object]
    """Takes the edits and the clicks, and if it `reads`, the keywords `progress` and `cancel`."""
    reads: bool = False


def _merge(edits: Edits, first: Click, second: Click) -> None:
    if first.id == second.id:
        raise EditError(f"Both clicks were on {first.id}.")
    edits.merge([first.id, second.id], at=second.voxel)


def _delete(edits: Edits, click: Click) -> None:
    edits.delete([click.id], at=click.voxel)


def _both(edits: Edits, first: Click, second: Click, cancel: Cancel) -> tuple[int, Voxel, Voxel]:
    if first.id != second.id:
        raise EditError(f"Both clicks must be on the same id, but were on {first.id} and {second.id}.")
    return first.id, first.on_object(edits, cancel), second.on_object(edits, cancel)


def _split(edits: Edits, first: Click, second: Click, **options: Any) -> None:
    edits.split(*_both(edits, first, second, options["cancel"]), **options)


def _split_parts(edits: Edits, click: Click, **options: Any) -> None:
    edits.split_parts(click.id, click.on_object(edits, options["cancel"]), **options)


def _fill_between(edits: Edits, first: Click, second: Click, **options: Any) -> None:
    if first.axis != second.axis:
        raise EditError("Both clicks must be in the same kind of plane.")
    edits.fill_between(*_both(edits, first, second, options["cancel"]), first.axis, **options)


FILL_BETWEEN = Tool(
    "Fill between",
    "Shift+F",
    "Click an object's shape on one slice and on another, to fill the slices between them",
    ("click the shape on one slice.", "go to the other slice, and click the shape of {} there."),
    _fill_between,
    reads=True,
)
TOOLS = (
    Tool(
        "Merge",
        "Shift+M",
        "Click two objects. The first keeps its id",
        ("click the object that keeps its id.", "click the object that joins {}."),
        _merge,
    ),
    Tool("Delete", "Shift+D", "Click an object to delete its id everywhere", ("click an object.",), _delete),
    Tool(
        "Split",
        "Shift+S",
        "Click on each side of where an object should be cut. The second side gets a new id",
        ("click the side that keeps its id.", "click the other side of {}, on any slice."),
        _split,
        reads=True,
    ),
    Tool(
        "Separate",
        "Shift+C",
        "Click an object. All other pieces with its id, which are not connected to it, get new ids",
        ("click the piece that keeps its id.",),
        _split_parts,
        reads=True,
    ),
    FILL_BETWEEN,
)
