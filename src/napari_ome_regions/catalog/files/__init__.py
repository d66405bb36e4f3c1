"""Reading image files in place: TIFF, pictures, folders of them, MRC and HDF5. These functions block."""
