"""Volume EM in napari: nested containers, labels in place, regions in micrometres.

Importing this package imports neither napari nor Qt.
"""

import lazy_loader

# The names are in __init__.pyi, and each is imported when it is first used: napari's reader needs few of them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
