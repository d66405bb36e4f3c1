"""OME-NGFF coordinate transformations as homogeneous matrices, which act on positions in axis order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.formats.fields import Attributes, Fields, as_list, shown

Transform = NDArray[np.float64]
Parameters = Mapping[str, list[Any]]
"""The numbers of transformations that keep them in an array, by its path."""

_LINEAR = ("scale", "translation", "affine", "rotation")


class UnusableTransformError(Exception):
    """A transformation is valid, but cannot be applied to a layer. The message describes it."""


def kind_of(step: object, fields: Fields) -> str:
    kind = fields.text(step, "type") or next((key for key in _LINEAR if fields.get(step, key) is not None), "")
    kind = kind.strip().casefold()
    return "translation" if kind == "translate" else kind


def parameter_paths(value: object) -> Iterator[str]:
    """The arrays that the linear transformations anywhere in `value` take their numbers from."""
    if isinstance(value, dict) and value.get("type") in _LINEAR and isinstance(value.get("path"), str):
        yield value["path"]
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from parameter_paths(item)


def compose(steps: Sequence[Attributes], ndim: int, fields: Fields, parameters: Parameters) -> Transform:
    """The steps applied in order to positions with `ndim` axes."""
    total = np.eye(ndim + 1)
    for step in steps:
        with np.errstate(all="ignore"):
            total = _matrix(step, len(total) - 1, fields, parameters) @ total
    if not np.isfinite(total).all():
        raise fields.error("coordinateTransformations", "has numbers too large to be positions.")
    return total


def invert(transform: Transform) -> Transform:
    if transform.shape[0] != transform.shape[1] or not np.linalg.det(transform):
        raise UnusableTransformError("has no inverse")
    return np.asarray(np.linalg.inv(transform), np.float64)


def _matrix(step: Attributes, ndim: int, fields: Fields, parameters: Parameters) -> Transform:
    kind = kind_of(step, fields)
    matrix = np.eye(ndim + 1)
    if kind in _LINEAR:
        value = fields.get(step, kind)
        if value is None and kind == "translation":
            value = fields.get(step, "translate")
        path = fields.text(step, "path")
        if value is None and path is not None and (value := parameters.get(path)) is None:
            raise UnusableTransformError(f"is a {kind} whose numbers, in {shown(path)}, are not stored")
        if value is None:
            raise fields.error("coordinateTransformations", f"has a {kind} without its `{kind}` numbers.")
        if kind == "scale":
            return np.diag([*fields.vector(value, kind, ndim, 1.0), 1.0])
        if kind == "translation":
            matrix[:-1, -1] = fields.vector(value, kind, ndim, 0.0)
            return matrix
        return _rows(value, kind, ndim, fields)
    if kind == "identity":
        return matrix
    if kind == "sequence":
        return compose(fields.objects(fields.get(step, "transformations")), ndim, fields, parameters)
    if kind == "bijection":
        return compose(fields.objects(fields.get(step, "forward")), ndim, fields, parameters)
    if kind == "inverseof":
        return invert(compose(fields.objects(fields.get(step, "transformation")), ndim, fields, parameters))
    if kind == "mapaxis":
        return matrix[[*_axis_numbers(step, "mapAxis", ndim, fields), ndim]]
    if kind == "projectaxis":
        rows = list(np.delete(matrix, _axis_numbers(step, "droppedInputs", ndim, fields), axis=0))
        for axis in sorted(_axis_numbers(step, "createdOutputs", 8, fields)):
            rows.insert(min(axis, len(rows) - 1), np.zeros(ndim + 1))
        return np.array(rows)
    if kind == "bydimension":
        return _by_dimension(step, ndim, fields, parameters)
    if kind in ("displacements", "coordinates"):
        raise UnusableTransformError(f"is non-linear ({kind})")
    raise fields.error("coordinateTransformations", f"has the unknown type {shown(kind)}.")


def _axis_numbers(step: Attributes, key: str, ndim: int, fields: Fields) -> list[int]:
    numbers = fields.whole_numbers(fields.get(step, key) or [], key)
    if len(set(numbers)) < len(numbers) or any(number >= ndim for number in numbers):
        raise fields.error(key, f"is {shown(numbers)}, which are not different axes among {ndim}.")
    return list(numbers)


def _rows(value: object, kind: str, ndim: int, fields: Fields) -> Transform:
    width = ndim + (kind == "affine")
    rows = [fields.numbers(row, kind) for row in as_list(value)]
    if rows and all(len(row) == 1 for row in rows):  # early drafts wrote the rows in one flat list
        rows = [[row[0] for row in rows[start : start + width]] for start in range(0, len(rows), width)]
    last = [*[0.0] * ndim, 1.0]
    if not 0 < len(rows) <= 9 or any(len(row) != width for row in rows):
        raise fields.error(kind, f"must have rows of {width} numbers for {ndim} axes.")
    rows = [[*row, 0.0][: ndim + 1] for row in rows]
    return np.array(rows if len(rows) == ndim + 1 and rows[-1] == last else [*rows, last])


def _by_dimension(step: Attributes, ndim: int, fields: Fields, parameters: Parameters) -> Transform:
    rows: dict[int, Transform] = {}
    quiet = Fields(fields.place)  # drafts spell these keys both ways
    for part in fields.objects(fields.get(step, "transformations")):
        inputs, outputs = (
            _axis_numbers(part, "inputAxes", ndim, quiet),
            _axis_numbers(part, "outputAxes", 8, quiet),
        )
        inner = compose(fields.objects(fields.get(part, "transformation") or part), len(inputs), fields, parameters)
        if len(inner) != len(outputs) + 1 or rows.keys() & outputs:
            raise fields.error("byDimension", "must give each output axis exactly once.")
        rows |= dict(zip(outputs, inner[:-1] @ np.eye(ndim + 1)[[*inputs, ndim]], strict=True))
    if not rows or sorted(rows) != list(range(len(rows))):
        raise fields.error("byDimension", "must give each output axis exactly once.")
    return np.array([*(rows[axis] for axis in sorted(rows)), np.eye(ndim + 1)[-1]])
