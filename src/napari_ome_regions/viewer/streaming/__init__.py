"""Feeding slices to a canvas: what is wanted next, and what is drawn meanwhile."""
