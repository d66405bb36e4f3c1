"""Writing the synthetic cell as a container, once, into the user's cache folder."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import zarr
from numcodecs import Zstd

from napari_ome_regions.arrays.downsample import halve
from napari_ome_regions.catalog.opening import Opening, open_container
from napari_ome_regions.demo import cell
from napari_ome_regions.errors import TargetExistsError
from napari_ome_regions.export.target import staged
from napari_ome_regions.formats.cellmap import CLASS_IDS, CLASS_NAMES, UNKNOWN
from napari_ome_regions.formats.writing import multiscale, versioned
from napari_ome_regions.geometry.grid import Axis, Grid
from napari_ome_regions.geometry.region import SPACE, Region

EM = Grid(SPACE, (129, 419, 611), (0.02096, 0.016, 0.016), (0.0, 0.0, 0.0))
CROPS = {
    "crop1": Region(z=(1.05, 1.65), y=(1.75, 3.05), x=(5.7, 7.3)),
    "crop2": Region(z=(1.1, 1.6), y=(3.9, 5.1), x=(1.9, 3.3)),
    "crop3": Region(z=(1.0, 1.7), y=(3.9, 5.1), x=(6.0, 7.4)),
}

_NOT_SHOWN = ("segmentations/cell", "segmentations/er", "segmentations/mito_pred")
_EDITION = 3
"""Raise it when the cell changes, so that cached copies are made again."""


def demo_path() -> Path:
    """The demo container, which the first call generates."""
    path = platformdirs.user_cache_path("napari-ome-regions") / f"demo-{_EDITION}" / "synthetic-cell.zarr"

    def check_absent() -> None:
        if path.exists():
            raise TargetExistsError(f"Another process was faster to write {path}.")

    if not path.exists():
        with contextlib.suppress(TargetExistsError), staged(path, check_absent, finish=lambda _: None) as new:
            write_demo(new)
    return path


def demo_opening() -> Opening:
    """The EM with its labels on it, but for those that would crowd or cover the others."""
    container = open_container(demo_path())
    paths = [entry.path for entry in container.find() if not entry.path.endswith(_NOT_SHOWN)]
    image, *labels = map(container.open, paths)
    return Opening(container, (replace(image, name=image.dataset), *labels), more=True)


def write_demo(path: Path) -> None:
    recon = zarr.create_group(path, zarr_format=2, attributes={"description": "A synthetic cell."}).create_group(
        "recon-1"
    )
    classes, mitochondria = cell.draw(EM)
    _write(recon, "em/fibsem-uint8", cell.micrograph(classes), EM, 4, labels=False)

    predictions = "labels/inference/segmentations"
    halved = EM.halved((0, 1, 2))
    _write(recon, f"{predictions}/mito", cell.predict(halved), halved, 3)
    _write(recon, f"{predictions}/mito_pred", cell.probabilities(mitochondria != 0), EM, 4, labels=False)
    _write(recon, f"{predictions}/er", cell.reticulum(classes), EM, 4)
    inside = halve(classes, (0, 1, 2), labels=True) != CLASS_IDS["ecs"]
    _write(recon, f"{predictions}/cell", inside.astype(np.uint8), halved, 3)
    coarse = EM.rescaled((16,) * 3, [-(-size // 16) for size in EM.shape])
    parts = [CLASS_IDS[name] for name in ("ne_mem", "ne_lum", "hchrom", "nucpl", "nucleo")]
    _write(recon, f"{predictions}/nuc", np.isin(cell.draw(coarse)[0], parts).astype(np.uint8), coarse, 2)

    for name, region in CROPS.items():
        outer = EM.select(EM.ranges(region))
        _write_crop(
            recon.require_group(f"labels/groundtruth/{name}"), outer.resized([2 * n for n in outer.shape]), name
        )


def _write_crop(group: zarr.Group, grid: Grid, name: str) -> None:
    classes, mitochondria = cell.draw(grid)
    masks = {CLASS_NAMES[value]: classes == value for value in np.flatnonzero(np.bincount(classes.ravel())).tolist()}
    masks["cell"] = classes != CLASS_IDS["ecs"]
    arrays = {key: mask.astype(np.uint8) for key, mask in masks.items()} | {"mito": mitochondria.astype(np.uint8)}
    for key, array in (*arrays.items(), ("all", classes)):
        if name == "crop2":  # one corner was left unannotated
            array[:, -40:, -40:] = UNKNOWN
        kind = "instance_segmentation" if key == "mito" else "semantic_segmentation"
        encoding = {"absent": 0, "unknown": UNKNOWN} | ({} if key == "mito" else {"present": 1})
        annotation: dict[str, Any] = {"class_name": key, "annotation_type": {"type": kind, "encoding": encoding}}
        if key != "all":
            _write(group, key, array, grid, 2).attrs["cellmap"] = {"annotation": annotation}
        elif name != "crop3":  # as in real data, some crops have only their classes
            _write(group, key, array, grid, 2)
    group.attrs["cellmap"] = {"annotation": {"description": "Synthetic.", "class_names": list(arrays)}}


def _write(parent: zarr.Group, path: str, block: Any, grid: Grid, count: int, *, labels: bool = True) -> zarr.Group:
    group = parent.require_group(path)
    grids = {}
    for level in range(count):
        grids[f"s{level}"] = grid.stretched(dict.fromkeys(SPACE, 1000))
        group.create_array(
            f"s{level}",
            data=block,
            chunks=(64, 128, 128),
            compressors=Zstd(1),
            chunk_key_encoding={"name": "v2", "separator": "/"},
        )
        block = halve(block, (0, 1, 2), labels=labels)
        grid = grid.halved((0, 1, 2))
    axes = [Axis(axis, "space", "nanometer") for axis in SPACE]
    group.attrs.update(versioned({"multiscales": [multiscale("", axes, grids)]}, "0.4"))
    return group
