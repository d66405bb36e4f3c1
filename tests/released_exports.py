"""The synthetic source behind `fixtures/exports-*`, as formulas of position in nm.

`python tests/released_exports.py FOLDER` exports it with whichever release is importable. Keep one folder for each
release that changes what is written, and never rewrite one.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import stores
from server import Server

SHAPE, VOXEL, FIRST = (8, 12, 16), (5.24, 4.0, 4.0), (52.4, 80.0, -16.0)
QUARTER_TURN = [[1, 0, 0, 0], [0, 0, -1, 0.5], [0, 1, 0, 0.25], [0, 0, 0, 1]]
CHANNELS = [("membranes", "00FF00", 10, 900), ("marker", "FF00FF", 1000, 2000)]


def image_at(points):
    channel, z, y, x = points
    return np.round(1000 * channel + z * 100 / 131 + 2 * y + 5 * x + 100).astype("u2")


def classes_at(points):
    """Two mitochondria, numbered 7 and 300, beside ER. Nobody annotated the last rows."""
    _, y, x = np.broadcast_arrays(*points)
    masks = {"mito": np.select([x < 10, x < 18], [7, 300]).astype("u2"), "er": (x > 26).astype("u1")}
    return {name: np.where(y > 110, 255, mask) for name, mask in masks.items()}


def ground_truth_at(points):
    """CellMap's ids are 50 for mito and 51 for er."""
    mito, er = classes_at(points).values()
    return np.select([mito == 255, mito > 0, er > 0], [255, 50, 51]).astype("u1")


def write_source(path, affine):
    own = {"napari_ome_regions": {"affine": affine}} if affine else {}
    channels = [{"label": n, "color": c, "window": {"start": low, "end": high}} for n, c, low, high in CHANNELS]
    grids = stores.level_grids(SHAPE, VOXEL, FIRST, 2)
    grids = [((2, *shape), [1, *scale], [0, *first]) for shape, scale, first in grids]
    levels = [(image_at(stores.centres(*grid)), *grid[1:]) for grid in grids]
    stores.write_pyramid(path / "image", levels, "czyx", extra={"omero": {"channels": channels}, **own})
    stores.write_group(path / "crop1", stores.crop_attributes(["mito", "er"]))
    for name in ("mito", "er"):
        extra = stores.class_attributes(name, instance=name == "mito") | own
        stores.write_formula(
            path / "crop1" / name, lambda p, n=name: classes_at(p)[n], SHAPE, VOXEL, FIRST, 2, extra=extra
        )


def write_exports(folder):
    import napari_ome_regions as omr

    with tempfile.TemporaryDirectory() as root:
        write_source(Path(root, "synthetic/straight.zarr"), None)
        write_source(Path(root, "synthetic/turned.zarr"), QUARTER_TURN)
        server = Server(root, listing="s3")
        os.environ.update(AWS_ENDPOINT_URL=server.url, AWS_EC2_METADATA_DISABLED="true")
        for name, format, source in (
            ("ome-0.5.zarr", "ome-zarr", "turned"),
            ("ome-0.4.zarr", "ome-zarr-0.4", "turned"),
            ("stack.ome.tif", "ome-tiff", "straight"),
            ("funlib.zarr", "funlib", "straight"),
        ):
            image, *labels = (
                omr.open_pyramid(f"s3://synthetic/{source}.zarr/{path}", storage_options={"anon": True})
                for path in ("image", "crop1", "crop1/mito")
            )
            omr.save(omr.plan_crop(image, labels=labels), Path(folder, name), format=format)
        server.stop()


if __name__ == "__main__":
    write_exports(sys.argv[1])
