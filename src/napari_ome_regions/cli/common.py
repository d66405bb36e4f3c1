"""What the commands share: the region options, and talking to the terminal."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Iterable, Iterator

from napari_ome_regions.arrays.jobs import Progress
from napari_ome_regions.catalog.opening import open_pyramid
from napari_ome_regions.errors import RegionError
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.text import plain


def region_from(options: argparse.Namespace) -> Region:
    """`--like`, with any axis that is given by itself in its place, and then the margin."""
    spans = Region(options.z, options.y, options.x).spans
    if options.like:
        like = open_pyramid(options.like)
        if not like.has_units:
            raise RegionError(f"{like.name} has no voxel size, so it does not mark a region in µm.")
        spans = like.region.spans | spans
    return Region(**spans).grow(options.margin)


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
