"""One driver for each format, or kind of group. `driver.py` has the interface, and `known.py` the list."""
