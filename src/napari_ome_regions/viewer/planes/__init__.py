"""The two planes that napari's canvas does not show, and the crosshair at which all three meet.

All that moves a canvas from here is called by Qt's timers and events, so none of it ever waits for a chunk.
"""
