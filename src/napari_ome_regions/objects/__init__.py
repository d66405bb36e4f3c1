"""Measuring the objects of a label pyramid."""
