"""Finding a group or dataset in an HDF5 file, without letting the file steer us to others.

The library would follow links to any path on the machine, and fill with zeros what it cannot find. So links are
followed here, one at a time, and only to HDF5 files in the same folder.
"""

from __future__ import annotations

import contextlib
import os
import re
from typing import Any

from napari_ome_regions.errors import SourceError
from napari_ome_regions.storage.chunks.local_files import LocalFile, reading

_MOST_LINKS = 16
_MOST_PARTS = 10_000


class Hdf5Files(contextlib.ExitStack):
    """The files that one look into `first` has opened."""

    def __init__(self, first: LocalFile) -> None:
        super().__init__()
        self._first = first
        self._beside = {first.name: first}
        self._roots: dict[LocalFile, Any] = {}

    def _root(self, file: LocalFile) -> Any:
        import h5py

        if file not in self._roots:
            with reading(file.path):
                self._roots[file] = self.enter_context(h5py.File(file.path, "r"))
        return self._roots[file]

    def _linked(self, name: str) -> LocalFile:
        folder, base = os.path.dirname(self._first.path), re.split(r"[/\\:]", name)[-1]
        path = os.path.join(folder, base)
        if name not in (base, f"./{base}", path):
            raise SourceError(
                f"{self._first.path} refers to {name}, and only files in its own folder are followed. "
                "Open that file itself, if you mean to."
            )
        if not os.path.exists(path):
            raise SourceError(f"{self._first.path} keeps a part in {path}, which is missing. Put it back beside it.")
        return self._beside.get(base) or self._beside.setdefault(base, LocalFile.at(path))

    def find(self, path: str, file: LocalFile | None = None) -> tuple[LocalFile, Any]:
        """The file in which it really lies, and the group or dataset, or None."""
        import h5py

        file = file or self._first
        node, ahead, links = self._root(file), path.split("/"), 0
        while ahead:
            if (name := ahead.pop(0)) in ("", "."):
                continue
            link = node.get(name, getlink=True) if isinstance(node, h5py.Group) else None
            if link is None and links:
                raise SourceError(f"{self._first.path}/{path} is a link to something that is not in {file.path}.")
            if link is None:
                return file, None
            if isinstance(link, h5py.HardLink):
                node = node[name]
                continue
            if (links := links + 1) > _MOST_LINKS:
                raise SourceError(f"{self._first.path}/{path} is a link that leads in a circle.")
            if isinstance(link, h5py.ExternalLink):
                file = self._linked(link.filename)
            if isinstance(link, h5py.ExternalLink) or link.path.startswith("/"):
                node = self._root(file)
            ahead[:0] = link.path.split("/")
        return file, node

    def parts_of(self, file: LocalFile, dataset: Any) -> list[LocalFile]:
        """The files that reading a dataset takes. Raises if it could not be read in full."""
        _check_storage(file, dataset)
        if not dataset.is_virtual:
            return [file]
        where, parts = f"{file.path}{dataset.name}", {file: None}
        layout = dataset.id.get_create_plist()
        if layout.get_virtual_count() > _MOST_PARTS or os.environ.get("HDF5_VDS_PREFIX"):
            raise SourceError(f"{where} has over {_MOST_PARTS} parts, or HDF5_VDS_PREFIX says that they lie elsewhere.")
        for number in range(layout.get_virtual_count()):
            name, path = layout.get_virtual_filename(number), layout.get_virtual_dsetname(number)
            if "%" in name + path:
                raise SourceError(f"{where} finds its parts by a pattern, so a missing one would go unnoticed.")
            part = file if name == "." else self._linked(name)
            found_in, source = self.find(path, part)
            if not hasattr(source, "is_virtual"):
                raise SourceError(f"{where} keeps a part in {part.path} as {path}, which is missing.")
            if found_in is not part or source.is_virtual:
                raise SourceError(f"{where} has a part that is itself a link or virtual. Open that part instead.")
            _check_storage(part, source)
            parts[part] = None
        return list(parts)


def filters_of(dataset: Any) -> list[int]:
    layout = dataset.id.get_create_plist()
    return [layout.get_filter(number)[0] for number in range(layout.get_nfilters())]


def missing_filters(dataset: Any) -> list[int]:
    from h5py import h5z

    if not all(map(h5z.filter_avail, filters_of(dataset))):
        import hdf5plugin  # noqa: F401  # it brings Blosc, zstd, LZ4 and others, and is slow to import
    return [code for code in filters_of(dataset) if not h5z.filter_avail(code)]


def _check_storage(file: LocalFile, dataset: Any) -> None:
    if dataset.external:
        raise SourceError(
            f"{file.path}{dataset.name} keeps its voxels as raw bytes in another file, which could be any file of "
            "yours, so it is not read. Copy them into the file with h5repack."
        )
    if missing := missing_filters(dataset):
        raise SourceError(
            f"{file.path}{dataset.name} is compressed with HDF5 filter {missing[0]}, which is not installed. "
            "Install its plugin, or save the dataset with gzip."
        )
