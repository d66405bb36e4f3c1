"""Making a figure, and writing it as a PNG."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image, PngImagePlugin

from napari_ome_regions.arrays.jobs import Job
from napari_ome_regions.errors import TargetError
from napari_ome_regions.export.save import Saved
from napari_ome_regions.export.target import check_target, source_paths, staged
from napari_ome_regions.viewer.figures.drawing import Drawing
from napari_ome_regions.viewer.figures.plan import FigurePlan
from napari_ome_regions.viewer.figures.scale_bar import draw_scale_bar, scale_bar
from napari_ome_regions.viewer.with_meshes import is_meshing, wait_for_meshes

_READING, _DRAWING = 0.6, 0.3
"""Shares of the progress bar. Writing has the rest."""
_PNG = b"\x89PNG\r\n\x1a\n"


def save_figure(
    viewer: Any,
    target: str | os.PathLike[str],
    width: int = 2400,
    height: int | None = None,
    *,
    overwrite: bool = False,
) -> Saved:
    """Save the view as a PNG with a scale bar, from the level that `width` pixels need.

    It is as wide a view as the canvas has, and without `height` of the same shape.
    """
    if is_meshing(viewer):
        wait_for_meshes(viewer)
    return make_figure(FigurePlan.of(viewer, width, height), target, Job(), lambda step: step(), overwrite=overwrite)


def make_figure(
    plan: FigurePlan,
    target: str | os.PathLike[str],
    job: Job,
    on_gui: Callable[[Callable[[], Any]], Any],
    *,
    overwrite: bool,
) -> Saved:
    """On any thread. `on_gui` calls a function on the GUI thread, and returns its result."""
    allowed = functools.partial(_check_figure_target, target, source_paths(plan.pyramids), overwrite=overwrite)
    path = allowed()
    plan = plan.sharpened(job.cancel)
    blocks, notices = plan.read(job, _READING)
    drawing = on_gui(lambda: Drawing(plan, blocks))
    steps, done = drawing.steps(), 0.0
    try:
        while (share := on_gui(lambda: next(steps, None))) is not None:
            job.advance((share - done) * _DRAWING)
            done = share
            job.cancel.check()
    finally:
        on_gui(steps.close)
    bar = scale_bar(plan.pixel_size, plan.width, has_units=plan.has_units)
    on_gui(lambda: draw_scale_bar(drawing.picture, bar))
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Pixel size", f"{plan.pixel_size:.10g} {'um' if plan.has_units else 'px'}")
    with staged(path, allowed, finish=lambda _: job.cancel.check()) as new:
        Image.fromarray(drawing.picture).save(new, "PNG", pnginfo=notes, compress_level=3)
    if plan.ndisplay == 3 and plan.camera["perspective"]:
        notices.append("In perspective, the scale bar holds only at the depth of the middle of the view.")
    return Saved(path, tuple(notices))


def _check_figure_target(target: str | os.PathLike[str], sources: list[Path], *, overwrite: bool) -> Path:
    path = Path(target).expanduser()
    if os.path.exists(path) and not _is_png(path):
        raise TargetError(f"{path} exists and is not a PNG, so it is never replaced. Choose another name.")
    return check_target(target, sources, Path.is_file, overwrite=overwrite)


def _is_png(path: Path) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(len(_PNG)) == _PNG
