"""Voxels and their views, blocks, downsampling, the dask face, and running blocks as a job."""
