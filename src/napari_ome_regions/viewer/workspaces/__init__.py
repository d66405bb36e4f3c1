"""Saving what a window shows, and coming back to it."""
