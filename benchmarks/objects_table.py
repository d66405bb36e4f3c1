"""The Objects dock with a million rows: `scripts/with-display python benchmarks/objects_table.py`.

The labels are synthetic: cubes of 4³ voxels, some with a face missing, with random 64-bit ids.
"""

import argparse
import json
import statistics
import tempfile
import time

import numpy as np


def write_cubes(folder, side):
    import zarr

    random = np.random.default_rng(0)
    ids = random.integers(1, 2**64 - 1, (side,) * 3, np.uint64)
    block = ids.repeat(4, 0).repeat(4, 1).repeat(4, 2)
    for axis in range(3):
        face = block[(slice(None),) * axis + (slice(None, None, 4),)]
        face[random.random(face.shape, np.float32) < 0.3] = 0
    zarr.create_array(f"{folder}/ids.zarr", data=block, chunks=(64,) * 3)


def session(folder):
    """For each step: until it is on screen, and the longest time for which the window did not answer."""
    from qtpy.QtCore import QPoint, Qt
    from qtpy.QtTest import QTest
    from window import Window

    import napari_ome_regions as omr
    from napari_ome_regions.viewer.show import show
    from napari_ome_regions.viewer.windows import services_of

    window, left = Window(), Qt.MouseButton.LeftButton
    viewer = window.viewer
    dock = viewer.window.add_plugin_dock_widget("napari-ome-regions", "Objects")[1]
    viewer.window.resize(1900, 1150)
    show(viewer, omr.open_pyramid(f"{folder}/ids.zarr", kind="labels", voxel_size=(0.008,) * 3))
    window.pause(1)
    view, filters, look, plot = dock.table.view, dock.table.filter, dock.table.look, dock.plot
    header, bar = view.horizontalHeader(), view.verticalScrollBar()

    def choose(box, value):
        box.choose(value)
        box.activated.emit(box.currentIndex())

    def set_filter():
        filters.low.setText("0.000025")
        filters.low.editingFinished.emit()

    steps = {
        "Measure, with shape": dock.measuring.run_button.click,
        "Sort": lambda: QTest.mouseClick(header.viewport(), left, pos=QPoint(header.sectionViewportPosition(3) + 9, 9)),
        "Scroll to the middle": lambda: bar.setValue(bar.maximum() // 2),
        "Filter": set_filter,
        "Click a row": lambda: QTest.mouseClick(view.viewport(), left, pos=QPoint(9, 9)),
        "Click the canvas": lambda: QTest.mouseClick(window.canvas, left, pos=QPoint(30, 30)),
        "Select all": lambda: QTest.keyClick(view, Qt.Key.Key_A, Qt.KeyboardModifier.ControlModifier),
        "Colour by volume": lambda: choose(look.colour, "volume_um3"),
        "Hide others": look.hides.click,
        "The next slice": lambda: viewer.dims.set_current_step(0, viewer.dims.current_step[0] + 4),
        "The first histogram": lambda: dock.tabs.setCurrentWidget(plot),
        "A scatter plot": lambda: choose(plot.y_column, "surface_um2"),
    }
    times = {}
    for name, step in steps.items():
        window.watch_for_blocks()
        start = time.perf_counter()
        step()
        window.pause(0.01)
        while dock.is_busy or services_of(viewer).is_busy:
            window.pause(0.005)
        times[name] = time.perf_counter() - start
        window.pause(0.15)
        times[f"{name} freeze"] = window.longest_block
    assert plot.drawn[0].y is not None
    assert dock.link.scale is not None
    return times


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--case", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        print(json.dumps(session(options.case)))
    else:
        from main import child, row, shown, table

        with tempfile.TemporaryDirectory() as few, tempfile.TemporaryDirectory() as many:
            write_cubes(few, 10)
            write_cubes(many, 100)
            rounds = [[child("objects_table.py", "--case", case) for case in (few, many)] for _ in range(options.runs)]
        table("The Objects dock", "1,000 rows", "Longest freeze", "1,000,000 rows", "Longest freeze")
        for name in (name for name in rounds[0][0] if not name.endswith("freeze")):
            keys = [(case, key) for case in (0, 1) for key in (name, f"{name} freeze")]
            row(name, *(shown(statistics.median(turn[case][key] for turn in rounds)) for case, key in keys))
