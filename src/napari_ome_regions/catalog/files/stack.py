"""An image that is stored as planes, and reading it in bands of rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.findings import Finding
from napari_ome_regions.formats.calibration import Calibration
from napari_ome_regions.formats.display import Channel, Legend
from napari_ome_regions.formats.palettes import Palette
from napari_ome_regions.storage.chunks.local_files import BadFileError, LocalFile
from napari_ome_regions.storage.chunks.source import ABSENT, Chunk, Index
from napari_ome_regions.text import format_shape

_BAND_BYTES = 2**20


@dataclass(frozen=True)
class PlaneForm:
    """How a plane is stored, and what its values mean."""

    axes: str
    shape: tuple[int, ...]
    stored: np.dtype[Any]
    rows_at: int
    """Which of the axes is that of the rows. The columns follow it."""
    piece: tuple[int, int]
    """The fewest rows and columns that can be read by themselves."""
    is_colour: bool = False
    is_inverted: bool = False
    is_shifted: bool = False
    """Whether signed values are stored plus 32768."""
    palette: Palette | None = None
    """Only one that is more than a ramp."""

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.is_shifted or self.stored.kind == "b":
            return np.dtype(np.int16 if self.is_shifted else np.uint8)
        return self.stored.newbyteorder("=")

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.stored.itemsize

    @property
    def has_greys(self) -> bool:
        return self.palette is not None and self.palette.meaning == "greys"

    def describe(self) -> str:
        return f"{format_shape(self.shape)} {self.dtype}{', inverted' if self.is_inverted else ''}"

    def box(self, rows: int, columns: int) -> tuple[int, ...]:
        """The shape of a part of it."""
        return (*self.shape[: self.rows_at], rows, columns, *self.shape[self.rows_at + 2 :])

    @property
    def chunk(self) -> tuple[int, ...]:
        """Whole pieces, about a megabyte of them."""
        height, width = self.shape[self.rows_at : self.rows_at + 2]
        rows, columns = self.piece
        while 2 * math.prod(self.box(rows, columns)) * self.stored.itemsize <= _BAND_BYTES and rows < height:
            if columns < min(rows, width):
                columns *= 2
            else:
                rows *= 2
        return self.box(min(rows, height), min(columns, width))


class Plane(Protocol):
    @property
    def file(self) -> LocalFile: ...
    def read(self, rows: range, columns: range) -> tuple[Block, PlaneForm]:
        """The stored values, and the form that they turned out to have."""


@dataclass(frozen=True, slots=True)
class RawPlane:
    """Uncompressed rows, one after another. Not mapped into memory, where a failing drive would end the process."""

    file: LocalFile
    offset: int
    form: PlaneForm

    def read(self, rows: range, columns: range) -> tuple[Block, PlaneForm]:
        form = self.form
        height, width = form.shape[form.rows_at : form.rows_at + 2]
        rows = rows[: max(0, height - rows.start)]
        self.file.must_reach(self.offset + form.nbytes)
        block = np.empty(form.box(len(rows), width), form.stored)
        row_bytes = math.prod(form.shape[form.rows_at + 1 :]) * form.stored.itemsize
        with self.file.open() as stream:
            for number, layer in enumerate(block.reshape(math.prod(form.shape[: form.rows_at]), -1)):
                stream.seek(self.offset + (number * height + rows.start) * row_bytes)
                if stream.readinto(layer.view(np.uint8)) != layer.nbytes:  # type: ignore[attr-defined]
                    raise ValueError("it is truncated")
        return cut(block, form, range(len(rows)), columns), form


def cut(block: Block, form: PlaneForm, rows: range, columns: range) -> Block:
    """A copy where it is only a part, which would otherwise keep all of `block` in the cache."""
    part = block[(slice(None),) * form.rows_at + (slice(rows.start, rows.stop), slice(columns.start, columns.stop))]
    return block if part.shape == block.shape else part.copy()


@dataclass(frozen=True)
class Stack:
    """Planes along `outer` axes, in C order. It is the `ChunkReader` of its voxels."""

    outer: str
    counts: tuple[int, ...]
    form: PlaneForm
    planes: Sequence[Plane | None]
    """None is a gap that the user has asked to keep."""
    calibration: Calibration = field(default_factory=Calibration)
    findings: tuple[Finding, ...] = ()
    name: str = ""
    channels: tuple[Channel, ...] = ()
    legend: Legend | None = None
    """Where these are known to be labels."""
    coarser: tuple[Stack, ...] = ()
    as_indexes: bool = False
    """Whether to leave out looking values up in a palette of greys."""

    @property
    def axes(self) -> str:
        return self.outer + self.form.axes

    @property
    def shape(self) -> Index:
        return self.counts + self.form.shape

    @property
    def chunks(self) -> Index:
        return (1,) * len(self.counts) + self.form.chunk

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.form.dtype

    @property
    def files(self) -> list[LocalFile]:
        return list(dict.fromkeys(plane.file for plane in self.planes if plane))

    def read(self, indexes: Sequence[Index]) -> Iterator[Chunk]:
        at, chunks, shape = len(self.counts) + self.form.rows_at, self.chunks, self.shape
        for index in indexes:
            number = 0
            for position, count in zip(index, self.counts, strict=False):
                number = number * count + position
            if (plane := self.planes[number]) is None:
                yield ABSENT
                continue
            rows, columns = (range(shape[i])[index[i] * chunks[i] :][: chunks[i]] for i in (at, at + 1))
            block, form = plane.read(rows, columns)
            self.check_alike(plane.file, form)
            yield self._values(block, form)[(None,) * len(self.counts)]

    def check_alike(self, file: LocalFile, form: PlaneForm) -> None:
        own = self.form
        if (form.shape, form.dtype, form.is_inverted) != (own.shape, own.dtype, own.is_inverted):
            raise BadFileError(
                f"{file.path} is {form.describe()}, but the first section is {own.describe()}. "
                "All sections must be alike."
            )
        used = [item.palette for item in (own, form) if self.as_indexes or not item.has_greys]
        if any(used) and not (own.palette and form.palette and own.palette.agrees_with(form.palette)):
            raise BadFileError(
                f"{file.path} has another palette than the first section, so equal values mean different things. "
                "Save the sections as grey or RGB."
            )

    def _values(self, block: Block, form: PlaneForm) -> Block:
        if form.is_shifted:
            return (block ^ np.uint16(0x8000)).view(np.int16)
        if form.palette and form.has_greys and not self.as_indexes:
            block = form.palette.table[:, 0].take(block, mode="clip")
        return block.astype(form.dtype, copy=False)
