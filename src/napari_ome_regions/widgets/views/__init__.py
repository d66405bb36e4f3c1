"""The Views dock: other planes, saved places, and figures."""
