"""Codecs that are never run, by us or by zarr: those that execute what they decode, or make Python objects of it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

import numpy as np

from napari_ome_regions.formats.fields import Attributes, Fields, as_list, objects_in, shown

_RUNS_CODE = re.compile(r"pickle|(?<![a-z0-9+/])(dill|joblib|marshal|eval|exec)(?![a-z0-9+/])", re.IGNORECASE)
_TYPE_SETTINGS = ("dtype", "astype", "encode_dtype", "decode_dtype")


def _settings(document: Attributes, fields: Fields) -> Iterator[tuple[str, str, object]]:
    """(field, key, value) of everything that is said of an array's codecs, however deep."""
    for field in ("filters", "compressor", "codecs"):
        steps = fields.get(document, field)
        for holder in ({"name": steps}, *objects_in(steps)):
            for key, values in holder.items():
                for value in [values] if key in _TYPE_SETTINGS else as_list(values):
                    yield field, key, value


def refuse_unsafe(document: Attributes, fields: Fields) -> None:
    """A codec may name another in any of its settings, so all of them are looked at."""
    for field, key, value in _settings(document, fields):
        if isinstance(value, str) and _RUNS_CODE.search(value):
            raise fields.error(field, f"names the codec {shown(value)}, which can run any code, and is refused.")
        if value and _RUNS_CODE.search(key):
            raise fields.error(field, f"sets {shown(key)}, which can run any code, and is refused.")
        if key in _TYPE_SETTINGS and value is not None and not _is_number_type(value):
            raise fields.error(field, f"names a codec with the data type {shown(value)}, which is not a number.")


def _is_number_type(name: object) -> bool:
    try:
        return isinstance(name, str) and np.dtype(name).kind in "biuf"
    except (TypeError, ValueError, SyntaxError, DeprecationWarning):
        return False


def refuse_installed_aliases(document: Attributes, fields: Fields) -> None:
    """Such a codec may be installed under any name, so the classes behind the names are looked at too."""
    for field, _, name in _settings(document, fields):
        for codec in _classes(name) if isinstance(name, str) else ():
            lineage = (f"{base.__module__}.{base.__name__}" for base in getattr(codec, "__mro__", ()))
            if any(map(_RUNS_CODE.search, (*lineage, str(getattr(codec, "codec_name", ""))))):
                raise fields.error(field, f"names the codec {shown(name)}, which can run any code, and is refused.")


def _classes(name: str) -> Iterator[type]:
    import numcodecs.registry
    import zarr.registry

    short = name.removeprefix("numcodecs.")
    if short in numcodecs.registry.codec_registry:
        yield numcodecs.registry.codec_registry[short]
    # A codec that is unknown, or whose package is broken, cannot run either.
    with contextlib.suppress(Exception):
        yield numcodecs.registry.entries[short].load()
    with contextlib.suppress(Exception):
        yield zarr.registry.get_codec_class(name)
