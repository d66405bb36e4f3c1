"""Pyramids as layers, and layers as pyramids again."""
