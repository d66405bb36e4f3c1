"""Reading the JSON objects of our own files. People edit them, so every fault is named with its place."""

from __future__ import annotations

from collections.abc import Collection

from napari_ome_regions.errors import MetadataError, RegionError
from napari_ome_regions.formats.fields import Attributes, optional_integer, optional_number, shown
from napari_ome_regions.geometry.region import SPACE, Region

_LARGEST = 1e15


class Entry:
    """One JSON object. `place` is its path, such as `layers[0].display`. All entries of a file share `doubts`."""

    def __init__(self, value: object, place: str, doubts: list[str]) -> None:
        if not isinstance(value, dict):
            raise MetadataError(f"`{place}` must be an object in braces, but is {shown(value)}.")
        self.values: Attributes = value
        self.place, self.doubts = place, doubts

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def _path(self, key: str) -> str:
        return f"{self.place}.{key}" if self.place else key

    def error(self, key: str, wanted: str) -> MetadataError:
        found = f"is {shown(self.values[key])}" if key in self.values else "is missing"
        return MetadataError(f"`{self._path(key)}` must be {wanted}, but {found}.")

    def expect(self, *keys: str) -> None:
        """Any other key may be a slip of the pen, and is reported."""
        self.doubts += [
            f"`{self._path(key[:40])}` is not known, and was ignored." for key in self.values if key not in keys
        ]

    def entry(self, key: str) -> Entry:
        return Entry(self.values[key] if key in self else {}, self._path(key), self.doubts)

    def items(self, key: str, most: int) -> list[object]:
        items = self.values[key] if key in self else []
        if not isinstance(items, list) or len(items) > most:
            raise self.error(key, f"a list of at most {most} items")
        return items

    def entries(self, key: str, most: int) -> list[Entry]:
        return [Entry(item, f"{self._path(key)}[{n}]", self.doubts) for n, item in enumerate(self.items(key, most))]

    def text(self, key: str, default: str | None = None) -> str:
        value = self.values[key] if key in self else default
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise self.error(key, "text")
        return str(value)

    def choice(self, key: str, options: Collection[str], default: str | None = None) -> str:
        value = self.values[key] if key in self else default
        if not isinstance(value, str) or (word := value.strip().lower()) not in options:
            raise self.error(key, f"one of {', '.join(options)}")
        return word

    def flag(self, key: str) -> bool:
        if not isinstance(value := self.values[key] if key in self else False, bool):
            raise self.error(key, "true or false")
        return value

    def integer(self, key: str, least: int = 0, most: int = 2**31) -> int:
        if (value := optional_integer(self.values.get(key))) is None or not least <= value <= most:
            raise self.error(key, f"a whole number from {least} to {most}")
        return value

    def number(self, key: str, least: float = -_LARGEST, most: float = _LARGEST) -> float:
        if (value := optional_number(self.values.get(key))) is None or not least <= value <= most:
            raise self.error(key, f"a number from {least:g} to {most:g}")
        return value

    def numbers(self, key: str, counts: Collection[int], largest: float = _LARGEST) -> tuple[float, ...]:
        value = self.values.get(key)
        numbers = [optional_number(item) for item in value] if isinstance(value, list) else [None]
        good = tuple(number for number in numbers if number is not None and abs(number) <= largest)
        if len(good) != len(numbers) or len(good) not in counts:
            how_many = str(min(counts)) if len(counts) == 1 else f"{min(counts)} to {max(counts)}"
            raise self.error(key, f"a list of {how_many} numbers")
        return good

    def point(self, key: str) -> dict[str, float]:
        entry = self.entry(key)
        entry.expect(*SPACE)
        if not (point := {axis: entry.number(axis) for axis in SPACE if axis in entry}):
            raise self.error(key, 'a position such as {"z": 1.5, "y": 2, "x": 3}')
        return point

    def region(self, key: str) -> Region:
        entry = self.entry(key)
        entry.expect(*SPACE)
        spans = {axis: entry.numbers(axis, [2]) for axis in SPACE if axis in entry}
        try:
            return Region(**{axis: (low, high) for axis, (low, high) in spans.items()})
        except RegionError as error:
            raise MetadataError(f"`{entry.place}`: {error}") from None
