"""What the manifest gives napari: the reader, the writer and the samples."""
