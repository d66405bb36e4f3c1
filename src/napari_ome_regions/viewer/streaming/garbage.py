"""Collecting garbage while the view rests.

A full collection stops a napari window for a tenth of a second or two, and streaming brings one on every few seconds.
The collector's settings are not a plugin's to change, but one that is done now does not fall into the next drag.
"""

import gc

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication

REST_MILLISECONDS = 1500


def collect_if_soon_due() -> None:
    """Python starts a full collection no sooner than after a set number of partial ones."""
    is_hand_at_work = QApplication.mouseButtons() != Qt.MouseButton.NoButton
    if gc.isenabled() and not is_hand_at_work and gc.get_count()[2] > gc.get_threshold()[2] // 3:
        gc.collect()
