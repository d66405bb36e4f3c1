"""A precomputed layer with several sources: its voxels, and beside them meshes, skeletons or names."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Sequence

from napari_ome_regions.catalog.tree import Tree
from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.formats.fields import MAX_DOCUMENT_BYTES, Fields, parse_document
from napari_ome_regions.formats.precomputed.info import content_of, parse_names
from napari_ome_regions.formats.precomputed.scale import INFO
from napari_ome_regions.storage.address import join
from napari_ome_regions.storage.loop import gather


async def volume_and_names(trees: Sequence[Tree]) -> tuple[int, dict[int, str]]:
    """The number of the source to open, and the names that the others give to segments."""
    found = await gather(map(_look, trees))
    contents = [content for content, _ in found]
    # Opening a source that could not be read reports why.
    number = next((contents.index(content) for content in ("volume", None) if content in contents), 0)
    return number, {key: name for _, names in reversed(found) for key, name in names.items()}


async def _look(tree: Tree) -> tuple[str | None, dict[int, str]]:
    key = join(tree.path, INFO)
    with contextlib.suppress(OmeRegionsError):
        if reply := await tree.store.get(key, limit=MAX_DOCUMENT_BYTES):
            document = await asyncio.to_thread(parse_document, reply.data, key)
            return content_of(document), await asyncio.to_thread(parse_names, document, Fields(key))
    return None, {}
