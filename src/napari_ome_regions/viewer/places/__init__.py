"""Views that the user has marked, to come back to."""
