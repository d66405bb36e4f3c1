"""What the names of a folder's files say: which belong together, in which order, and which are missing."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from napari_ome_regions.formats.tiff.pages import MAX_PLANES
from napari_ome_regions.text import natural_order

# A hyphen is a minus only where it cannot join two words, unless the names make sense in no other way.
_READINGS = [
    re.compile(rf"({sign}[0-9]{{1,30}}{fraction})")
    for sign in (r"(?:(?<![^_ =(])-)?", r"(?:(?<![0-9])-)?")
    for fraction in ("", r"(?:\.[0-9]{1,9})?")
]
_WORDS = {
    **dict.fromkeys(("z", "s", "sec", "section", "slice", "plane"), "z"),
    **dict.fromkeys(("c", "ch", "chn", "chan", "channel"), "c"),
    **dict.fromkeys(("t", "tp", "tl", "tm", "time", "timepoint"), "t"),
    **dict.fromkeys(("x", "y", "r", "row", "col", "column", "tile"), "tile"),
}


@dataclass(frozen=True)
class Arrangement:
    axes: str
    counts: tuple[int, ...]
    names: tuple[str | None, ...]
    """In C order, with None where a file is missing."""
    missing: tuple[str, ...] = ()
    """What the first few of those would be called."""
    remark: str = ""


@dataclass(frozen=True)
class _Field:
    """One of the numbers in each name."""

    at: int
    word: str
    values: list[Fraction]

    @property
    def step(self) -> Fraction:
        distinct = sorted(set(self.values))
        steps = [b - a for a, b in itertools.pairwise(distinct)]
        return Fraction(math.gcd(*(s.numerator for s in steps)), math.lcm(*(s.denominator for s in steps)))

    @property
    def length(self) -> int:
        return int((max(self.values) - min(self.values)) / self.step) + 1

    @property
    def counts_sections(self) -> bool:
        """Clock times and measured positions only give an order."""
        distinct = sorted(set(self.values))
        if any(value.denominator > 1 for value in distinct):
            return self.step == min(b - a for a, b in itertools.pairwise(distinct))
        return distinct[-1] < 10**5 or self.length <= 10 * len(distinct)


def _split(name: str, reading: re.Pattern[str]) -> list[str]:
    """Text and numbers in turn. The suffix is text, as in `.jp2`."""
    stem, dot, suffix = name.rpartition(".")
    parts = reading.split(stem)
    return [*parts[:-1], parts[-1] + dot + suffix]


def pattern_of(name: str) -> str:
    """`z012_raw.tif` gives `z#_raw.tif`."""
    return "#".join(_split(name, _READINGS[1])[::2])


def is_pattern(name: str) -> bool:
    return "#" in name or "*" in name


def matching(names: Sequence[str], pattern: str) -> list[str]:
    """In a pattern, `#` is a number, and one `*` is anything."""
    pieces = (re.escape(piece).replace(r"\#", r"(?:#|-?[0-9]++(?:\.[0-9]++)??)") for piece in pattern.split("*", 1))
    expression = re.compile(".*".join(pieces), re.IGNORECASE | re.DOTALL)
    return [name for name in names if expression.fullmatch(name)]


def _shared_splits(names: Sequence[str]) -> list[list[list[str]]]:
    """For each way to read numbers under which all names have the same text around them, the names' parts."""
    splits = ([_split(name, reading) for name in names] for reading in _READINGS)
    shared = [rows for rows in splits if len({"/".join(row[::2])[:-1].casefold() for row in rows}) == 1]
    if shared:
        return shared
    # Whatever follows a running number is a remark, as in `z002_redo.tif`.
    rows = [[*row[:2], "." + name.rpartition(".")[2]] for name in names if len(row := _split(name, _READINGS[0])) > 1]
    is_running = len({row[0] for row in rows}) == 1 and len({int(row[1]) for row in rows}) == len(names)
    return [rows] if is_running and len({row[2][:3].casefold() for row in rows}) == 1 else []


def series_in(names: Sequence[str]) -> dict[str, list[str]]:
    """The files that belong together, by a pattern that picks them."""
    groups: dict[str, list[str]] = {}
    for name in sorted(names, key=natural_order):
        groups.setdefault(pattern_of(name).casefold(), []).append(name)
    kinds = {name.rpartition(".")[2][:2].casefold() for name in names}
    if len(groups) > 1 and len(kinds) == 1 and (len(groups) == len(names) or _shared_splits(names)):
        return {"*": sorted(names, key=natural_order)}
    return {pattern_of(group[0]): group for group in groups.values()}


def _fields(rows: Sequence[Sequence[str]]) -> list[_Field]:
    """The numbers that differ between the names."""
    fields = []
    for at in range(1, len(rows[0]), 2):
        if len({row[at] for row in rows}) > 1 and len(set(values := [_value(row[at]) for row in rows])) > 1:
            word = re.search(r"([A-Z]?[a-z]*|[A-Z]+)[-_ =.]*$", rows[0][at - 1])
            fields.append(_Field(at, _WORDS.get(word[1].casefold(), "") if word else "", values))
    return fields


def _value(text: str) -> Fraction:
    return Fraction(text) if "." in text else Fraction(int(text))


def _axes(fields: Sequence[_Field], count: int) -> dict[str, _Field] | None:
    """The numbers that tell all `count` files apart. Others, such as the time of day, only come along."""
    named = {axis: field for axis in "tc" for field in fields if field.word == axis}
    depths = sorted((f for f in fields if f.word in ("z", "")), key=lambda field: (field.word != "z", field.length))
    for axes in (*({"z": field} for field in depths), named, *({**named, "z": field} for field in depths)):
        if axes and len(set(zip(*(field.values for field in axes.values()), strict=True))) == count:
            return axes
    return None


def arrange(names: Sequence[str]) -> Arrangement:
    """Raises ValueError where the names leave the order open."""
    names = sorted(names, key=natural_order)
    if len(names) == 1 or not (splits := _shared_splits(names)):
        remark = "The names have no running number, so sections are in the order of their names." if names[1:] else ""
        return Arrangement("z", (len(names),), tuple(names), remark=remark)
    # `run2.9`, `run2.10` count up, whereas `0.5`, `0.75` are fractions.
    rows, fields = splits[0], _fields(splits[0])
    if (
        splits[1:]
        and len(splits[1][0]) < len(rows[0])
        and not any(f.step == 1 and f.length == len(names) for f in fields)
    ):
        fractions = _fields(splits[1])
        if any(value.denominator > 1 for field in fractions for value in field.values):
            rows, fields = splits[1], fractions
    if any(field.word == "tile" for field in fields) and (fields[1:] or "tile" in rows[0][fields[0].at - 1].casefold()):
        raise ValueError(f"{names[0]} and {names[1]} are tiles of a mosaic. Stitch them first")
    if len(fields) == 1 and fields[0].word == "tile":  # sections that were resliced along x or y
        fields = [_Field(fields[0].at, "z", fields[0].values)]
    if (axes := _axes(fields, len(names))) is None:
        raise ValueError(
            f"no number in names such as {names[0]} and {names[-1]} gives each file a place of its own. "
            "Name channels c1, c2 and times t1, t2, or add a pattern to the path, with # for the section's number"
        )
    return _on_grid(names, rows, axes)


def _on_grid(names: Sequence[str], rows: Sequence[Sequence[str]], axes: dict[str, _Field]) -> Arrangement:
    along, remark = [], ""
    for axis, field in axes.items():
        if axis == "c" or not field.counts_sections:
            along.append(sorted(set(field.values)))
            remark = remark if axis == "c" else "The numbers in the names are uneven, and give only the order."
        elif field.length > MAX_PLANES:
            raise ValueError(f"the numbers in its names span more than {MAX_PLANES} sections")
        else:
            first, step = min(field.values), field.step
            along.append([first + n * step for n in range(field.length)])
            if step > 1 and field.length > 1:
                remark = f"The names count in steps of {float(step):g}, and each step is taken as one section."
    if math.prod(map(len, along)) > MAX_PLANES:
        raise ValueError(f"the numbers in its names span more than {MAX_PLANES} sections")
    found = dict(zip(zip(*(field.values for field in axes.values()), strict=True), names, strict=True))
    absent = itertools.islice((place for place in itertools.product(*along) if place not in found), 5)
    missing = tuple(_name_for(rows[0], list(axes.values()), place) for place in absent)
    ordered = tuple(found.get(place) for place in itertools.product(*along))
    return Arrangement("".join(axes), tuple(map(len, along)), ordered, missing, remark)


def _name_for(example: Sequence[str], fields: Sequence[_Field], place: Sequence[Fraction]) -> str:
    parts = list(example)
    for field, value in zip(fields, place, strict=True):
        digits = len(parts[field.at].lstrip("-").partition(".")[0])
        parts[field.at] = f"{int(value):0{digits}}" if value.denominator == 1 else str(float(value))
    return "".join(parts)
