"""Containers, pyramids and the jobs done on them."""
