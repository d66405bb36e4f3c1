"""A synthetic cell in OpenOrganelle's layout."""
