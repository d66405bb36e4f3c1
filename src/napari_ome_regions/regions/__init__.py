"""Cutting a region: the plan, loading it, and the script that repeats it."""
