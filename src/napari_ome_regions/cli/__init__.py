"""The `ome-regions` command."""
