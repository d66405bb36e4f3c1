"""A TIFF, a single picture or an MRC file."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import ClassVar

from napari_ome_regions.catalog.drivers.driver import LocalFileDriver
from napari_ome_regions.catalog.files import pictures, tiff
from napari_ome_regions.catalog.files.pyramids import stack_pyramid
from napari_ome_regions.catalog.files.sections import open_images
from napari_ome_regions.catalog.files.stack import PlaneForm, RawPlane, Stack
from napari_ome_regions.findings import Finding
from napari_ome_regions.formats import mrc
from napari_ome_regions.formats.tiff.pages import MAX_PLANES
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.chunks.local_files import LocalFile


class Tiff(LocalFileDriver):
    """The file itself is its first image. An OME-TIFF's others are `image2`, ..., and our labels `labels/NAME`."""

    format_name, format, takes_drops = "TIFF", "tiff", False
    suffixes: ClassVar[tuple[str, ...]] = tiff.SUFFIXES

    def look(self, file: LocalFile) -> tuple[Pyramid | None, list[str]]:
        first, *others = open_images(file)
        stacks = {"": first}
        for number, stack in enumerate(others, 2):
            name = re.sub(r"[/\\:\0]|^\.+", "_", stack.name) or "labels"
            path = f"image{number}" if stack.legend is None else f"labels/{name}"
            stacks[f"{path} {number}" if path in stacks else path] = stack
        folder = f"{self.inner}/" if self.inner else ""
        below = (path.removeprefix(folder).partition("/")[0] for path in stacks if path and path.startswith(folder))
        pyramid = stack_pyramid(stacks[self.inner], self.name, self.source, self.file) if self.inner in stacks else None
        return pyramid, list(dict.fromkeys(below))


class Picture(Tiff):
    format_name, format, suffixes = "a picture", "picture", pictures.SUFFIXES


class Mrc(LocalFileDriver):
    format_name, format, suffixes = "MRC", "mrc", (".mrc", ".rec", ".st", ".mrcs", ".ali")

    def look(self, file: LocalFile) -> tuple[Pyramid | None, list[str]]:
        if self.inner:
            return None, []
        with file.open() as stream:
            header = mrc.parse_header(stream.read(mrc.HEADER_BYTES))
            file.must_reach(header.offset + math.prod(header.shape) * header.dtype.itemsize)
            outer = len(header.axes.removesuffix("c")) - 2
            counts, shape = header.shape[:outer], header.shape[outer:]
            if math.prod(counts) > MAX_PLANES:
                raise ValueError(f"it has more than {MAX_PLANES} sections")
        form = PlaneForm(header.axes[outer:], shape, header.dtype, 0, (1, shape[1]), is_colour=len(shape) == 3)
        planes = [RawPlane(file, header.offset + n * form.nbytes, form) for n in range(math.prod(counts))]
        stack = Stack(header.axes[:outer], counts, form, planes, header.calibration)
        if file.name.lower().endswith((".st", ".mrcs", ".ali")):
            message = "This may be a series of tilts or particles, whose z is then no depth."
            stack = replace(stack, findings=(Finding("image-stack", file.path, message),))
        return stack_pyramid(stack, self.name, self.source, self.file), []
