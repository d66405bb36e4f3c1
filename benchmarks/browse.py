"""One reader in one window, moved by code. Opening includes importing the reader. Prints JSON."""

import argparse
import json
import statistics
import time

import numpy as np
import psutil
from link import totals
from volumes import VOLUMES
from window import CANVAS, Window


def open_ours(viewer, source, _):
    return viewer.open(source, plugin="napari-ome-regions")


def open_napari_ome_zarr(viewer, source, _):
    return viewer.open(source, plugin="napari-ome-zarr")


def open_baseline(viewer, source, volume):
    """Hand-tuned: tensorstore levels with a 2 GB cache and 128 requests at once. It is told all the metadata."""
    import tensorstore as ts

    context = ts.Context({"cache_pool": {"total_bytes_limit": 2 * 10**9}, "http_request_concurrency": {"limit": 128}})
    base = source if "://" in source else f"file://{source}"
    spec = {"driver": "zarr3" if volume.shard else "zarr", "recheck_cached_data": False}
    opening = [ts.open({**spec, "kvstore": f"{base}/s{n}/"}, context=context) for n in range(volume.levels)]
    levels = [level.result() for level in opening]
    options = {"multiscale": True, "scale": (5.24, 4, 4), "units": "nm", "cache": False}
    if volume.labels:
        return [viewer.add_labels(levels, **options)]
    if len(volume.shape) == 5:
        channels = [[level[:, c].translate_to[0] for level in levels] for c in range(volume.shape[1])]
        return [
            viewer.add_image(c, contrast_limits=(0, 255), blending="additive", **options | {"scale": (1, 5.24, 4, 4)})
            for c in channels
        ]
    return [viewer.add_image(levels, contrast_limits=(0, 255), **options)]


READERS = {"ours": open_ours, "napari-ome-zarr": open_napari_ome_zarr, "baseline": open_baseline}


def run(options):
    window, volumes = Window(), [VOLUMES[name] for name in options.volumes]
    viewer, times = window.viewer, {}
    for volume in volumes:
        for number in range(volume.pool_size):
            volume.pool_block(number)
    sources = [f"{options.base}/{volume.name}.zarr" for volume in volumes]

    def open_all():
        for source, volume in zip(sources, volumes, strict=True):
            layers = READERS[options.reader](viewer, source, volume)
            window.shown += [(layer, volume, n if len(volume.shape) == 5 else None) for n, layer in enumerate(layers)]
        window.app.processEvents()

    times["open"] = window.timed(open_all, draw=True, finest=False)
    times["memory at open"] = psutil.Process().memory_info().rss
    layer = window.shown[0][0]
    if options.rolled:
        viewer.dims.order = (2, 0, 1)
    sliced, across = viewer.dims.order[-3], viewer.dims.order[-1 - options.rolled]
    voxel = np.array(layer.level_shapes[0]) // 2

    def third_into_a_chunk(share):
        side = volumes[0].chunk[sliced - len(voxel)]
        return int(layer.level_shapes[0][sliced] * share) // side * side + side // 3

    window.pause(1)
    voxel[sliced] = third_into_a_chunk(0.85)
    times["jump and zoom"] = window.timed(lambda: window.move(layer, voxel, zoom=True), draw=True)
    window.pause(2)
    before = totals(options.base) if "://" in options.base else None
    jumps, seen = [], set()

    def step(draw):
        elapsed = window.timed(lambda: window.move(layer, voxel), draw=draw)
        corners = layer.corner_pixels.copy()
        corners[:, viewer.dims.not_displayed] = voxel[list(viewer.dims.not_displayed)]
        corners //= volumes[0].chunk[-len(voxel) :]
        seen.update(tuple(np.add(index, corners[0])) for index in np.ndindex(*(corners[1] - corners[0] + 1)))
        return elapsed

    for share in (0.7, 0.1, 0.3):
        voxel[sliced] = third_into_a_chunk(share)
        jumps.append(step(draw=False))
        window.pause(1)
    times["jump"] = statistics.median(jumps)
    scroll = []
    for _ in range(110):
        voxel[sliced] += 1
        scroll.append(step(draw=False))
        window.pause(0.033)
    times["scroll, mean"], times["scroll, worst step"] = statistics.mean(scroll), max(scroll)
    pans = []
    for _ in range(4):
        window.pause(0.3)
        voxel[across] += round(CANVAS / 4 * min(layer.scale[-3:]) / layer.scale[across])
        pans.append(step(draw=True))
    times["pan"] = statistics.mean(pans)
    if before:
        window.pause(2)
        times["requests per chunk shown"] = (
            (totals(options.base)["requests"] - before["requests"]) / len(seen) / len(window.shown)
        )
    if options.minutes:
        times |= soak(window, layer, voxel, options.minutes)
    print(json.dumps(times), flush=True)
    viewer.close()


def soak(window, layer, voxel, minutes):
    """Browse at random, and compare the growth of the process with the limit of the cache."""
    import napari_ome_regions as omr

    limit, random, process = 2 * 10**9, np.random.default_rng(0), psutil.Process()
    omr.set_cache_bytes(limit)
    end, peak = time.monotonic() + 60 * minutes, 0
    while time.monotonic() < end:
        voxel[:] = random.integers((0, 550, 550), layer.level_shapes[0] - (100, 550, 550))
        for _ in range(40):
            voxel[0] += 2
            window.timed(lambda: window.move(layer, voxel), draw=True)
            window.pause(0.02)
            peak = max(peak, process.memory_info().rss)
    return {"peak memory": peak, "cache limit": limit}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("reader", choices=READERS)
    parser.add_argument("base")
    parser.add_argument("volumes", nargs="+")
    parser.add_argument("--rolled", action="store_true")
    parser.add_argument("--minutes", type=float, default=0)
    run(parser.parse_args())
