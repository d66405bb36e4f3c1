"""Neuroglancer's states, and its own reading of zarr and N5, as of its version 2.41."""
