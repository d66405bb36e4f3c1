"""Reading precomputed volumes: where the format meets the store."""
