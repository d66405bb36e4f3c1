"""Decoded chunks: where they come from, the queue that fetches them, and their cache."""
