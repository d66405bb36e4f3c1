"""What an image file says of its voxels' size and place, where it may say nothing of some axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from napari_ome_regions.formats.fields import Fields, optional_number
from napari_ome_regions.formats.geometry import Anchor, PyramidGeometry, Shape, StoredAxis, make_geometry
from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.geometry.units import convert, micrometres_per


@dataclass(frozen=True)
class Calibration:
    sizes: Mapping[str, float] = field(default_factory=dict)
    """In µm, and along t in `time_unit`."""
    origin: Mapping[str, float] = field(default_factory=dict)
    """The centre of the first voxel, in µm."""
    time_unit: str | None = None

    @classmethod
    def of(
        cls, sizes: Mapping[str, float | None], origin: Mapping[str, float | None], time_unit: str | None = None
    ) -> Calibration:
        """Without what is unknown or 0. A place counts only along an axis that has a size."""
        known = {axis: abs(size) for axis, size in sizes.items() if size}
        return cls(known, {axis: at for axis, at in origin.items() if at and axis in known}, time_unit)

    def geometry(self, axes: str, shapes: Sequence[Shape], fields: Fields) -> PyramidGeometry:
        """A space axis without a size has no unit, and is drawn with the voxels of x."""
        units = {axis: self.time_unit if axis == "t" else "um" for axis in self.sizes}
        scale = [self.sizes.get(axis, self.sizes.get("x", 1.0) if axis in SPACE else 1.0) for axis in axes]
        first = (scale, [self.origin.get(axis, 0.0) for axis in axes])
        stored = [StoredAxis(axis, unit=units.get(axis)) for axis in axes]
        anchor: Anchor = "centre" if "x" in self.sizes else "missing"
        return make_geometry(stored, shapes, [first, *[None] * (len(shapes) - 1)], fields, anchor)


def micrometres(value: object, unit: object) -> float | None:
    """None unless `value` is a number and `unit` a length."""
    number, factor = optional_number(value), micrometres_per(str(unit))
    return None if number is None or factor is None else convert(number, factor)
