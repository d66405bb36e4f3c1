"""Reading JSON fields leniently: other spellings, numbers as strings, one item for a list."""

from __future__ import annotations

import functools
import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from napari_ome_regions.errors import MetadataError
from napari_ome_regions.findings import Finding

Attributes = Mapping[str, Any]

OWN_KEY = "napari_ome_regions"
"""The attribute in which our exports keep what their format has no field for."""

MAX_DOCUMENT_BYTES = 2**26
MAX_NESTING = 64


def parse_document(data: bytes, place: str) -> dict[str, Any]:
    try:
        document = json.loads(data)
    except RecursionError:
        raise MetadataError(f"{place} is nested more than {MAX_NESTING} deep.") from None
    except ValueError as error:
        raise MetadataError(f"{place} is not valid JSON: {error}.") from None
    if not isinstance(document, dict):
        raise MetadataError(f"{place} must hold a JSON object.")
    layer: list[Any] = [document]
    for _ in range(MAX_NESTING):
        values = (value for item in layer for value in (item.values() if isinstance(item, dict) else item))
        if not (layer := [value for value in values if isinstance(value, dict | list)]):
            return document
    raise MetadataError(f"{place} is nested more than {MAX_NESTING} deep.")


@functools.lru_cache(1024)  # every field that is absent compares all keys
def _folded(key: str) -> str:
    return key.strip().casefold().replace("_", "").replace("-", "")


def _other_spelling(name: str, source: Attributes) -> str | None:
    folded = _folded(name)
    for key in source:
        if _folded(key) == folded:
            return key
    return None


def shown(value: object) -> str:
    """A stored value, short enough for a message."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 80 else text[:77] + "..."


class Fields:
    """Reads the fields of the file at `place`, and keeps a finding for each flaw that it forgives."""

    def __init__(self, place: str = "") -> None:
        self.place = place
        self.findings: list[Finding] = []

    def note(self, code: str, message: str) -> None:
        if len(self.findings) < 50 and (finding := Finding(code, self.place, message)) not in self.findings:
            self.findings.append(finding)

    def error(self, field: str, message: str) -> MetadataError:
        return MetadataError(f"{self.place}: `{field}` {message}")

    def get(self, source: object, *path: str) -> Any:
        """`source[path[0]][path[1]]...`, or None."""
        for name in path:
            if not isinstance(source, Mapping):
                return None
            key = name if name in source else _other_spelling(name, source)
            if key not in (name, None):
                self.note("key-spelling", f"`{key}` was read as `{name}`.")
            source = None if key is None else source[key]
        return source

    def ome(self, attributes: Attributes, *path: str) -> Any:
        """A field that versions from 0.5 keep inside `ome`, and earlier ones outside."""
        inside = self.get(attributes, "ome", *path)
        return self.get(attributes, *path) if inside is None else inside

    def text(self, source: object, *path: str) -> str | None:
        value = self.get(source, *path)
        return str(value) if isinstance(value, str | int | float) else None

    def objects(self, value: object) -> list[Attributes]:
        return [item for item in as_list(value) if isinstance(item, Mapping)]

    def number(self, value: object, field: str) -> float:
        if (number := optional_number(value)) is None:
            raise self.error(field, f"must hold finite numbers, but has {shown(value)}.")
        if isinstance(value, str):
            self.note("number-as-text", f"`{field}` has numbers written as text.")
        return number

    def numbers(self, value: object, field: str) -> list[float]:
        return [self.number(item, field) for item in as_list(value)]

    def whole_numbers(self, value: object, field: str, least: int = 0) -> tuple[int, ...]:
        numbers = self.numbers(value, field)
        if value is None or not all(number.is_integer() and least <= number < 2**53 for number in numbers):
            raise self.error(field, f"must hold whole numbers from {least}, but is {shown(value)}.")
        return tuple(map(int, numbers))

    def vector(self, value: object, field: str, length: int, neutral: float) -> list[float]:
        """One number per axis. A short vector belongs to the last axes."""
        numbers = self.numbers(value, field)
        if len(numbers) > length:
            raise self.error(field, f"has {len(numbers)} numbers for {length} axes, so it is unclear which to use.")
        if len(numbers) < length:
            self.note("short-vector", f"`{field}` has {len(numbers)} numbers for {length} axes; they are the last.")
        return [neutral] * (length - len(numbers)) + numbers


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def objects_in(value: object) -> Iterator[Attributes]:
    """Every JSON object in `value`, at any depth."""
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(item)


def optional_number(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def optional_integer(value: object) -> int | None:
    """Exact for ids above 2**53, which a float would change."""
    if isinstance(value, str) and re.fullmatch(r"\s*-?[0-9]{1,20}\s*", value):
        return int(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    number = optional_number(value)
    return int(number) if number is not None and number.is_integer() else None
