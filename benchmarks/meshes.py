"""Meshes of synthetic objects: `scripts/with-display python benchmarks/meshes.py [--peer PYTHON]`.

The peer is zmesh. It is under the GPL, so it gets an environment of its own, whose interpreter `--peer` names:
`python -m venv ../zmesh && ../zmesh/bin/pip install zmesh`. Each case is a fresh process, and prints JSON.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from volumes import VOLUMES, Volume

MITOCHONDRIA = Volume("mitochondria", dtype="uint64", labels=3, linked=False)
VOXEL = np.array([5.24, 4, 4]) / 1000
MIDDLE, LENGTH, RADIUS = np.array([16.0, 3.2, 24.0]), 5.0, 0.22
"""In µm. Three bent tubes lie side by side along x, and the one that is clicked goes through the middle."""


def write_mitochondria(folder):
    import zarr

    root = MITOCHONDRIA.write(folder)
    for level in range(MITOCHONDRIA.levels):
        array, size, reach = zarr.open_array(root / f"s{level}"), VOXEL * 2**level, np.array([0.45, 1.4, LENGTH / 2])
        low, high = ((MIDDLE - reach) / size).astype(int), ((MIDDLE + reach) / size).astype(int) + 1
        for start in range(low[2] // 64 * 64, high[2], 64):
            box = (slice(low[0], high[0]), slice(low[1], high[1]), slice(start, start + 64))
            z, y, x = (
                (i + 0.5) * s - v / 2 - at for i, s, v, at in zip(np.ogrid[box], size, VOXEL, MIDDLE, strict=True)
            )
            cap = np.maximum(np.abs(x) - LENGTH / 2 + RADIUS, 0)
            room = RADIUS**2 - cap**2 - (z - 0.2 * np.sin(2 * x)) ** 2
            ids = sum((n + 2) * ((y - 0.7 * n - 0.4 * np.sin(1.5 * x)) ** 2 < room).astype("u1") for n in (-1, 0, 1))
            array[box] = ids


def ours(folder, source, smooth):
    import zarr

    import napari_ome_regions as omr

    labels = omr.open_pyramid(f"{folder}/ids.zarr", voxel_size=0.004)
    if source == "memory":
        labels = labels.with_data(zarr.open_array(f"{folder}/ids.zarr")[:])
    mesh, start, busy = omr.mesh, time.perf_counter(), time.process_time()
    return _result(mesh(labels, level=0, smooth=smooth == "smooth").values(), start, busy)


def zmesh(folder):
    """From memory, with its objects closed at the volume's edge and not simplified, as ours are."""
    from zmesh import Mesher

    ids = np.load(f"{folder}/ids.npy")
    start, busy, mesher = time.perf_counter(), time.process_time(), Mesher((0.004,) * 3)
    mesher.mesh(ids, close=True)
    marching = time.perf_counter() - start
    return _result([mesher.get(value, normals=False) for value in mesher.ids()], start, busy) | {"marching": marching}


def _result(meshes, start, busy):
    times = {"seconds": time.perf_counter() - start, "cpu": time.process_time() - busy}
    return times | {"objects": len(meshes), "triangles": sum(len(mesh.faces) for mesh in meshes)}


def click(url, cache):
    """From the click until a frame with the mesh has been drawn. `cache` says whether 2D's chunks are still there."""
    from qtpy.QtCore import Qt
    from qtpy.QtTest import QTest
    from window import CANVAS, Window

    import napari_ome_regions as omr
    from napari_ome_regions.viewer.navigation.world import go_to
    from napari_ome_regions.viewer.show import show
    from napari_ome_regions.viewer.windows import services_of

    omr.set_disk_cache_bytes(0)
    window = Window()
    viewer = window.viewer
    dock = viewer.window.add_plugin_dock_widget("napari-ome-regions", "Objects")[1]
    viewer.window.resize(1900, 1150)
    show(viewer, *(omr.open_pyramid(f"{url}/{name}.zarr") for name in ("hela", MITOCHONDRIA.name)))
    go_to(viewer, dict(zip("zyx", MIDDLE, strict=True)), 16 / CANVAS)
    window.canvas.repaint()
    while services_of(viewer).is_busy:
        window.pause(0.1)
    window.pause(2)
    if cache == "empty":
        omr.set_cache_bytes(0)
        omr.set_cache_bytes(None)

    times, scene = {}, dock.scene
    window.watch_for_blocks()
    start = time.perf_counter()
    QTest.mouseClick(window.canvas, Qt.MouseButton.LeftButton, pos=window.canvas.rect().center())
    for name, is_there in (
        ("first", lambda: scene.layers),
        ("finest", lambda: not scene.tasks.running),
        ("plane", lambda: not scene.is_busy),
    ):
        while not is_there():
            window.pause(0.005)
            assert time.perf_counter() - start < 120, dock.status.text()
        window.canvas.repaint()
        times[name], times[f"{name} triangles"] = time.perf_counter() - start, len(scene.meshes[0].faces)
        assert abs(scene.meshes[0].region.size["x"] - LENGTH) < 0.3, "the mesh is not the whole object"
    return times | {"freeze": window.longest_block}


def small_ellipsoids(folder):
    """With so little surface, most of the time goes on finding it."""
    import zarr

    random, ids = np.random.default_rng(0), np.zeros((512,) * 3, np.uint32)
    for number in range(1, 2001):
        radii = random.integers(3, 12, 3)
        corner, along = random.integers(0, 512 - 2 * radii - 1), [np.linspace(-1, 1, 2 * r + 1) ** 2 for r in radii]
        ids[tuple(map(slice, corner, corner + 2 * radii + 1))][sum(np.ix_(*along)) <= 1] = number
    return zarr.create_array(f"{folder}/ids.zarr", data=ids, chunks=(64,) * 3, overwrite=True)


def many_objects(folder, title, stored, peer, runs):
    from main import child, row, shown, table

    np.save(f"{folder}/ids.npy", stored[:])

    def theirs():
        return json.loads(subprocess.check_output([peer, __file__, "--case", "zmesh", folder]))

    cases = {
        name: lambda arguments=arguments: child("meshes.py", "--case", "ours", folder, *arguments)
        for name, arguments in {
            "Ours, from memory": ("memory", "rough"),
            "Ours, from zarr": ("zarr", "rough"),
            "Ours, from zarr and smoothed": ("zarr", "smooth"),
        }.items()
    } | ({"zmesh, from memory": theirs} if peer else {})
    rounds = [{name: case() for name, case in cases.items()} for _ in range(runs)]
    table(f"2,000 {title} in 512³ voxels", "Wall time", "CPU time", "Objects", "Triangles")
    for name in cases:
        result = {key: statistics.median(turn[name][key] for turn in rounds) for key in rounds[0][name]}
        row(
            name,
            shown(result["seconds"]),
            shown(result["cpu"]),
            f"{result['objects']:.0f}",
            f"{result['triangles']:,.0f}",
        )
        if "marching" in result:
            row("The same, before it hands out any mesh", shown(result["marching"]), "", "", "")


def one_click(folder, runs):
    from link import serving
    from main import SLOW_RATE, medians, row, shown, table

    replace(VOLUMES["hela"], linked=False).write(folder)
    write_mitochondria(folder)
    with serving(folder, 0.1, SLOW_RATE * 8) as url:
        results = medians(runs, "meshes.py", *(("--case", "click", url, cache) for cache in ("kept", "empty")))
    table("A click on a mitochondrion of 5 µm; 100 ms, 100 Mbit/s", "After 2D has loaded", "With nothing cached")
    for name, key in (("The first mesh", "first"), ("The finest mesh", "finest")):
        row(name, *(f"{shown(result[key])} ({result[f'{key} triangles']:,.0f} triangles)" for result in results))
    for name, key in (("The plane is sharp", "plane"), ("Longest freeze", "freeze")):
        row(name, *(shown(result[key]) for result in results))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", metavar="PYTHON", help="an interpreter that has zmesh")
    parser.add_argument("--only", choices=["many", "click"])
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--case", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        print(
            json.dumps({"ours": ours, "zmesh": zmesh, "click": click}[options.case[0]](*options.case[1:])), flush=True
        )
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        if options.only != "click":
            from bulk import _cells

            for title, write in (("balls", _cells), ("small ellipsoids", small_ellipsoids)):
                many_objects(scratch, title, write(scratch), options.peer, options.runs)
        if options.only != "many":
            one_click(Path(scratch), options.runs)
