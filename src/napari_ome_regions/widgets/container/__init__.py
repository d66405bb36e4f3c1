"""The Container dock: what is there."""
