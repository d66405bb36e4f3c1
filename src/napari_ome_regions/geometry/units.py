"""Length and time units from an exact table. pint is not used: to it, `px` is 0.26 mm."""

import contextlib
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

from napari_ome_regions.errors import RegionError

MICROMETRE = "micrometer"

_PREFIXES = {"pico": ("p", -12), "nano": ("n", -9), "micro": ("u", -6), "milli": ("m", -3), "": ("", 0)}


def _spellings(word: str, symbol: str, prefixes: dict[str, tuple[str, int]]) -> dict[str, int]:
    return {name: power for long, (short, power) in prefixes.items() for name in (long + word, short + symbol)}


_LENGTH_PREFIXES = _PREFIXES | {"centi": ("c", -2), "deci": ("d", -1), "kilo": ("k", 3)}
_METRE_POWERS = (
    _spellings("meter", "m", _LENGTH_PREFIXES)
    | _spellings("metre", "m", _LENGTH_PREFIXES)
    | {"micron": -6, "angstrom": -10, "ångström": -10, "ångstrom": -10, "angstroem": -10, "å": -10, "a": -10}
)
_MICROMETRES = {name: Decimal(10) ** (power + 6) for name, power in _METRE_POWERS.items()} | {
    "inch": Decimal(25400),
    "foot": Decimal(304800),
}
_TIMES = {
    name: long + "second" for long, (short, _) in _PREFIXES.items() for name in (long + "second", short + "s")
} | {"sec": "second", "msec": "millisecond", "min": "minute", "minute": "minute"}
_TIMES |= {"h": "hour", "hr": "hour", "hour": "hour", "d": "day", "day": "day"}
_NO_UNIT = frozenset({"", "pixel", "px", "voxel", "none", "unknown", "index", "unit", "arbitrary"})


def _forms(unit: str) -> tuple[str, str]:
    name = unicodedata.normalize("NFKC", unit).strip(" \t\n.").casefold().replace("μ", "u")
    return name, name.removesuffix("s") if len(name) > 3 else name


def micrometres_per(unit: str) -> Decimal | None:
    """How many µm one `unit` is, or None if it is not a length."""
    return next((_MICROMETRES[name] for name in _forms(unit) if name in _MICROMETRES), None)


def time_unit(unit: str) -> str | None:
    """The OME spelling of a time unit, or None if it is not one."""
    return next((_TIMES[name] for name in _forms(unit) if name in _TIMES), None)


def means_no_unit(unit: str) -> bool:
    return not _NO_UNIT.isdisjoint(_forms(unit))


def convert(value: float, factor: Decimal | int) -> float:
    """Multiply in decimal, so that 5.24 nm is 0.00524 µm and not 0.005240000000000001."""
    return float(Decimal(repr(float(value))) * factor)


def parse_voxel_size(text: str) -> list[float]:
    """`0.008`, `0.04, 0.004, 0.004` or `40x4x4 nm`, in µm."""
    match = re.fullmatch(r"(.*[\d.])\s*([^\d.]*)", text.strip())
    with contextlib.suppress(ValueError):
        if match and (factor := micrometres_per(match[2] or "um")):
            return [convert(float(part), factor) for part in re.split(r"[,x×:\s]+", match[1])]
    raise RegionError(f"{text!r} is not a voxel size. Write it like 0.04,0.004,0.004 (z, y, x in µm) or 8nm.")


def format_lengths(lengths: Sequence[float], known: bool = True) -> str:
    """`format_lengths((0.01048, 0.008, 0.008))` is `'10.48 × 8 × 8 nm'`; without a unit they are pixels."""
    sizes = [abs(length) for length in lengths]
    factor, unit = (1, "px") if not known else (1000, "nm") if max(sizes, default=0) < 1 else (1, "µm")
    return " × ".join(f"{size * factor:.5g}" for size in sizes) + f" {unit}"
