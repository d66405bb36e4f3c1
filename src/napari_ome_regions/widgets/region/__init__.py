"""The Region dock: cut it."""
