"""Links that are not plain addresses: OpenOrganelle's pages, Quilt's, and Neuroglancer's sources and states."""

from __future__ import annotations

import re
from urllib.parse import unquote

from napari_ome_regions.formats.neuroglancer.urls import store_address

OPENORGANELLE = "s3://janelia-cosem-datasets"

_PAGE = re.compile(r"(?:https?://)?(?:www\.)?openorganelle\.(?:janelia\.org|org)/datasets/([^/?#]+).*", re.I)
_QUILT = re.compile(r"https?://open\.quilt(?:data\.com|\.bio)/b/([^/]+)/tree/([^?]*).*", re.I)
_STATE = re.compile(r"https?://[^#]*#(?:!|%21)\+?(.*)", re.I | re.DOTALL)


def plain_address(text: str) -> str:
    """The storage address that a page or a Neuroglancer source stands for. Other text is returned as it is."""
    if match := _PAGE.fullmatch(text):
        return f"{OPENORGANELLE}/{unquote(match[1])}"
    if match := _QUILT.fullmatch(text):
        return f"s3://{match[1]}/{unquote(match[2])}"
    return store_address(text)


def state_in(text: str) -> str | None:
    """What follows `#!` in a Neuroglancer link: a state, or the address of a JSON file."""
    match = _STATE.fullmatch(text)
    if not match:
        return None
    state = match[1].strip()
    return unquote(state) if state.lower().startswith(("{", "%7b")) or "://" not in state else state
