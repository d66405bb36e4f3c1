"""Metadata dialects, as pure functions from JSON to frozen records."""
