"""The `.regions.json` format."""

import re

SUFFIX = ".regions.json"

_NAME = re.compile(r"""\.regions[^/\\]{0,20}\.json[\s"'”’`>]*$""", re.IGNORECASE)


def names_workspace(source: str) -> bool:
    """By its name alone, which a second download may have made `work.regions (1).json`."""
    return "#!" not in source and bool(_NAME.search(source))
