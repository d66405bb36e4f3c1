"""Side planes, workspaces and figures in a real window. Run it on a display of at least 1700 × 1200, with xdotool."""

import argparse
import contextlib
import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from hand import JUMPS, Hand, jump, wander
from link import serving, stall
from main import medians, row, shown, table
from volumes import VOLUMES
from window import CANVAS, Window

PLUGIN = "napari-ome-regions"
VOLUME = VOLUMES["hela"]
LINKS = {"100 ms, 100 Mbit/s": (0.1, 1e8), "50 ms, 1 Gbit/s": (0.05, 1e9), "local disk": None}


def add_dock(window, name):
    dock = window.viewer.window.add_plugin_dock_widget(PLUGIN, name, tabify=True)[1]
    window.viewer.window.resize(1900, 1150)
    return dock


def open_volume(window, base):
    (layer,) = window.viewer.open(f"{base}/{VOLUME.name}.zarr", plugin=PLUGIN)
    window.shown = [(layer, VOLUME, None)]
    window.timed(lambda: window.move(layer, np.array(VOLUME.shape) // 2 + (0, 20, 20), zoom=True), draw=True)
    return layer


def seconds_until(window, is_done):
    start = time.perf_counter()
    while not is_done():
        window.pause(0.005)
        assert time.perf_counter() - start < 600, "it never ended"
    return time.perf_counter() - start


def browse(base, sides):
    """Both cases have the dock, so that the window is the same. Only its check box differs."""
    window = Window()
    views = add_dock(window, "Views")
    views.side_planes.setChecked(False)
    window.pause(0.3)
    layer, hand, depth = open_volume(window, base), Hand(window), VOLUME.chunk[0]
    pixels = hand.pixels_for(layer, [(640 + n * 5 % JUMPS * 640) + (n + 0.5) * depth / JUMPS for n in range(JUMPS)])
    window.pause(1)
    window.watch_for_blocks()
    views.side_planes.setChecked(sides == "open")
    seconds_until(window, lambda: not views.is_busy)
    figures = {"freeze on opening": window.longest_block}
    hand.point_at(hand.slider, pixels[0] + 25)
    jump(hand, layer)
    window.pause(0.5)
    window.watch_for_blocks()
    sharp, later = [], []
    for x in pixels:
        hand.point_at(hand.slider, x)
        sharp.append(jump(hand, layer)[1])
        later.append(seconds_until(window, lambda: not views.is_busy))
        window.pause(0.2)
    figures |= {"sharp": statistics.mean(sharp), "sides": statistics.mean(later), "freeze": window.longest_block}
    window.watch_for_blocks()
    wander(hand)
    if views.planes:
        hand.point_at(views.planes.sides[0].canvas, 30)
        hand.finish("click", 1, "click", "--repeat", 15, "--delay", 100, 5)
        hand.finish("mousedown", 1, *["sleep", 0.05, "mousemove_relative", 3, 3] * 30, "mouseup", 1)
    figures["freeze on moves"] = figures["freeze when stalled"] = window.longest_block
    if "://" in base:
        stall(base)
        window.watch_for_blocks()
        wander(hand)
        figures["freeze when stalled"] = window.longest_block
    assert window.canvas.width() == CANVAS
    return window, figures


def save(base, folder):
    """A workspace of a view at full resolution, and a figure of a view that is four times as wide."""
    from qtpy.QtWidgets import QFileDialog

    from napari_ome_regions.viewer import save_workspace

    window = Window()
    views = add_dock(window, "Views")
    views.side_planes.setChecked(False)
    open_volume(window, base)
    window.pause(0.5)
    start = time.perf_counter()
    path = save_workspace(window.viewer, Path(folder, "work.regions.json")).path
    figures = {"save": time.perf_counter() - start, "bytes": path.stat().st_size}
    window.timed(lambda: setattr(window.viewer.scene.camera, "zoom", 250 / 4), draw=True, finest=False)
    window.pause(3)
    target = Path(folder, f"{time.time_ns()}.png")
    QFileDialog.getSaveFileName = lambda *_: (str(target), "")
    window.watch_for_blocks()
    views.figure.button.click()
    figures |= {"figure": seconds_until(window, lambda: not views.is_busy), "figure freeze": window.longest_block}
    assert target.is_file(), views.status.text()
    return window, figures


def reopen(source):
    """From Enter in the Container dock until the view is sharp, with nothing in any cache."""
    from napari_ome_regions.viewer.windows import services_of

    window = Window()
    container = add_dock(window, "Container")
    window.pause(0.5)
    container.address.box.setEditText(source)
    window.watch_for_blocks()
    start = time.perf_counter()
    container.address.open_button.click()
    layers = seconds_until(window, lambda: len(window.viewer.layers))
    window.shown = [(window.viewer.layers[0], VOLUME, None)]
    seconds_until(window, lambda: window.is_right(finest=True) and not services_of(window.viewer).is_busy)
    return window, {"layers": layers, "sharp": time.perf_counter() - start, "freeze": window.longest_block}


def served(folder, link):
    return serving(folder, *link) if link else contextlib.nullcontext(str(folder))


def browse_on(folder, link, sides):
    """With a server of its own, as it ends by stalling that."""
    with served(folder, LINKS[link]) as base:
        return browse(base, sides)


def planes(folder, runs):
    results = [
        medians(runs, "views.py", *(["--child", "browse", folder, link, sides] for sides in ("shut", "open")))
        for link in LINKS
    ]
    table("Side planes shut, and open", *LINKS)
    ratios = (f"{shown(a['sharp'])}, {shown(b['sharp'])} ({b['sharp'] / a['sharp']:.2f}x)" for a, b in results)
    row("Jump until the main view is sharp", *ratios)
    row("From then until both sides are", *(shown(b["sides"]) for _, b in results))
    row("Longest freeze, when they open", *(shown(b["freeze on opening"]) for _, b in results))
    for title, name in {
        "Longest freeze, on jumps": "freeze",
        "On drags, keys and the wheel": "freeze on moves",
        "The same with a stalled server": "freeze when stalled",
    }.items():
        cells = (f"{shown(a[name])}, {shown(b[name])}" for a, b in results)
        row(
            title,
            *(cell if link or "stalled" not in name else "" for cell, link in zip(cells, LINKS.values(), strict=True)),
        )


def files(folder, runs):
    columns = []
    for link in LINKS.values():
        with served(folder, link) as base, tempfile.TemporaryDirectory() as scratch:
            (saved,) = medians(runs, "views.py", ["--child", "save", base, scratch])
            (opened,) = medians(runs, "views.py", ["--child", "reopen", Path(scratch, "work.regions.json")])
        columns.append(
            {
                "Save a workspace": f"{shown(saved['save'])}, {saved['bytes']:.0f} bytes",
                "Open it, until its layer is there": shown(opened["layers"]),
                "Until its view is sharp": shown(opened["sharp"]),
                "Longest freeze while it opens": shown(opened["freeze"]),
                "A figure of 2400 × 2400 pixels": shown(saved["figure"]),
                "Longest freeze while it is made": shown(saved["figure freeze"]),
            }
        )
    table("Workspaces and figures", *LINKS)
    for title in columns[0]:
        row(title, *(column[title] for column in columns))


PARTS = {"planes": planes, "files": files}
CHILDREN = {"browse": browse_on, "save": save, "reopen": reopen}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    parser.add_argument(
        "--data", default=Path(tempfile.gettempdir(), "ome-regions-benchmarks"), help="kept between runs"
    )
    parser.add_argument("--runs", type=int, default=3, help="whose median is given")
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        used, measured = CHILDREN[options.child[0]](*options.child[1:])
        print(json.dumps(measured), flush=True)
        used.viewer.close()
    else:
        VOLUME.write(options.data)
        for part in options.parts or PARTS:
            PARTS[part](options.data, options.runs)
