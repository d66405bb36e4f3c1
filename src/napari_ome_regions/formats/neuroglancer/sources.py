"""What Neuroglancer makes of a store's metadata. It is stricter than we are, and knows fewer dialects.

Each function raises MetadataError, with a clause that gives the reason, for what Neuroglancer would refuse.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from napari_ome_regions.errors import MetadataError
from napari_ome_regions.formats.fields import Attributes, as_list, optional_number, shown
from napari_ome_regions.formats.neuroglancer.transforms import Dimension, ModelLevel, SourceSpace
from napari_ome_regions.formats.precomputed.scale import Scale
from napari_ome_regions.geometry.grid import centre_from_edge

_PREFIXES = "yocto|zepto|atto|femto|pico|nano|micro|milli|centi|deci|deca|hecto|kilo|mega|giga|tera|peta|exa"
_WORDS = rf"(?:{_PREFIXES})?(?:meter|second)|angstrom|foot|inch|mile|yard|minute|hour|day"
_SYMBOLS = r"[pnµmcdk]?[ms]"
_OME_UNIT = re.compile(_WORDS)
_N5_UNIT = re.compile(rf"|u[ms]|{_SYMBOLS}")
_SIZE_AND_UNIT = re.compile(rf"\s*([-+]?(?:\.\d+|\d+\.?\d*)(?:[eE][-+]?\d+)?)?\s*(|{_WORDS}|{_SYMBOLS})\s*")

_TYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "float32")
_ZARR2_TYPE = re.compile(r"\|[ui]1|[<>](?:[ui][248]|f4)")
_ZARR2_CODECS = {"blosc": ("cname", "clevel", "shuffle"), "zlib": ("level",), "gzip": ("level",), "zstd": ("level",)}
"""With the settings that must be present."""
_ZARR3_CODECS = ("bytes", "transpose", "blosc", "gzip", "zlib", "zstd", "crc32c", "sharding_indexed")
_N5_CODECS = ("raw", "zlib", "gzip", "blosc", "zstd")


def level_from_origin(factors: Sequence[float]) -> ModelLevel:
    """A level whose outer edge is at 0, which is where Neuroglancer puts all that is not OME-Zarr or precomputed."""
    return ModelLevel(tuple(factors), tuple(centre_from_edge(0, factor) for factor in factors))


def _get(holder: object, key: str) -> Any:
    return holder.get(key) if isinstance(holder, Mapping) else None


def _vector(value: object, field: str, rank: int, *, positive: bool = True) -> list[float]:
    numbers = [optional_number(item) for item in as_list(value)]
    lowest = 1e-15 if positive else -1e15
    valid = [number for number in numbers if number is not None and lowest < number < 1e15]
    if not len(valid) == len(numbers) == rank:
        raise MetadataError(f"it does not accept the {field} {shown(value)}")
    return valid


def _unit(value: object, known: re.Pattern[str]) -> str:
    if not isinstance(value, str) or not known.fullmatch(value):
        raise MetadataError(f"it does not know the unit {shown(value)}")
    return value


def ome_space(attributes: Attributes, flavour: str, rank: int) -> SourceSpace:
    multiscale = _supported_multiscale(attributes, flavour)
    axes = as_list(_get(multiscale, "axes"))
    if len(axes) != rank or not all(isinstance(_get(axis, "name"), str) for axis in axes):
        raise MetadataError("it needs a name for each axis")
    _check_omero(attributes.get("omero"))
    outer_scale, outer_translation = _composed(multiscale, rank)
    placed = {}
    for dataset in as_list(_get(multiscale, "datasets")):
        if not isinstance(path := _get(dataset, "path"), str):
            raise MetadataError("it needs a path for each level")
        scale, translation = _composed(dataset, rank)
        placed[path] = scale * outer_scale, translation * outer_scale + outer_translation
    if not placed:
        raise MetadataError("it finds no levels")
    base = next(iter(placed.values()))[0]
    dimensions = tuple(
        Dimension.of(
            axis["name"] + "'" if axis.get("type") == "channel" else axis["name"],
            size,
            _unit(axis["unit"], _OME_UNIT) if "unit" in axis else "",
        )
        for axis, size in zip(axes, base.tolist(), strict=True)
    )
    levels = {path: ModelLevel(tuple(scale / base), tuple(at / base)) for path, (scale, at) in placed.items()}
    return SourceSpace(dimensions, levels, has_origin=True)


def _supported_multiscale(attributes: Attributes, flavour: str) -> object:
    ome = attributes.get("ome")
    multiscales = _get(ome or attributes, "multiscales")
    if not isinstance(multiscales, list) or not multiscales:
        raise MetadataError("it finds no OME metadata")
    versions = [_get(ome or multiscale, "version") for multiscale in multiscales]
    for multiscale, version in zip(multiscales, versions, strict=True):
        if version is None:
            raise MetadataError("it needs an OME-NGFF version")
        if version in ("0.4", "0.5-dev") or (version == "0.5" and flavour == "zarr3"):
            return multiscale
    raise MetadataError(f"it does not read OME-NGFF {shown(versions[0])} in this form")


def _check_omero(omero: object) -> None:
    channels = _get(omero, "channels")
    if omero is not None and not (
        isinstance(channels, list) and all(isinstance(_get(channel, "color"), str) for channel in channels)
    ):
        raise MetadataError("it needs a colour for each channel in `omero`")


def _composed(holder: object, rank: int) -> tuple[Any, Any]:
    scale, translation = np.ones(rank), np.zeros(rank)
    for step in as_list(_get(holder, "coordinateTransformations")):
        kind = _get(step, "type")
        if kind == "scale":
            factors = _vector(step.get("scale"), "scale", rank)
            scale, translation = scale * factors, translation * factors
        elif kind == "translation":
            translation = translation + _vector(step.get("translation"), "translation", rank, positive=False)
        elif kind != "identity":
            raise MetadataError(f"it does not know the transformation {shown(kind)}")
    return scale, translation


def zarr_array_space(array: Attributes, attributes: Attributes, flavour: str, rank: int) -> SourceSpace:
    """A single array has no origin, and a voxel size only from `dimension_units`."""
    names = attributes.get("_ARRAY_DIMENSIONS") if flavour == "zarr2" else array.get("dimension_names")
    names, sizes = as_list(names) or [None] * rank, as_list(attributes.get("dimension_units")) or [None] * rank
    if not len(names) == len(sizes) == rank:
        raise MetadataError("it needs a name and a unit for each axis, or none")
    prefix = "d" if flavour == "zarr2" else "dim_"
    dimensions = []
    for axis, (name, size) in enumerate(zip(names, sizes, strict=True)):
        if not (match := _SIZE_AND_UNIT.fullmatch(str(size or ""))):
            raise MetadataError(f"it does not know the unit {shown(size)}")
        number = _vector(match[1] or 1, "size", 1)[0]
        dimensions.append(Dimension.of(f"{prefix}{axis}" if name is None else str(name), number, match[2]))
    return SourceSpace(tuple(dimensions), {"": level_from_origin([1.0] * rank)})


def n5_level_factors(attributes: Attributes) -> list[Any] | None:
    """Those of `s0`, `s1`, ..., if their group has them. Otherwise Neuroglancer has to list the group."""
    for key in ("scales", "downsamplingFactors"):
        if (listed := as_list(attributes.get(key))) and isinstance(listed[0], list):
            return listed
    return None


def n5_space(attributes: Attributes, levels: Mapping[str, Attributes], rank: int) -> SourceSpace:
    """`attributes` include those of the groups above. Neuroglancer reads neither `transform` nor `offset`."""
    resolution = attributes.get("pixelResolution")
    size = _get(resolution, "dimensions") or attributes.get("resolution")
    if not size and not attributes.keys() & {"axes", "units", "downsamplingFactors", "scales", "dimensions"}:
        raise MetadataError("it cannot tell the number of axes from the group")
    default_unit = "nm" if resolution is None else _unit(_get(resolution, "unit"), _N5_UNIT)
    units = attributes.get("units", [default_unit] * rank)
    names = attributes.get("axes", [*"xyztc", *(f"d{n + 1}" for n in range(5, rank))][:rank])
    if not all(isinstance(item, list) and len(item) == rank for item in (units, names)):
        raise MetadataError("it needs a name and a unit for each axis, or none")
    sizes = _vector(size or [1] * rank, "resolution", rank)
    dimensions = [Dimension.of(str(n), s, _unit(u, _N5_UNIT)) for n, s, u in zip(names, sizes, units, strict=True)]
    listed, own = n5_level_factors(attributes), as_list(attributes.get("downsamplingFactors"))
    factors: dict[str, Any]
    if "dimensions" in attributes:
        factors = {"": own if own and not isinstance(own[0], list) else [1] * rank}
    elif listed:
        factors = {f"s{n}": item for n, item in enumerate(listed)}
    else:
        factors = {name: level.get("downsamplingFactors") for name, level in levels.items()}
        factors["s0"] = factors.get("s0") or [1] * rank
        if None in factors.values():
            raise MetadataError("it needs `downsamplingFactors` for each level")
    placed = {name: level_from_origin(_vector(item, "factors", rank)[::-1]) for name, item in factors.items()}
    return SourceSpace(tuple(dimensions[::-1]), placed, is_reversed=True)


def precomputed_space(scales: Sequence[Scale]) -> SourceSpace:
    """It counts in voxels of the finest scale that is declared, from the world's origin."""
    first = scales[0]
    if first.dtype.name not in _TYPES:
        raise MetadataError(f"it does not read the data type {shown(first.dtype.name)}")
    dimensions = [Dimension.of(name, size, "nm") for name, size in zip("zyx", first.resolution, strict=True)]
    channel, levels = level_from_origin([1.0] if first.channels > 1 else []), {}
    for scale in scales:
        sizes, centres = np.divide([scale.resolution, scale.first_centre], first.resolution).tolist()
        levels[posixpath.normpath(scale.folder).strip("/")] = ModelLevel(
            (*channel.scale, *sizes), (*channel.translation, *centres)
        )
    if first.channels > 1:
        dimensions.insert(0, Dimension("c^"))
    return SourceSpace(tuple(dimensions), levels, is_reversed=True, has_origin=True)


def check_array(array: Attributes, flavour: str) -> None:
    """Refuse an array whose chunks Neuroglancer cannot decode."""
    if flavour == "zarr2":
        dtype, compressor = array.get("dtype"), array.get("compressor")
        is_known = bool(_ZARR2_TYPE.fullmatch(str(dtype)))
        # It takes no notice of filters, and would show the filtered bytes.
        unknown = [_get(item, "id") for item in as_list(array.get("filters"))]
        needed = _ZARR2_CODECS.get(str(_get(compressor, "id")))
        if compressor is not None and not (needed and all(key in compressor for key in needed)):
            unknown.append(compressor)
    elif flavour == "zarr3":
        dtype = array.get("data_type")
        is_known = dtype in _TYPES
        unknown = [name for name in _codec_names(array.get("codecs")) if name not in _ZARR3_CODECS]
    else:
        dtype, codec = array.get("dataType"), _get(array.get("compression"), "type") or array.get("compressionType")
        is_known = dtype in _TYPES
        unknown = ["label multisets"] if array.get("isLabelMultiset") else [] if codec in _N5_CODECS else [codec]
    if not is_known:
        raise MetadataError(f"it does not read the data type {shown(dtype)}")
    if unknown:
        raise MetadataError(f"it does not decode {shown(unknown[0])}")


def _codec_names(codecs: object) -> list[object]:
    names = []
    for codec in as_list(codecs):
        names += [_get(codec, "name") or codec, *_codec_names(_get(_get(codec, "configuration"), "codecs"))]
    return names
