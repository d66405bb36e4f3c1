"""A TIFF stack, or a folder of 2D sections, read a plane at a time."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from xml.etree import ElementTree

import numpy as np

from napari_ome_regions.arrays.picks import Block, Selection
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import ArrayVoxels, Voxels
from napari_ome_regions.errors import OmeRegionsError, SourceError
from napari_ome_regions.formats.fields import optional_number
from napari_ome_regions.geometry.units import convert, micrometres_per
from napari_ome_regions.text import format_shape, natural_order

T = TypeVar("T")

_TIFF = (".tif", ".tiff", ".btf", ".tf8")
_PICTURES = (*_TIFF, ".png", ".jpg", ".jpeg", ".bmp")


@dataclass
class Sections(Voxels):
    """`plane(n)` is plane number `n` of all but the last `plane_ndim` axes."""

    axes: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    plane_ndim: int
    plane: Callable[[int], Block]
    voxel_size: dict[str, float] = field(default_factory=dict)
    origin: dict[str, float] = field(default_factory=dict)
    close: Callable[[], None] = lambda: None
    left_out: int = 0
    """Further images in the same OME-TIFF."""

    def read(self, selection: Selection, options: ReadOptions) -> Block:
        outer, inner = selection[: -self.plane_ndim], selection[-self.plane_ndim :]
        out = np.empty([len(pick) for pick in selection], self.dtype)
        for at in np.ndindex(*out.shape[: len(outer)]):
            number = np.ravel_multi_index(
                [0, *(pick[i] for pick, i in zip(outer, at, strict=True))], (1, *self.shape[: len(outer)])
            )
            out[at] = ArrayVoxels(self.plane(int(number))).read(inner, options)
        return out


def open_sections(path: Path) -> Sections:
    if not path.exists():
        raise SourceError(f"{path} does not exist. Check the path.")
    if not path.is_dir():
        return _guarded(path, lambda: _stack(path))
    files = [item for item in path.iterdir() if item.suffix.lower() in _PICTURES and not item.name.startswith(".")]
    files.sort(key=lambda item: natural_order(item.name))
    if not files:
        raise SourceError(f"{path} holds no sections ({', '.join(_PICTURES)}).")
    if len(kinds := {item.suffix.lower()[:3] for item in files}) > 1:
        raise SourceError(f"{path} mixes {len(kinds)} kinds of image file, so it is unclear which are the sections.")

    def section(number: int) -> tuple[Sections, Block]:
        stack = _stack(files[number])
        try:
            if math.prod(stack.shape[: -stack.plane_ndim]) > 1:
                raise SourceError(f"{files[number]} is a stack, not one section. Convert it on its own.")
            return stack, stack.plane(0)
        finally:
            stack.close()

    first, sample = _guarded(files[0], lambda: section(0))

    def plane(number: int) -> Block:
        block = _guarded(files[number], lambda: section(number))[1]
        if (block.shape, block.dtype) != (sample.shape, sample.dtype):
            raise SourceError(
                f"{files[number]} is {format_shape(block.shape)} {block.dtype}, but {files[0].name} is "
                f"{format_shape(sample.shape)} {sample.dtype}. All sections must be alike."
            )
        return block

    axes = "z" + first.axes[-sample.ndim :]
    return Sections(axes, (len(files), *sample.shape), sample.dtype, sample.ndim, plane, first.voxel_size)


def _guarded(path: Path, read: Callable[[], T]) -> T:
    try:
        return read()
    except OmeRegionsError:
        raise
    except Exception as error:  # tifffile, Pillow and their codecs each have their own error types
        raise SourceError(f"{path} cannot be read as an image: {error}") from None


def _stack(path: Path) -> Sections:
    if path.suffix.lower() in set(_PICTURES) - set(_TIFF):
        from PIL import Image

        with Image.open(path) as picture:  # a palette image stays as its indexes, which are the ids
            block = np.asarray(picture)
        return Sections("yxc"[: block.ndim], block.shape, block.dtype, block.ndim, lambda _: block)
    import tifffile

    file = tifffile.TiffFile(path)
    series, lock = file.series[0], threading.Lock()
    page = series.keyframe
    # Writers that save a plane at a time make each its own series.
    piecewise = len(file.series) > 1 and all((s.shape, s.dtype) == (page.shape, page.dtype) for s in file.series)
    if len(file.series) > 1 and not piecewise and not file.is_ome:
        file.close()
        raise SourceError(
            f"{path} holds {len(file.series)} images of different sizes or types. Save one of them alone."
        )
    shape, letters = (
        ((len(file.series), *page.shape), "Z" + page.axes)
        if piecewise and not file.is_ome
        else (series.shape, series.axes)
    )
    letters = letters.lower().replace("s", "c")
    for letter in reversed(letters):  # a plain stack does not name its first axis
        if letter not in "tczyx":
            letters = next((name for name in "zct" if name not in letters), letter).join(letters.rsplit(letter, 1))
    if len(set(letters)) < len(letters) or not set(letters) <= set("tczyx"):
        file.close()
        raise SourceError(f"{path} has the axes {series.axes}, which do not map onto t, c, z, y, x.")

    def plane(number: int) -> Block:
        with lock:
            if shape != series.shape:
                return np.asarray(file.series[number].asarray())
            if series.dataoffset is None:
                return np.asarray(file.asarray(key=number, series=0))
            # ImageJ's stacks above 4 GB describe only their first plane.
            file.filehandle.seek(series.dataoffset + number * page.nbytes)
            return np.asarray(file.filehandle.read_array(file.byteorder + series.dtype.char, page.size)).reshape(
                page.shape
            )

    sizes, origin = _geometry(file)
    return Sections(
        letters,
        shape,
        series.dtype,
        page.ndim,
        lambda n: _guarded(path, lambda: plane(n)),
        sizes,
        origin,
        file.close,
        (len(file.series) - 1) * file.is_ome,
    )


def _length(value: object, unit: str) -> float | None:
    number, factor = optional_number(value), micrometres_per(unit.replace("\\u00B5", "µ"))
    return None if number is None or factor is None else convert(number, factor)


def _geometry(file: Any) -> tuple[dict[str, float], dict[str, float]]:
    """Voxel size and first centre in µm. The inches of a plain TIFF are a printer's, and do not count."""
    sizes: dict[str, float | None] = {}
    origin: dict[str, float | None] = {}
    if file.is_ome and (pixels := ElementTree.fromstring(file.ome_metadata).find("{*}Image/{*}Pixels")) is not None:
        plane = next((item.attrib for item in pixels.iterfind("{*}Plane")), {})
        for axis in "zyx":
            size, at = f"PhysicalSize{axis.upper()}", f"Position{axis.upper()}"
            sizes[axis] = _length(pixels.get(size), pixels.get(f"{size}Unit", "µm"))
            origin[axis] = _length(plane.get(at), plane.get(f"{at}Unit", ""))
    else:
        imagej, page = file.imagej_metadata or {}, file.pages.first
        unit = str(imagej.get("unit") or {3: "cm", 4: "mm", 5: "um"}.get(page.resolutionunit, ""))
        if "XResolution" in page.tags and all(page.resolution):
            sizes = {
                "x": _length(1 / page.resolution[0], unit),
                "y": _length(1 / page.resolution[1], imagej.get("yunit", unit)),
            }
        sizes["z"] = _length(imagej.get("spacing"), imagej.get("zunit", unit))
    return {axis: size for axis, size in sizes.items() if size}, {axis: at for axis, at in origin.items() if at}
