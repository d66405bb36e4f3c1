"""A real napari window with default settings, and clocks that stop when its layers hold the right pixels."""

import math
import time

import numpy as np

CANVAS = 1024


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
        self.longest_block_at_rest, self.hand_moves_until = 0.0, math.inf
        self._pulse = QTimer()
        self._pulse.timeout.connect(self._on_pulse)

    def _on_pulse(self):
        now = time.perf_counter()
        if self._beat < self.hand_moves_until:
            self.longest_block = max(self.longest_block, now - self._beat)
        else:
            self.longest_block_at_rest = max(self.longest_block_at_rest, now - self._beat)
        self._beat = now

    def watch_for_blocks(self):
        self.longest_block, self._beat = 0.0, time.perf_counter()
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
