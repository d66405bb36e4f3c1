"""From an address to pyramids."""
