"""The centre lines of objects: their length and their branches."""
