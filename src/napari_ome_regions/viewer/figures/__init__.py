"""The view as a picture for a paper.

The voxels that it needs are read first, and then drawn on a canvas of its own that no one sees. So it cannot hold a
stand-in or a status message, and a read that fails is an error.
"""
