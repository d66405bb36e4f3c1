"""Writing regions: OME-Zarr, OME-TIFF and funlib arrays. Nothing else in the package writes data."""
