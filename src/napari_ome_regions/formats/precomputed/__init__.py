"""Neuroglancer's precomputed format: its `info`, chunks, shards and meshes."""
