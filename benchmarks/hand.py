"""Our reader in one window, moved by real mouse and key events from xdotool. Prints JSON."""

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np
from link import stall, totals
from volumes import VOLUMES
from window import CANVAS, Window

JUMPS = 8
AFTER_A_MOVE = 1
"""For so many seconds after an event, a freeze counts as that move's."""


class Hand:
    def __init__(self, window):
        from napari.qt import QtViewer
        from qtpy.QtWidgets import QScrollBar

        self.window = window
        sliders = window.canvas.window().findChild(QtViewer).dims.findChildren(QScrollBar)
        self.slider = next(bar for bar in sliders if bar.isVisible())

    def do(self, *words):
        self.window.hand_moves_until = time.perf_counter() + AFTER_A_MOVE
        return subprocess.Popen(["xdotool", *map(str, words)])

    def finish(self, *words):
        process = self.do(*words)
        while process.poll() is None:
            self.window.hand_moves_until = time.perf_counter() + AFTER_A_MOVE
            self.window.pause(0.02)
        self.window.pause(0.3)

    def point_at(self, widget, x):
        place = widget.mapToGlobal(widget.rect().center())
        self.finish("mousemove", place.x() + x, place.y())

    def pixels_for(self, layer, slices):
        """Where to click on the slider for each of these slices, from two clicks with the layer hidden."""
        layer.visible, reached, start = False, [], self.window.viewer.dims.point
        for x in (-300, 300):
            self.point_at(self.slider, x)
            self.finish("click", 1)
            reached.append(self.window.viewer.dims.current_step[0])
        self.window.viewer.dims.point, layer.visible = start, True
        return [round(-300 + 600 * (z - reached[0]) / (reached[1] - reached[0])) for z in slices]


def has_picture(layer):
    """Whether nothing is left blank. The data is noise, so no part of a picture is flat."""
    pixels = layer._slice.image.raw[::16, ::16]
    return (pixels == np.bincount(pixels.ravel()).argmax()).mean() < 0.1


def is_marked(viewer):
    mark = viewer.canvas.overlays.get("ome_regions_status")
    return mark is not None and mark.visible and mark.opacity > 0


def jump(hand, layer):
    """Seconds from a click on the slider to a picture of the new place, and to its final pixels."""
    window, picture = hand.window, None
    before, start = window.viewer.dims.point, time.perf_counter()
    process = hand.do("click", 1)
    while window.viewer.dims.point == before:
        window.pause(0.002)
    while True:
        now = time.perf_counter() - start
        picture = picture or (now if has_picture(layer) else None)
        if not is_marked(window.viewer):
            assert window.is_right(finest=True)
            process.wait()
            return picture, now
        window.pause(0.01)


def wander(hand):
    """Drag the slider, step with keys, drag the canvas, and zoom out and in with the wheel."""
    hand.point_at(hand.slider, -50)
    hand.finish("mousedown", 1, *["sleep", 0.05, "mousemove_relative", 6, 0] * 30, "mouseup", 1)
    hand.point_at(hand.window.canvas, -400)
    hand.finish("click", 1, "key", "--delay", 60, *["Right"] * 20)
    hand.finish("mousedown", 1, *["sleep", 0.05, "mousemove_relative", 25, 0] * 30, "mouseup", 1)
    for button in (5, 4):
        hand.finish("click", "--repeat", 15, "--delay", 100, button)


def whole_chunk_bytes(layer, volume, folder):
    size = statistics.mean(path.stat().st_size for path in Path(folder, f"{volume.name}.zarr/pool").iterdir())
    (_, top, left), (_, bottom, right) = layer.corner_pixels // volume.chunk
    return float(size * (bottom + 1 - top) * (right + 1 - left))


def run_napari_alone(options):
    """The same moves over levels that take no time to read: what napari and the graphics cost by themselves."""
    window, volume = Window(), VOLUMES[options.volume]
    levels = [np.broadcast_to(np.uint8(99), np.floor_divide(volume.shape, 2**n)) for n in range(volume.levels)]
    layer = window.viewer.add_image(levels, multiscale=True, contrast_limits=(0, 255))
    window.move(layer, np.array(volume.shape) // 2, zoom=True)
    window.pause(1)
    window.watch_for_blocks()
    wander(Hand(window))
    print(json.dumps({"freeze": window.longest_block}), flush=True)
    window.viewer.close()


def run(options):
    window, volume = Window(), VOLUMES[options.volume]
    (layer,) = window.viewer.open(f"{options.base}/{volume.name}.zarr", plugin="napari-ome-regions")
    window.shown = [(layer, volume, None)]
    window.timed(lambda: window.move(layer, np.array(volume.shape) // 2 + (0, 20, 20), zoom=True), draw=True)
    hand, side = Hand(window), volume.chunk[0]
    # Far apart, and evenly through the depth of a chunk.
    slices = [(640 + n * 5 % JUMPS * 640) + (n + 0.5) * side / JUMPS for n in range(JUMPS)]
    pixels = hand.pixels_for(layer, slices)
    # The first jump is timed apart: it pays for whatever is done only once.
    hand.point_at(hand.slider, pixels[0] + 25)
    window.pause(2)  # as a user looks at the first picture
    window.watch_for_blocks()
    jump(hand, layer)
    first_text = window.longest_block
    window.pause(0.5)
    window.watch_for_blocks()
    jumps, sent = [], []
    for x in pixels[: options.jumps]:
        hand.point_at(hand.slider, x)
        before = totals(options.base)["bytes"]
        jumps.append(jump(hand, layer))
        sent.append(totals(options.base)["bytes"] - before)
        window.pause(0.5)
    pictures, sharp = zip(*jumps, strict=True)
    figures = {"picture": max(pictures), "sharp": statistics.mean(sharp), "bytes": statistics.mean(sent)}
    figures |= {"whole chunks": whole_chunk_bytes(layer, volume, options.folder), "jumps": jumps}
    figures |= {"freeze on a jump": window.longest_block, "first text": first_text}
    if options.wander:
        wander(hand)
        figures["freeze"] = window.longest_block
        stall(options.base)
        window.watch_for_blocks()
        wander(hand)
        figures["freeze when stalled"] = window.longest_block
    figures["freeze at rest"] = window.longest_block_at_rest
    assert window.canvas.width() == CANVAS
    print(json.dumps(figures), flush=True)
    window.viewer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for name in ("base", "folder", "volume"):
        parser.add_argument(name)
    parser.add_argument("--jumps", type=int, default=JUMPS)
    parser.add_argument("--wander", action="store_true")
    parser.add_argument("--alone", action="store_true")
    arguments = parser.parse_args()
    (run_napari_alone if arguments.alone else run)(arguments)
