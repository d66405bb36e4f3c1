"""Cut-outs from a CSV: one of ours, also after a spreadsheet has saved it, or one that was typed."""

from __future__ import annotations

import csv
import io
import math
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from napari_ome_regions.errors import OmeRegionsError, RegionError, SourceError
from napari_ome_regions.export.cutouts.plan import FACTS, Cutout, name_for
from napari_ome_regions.geometry.region import SPACE, Region
from napari_ome_regions.geometry.units import convert, micrometres_per

_ROLES = {"min": "min", "max": "max", "centroid": "at", "centre": "at", "center": "at", "position": "at"}
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average|median):?", re.IGNORECASE)
_LINES_ABOVE = 50
_EXPECTED = "Name the columns of a box min_z_um, max_z_um and so on, or those of a point z_um, y_um and x_um."
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+"


class _Column(NamedTuple):
    number: int
    title: str
    factor: Decimal
    """From its unit to µm."""


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_cutouts(table: str | os.PathLike[str]) -> list[Cutout]:
    """One for each row: its box if the table has those, and else its point."""
    path = Path(table).expanduser()
    try:
        return _cutouts(path.read_text("utf-8-sig"))
    except UnicodeError:
        raise SourceError(f"{path} is not UTF-8 text. Save it as “CSV UTF-8”.") from None
    except (OmeRegionsError, csv.Error) as error:
        raise SourceError(f"{path}: {error}") from None
    except OSError as error:
        raise SourceError(f"Could not read {path}: {error.strerror}. Check the path.") from None


def _cutouts(text: str) -> list[Cutout]:
    header, rows = _header_and_rows(text)
    columns = _place_columns(header)
    titles = ["_".join(_words(title)) for title in header]
    rows = [row for row in rows if row.cells != header and _is_object(row, columns.values(), titles)]
    if not rows:
        raise SourceError("It has no rows below its header.")
    mark = _decimal_mark(rows, list(columns.values()))
    cutouts = []
    for number, row in enumerate(rows, 1):
        if any(row.cells[len(header) :]):
            raise SourceError(f"Line {row.line} has more cells than the header. Put cells with a comma in quotes.")
        at = {key: _length(row, column, mark) for key, column in columns.items()}
        facts = {name: _fact(name, row.cells[titles.index(name)]) for name in FACTS if name in titles}
        try:
            box = Region(**{axis: (at["min", axis], at["max", axis]) for role, axis in at if role == "min"})
        except RegionError as error:
            raise SourceError(f"Line {row.line}: {error}") from None
        place = box if box.spans else {axis: at["at", axis] for axis in SPACE if ("at", axis) in at}
        cutouts.append(Cutout(name_for(facts, number), place, facts))
    return cutouts


def _words(title: str) -> list[str]:
    """`Min Z (µm)` and `minZ_um` are both min, z and um."""
    title = unicodedata.normalize("NFKC", re.sub(r"(?<=[a-z])(?=[XYZ])", " ", title)).casefold().replace("μ", "u")
    return re.findall(r"[^\W_]+", re.sub(r"(?<![a-z])([xyz])(min|max)", r"\1 \2", title))


def _meaning(title: str) -> tuple[tuple[str, str], str] | None:
    """The role and axis of a column that holds a position, and its unit."""
    words = _words(title)
    axes, roles = [word for word in words if word in SPACE], [_ROLES[word] for word in words if word in _ROLES]
    rest = [word for word in words if word not in SPACE and word not in _ROLES]
    if len(axes) != 1 or len(roles) > 1 or len(rest) > 1:
        return None
    unit = "".join(rest)
    return ((roles[0] if roles else "at", axes[0]), unit) if roles or not unit or micrometres_per(unit) else None


def _header_and_rows(text: str) -> tuple[list[str], list[_Row]]:
    """The header is the line, and its separator the one, that gives the most columns of positions."""
    lines = io.StringIO(text).readlines()
    found = [
        (sum(_meaning(cell) is not None for cell in cells), -number, separator)
        for number, line in enumerate(lines[:_LINES_ABOVE])
        for separator in ",;\t|"
        for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
    ]
    count, above, separator = max(found, default=(0, 0, ""))
    if not count:
        raise SourceError(f"It has no columns that give a place. {_EXPECTED}")
    reader = csv.reader(lines[-above:], delimiter=separator, skipinitialspace=True)
    header = [cell.strip() for cell in next(reader)]
    rows = []
    for cells in reader:
        if any("\n" in cell and cell.count(separator) >= len(header) - 1 for cell in cells):
            raise SourceError(f"A quote before line {reader.line_num - above} is not closed, and swallows rows.")
        padding = [""] * (len(header) - len(cells))
        rows.append(_Row(reader.line_num - above, [cell.strip() for cell in cells] + padding))
    return header, rows


def _place_columns(header: Sequence[str]) -> dict[tuple[str, str], _Column]:
    """By role and axis."""
    meanings = [(number, title, meaning) for number, title in enumerate(header) if (meaning := _meaning(title))]
    has_boxes = any(role != "at" for *_, ((role, _), _) in meanings)
    columns: dict[tuple[str, str], _Column] = {}
    for number, title, ((role, axis), unit) in meanings:
        if (role != "at") != has_boxes:
            continue
        if (role, axis) in columns:
            raise SourceError(f"The columns {columns[role, axis].title} and {title} say the same. Remove one.")
        if (factor := micrometres_per(unit)) is None:
            raise SourceError(f"The column {title} names no unit of length. End its name in _um or _nm.")
        columns[role, axis] = _Column(number, title, factor)
    # A column that is misspelt must not make a cut-out as long as the volume. Only a plane has no z.
    axes = SPACE if any(key[1] == "z" for *_, (key, _) in meanings) else SPACE[1:]
    for key in ((role, axis) for axis in axes for role in (("min", "max") if has_boxes else ("at",))):
        if key not in columns:
            raise SourceError(f"The column {'_'.join(key).removeprefix('at_')}_um is missing. {_EXPECTED}")
    return columns


def _is_object(row: _Row, columns: Iterable[_Column], titles: Sequence[str]) -> bool:
    """Notes and sums are not. A row whose id lacks its place is, and so gives an error."""
    if "id" in titles and row.cells[titles.index("id")].isdecimal():
        return True
    first, is_filled = next(filter(None, row.cells), ""), [bool(row.cells[column.number]) for column in columns]
    if _SUMMARY.fullmatch(first):
        return False
    return all(is_filled) if first.startswith("#") else any(is_filled)


def _digits(cell: str) -> str:
    return re.sub(r"[\s'’]", "", unicodedata.normalize("NFKC", cell)).replace("\N{MINUS SIGN}", "-")


def _decimal_mark(rows: Sequence[_Row], columns: Sequence[_Column]) -> str:
    """The point or the comma, by the numbers that can be read in only one way."""
    certain: dict[str, str] = {}
    doubtful = ""
    for row in rows:
        for cell in (_digits(row.cells[column.number]) for column in columns):
            marks, where = re.findall(r"[.,]", cell), f"{cell} in line {row.line}"
            if marks and not re.fullmatch(_GROUPED.format(mark=marks[-1]), cell):
                certain.setdefault(marks[-1], where)
            elif "," in marks:
                doubtful = doubtful or where
    if len(certain) > 1:
        raise SourceError(f"It has both {' and '.join(certain.values())}. Use one decimal mark throughout.")
    if doubtful and not certain:
        raise SourceError(f"The comma of {doubtful} may mark decimals or thousands. Write numbers like 1234.5.")
    return next(iter(certain), ".")


def _length(row: _Row, column: _Column, mark: str) -> float:
    cell, other = _digits(row.cells[column.number]), "," if mark == "." else "."
    whole, _, _ = cell.partition(mark)
    if other in whole and re.fullmatch(_GROUPED.format(mark=other), whole) and (mark in cell or column.factor != 1):
        cell = cell.replace(other, "")
    try:
        value = math.nan if other in cell or "_" in cell else float(cell.replace(mark, "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        written = repr(row.cells[column.number]) if cell else "nothing"
        raise SourceError(f"Line {row.line} has {written} as {column.title}. Write a number such as 12{mark}5 there.")
    return convert(value, column.factor)


def _fact(name: str, cell: str) -> str:
    """Without what a spreadsheet does to whole numbers. An id that it has rounded, as in 9.2E+18, is no id."""
    if name in ("name", "class"):
        return cell
    digits = re.sub(r"[.,]0{1,2}$", "", _digits(cell))
    if any(re.fullmatch(_GROUPED.format(mark=mark), digits) for mark in ".,"):
        return re.sub(r"[.,]", "", digits)
    return "" if re.fullmatch(r"[\d.,]+[eE]\+?\d+", digits) else digits if digits.lstrip("-").isdecimal() else cell
