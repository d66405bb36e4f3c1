"""Objects as surfaces in a viewer: picking them, their layers, and the plane through them."""
