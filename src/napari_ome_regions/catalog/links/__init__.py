"""Opening the layers of a Neuroglancer link, each in the place that the link gives it."""
