"""TIFF: its chain of pages, and what ImageJ, OME and microscopes write into it."""
