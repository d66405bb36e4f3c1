"""An MRC header, as MRC2014 and IMOD define it."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_ome_regions.formats.calibration import Calibration, micrometres

HEADER_BYTES = 1024

_IMOD_STAMP, _IMOD_STAMP_AT = 1146047817, 152
_SIGNED_BYTES, _ORIGIN_AS_IN_MRC2014, _PACKED_NIBBLES = 1, 4, 16
_RGB = 16
_UNSUPPORTED = {3: "complex values", 4: "complex values", 101: "4-bit values"}
_MODES = (0, 1, 2, 6, 12, _RGB, *_UNSUPPORTED)


@dataclass(frozen=True)
class MrcHeader:
    axes: str
    """Of the sections, rows and columns, after a t for a stack of volumes and before a c for colours."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int
    calibration: Calibration


def parse_header(data: bytes) -> MrcHeader:
    """Raises ValueError. Old files have no `MAP ` and many a wrong machine stamp, so the numbers have to tell."""
    from mrcfile.dtypes import HEADER_DTYPE

    if len(data) < HEADER_BYTES:
        raise ValueError("it is truncated within its header")
    readings = [(order, np.frombuffer(data, HEADER_DTYPE.newbyteorder(order), 1)[0]) for order in ("<", ">")]
    plausible = [(o, h) for o, h in readings if h["mode"] in _MODES and min(_lengths(h)) > 0 and h["nsymbt"] >= 0]
    if not plausible:
        raise ValueError("it has no MRC header")
    order, header = min(plausible, key=lambda item: math.prod(_lengths(item[1])))
    stamp, flags = struct.unpack_from(f"{order}2i", data, _IMOD_STAMP_AT)
    imod_flags = flags if stamp == _IMOD_STAMP else None
    if any(angle and not abs(angle - 90) < 0.01 for angle in header["cellb"].tolist()):
        raise ValueError("its axes are not at right angles, which is not supported")
    numbers = [abs(int(header[key])) for key in ("maps", "mapr", "mapc")]
    axes = "".join("xyz"[n - 1] for n in numbers) if sorted(numbers) == [1, 2, 3] else "zyx"
    shape, calibration = _lengths(header), _calibration(header, axes, imod_flags)
    depth = int(header["mz"])
    if 401 <= header["ispg"] <= 630 and 0 < depth < shape[0] and not shape[0] % depth:
        axes, shape = f"t{axes}", (shape[0] // depth, depth, *shape[1:])
    if header["mode"] == _RGB:
        axes, shape = f"{axes}c", (*shape, 3)
    dtype = _dtype(header, imod_flags).newbyteorder("<" if order == "<" else ">")
    return MrcHeader(axes, shape, dtype, HEADER_BYTES + int(header["nsymbt"]), calibration)


def _lengths(header: Any) -> tuple[int, ...]:
    return int(header["nz"]), int(header["ny"]), int(header["nx"])


def _dtype(header: Any, imod_flags: int | None) -> np.dtype[Any]:
    """Bytes are signed in MRC2014, but were not in IMOD, nor in what copied it."""
    from mrcfile.utils import dtype_from_mode

    mode = int(header["mode"])
    if mode == 0 and (imod_flags or 0) & _PACKED_NIBBLES:
        mode = 101
    if mode in _UNSUPPORTED:
        raise ValueError(f"it holds {_UNSUPPORTED[mode]}, which are not supported")
    exceeds_signed = header["dmin"] >= 0 and header["dmax"] > 127
    is_unsigned = exceeds_signed if imod_flags is None else not imod_flags & _SIGNED_BYTES
    return np.dtype(np.uint8 if mode == _RGB or (mode == 0 and is_unsigned) else dtype_from_mode(mode))


def _calibration(header: Any, axes: str, imod_flags: int | None) -> Calibration:
    """Lengths are 32-bit floats in Å. Writers that know no size put 0 or 1 Å."""

    def length(value: float) -> float | None:
        return micrometres(f"{value:.7g}", "angstrom")

    counts = {axis: int(header[f"m{axis}"]) for axis in "zyx"}
    sizes = {axis: length(float(header["cella"][axis]) / count) for axis, count in counts.items() if count > 0}
    if sizes.get("x") == sizes.get("y") == length(1):
        return Calibration()
    sign = -1 if imod_flags is not None and not imod_flags & _ORIGIN_AS_IN_MRC2014 else 1
    origin = {axis: length(sign * float(header["origin"][axis])) for axis in "zyx"}
    if not any(origin.values()):
        starts = (int(header[key]) for key in ("nzstart", "nystart", "nxstart"))
        origin = {axis: start * (sizes.get(axis) or 0) for axis, start in zip(axes, starts, strict=True)}
    return Calibration.of(sizes, origin)
