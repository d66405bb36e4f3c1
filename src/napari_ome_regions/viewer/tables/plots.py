"""A histogram or a scatter plot of columns. It is drawn without Qt, so on any thread."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.errors import TargetError
from napari_ome_regions.export.target import check_target, source_paths, staged
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.viewer.tables.columns import Column
from napari_ome_regions.viewer.tables.rows import Limits

FORMATS = ("png", "svg", "pdf")

_MOST_DOTS = 20_000
"""More are counted in cells, which is quicker and shows where most lie."""
_CELLS = 160
_ALL, _SELECTED = "#3f8fd2", "#ff8c1a"
_drawing = threading.Lock()
"""matplotlib shares its fonts and its parser between figures."""


@dataclass(frozen=True)
class Picture:
    pixels: NDArray[np.uint8]
    """Red, green, blue and alpha, from the top."""
    to_data: Any

    def limits(self, corner: tuple[float, float], opposite: tuple[float, float]) -> list[Limits]:
        """Along x and y, of a rectangle in pixels."""
        points = self.to_data.transform([(x, len(self.pixels) - y) for x, y in (corner, opposite)])
        return [(float(min(ends)), float(max(ends))) for ends in points.T]


@dataclass(frozen=True, eq=False)
class Plot:
    x: Column
    y: Column | None
    """None for a histogram."""
    passes: NDArray[np.bool_]
    is_selected: NDArray[np.bool_]
    log_x: bool = False
    log_y: bool = False
    counted: str = "objects"

    def picture(self, width: int, height: int, dpi: float, ink: str, paper: str) -> Picture:
        with _drawing:
            figure = self.figure((width / dpi, height / dpi), dpi, ink, paper)
            figure.canvas.draw()
            return Picture(np.array(figure.canvas.buffer_rgba()), figure.axes[0].transData.inverted().frozen())

    def save(self, target: Path, read: Sequence[Pyramid], *, overwrite: bool) -> Path:
        """In black on white, in the format that the name ends in."""
        if (format := target.suffix.lower().lstrip(".")) not in FORMATS:
            raise TargetError(f"{target} names no format for a plot. End it in .png, .svg or .pdf.")
        allowed = functools.partial(check_target, target, source_paths(read), Path.is_file, overwrite=overwrite)
        path = allowed()
        with _drawing, staged(path, allowed, finish=lambda new: None) as new:
            self.figure((4.5, 3.4), 300, "black", "white").savefig(new, format=format, dpi=300, facecolor="white")
        return path

    def figure(self, inches: tuple[float, float], dpi: float, ink: str, paper: str) -> Any:
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        figure = Figure(inches, dpi, facecolor=paper, layout="constrained")
        FigureCanvasAgg(figure)
        axes = figure.add_subplot(facecolor=paper)
        x = _Axis(self.x, self.log_x)
        y = _Axis(self.y, self.log_y) if self.y else None
        kept = self.passes & x.is_plotted & (y.is_plotted if y else True)
        if not kept.any():
            axes.set(xticks=[], yticks=[])
        else:
            axes.set(
                xscale="log" if x.is_log else "linear", yscale="log" if (y.is_log if y else self.log_y) else "linear"
            )
            if y:
                self._scatter(axes, x, y, kept, ink)
                y.set_ticks(axes.yaxis, 0)
            else:
                self._histogram(axes, x, kept)
            x.set_ticks(axes.xaxis, 60)
        text: dict[str, Any] = {"color": ink, "fontsize": 9, "parse_math": False}
        axes.set_xlabel(self.x.title, **text)
        axes.set_ylabel(self.y.title if self.y else self.counted, **text)
        title = f"n = {np.count_nonzero(kept):,}"
        if lacking := np.count_nonzero(self.passes & ~kept):
            title += f"; {lacking:,} more have no value{' above 0' if x.is_log or (y and y.is_log) else ''}"
        axes.set_title(title, loc="right", **text)
        axes.tick_params(which="both", colors=ink, labelsize=8)
        axes.spines[:].set_color(ink)
        axes.spines[["top", "right"]].set_visible(False)
        return figure

    def _histogram(self, axes: Any, x: _Axis, kept: NDArray[np.bool_]) -> None:
        edges = x.edges(kept, int(np.clip(1.5 * np.sqrt(np.count_nonzero(kept)), 8, 60)))
        for rows, colour in ((kept, _ALL), (kept & self.is_selected, _SELECTED)):
            if rows.any():
                counts = np.bincount(x.cells(rows, edges), minlength=len(edges) - 1)
                axes.stairs(counts, edges, fill=True, color=colour)
        if not self.log_y:
            axes.yaxis.get_major_locator().set_params(integer=True)

    def _scatter(self, axes: Any, x: _Axis, y: _Axis, kept: NDArray[np.bool_], ink: str) -> None:
        from matplotlib.colors import ListedColormap, LogNorm

        for rows, colour in ((kept, _ALL), (kept & self.is_selected, _SELECTED)):
            if (count := np.count_nonzero(rows)) <= _MOST_DOTS:
                axes.plot(x.numbers[rows], y.numbers[rows], "o", color=colour, ms=4.5 if count < 500 else 2, mew=0)
                continue
            across, up = x.edges(kept, _CELLS), y.edges(kept, _CELLS)
            shape = len(up) - 1, len(across) - 1
            counts = np.bincount(y.cells(rows, up) * shape[1] + x.cells(rows, across), minlength=shape[0] * shape[1])
            colours = "viridis" if colour == _ALL else ListedColormap([colour])
            cells = np.ma.masked_equal(counts.reshape(shape), 0)
            mesh = axes.pcolormesh(
                across, up, cells, cmap=colours, norm=LogNorm(1, max(10, counts.max())), rasterized=True
            )
            if colour == _ALL:
                bar = axes.figure.colorbar(mesh, aspect=30)
                bar.set_label(f"{self.counted} per cell", color=ink, fontsize=8)
                bar.ax.tick_params(which="both", colors=ink, labelsize=7)


class _Axis:
    def __init__(self, column: Column, is_log: bool) -> None:
        self._column, self.is_log = column, is_log and not column.texts
        self.numbers = np.asarray(column.numbers, float)
        self.is_plotted = np.isfinite(self.numbers) & (self.numbers > 0 if self.is_log else True)

    def edges(self, rows: NDArray[np.bool_], count: int) -> NDArray[np.float64]:
        """Of about `count` even bins. For whole numbers, each holds equally many of them."""
        numbers = self.numbers[rows]
        low, high = numbers.min(), numbers.max()
        if self._column.numbers.dtype.kind != "f" and not self.is_log and max(-low, high) < 2**40:
            width = 1 if self._column.texts else np.ceil((high - low + 1) / count)
            return np.arange(low - 0.5, high + width, width)
        if high - low <= 1e-9 * abs(high):
            low, high = low - (abs(low) or 1) / 20, high + (abs(high) or 1) / 20
        return np.geomspace(low, high, count + 1) if self.is_log else np.linspace(low, high, count + 1)

    def cells(self, rows: NDArray[np.bool_], edges: NDArray[np.float64]) -> NDArray[np.intp]:
        numbers, (low, high) = (np.log(item) if self.is_log else item for item in (self.numbers[rows], edges[[0, -1]]))
        count = len(edges) - 1
        return np.asarray(np.clip(((numbers - low) * (count / (high - low))).astype(np.intp), 0, count - 1))

    def set_ticks(self, axis: Any, rotation: float) -> None:
        if texts := self._column.texts:
            axis.set_ticks(range(len(texts)), texts, rotation=rotation if len(texts) > 3 else 0, parse_math=False)
