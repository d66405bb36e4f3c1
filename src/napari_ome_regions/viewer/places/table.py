"""Places as CSV."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from napari_ome_regions.arrays.jobs import Job
from napari_ome_regions.export.target import check_target, source_paths, staged
from napari_ome_regions.formats.places import Place
from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.objects.table import Columns, csv_pieces
from napari_ome_regions.pyramids.pyramid import Pyramid


def place_columns(places: Sequence[Place], *, has_units: bool) -> Columns:
    unit = "um" if has_units else "px"
    points = [place.view.point for place in places]
    axes = [axis for axis in SPACE if any(axis in point for point in points)]
    return {
        "name": np.array([place.name for place in places], object),
        **{f"{axis}_{unit}": np.array([point.get(axis, math.nan) for point in points], float) for axis in axes},
        "note": np.array([place.note for place in places], object),
    }


def save_places(
    places: Sequence[Place], target: str | os.PathLike[str], shown: Sequence[Pyramid], *, has_units: bool
) -> Path:
    """It replaces a file at `target`, unless that lies in a source of the pyramids that are `shown`."""
    allowed = functools.partial(check_target, target, source_paths(shown), Path.is_file, overwrite=True)
    path = allowed()
    with staged(path, allowed, finish=lambda _: None) as new, new.open("w", encoding="utf-8") as file:
        file.writelines(csv_pieces(place_columns(places, has_units=has_units), Job()))
    return path
