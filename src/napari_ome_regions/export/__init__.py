"""Writing regions: OME-Zarr, OME-TIFF and funlib arrays."""
