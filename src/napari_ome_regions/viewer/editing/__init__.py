"""Correcting labels on the canvas."""
