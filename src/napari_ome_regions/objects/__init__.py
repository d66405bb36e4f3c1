"""The objects of a label pyramid: measuring them, following them, and their surfaces."""
