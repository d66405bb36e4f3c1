"""Pyramids in napari."""

import lazy_loader

# The names are in __init__.pyi. napari's reader imports this package, and needs none of them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
