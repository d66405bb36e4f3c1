"""Pyramids as napari layers: the reader, the samples and what keeps a viewer fed."""
