"""Reading, saving and measuring whole regions. One case per process, so that peak memory is its own. Prints JSON."""

import json
import resource
import sys
import tempfile
import time

import numpy as np

import napari_ome_regions as omr

GIGABYTE = tuple(slice(start, start + 1000) for start in (1010, 210, 3010))
"""Not on chunk edges."""


def region_of(voxels):
    sizes = 0.00524, 0.004, 0.004
    return omr.Region(*(((s.start - 0.5) * size, (s.stop - 0.5) * size) for s, size in zip(voxels, sizes, strict=True)))


def asarray(base, _):
    data = omr.open_pyramid(f"{base}/hela.zarr").levels[0].data
    return lambda: np.asarray(data[GIGABYTE])


def tensorstore(base, _):
    import tensorstore as ts

    data = ts.open({"driver": "zarr", "kvstore": f"file://{base}/hela.zarr/s0/"}).result()
    return lambda: np.asarray(data[GIGABYTE])


def dock_load(base, scratch):
    from window import Window

    window = Window()
    window.viewer.open(f"{base}/hela.zarr", plugin="napari-ome-regions")
    dock = window.viewer.window.add_plugin_dock_widget("napari-ome-regions", "Region")[1]
    dock.set_region(region_of(GIGABYTE))
    window.pause(3)

    def load():
        dock.load_button.native.click()
        while dock.is_busy:
            window.pause(0.02)
        assert window.viewer.layers[-1].data.shape == (1000,) * 3

    return load


def dask_mean(base, _):
    return omr.open_pyramid(f"{base}/hela.zarr").levels[2].data.mean().compute


def from_zarr_mean(base, _):
    import dask.array as da

    return da.from_zarr(f"{base}/hela.zarr/s2").mean().compute


def save(base, scratch, voxels=GIGABYTE):
    plan = omr.plan_crop(omr.open_pyramid(f"{base}/hela.zarr"), region_of(voxels))
    return lambda: omr.save(plan, f"{scratch}/out.zarr")


def save_20_gigabytes(base, scratch):
    return save(base, scratch, (slice(10, 3210), slice(10, 1573), slice(10, 4010)))


def save_with_ngff_zarr(base, scratch):
    """The same levels, cut alike, in the same chunks and shards. It has nothing to downsample either."""
    import dask.array as da
    import ngff_zarr

    images = []
    for number in range(6):
        cut = tuple(slice(s.start // 2**number, -(-s.stop // 2**number)) for s in GIGABYTE)
        data = da.from_zarr(f"{base}/hela.zarr/s{number}")[cut].rechunk(64)
        images.append(ngff_zarr.to_ngff_image(data, list("zyx"), dict.fromkeys("zyx", 2.0**number)))
    pyramid = ngff_zarr.to_multiscales(images[0], [2, 4, 8, 16, 32], chunks=64, cache=False)
    pyramid.images = images
    pyramid.scale_factors = pyramid.method = None
    return lambda: ngff_zarr.to_ngff_zarr(f"{scratch}/out.zarr", pyramid, version="0.5", chunks_per_shard=4)


def _cells(scratch):
    """About 2,000 balls in 512³ voxels, stored as a label pyramid."""
    import zarr

    random, ids = np.random.default_rng(0), np.zeros((512,) * 3, np.uint32)
    for number in range(1, 2001):
        radius = random.integers(4, 24)
        corner, along = random.integers(0, 512 - 2 * radius - 1, 3), np.arange(-radius, radius + 1) ** 2
        ids[tuple(slice(at, at + len(along)) for at in corner)][sum(np.ix_(along, along, along)) <= radius**2] = number
    return zarr.create_array(f"{scratch}/ids.zarr", data=ids, chunks=(64,) * 3)


def measure(_, scratch):
    _cells(scratch)
    return lambda: omr.measure(omr.open_pyramid(f"{scratch}/ids.zarr", voxel_size=0.004))


def regionprops(_, scratch):
    """On an array that is in memory already."""
    from skimage.measure import regionprops_table

    ids = _cells(scratch)[:]
    return lambda: regionprops_table(ids, properties=["label", "area", "centroid", "bbox"], spacing=(0.004,) * 3)


def find(source, _):
    return lambda: omr.open_container(source).find()


def prepare(source, _):
    return lambda: omr.prepare(source)


if __name__ == "__main__":
    from link import totals

    case, base, folder = sys.argv[1:]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        work = globals()[case](base, scratch)
        __import__("napari_ome_regions.storage.stores.http")
        server = "/".join(base.split("/")[:3])
        before = totals(server) if "://" in base else {}
        start = time.perf_counter()
        work()
        result = {
            "seconds": time.perf_counter() - start,
            "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        }
        print(json.dumps(result | {name: totals(server)[name] - count for name, count in before.items()}), flush=True)
