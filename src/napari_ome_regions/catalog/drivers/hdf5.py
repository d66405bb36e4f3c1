"""An HDF5 file: plain datasets, those of CREMI, ilastik and Fiji, and BigDataViewer's views."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.catalog.assemble import is_prediction
from napari_ome_regions.catalog.drivers.driver import LocalFileDriver
from napari_ome_regions.catalog.files.hdf5_chunks import Hdf5Chunks
from napari_ome_regions.catalog.files.hdf5_links import Hdf5Files
from napari_ome_regions.catalog.files.pyramids import file_pyramid, file_voxels
from napari_ome_regions.catalog.surroundings import view_in_xml
from napari_ome_regions.errors import SourceError
from napari_ome_regions.formats.calibration import Calibration
from napari_ome_regions.formats.fields import Attributes, Fields
from napari_ome_regions.formats.layout import ArrayLayout, Packing
from napari_ome_regions.formats.multiscales import MAX_LEVELS
from napari_ome_regions.formats.native import native_geometry
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.chunks.local_files import LocalFile
from napari_ome_regions.storage.stores.store import MAX_LISTED
from napari_ome_regions.text import natural_order

_VIEW = re.compile(r"t([0-9]{5,9})/s([0-9]{2,9})")
_MOST_ATTRIBUTES, _MOST_VALUES = 256, 64
_NARROWEST_IMAGE = 8
"""In a search, a 2D dataset that is narrower is taken for a table."""


class Hdf5(LocalFileDriver):
    format_name, format, suffixes = "HDF5", "hdf5", (".h5", ".hdf5", ".hdf", ".he5")

    _factors: Sequence[Sequence[float]] = ()
    """Those of each level, once it has turned out to be one of BigDataViewer's views."""

    def look(self, file: LocalFile) -> tuple[Pyramid | None, list[str]]:
        import h5py

        with Hdf5Files(file) as files:
            home, node = files.find(self.inner)
            if isinstance(node, h5py.Dataset):
                return self._dataset(files, home, node), []
            if not isinstance(node, h5py.Group):
                return None, []
            if (match := _VIEW.fullmatch(self.inner)) and (view := self._view(files, f"s{match[2]}")):
                return view, []
            if len(node) > MAX_LISTED:
                raise SourceError(f"{self.source.address} holds over {MAX_LISTED} items. Add one's name to the path.")
            parents = self.inner.split("/")
            if self.place.outline and any(
                node == files.find("/".join(parents[:n]))[1] for n in range(len(parents)) if self.inner
            ):
                return None, []  # a link back to a group above it
            return None, sorted((name for name in node if isinstance(name, str)), key=natural_order)

    def _voxels(self, files: Hdf5Files, home: LocalFile, dataset: Any, *, unsigned: bool = False) -> Voxels:
        reader = Hdf5Chunks.of(files.parts_of(home, dataset), dataset, unsigned=unsigned)
        fill = np.asarray(dataset.fillvalue).astype(reader.dtype)[()]
        return file_voxels(self.file, reader, fill)

    def _dataset(self, files: Hdf5Files, home: LocalFile, dataset: Any) -> Pyramid | None:
        shape = dataset.shape or ()
        is_table = len(shape) == 2 and min(shape) < _NARROWEST_IMAGE
        if self.place.outline and (is_table or not _is_image(dataset)):
            return None
        if not _is_image(dataset):
            raise SourceError(f"{self.source.address} holds {dataset.dtype} in the shape {shape}, and is no image.")
        fields, voxels = Fields(str(self.source.address)), self._voxels(files, home, dataset)
        layout = ArrayLayout("zarr2", shape, Packing(shape, voxels.dtype, tuple(range(len(shape)))))
        geometry = native_geometry({}, [_attributes(dataset)], [layout], fields)
        is_labels = "labels" in self.inner.casefold().split("/") and not is_prediction(self.name)
        return file_pyramid(
            self.name, self.source, [voxels], geometry, fields, is_labels=is_labels and voxels.dtype.kind != "f"
        )

    def _view(self, files: Hdf5Files, setup: str) -> Pyramid | None:
        """BigDataViewer's 16 bits are unsigned though they are stored as signed, unless the setup names its type."""
        table = files.find(f"{setup}/resolutions")[1]
        if not hasattr(table, "shape") or not _is_image(table) or table.shape[1:] != (3,) or table.is_virtual:
            return None
        files.parts_of(files.find(f"{setup}/resolutions")[0], table)
        factors = [row[::-1] for row in table[:MAX_LEVELS].astype(float).tolist()]
        stated = _attributes(files.find(setup)[1]).get("dataType")
        levels: list[Voxels] = []
        for number in range(len(factors)):
            home, cells = files.find(f"{self.inner}/{number}/cells")
            if not hasattr(cells, "shape") or not _is_image(cells) or len(cells.shape) != 3:
                break
            unsigned = str(stated).startswith("uint") if stated else cells.dtype.itemsize == 2
            levels.append(self._voxels(files, home, cells, unsigned=unsigned))
        fields = Fields(str(self.source.address))
        if not levels:
            return None
        if len({level.dtype for level in levels}) > 1 or not all(0 < f < math.inf for row in factors for f in row):
            raise fields.error("resolutions", "must be positive factors of levels that have one data type.")
        self._factors = factors[: len(levels)]
        geometry = Calibration().geometry("zyx", [level.shape for level in levels], fields)
        name = self.inner.replace("/", " ")
        return file_pyramid(name, self.source, levels, geometry, fields, is_labels=False)

    async def open(self) -> Pyramid | None:
        pyramid = await super().open()
        if not (pyramid and self._factors and (match := _VIEW.fullmatch(self.inner))):
            return pyramid
        fields, shapes = Fields(pyramid.source), [level.shape for level in pyramid.levels]
        placed = await view_in_xml(
            self.tree, self.file.path, int(match[2]), int(match[1]), shapes, self._factors, fields
        )
        if placed is None:
            return replace(pyramid, findings=(*fields.findings, *pyramid.findings))
        levels = [level.voxels for level in pyramid.levels]
        return file_pyramid(pyramid.name, self.source, levels, placed, fields, is_labels=False)


def _is_image(dataset: Any) -> bool:
    shape, dtype = dataset.shape or (), dataset.dtype
    return len(shape) >= 2 and min(shape) > 0 and dtype.kind in "buif" and dtype.itemsize <= 8


def _attributes(node: Any) -> Attributes:
    """The small ones, as JSON would have them, with HDF5's own names for axes and Fiji's for the voxel size."""
    attributes: dict[str, Any] = {}
    for name in list(node.attrs)[:_MOST_ATTRIBUTES]:
        about = node.attrs.get_id(name)
        if about.shape is not None and math.prod(about.shape) <= _MOST_VALUES and _is_plain(about.dtype):
            attributes[name] = _as_json(node.attrs[name])
    if isinstance(labels := attributes.get("DIMENSION_LABELS"), list) and all(labels):
        attributes.setdefault("_ARRAY_DIMENSIONS", labels)
    if "element_size_um" in attributes and not {"resolution", "voxel_size"} & attributes.keys():
        sizes = np.ravel(attributes["element_size_um"]).tolist()[-len(getattr(node, "shape", "zyx")) :]
        attributes |= {"voxel_size": sizes, "units": "um"}
    return attributes


def _is_plain(dtype: np.dtype[Any]) -> bool:
    import h5py

    return dtype.kind in "buif" or h5py.check_string_dtype(dtype) is not None


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.ndim:
        return [_as_json(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, np.floating):
        return float(str(value))  # 0.004 in 32 bits is not 0.004000000189
    return value.item() if isinstance(value, np.generic | np.ndarray) else value
