"""XML from a store, within bounds."""

from __future__ import annotations

from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from napari_ome_regions.errors import MetadataError

MAX_ELEMENTS = 2_000_000


def parse_xml(data: bytes, place: str) -> Element:
    """Entities, be they nested or external, can only be declared in a DOCTYPE, so that is refused."""
    builder, parser, count = TreeBuilder(), expat.ParserCreate(), 0

    def refuse(*_: object) -> None:
        raise MetadataError(f"{place} has a DOCTYPE, which is not read. Remove it.")

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal count
        if (count := count + 1) > MAX_ELEMENTS:
            raise MetadataError(f"{place} has more than {MAX_ELEMENTS} elements.")
        builder.start(tag, attributes)

    parser.StartDoctypeDeclHandler, parser.StartElementHandler = refuse, start
    parser.EndElementHandler, parser.CharacterDataHandler = builder.end, builder.data
    try:
        parser.Parse(data.lstrip(), True)
    except MetadataError:
        raise
    except (expat.ExpatError, LookupError, ValueError) as error:  # the last two for its encoding
        raise MetadataError(f"{place} is not valid XML: {error}.") from None
    return builder.close()
