"""Units, regions, grids and registration: the only place with half-voxel arithmetic."""
