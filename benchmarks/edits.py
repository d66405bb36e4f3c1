"""Proofreading on jrc_hela-2's shape over 100 ms and 100 Mbit/s, with 10,000 strokes and 10,000 merges."""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from link import serving
from main import medians, row, shown, table
from volumes import VOLUMES

COUNT = 10_000
MIDDLE = np.array([3200, 832, 6016])
SLICES = 110


def make_edits(base, labels, folder):
    """All strokes lie in the slices and the view that are browsed, about 90 on each. Merges are of ids that exist."""
    import napari_ome_regions as omr

    random = np.random.default_rng(0)
    down, across = np.ogrid[:40, :80]
    ids = np.unique([VOLUMES[labels].pool_block(number)[::16, ::16, ::16] for number in range(97)])[1:]
    with omr.edit(omr.open_pyramid(f"{base}/{labels}.zarr"), folder) as edits:
        for _ in range(COUNT):
            start = MIDDLE + random.integers((0, -512, -512), (SLICES, 472, 432))
            mask = abs(down - 20 - 12 * np.sin(across / 15 + random.random() * 6)) < 6
            edits.write(start, np.full(mask.shape, random.choice(ids)), mask)
            edits.merge(random.choice(ids, 2, replace=False))


def reopen(base, labels, folder):
    """As a script would, in a fresh process."""
    start = time.perf_counter()
    import napari_ome_regions as omr

    if folder == "-":
        omr.open_pyramid(f"{base}/{labels}.zarr")
    else:
        assert len(omr.edit(omr.open_pyramid(folder), folder).history) >= 2 * COUNT
    return {"reopen": time.perf_counter() - start}


def open_window(base, labels, folder):
    from window import Window

    window = Window()
    (image,) = window.viewer.open(f"{base}/hela.zarr", plugin="napari-ome-regions")
    (layer,) = window.viewer.open(f"{base}/{labels}.zarr" if folder == "-" else folder, plugin="napari-ome-regions")
    window.shown = [(image, VOLUMES["hela"], None)]
    return window, image, layer


def browse(base, labels, folder):
    """By code, so each step ends when the canvas shows its final pixels."""
    window, image, _ = open_window(base, labels, folder)

    def step(offset, zoom=False):
        return window.timed(lambda: window.move(image, MIDDLE + offset, zoom=zoom), draw=True)

    figures = {"jump": step(0, zoom=True)}
    for name in ("scroll", "scroll again"):
        steps = []
        for z in range(SLICES):
            steps.append(step((z, 0, 0)))
            window.pause(0.033)
        figures[name] = statistics.mean(steps)
    figures["pan"] = statistics.mean(step((SLICES - 1, 0, 256 * n)) for n in range(1, 5))
    window.viewer.close()
    return figures


class Mouse:
    """Seconds from when the canvas gets a real mouse event to when the next frame is on the screen."""

    def __init__(self, window):
        from qtpy.QtCore import QEvent, QObject

        self.window, self.events, self.frames = window, [], []
        kinds, events = (QEvent.Type.MouseMove, QEvent.Type.MouseButtonRelease), self.events

        class Watch(QObject):
            def eventFilter(self, watched, event):
                if event.type() in kinds:
                    events.append(time.perf_counter())
                return False

        self.watch = Watch()
        window.canvas.installEventFilter(self.watch)
        window.canvas.frameSwapped.connect(lambda: self.frames.append(time.perf_counter()))

    def do(self, *words, seconds=0.25):
        subprocess.run(["xdotool", *map(str, words)], check=True)
        self.window.pause(seconds)

    def go(self, down, across):
        middle = self.window.canvas.mapToGlobal(self.window.canvas.rect().center())
        self.do("mousemove", middle.x() + across, middle.y() + down)

    def timed(self, layer, action):
        changes = []
        events = (layer.events.set_data, layer.events.labels_update)

        def note(_):
            changes.append(time.perf_counter())

        for event in events:
            event.connect(note)
        self.events.clear()
        action()
        for event in events:
            event.disconnect(note)
        return next(frame for frame in self.frames if frame > changes[0]) - self.events[-1]

    def stroke(self, layer):
        layer.mode = "paint"
        self.go(-100, -300)
        self.do("mousedown", 1)
        steps = [self.timed(layer, lambda n=n: self.go(-100 + 5 * n, -300 + 20 * n)) for n in range(1, 21)]
        self.do("mouseup", 1)
        return steps


def correct(base, labels, folder):
    window, image, layer = open_window(base, labels, folder)
    dock = window.viewer.window.add_plugin_dock_widget("napari-ome-regions", "Edit")[1]
    window.viewer.window.resize(1900, 1150)
    window.timed(lambda: window.move(image, MIDDLE + np.array([50, 0, 0]), zoom=True), draw=True)
    dock.start.edit_button.native.click()
    window.pause(8)  # until the view has fetched what lies ahead
    mouse, edits = Mouse(window), dock.editor.edits
    count, strokes, merges = len(edits.history), mouse.stroke(layer), []
    dock.tools.buttons["Merge"].click()
    for n in range(10):
        for across in (-50, 50):
            edits.write(MIDDLE + np.array([50, 25 * n - 8, across - 8]), np.full((16, 16), edits.new_id()))
        mouse.go(25 * n, -50)
        mouse.do("click", 1, seconds=0.5)
        mouse.go(25 * n, 50)
        merges.append(mouse.timed(layer, lambda: mouse.do("click", 1, seconds=0.5)))
    assert len(edits.history) == count + 31
    layer.visible = False
    plain = window.viewer.add_labels(np.zeros((1, 1024, 1024), layer.dtype), scale=layer.scale, units=layer.units)
    plain.translate = layer.data_to_world(MIDDLE + np.array([50, -512, -512]))
    figures = {"stroke": statistics.median(strokes), "stroke, worst": max(strokes)}
    figures |= {"merge": statistics.median(merges), "merge, worst": max(merges)}
    figures["napari's own stroke"] = statistics.median(mouse.stroke(plain))
    plain.undo()
    window.viewer.close()
    return figures


def run(folder, labels="small-ids", runs=1, parts=("reopen", "correct", "browse")):
    for name in ("hela", labels):
        VOLUMES[name].write(folder)
    with serving(folder, 0.1, 100e6) as base, tempfile.TemporaryDirectory() as scratch:
        make_edits(base, labels, edits := Path(scratch, "many.edits"))
        print(f"The edits take {(edits / 'actions.bin').stat().st_size / 1e6:.1f} MB.")
        table(labels, "with the edits", "without", "ratio")
        for part in parts:
            copy = shutil.copytree(edits, tempfile.mkdtemp(dir=scratch), dirs_exist_ok=True)
            cases = [["--part", part, base, labels, at] for at in ([copy] if part == "correct" else [copy, "-"])]
            edited, *plain = medians(runs, "edits.py", *cases)
            for name, seconds in edited.items():
                beside = [shown(plain[0][name]), f"{seconds / plain[0][name]:.2f}x"] if plain else ["", ""]
                row(name, shown(seconds), *beside)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default=Path(tempfile.gettempdir(), "ome-regions-benchmarks"))
    parser.add_argument("--labels", default="small-ids", choices=["small-ids", "mask0"])
    parser.add_argument("--only", nargs="+", default=["reopen", "correct", "browse"])
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--part", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.part:
        print(json.dumps({"reopen": reopen, "browse": browse, "correct": correct}[options.part[0]](*options.part[1:])))
    else:
        run(options.folder, options.labels, options.runs, options.only)
