"""What the commands share: describing pyramids, and talking to the terminal."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from napari_ome_regions.arrays.jobs import Progress
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.text import plain


def say(lines: Iterable[object]) -> None:
    for line in lines:
        print(plain(line))


def remark(lines: Iterable[object]) -> None:
    for line in lines:
        print(plain(line), file=sys.stderr)


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress]:
    """Only on a terminal."""
    from tqdm import tqdm

    with tqdm(total=100, disable=None, leave=False, bar_format="{l_bar}{bar}| {elapsed}<{remaining}") as bar:
        yield lambda share: bar.update(100 * share - bar.n)


def facts_of(pyramid: Pyramid) -> dict[str, Any]:
    return {
        "kind": pyramid.kind,
        "name": pyramid.name,
        "source": pyramid.source,
        "dtype": pyramid.dtype.name,
        "axes": pyramid.grid.axes,
        "shape": pyramid.grid.shape,
        "unit": "micrometer" if pyramid.has_units else None,
        "voxel_size": pyramid.grid.voxel_size,
        "region": pyramid.region.spans,
        "classes": pyramid.classes,
        "findings": [asdict(finding) for finding in pyramid.findings],
    }


def table_lines(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def as_labels(pyramid: Pyramid) -> Pyramid:
    if pyramid.is_labels:
        return pyramid
    labels = pyramid.as_kind("labels")
    remark([f"{pyramid.source} is not marked as labels; its values are taken as ids."])
    return labels
