"""A table of objects in a viewer: its rows, its link with the canvas, and its plots."""
