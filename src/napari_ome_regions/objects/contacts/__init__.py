"""Where the objects of two label pyramids come close."""
