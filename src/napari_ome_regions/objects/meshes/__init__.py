"""Objects as closed, smooth surfaces."""
