"""A TIFF stack, or a folder of 2D sections, read a plane at a time."""

from __future__ import annotations

import asyncio
import contextlib
import json
import math
import threading
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar
from xml.etree import ElementTree

import numpy as np

from napari_ome_regions.arrays.chunked import ChunkedVoxels
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.errors import OmeRegionsError, SourceError
from napari_ome_regions.formats.display import Channel, Legend, parse_legend
from napari_ome_regions.formats.fields import OWN_KEY, Fields, optional_number
from napari_ome_regions.formats.writing import TIFF_SOFTWARE
from napari_ome_regions.geometry.units import convert, micrometres_per
from napari_ome_regions.storage.address import Address
from napari_ome_regions.storage.chunks.source import Chunk, ChunkSource, Emit, Index, IsUnchanged
from napari_ome_regions.text import format_shape, natural_order

T = TypeVar("T")

_TIFF = (".tif", ".tiff", ".btf", ".tf8")
_PICTURES = (*_TIFF, ".png", ".jpg", ".jpeg", ".bmp")


@dataclass(frozen=True)
class Sections:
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
    name: str = ""
    channels: tuple[Channel, ...] = ()
    legend: Legend | None = None
    """Where these are known to be labels."""
    labels: tuple[Sections, ...] = ()
    """The further images of an OME-TIFF that we wrote."""

    def voxels(self, address: Address) -> Voxels:
        chunk = (1,) * (len(self.shape) - self.plane_ndim) + self.shape[-self.plane_ndim :]
        return ChunkedVoxels(_Planes(self, address, chunk), self.shape, chunk, self.dtype, 0)


class _Planes(ChunkSource):
    """Each plane is a chunk."""

    def __init__(self, sections: Sections, address: Address, chunk: tuple[int, ...]) -> None:
        self._sections, self._chunk = sections, chunk
        self.address, self.token = address, uuid.uuid4().hex
        self.nbytes = math.prod(chunk) * sections.dtype.itemsize
        self.slots = math.ceil(self.nbytes / 2**20)

    @property
    def lane(self) -> Hashable:
        return "sections"

    @property
    def lane_slots(self) -> int:
        return 128

    async def load(self, indexes: Sequence[Index], emit: Emit, vacate: Callable[[], None]) -> None:
        counts = [size // length for size, length in zip(self._sections.shape, self._chunk, strict=True)]

        def read(index: Index) -> None:
            emit(index, self._sections.plane(int(np.ravel_multi_index(index, counts))).reshape(self._chunk))

        for index in indexes:
            await asyncio.to_thread(read, index)

    async def watch(self, indexes: Sequence[Index], cached: Mapping[Index, Chunk]) -> IsUnchanged | None:
        """Compares the size and time of every file, which costs less than decoding planes again."""

        def stamps() -> dict[Path, tuple[int, int]]:
            path = Path(str(self.address))
            files = _pictures_in(path) if path.is_dir() else [path]
            return {file: (file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists()}

        async def is_unchanged() -> bool:
            return await asyncio.to_thread(stamps) == before

        before = await asyncio.to_thread(stamps)
        return is_unchanged


def _pictures_in(folder: Path) -> list[Path]:
    files = [item for item in folder.iterdir() if item.suffix.lower() in _PICTURES and not item.name.startswith(".")]
    return sorted(files, key=lambda item: natural_order(item.name))


def open_sections(path: Path) -> Sections:
    if not path.exists():
        raise SourceError(f"{path} does not exist. Check the path.")
    if not path.is_dir():
        return _guarded(path, lambda: _stack(path))
    files = _pictures_in(path)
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

    with contextlib.ExitStack() as on_failure:
        file, lock = on_failure.enter_context(tifffile.TiffFile(path)), threading.Lock()
        first = _series(path, file, 0, lock)
        further = range(1, len(file.series) if file.is_ome else 1)
        if _is_ours(file):
            first = replace(first, labels=tuple(_series(path, file, number, lock) for number in further))
        return replace(first, left_out=len(further) - len(first.labels), close=on_failure.pop_all().close)


def _is_ours(file: Any) -> bool:
    return bool(file.is_ome and file.pages.first.software == TIFF_SOFTWARE)


def _series(path: Path, file: Any, which: int, lock: threading.Lock) -> Sections:
    series = file.series[which]
    page = series.keyframe
    # Writers that save a plane at a time make each its own series.
    piecewise = len(file.series) > 1 and not file.is_ome
    if piecewise and any((s.shape, s.dtype) != (page.shape, page.dtype) for s in file.series):
        raise SourceError(
            f"{path} holds {len(file.series)} images of different sizes or types. Save one of them alone."
        )
    shape, letters = ((len(file.series), *page.shape), "Z" + page.axes) if piecewise else (series.shape, series.axes)
    letters = letters.lower().replace("s", "c")
    for letter in reversed(letters):  # a plain stack does not name its first axis
        if letter not in "tczyx":
            letters = next((name for name in "zct" if name not in letters), letter).join(letters.rsplit(letter, 1))
    if len(set(letters)) < len(letters) or not set(letters) <= set("tczyx"):
        raise SourceError(f"{path} has the axes {series.axes}, which do not map onto t, c, z, y, x.")

    def plane(number: int) -> Block:
        with lock:
            if piecewise:
                return np.asarray(file.series[number].asarray())
            if series.dataoffset is None:
                return np.asarray(file.asarray(key=number, series=which))
            # ImageJ's stacks above 4 GB describe only their first plane.
            file.filehandle.seek(series.dataoffset + number * page.nbytes)
            return np.asarray(file.filehandle.read_array(file.byteorder + series.dtype.char, page.size)).reshape(
                page.shape
            )

    images = ElementTree.fromstring(file.ome_metadata).findall("{*}Image") if file.is_ome else []
    image = images[which] if which < len(images) else None
    sizes, origin = _geometry(file, image)
    sections = Sections(
        letters, shape, series.dtype, page.ndim, lambda n: _guarded(path, lambda: plane(n)), sizes, origin
    )
    return _as_exported(sections, image, is_first=not which) if image is not None and _is_ours(file) else sections


def _as_exported(sections: Sections, image: ElementTree.Element, *, is_first: bool) -> Sections:
    """With what our own OME-TIFFs say of a series. All but the first are labels."""
    try:
        own = json.loads(image.findtext("{*}Description", ""))
    except ValueError:  # edited in another program
        own = {}
    if not is_first or Fields().get(own, "image-label") is not None:
        sections = replace(sections, legend=parse_legend({OWN_KEY: own}, Fields()))
    if "z" in sections.voxel_size and "z" not in sections.axes:  # tifffile leaves out axes of length 1
        sections = replace(sections, axes=f"z{sections.axes}", shape=(1, *sections.shape))
    names = [channel.get("Name") for channel in image.iterfind("{*}Pixels/{*}Channel")]
    return replace(sections, name=image.get("Name", ""), channels=tuple(map(Channel, names)) if all(names) else ())


def _length(value: object, unit: str) -> float | None:
    number, factor = optional_number(value), micrometres_per(unit.replace("\\u00B5", "µ"))
    return None if number is None or factor is None else convert(number, factor)


def _geometry(file: Any, image: ElementTree.Element | None) -> tuple[dict[str, float], dict[str, float]]:
    """Voxel size and first centre in µm. The inches of a plain TIFF are a printer's, and do not count."""
    sizes: dict[str, float | None] = {}
    origin: dict[str, float | None] = {}
    if image is not None and (pixels := image.find("{*}Pixels")) is not None:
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
