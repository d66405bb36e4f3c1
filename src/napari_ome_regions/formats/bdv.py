"""BigDataViewer's XML: the unit of each view, and where it lies. Its voxels are beside it, in N5 or HDF5."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from napari_ome_regions.formats.fields import Fields, optional_integer, optional_number, shown
from napari_ome_regions.formats.geometry import PyramidGeometry, Shape, StoredAxis
from napari_ome_regions.formats.matrices import decompose
from napari_ome_regions.formats.transforms import Transform, UnusableTransformError
from napari_ome_regions.formats.xml import parse_xml
from napari_ome_regions.geometry.grid import centre_from_edge

MAX_TRANSFORMS = 1000


@dataclass(frozen=True)
class Setup:
    """One tile, channel or angle."""

    name: str | None = None
    unit: str | None = None
    size: tuple[float, ...] = (1.0, 1.0, 1.0)
    """Of a voxel, along z, y and x."""


@dataclass(frozen=True)
class Project:
    container: str = ""
    """The name of the N5 folder or HDF5 file, without the way to it."""
    setups: Mapping[int, Setup] = field(default_factory=dict)
    registrations: Mapping[tuple[int, int], Sequence[tuple[float, ...]]] = field(default_factory=dict)
    """By setup and time point: affines of 12 numbers, x first. The last is applied first."""


def parse_project(data: bytes, place: str) -> Project | None:
    """None if it is XML of another kind."""
    root, fields = parse_xml(data, place), Fields(place)
    if root.tag != "SpimData":
        return None
    setups = {}
    for item in root.iterfind("SequenceDescription/ViewSetups/ViewSetup"):
        size = _numbers(item.findtext("voxelSize/size", "1 1 1"), 3, "size", fields)
        if not all(1e-12 < length < 1e12 for length in size):
            raise fields.error("size", f"{shown(size)} cannot be a voxel size.")
        name, unit = (item.findtext(path, "").strip() or None for path in ("name", "voxelSize/unit"))
        setups[_id(item.findtext("id"), "id", fields)] = Setup(name, unit, size[::-1])
    registrations = {}
    for item in root.iterfind("ViewRegistrations/ViewRegistration"):
        setup, time = (_id(item.get(key, item.findtext(key)), key, fields) for key in ("setup", "timepoint"))
        if len(affines := list(item.iter("affine"))) > MAX_TRANSFORMS:
            raise fields.error("ViewRegistration", f"has more than {MAX_TRANSFORMS} transforms.")
        registrations[setup, time] = [_numbers(affine.text or "", 12, "affine", fields) for affine in affines]
    paths = (root.findtext(f"SequenceDescription/ImageLoader/{kind}", "") for kind in ("n5", "hdf5"))
    container = next(filter(None, paths), "").strip().replace("\\", "/").rstrip("/").rpartition("/")[2]
    return Project(container, setups, registrations)


def _numbers(text: str, count: int, tag: str, fields: Fields) -> tuple[float, ...]:
    numbers = [optional_number(word) for word in text.split(maxsplit=count)]
    if len(numbers) != count or None in numbers:
        raise fields.error(tag, f"must be {count} numbers with spaces between them, but is {shown(text)}.")
    return tuple(number or 0.0 for number in numbers)


def _id(text: str | None, tag: str, fields: Fields) -> int:
    if (number := optional_integer(text)) is None:
        raise fields.error(tag, f"must be a whole number, but is {shown(text)}.")
    return number


def view_geometry(
    project: Project, setup: int, time: int, shapes: Sequence[Shape], factors: Sequence[Sequence[float]], fields: Fields
) -> PyramidGeometry:
    """`shapes` and `factors` are those of the levels from the finest, in z, y, x order. Levels are averaged."""
    own = project.setups.get(setup, Setup())
    if any(len(vector) != 3 for vector in (*shapes, *factors)):
        raise fields.error("ViewSetup", f"{setup} must have three axes, but its arrays have {len(shapes[0])}.")
    if (setup, time) not in project.registrations:
        fields.note("no-registration", f"The XML does not place setup {setup} at time point {time}. It lies at 0.")
    with np.errstate(all="ignore"):
        model = _model(project, own, project.registrations.get((setup, time), ()), fields)
        levels = [model @ _averaging(level) for level in factors]
    if not all(np.abs(level).max() < 1e15 and abs(np.linalg.det(level)) > 1e-60 for level in levels):
        raise fields.error("ViewRegistration", f"of setup {setup} flattens the view, or is out of range.")
    axes = [StoredAxis(name, "space", own.unit) for name in "zyx"]
    try:
        return decompose(levels, axes, axes, shapes, fields)
    except UnusableTransformError as reason:
        raise fields.error("ViewRegistration", f"of setup {setup} {reason}.") from None


def _averaging(factors: Sequence[float]) -> Transform:
    matrix = np.diag([*factors, 1.0])
    matrix[:3, 3] = [centre_from_edge(-0.5, factor) for factor in factors]
    return matrix


def _model(project: Project, own: Setup, affines: Sequence[Sequence[float]], fields: Fields) -> Transform:
    """From voxels to the setup's unit, along z, y and x.

    The XML does not say what its world counts in. Fiji's export and pybdv use the unit of the voxel size, and
    BigStitcher the smallest side of any voxel. The first transform to be applied is the calibration, which tells.
    """
    order = [2, 1, 0, 3]
    steps = [np.vstack([np.reshape(affine, (3, 4)), [0, 0, 0, 1]])[np.ix_(order, order)] for affine in affines]
    model = np.eye(4)
    for step in steps:
        model = model @ step
    if np.array_equal(model[:3, :3], np.eye(3)):  # never calibrated, so it counts in voxels
        return np.asarray(np.diag([*own.size, 1]) @ model)
    smallest = min(min(setup.size) for setup in (own, *project.setups.values()) if setup.unit == own.unit)

    def misfit(unit: float, matrix: Transform) -> float:
        return float(np.abs(np.log(np.linalg.norm(matrix[:3, :3], axis=0) * unit / own.size)).max())

    units = 1.0, smallest, min(own.size)
    unit = next((unit for unit in units if misfit(unit, steps[-1]) < 1e-3), None)
    if unit is None:
        unit = min(units, key=lambda unit: misfit(unit, model))
        if not misfit(unit, model) < math.log(1.5):
            fields.note(
                "registration-scale",
                f"The XML's transforms do not fit its voxel size, {shown(own.size[::-1])}. They were taken to be in "
                "its unit, so check the scale.",
            )
            unit = 1.0
    return np.asarray(np.diag([unit, unit, unit, 1]) @ model)
