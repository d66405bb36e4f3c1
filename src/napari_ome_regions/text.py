"""Sizes, lists and stored names as text for people."""

import re
import unicodedata
from collections.abc import Iterable

_DIRECTION_OVERRIDES = frozenset(map(chr, (*range(0x202A, 0x202F), *range(0x2066, 0x206A))))


def plain(text: object) -> str:
    """Spell out control characters, so that a stored name cannot steer a terminal or break a line."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs") or char in _DIRECTION_OVERRIDES else char
        for char in str(text)
    )


def without_markup(text: object) -> str:
    """For labels and tooltips that are not ours, where Qt would take anything that looks like HTML for it."""
    return plain(text).replace("<", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}")


def format_bytes(count: float) -> str:
    """`format_bytes(946729)` is `'0.9 MB'`."""
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= (size / 10 if unit == "MB" else size):
            return f"{count / size:.1f} {unit}"
    return f"{count / 1e3:.1f} kB"


def format_shape(sizes: Iterable[int]) -> str:
    return " × ".join(map(str, sizes))


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key that puts `crop2` before `crop10`."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [(len(part.lstrip("0")), part.lstrip("0")) if i % 2 else (0, part) for i, part in enumerate(parts)]
