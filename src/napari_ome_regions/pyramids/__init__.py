"""Pyramids: their levels, their place on an image, their contrast, and the recipe that made them."""
