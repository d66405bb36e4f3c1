"""Correcting labels: each action on an edits folder."""
