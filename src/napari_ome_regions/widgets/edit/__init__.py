"""The Edit dock."""
