"""Pyramids in napari."""
