"""One reader in one real napari window. Each clock stops when the layers hold the right pixels. Prints JSON."""

import argparse
import gc
import json
import os
import statistics
import tempfile
import time

import numpy as np
import psutil
from link import totals
from volumes import VOLUMES

CANVAS = 1024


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


class Window:
    def __init__(self):
        import napari
        from qtpy.QtCore import QTimer
        from qtpy.QtWidgets import QApplication, QOpenGLWidget

        self.viewer, self.app = napari.Viewer(), QApplication.instance()
        self.canvas = next(c for w in self.app.topLevelWidgets() if (c := w.findChild(QOpenGLWidget)))
        # napari's own first-use costs are not any reader's.
        self.viewer.canvas.overlays["scale_bar"].visible = True
        self.viewer.add_image(np.zeros((2, 80, 80), "u1"), units="um")
        self.viewer.add_labels(np.zeros((2, 80, 80), "u1"), units="um")
        self.canvas.parentWidget().setFixedSize(CANVAS, CANVAS)
        self.viewer.window.resize(1500, 1150)
        self.pause(0.5)
        self.viewer.layers.clear()
        self.pause(0.2)
        self.shown, self.longest_block, self._beat = [], 0.0, time.perf_counter()
        self._pulse = QTimer()
        self._pulse.timeout.connect(self._on_pulse)

    def _on_pulse(self):
        now = time.perf_counter()
        self.longest_block, self._beat = max(self.longest_block, now - self._beat), now

    def watch_for_blocks(self):
        self._beat = time.perf_counter()
        self._pulse.start(5)

    def pause(self, seconds):
        from qtpy.QtCore import QEventLoop, Qt, QTimer

        loop = QEventLoop()
        QTimer.singleShot(round(seconds * 1000), Qt.TimerType.PreciseTimer, loop.quit)
        loop.exec()

    def is_right(self, finest):
        """Compares voxels near the corners and the middle of the view with the formula, at full resolution."""
        viewer, camera = self.viewer, self.viewer.scene.camera
        for layer, volume, channel in self.shown:
            if not layer.loaded or (finest and layer.data_level):
                return False
            for offset in ((0, 0), (-0.48, -0.48), (0.48, 0.48), (-0.48, 0.48), (0.48, -0.48)) if finest else ((0, 0),):
                point = np.array(viewer.dims.point)
                point[list(viewer.dims.displayed)] = np.add(
                    camera.center[1:], np.multiply(offset, CANVAS / camera.zoom)
                )
                voxel = np.round(layer.world_to_data(point)).astype(int)
                value = (layer.get_value(voxel) or (0, None))[1]
                place = tuple(voxel.tolist()) if channel is None else (voxel[0], channel, *voxel[1:].tolist())
                if value is None or (finest and value != volume.value(0, place)):
                    return False
        return True

    def timed(self, action, *, draw, finest=True):
        """napari picks its tiles when it draws, so a step that moves the camera includes one frame."""
        start = time.perf_counter()
        action()
        if draw:
            self.canvas.repaint()
        end = time.perf_counter()
        while not self.is_right(finest):
            self.pause(0.002)
            end = time.perf_counter()
            assert end - start < 600, "the right pixels never came"
        return end - start

    def move(self, layer, voxel, *, zoom=False):
        world, viewer = layer.data_to_world(voxel), self.viewer
        if zoom:
            viewer.scene.camera.zoom = 1 / min(layer.scale[-3:])
        viewer.scene.camera.center = (0, *(world[axis] for axis in viewer.dims.displayed))
        viewer.dims.point = [viewer.dims.point[a] if a in viewer.dims.displayed else at for a, at in enumerate(world)]


def run(options):
    window, volumes = Window(), [VOLUMES[name] for name in options.volumes]
    viewer, times = window.viewer, {}
    for volume in volumes:
        for number in range(volume.pool_size):
            volume.pool_block(number)
    sources = [f"{options.base}/{volume.name}.zarr" for volume in volumes]
    __import__(
        {"ours": "napari_ome_regions.viewer.show", "baseline": "tensorstore"}.get(
            options.reader, "napari_ome_zarr.ome_zarr_reader"
        )
    )
    if options.reader == "ours":
        __import__("napari_ome_regions.storage.stores.http")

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
    window.timed(lambda: window.move(layer, voxel, zoom=True), draw=True)
    window.pause(2)
    if os.environ.get("NAPARI_ASYNC"):  # as `ome-regions view` does
        gc.freeze()
    window.watch_for_blocks()
    before = totals(options.base) if "://" in options.base else None
    jumps, seen = [], set()

    def step(draw):
        elapsed = window.timed(lambda: window.move(layer, voxel), draw=draw)
        corners = layer.corner_pixels.copy()
        corners[:, viewer.dims.not_displayed] = voxel[list(viewer.dims.not_displayed)]
        corners //= volumes[0].chunk[-len(voxel) :]
        seen.update(tuple(np.add(index, corners[0])) for index in np.ndindex(*(corners[1] - corners[0] + 1)))
        return elapsed

    for share in (0.7, 0.1, 0.3):  # each lands a third of the way into a chunk
        voxel[sliced] = int(layer.level_shapes[0][sliced] * share) // 64 * 64 + 21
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
    times["longest block"] = window.longest_block
    if before:
        window.pause(2)
        times["requests per chunk shown"] = (
            (totals(options.base)["requests"] - before["requests"]) / len(seen) / len(window.shown)
        )
    if options.minutes:
        times |= soak(window, layer, voxel, options.minutes)
    if options.reader == "ours":
        voxel[sliced] = 5
        window.move(layer, voxel)
        window.pause(0.1)
    times["closed at"] = time.time()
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
    with tempfile.TemporaryDirectory() as settings:
        os.environ["NAPARI_CONFIG"] = f"{settings}/settings.yaml"
        run(parser.parse_args())
