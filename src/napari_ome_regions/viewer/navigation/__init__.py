"""Where the viewer looks: positions in µm, sliders, boxes and 3D."""
