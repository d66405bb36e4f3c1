"""Image files in place, against the plain library: `python benchmarks/files.py [DEPTH SIDE]`.

The data is synthetic, and lies in the system's file cache. "Open" ends with the middle 512² of the middle plane,
"step" is the mean of the next 8 planes, and "convert" writes OME-Zarr. Ours makes coarser levels too; the library
reads the whole volume into memory, and zarr writes that one level, in the same chunks.
"""

import sys
import tempfile
import time
from pathlib import Path

import h5py
import mrcfile
import numpy as np
import tifffile
import zarr
from PIL import Image

import napari_ome_regions as omr


def write(folder, data):
    """For each source, what opens it with its own library, as a function of z and a box."""
    tifffile.imwrite(folder / "imagej.tif", data, imagej=True)
    tifffile.imwrite(folder / "deflate.tif", data, compression="zlib", compressionargs={"level": 1})
    mrcfile.write(folder / "a.mrc", data.view("i1"))
    with h5py.File(folder / "gzip.h5", "w") as file:
        file.create_dataset("raw", data=data, compression="gzip", compression_opts=1)
    (folder / "png").mkdir()
    for z, plane in enumerate(data):
        Image.fromarray(plane).save(folder / f"png/{z}.png", compress_level=1)

    def sliced(array):
        return lambda z, box: np.array(array[(z, *box)])

    def paged(read):
        return lambda z, box: read(z)[box] if isinstance(z, int) else np.stack([read(n) for n in range(len(data))])

    def pages(path):
        file = tifffile.TiffFile(path)
        return paged(lambda z: file.pages[z].asarray())

    return {
        "imagej.tif": lambda path: sliced(tifffile.memmap(path, mode="r")),
        "deflate.tif": pages,
        "png": lambda path: paged(lambda z: np.asarray(Image.open(path / f"{z}.png"))),
        "a.mrc": lambda path: sliced(mrcfile.mmap(path).data),
        "gzip.h5": lambda path: sliced(h5py.File(path)["raw"]),
    }


def ours(path):
    data = omr.open_pyramid(path).levels[0].data
    return lambda z, box: np.asarray(data[(z, *box)])


def browse(opener, path, shape):
    middle, box = shape[0] // 2, (slice(max(0, shape[1] // 2 - 256), shape[1] // 2 + 256),) * 2
    start = time.perf_counter()
    read = opener(path)
    read(middle, box)
    opened = time.perf_counter()
    for z in range(1, 9):
        read(middle + z, box)
    return opened - start, (time.perf_counter() - opened) / 8


def convert(opener, path, target):
    start = time.perf_counter()
    if opener is ours:
        omr.convert(path, target, voxel_size=0.008)
    else:
        data = opener(path)(slice(None), (slice(None),) * 2)
        codec = zarr.codecs.ZstdCodec(level=1)
        zarr.create_array(target, data=data, chunks=(64,) * 3, shards=(64, 512, 512), compressors=codec)
    return time.perf_counter() - start


def measure(depth, side, report=print):
    data = np.random.default_rng(0).integers(100, 132, (depth, side, side), dtype="u1")
    with tempfile.TemporaryDirectory() as name:
        for source, library in write(folder := Path(name), data).items():
            columns = [
                (
                    *browse(opener, folder / source, data.shape),
                    convert(opener, folder / source, folder / f"{source}{n}"),
                )
                for n, opener in enumerate((ours, library))
            ]
            cells = (f"{a * 1e3:.1f} / {b * 1e3:.1f}" for a, b in zip(*columns, strict=True))
            report(f"| {source} | {depth} × {side}² | {' | '.join(cells)} |")


if __name__ == "__main__":
    measure(20, 64, report=lambda row: None)  # imports
    print("| Source | Size | Open, ms (ours / library) | Step | Convert |\n|---|---|---|---|---|")
    for size in [tuple(map(int, sys.argv[1:]))] if sys.argv[1:] else [(32, 512), (64, 2048)]:
        measure(*size)
