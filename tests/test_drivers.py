"""A format is a driver and a line in the list. Two toy formats show that everything else follows from those."""

import asyncio
import json
import pickle
import uuid
from pathlib import Path

import numpy as np
import pytest
import stores

import napari_ome_regions as omr
from napari_ome_regions.arrays.chunked import ChunkedVoxels
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.catalog.drivers.driver import Driver, FileDriver
from napari_ome_regions.catalog.drivers.known import DRIVERS, may_be_ours
from napari_ome_regions.geometry.grid import Axis, Grid
from napari_ome_regions.geometry.units import MICROMETRE
from napari_ome_regions.pyramids.recipe import Recipe, Source
from napari_ome_regions.storage.chunks.fetcher import Urgency
from napari_ome_regions.storage.chunks.source import ChunkSource

DATA = stores.noise((12, 20, 30))
SLAB = 4
slabs_read = []


def load(file, member):
    return np.load(str(file))[member] if member else np.load(str(file), mmap_mode="r")


class Slabs(ChunkSource):
    lane, lane_slots = "npy", 2

    def __init__(self, file, member, nbytes):
        self.address, self.member, self.nbytes, self.token = file, member, nbytes, uuid.uuid4().hex

    def read(self, z):
        slabs_read.append(z)
        return np.array(load(self.address, self.member)[z * SLAB :][:SLAB])

    async def load(self, indexes, emit, vacate):
        for index in indexes:
            emit(index, await asyncio.to_thread(self.read, index[0]))


async def pyramid_of(place, file, member="", size=0.01):
    array = await asyncio.to_thread(load, file, member)
    source = Slabs(file, member, array[:SLAB].nbytes)
    voxels = ChunkedVoxels(source, array.shape, (SLAB, *array.shape[1:]), array.dtype, 0)
    level = omr.Level("s0", Grid(tuple("zyx"), array.shape, (size,) * 3, (0.0,) * 3), voxels)
    axes = tuple(Axis(name, "space", MICROMETRE) for name in "zyx")
    recipe = Recipe(Source(place.tree.store.address.at(place.path), "npy"))
    return omr.Pyramid(place.name, "labels" if member == "ids" else "image", axes, (level,), recipe=recipe)


class NumPy(FileDriver):
    """An `.npy` file is an image, and an `.npz` file has paths inside it."""

    format_name, suffixes = "NumPy", (".npy", ".npz")

    @property
    def is_archive(self):
        return self.file.name.endswith(".npz") and not self.inner

    async def children(self):
        return await asyncio.to_thread(lambda: list(np.load(str(self.file)))) if self.is_archive else []

    async def open(self):
        return None if self.is_archive else await pyramid_of(self.place, self.file, self.inner)


class Described(Driver):
    """A folder with an `info` file."""

    documents = ("info",)

    @classmethod
    async def detect(cls, place):
        listing = None if (await place.node()).flavour else await place.tree.listing(place.path)
        return cls(place) if listing and "info" in listing.files else None

    async def open(self):
        info = await self.tree.document(f"{self.place.path}/info")
        return await pyramid_of(self.place, self.tree.store.address.at(self.place.path) / "data.npy", size=info["size"])


@pytest.fixture
def toys(tmp_path):
    (tmp_path / "lab/described").mkdir(parents=True)
    (tmp_path / "lab/described/info").write_text(json.dumps({"size": 0.5}))
    np.save(tmp_path / "lab/described/data.npy", DATA)
    np.save(tmp_path / "lab/stack.npy", DATA)
    np.savez(tmp_path / "lab/both.npz", raw=DATA, ids=DATA // 60)
    (tmp_path / "lab/._stack.npy").write_bytes(b"what macOS leaves on other drives")
    stores.write_image(tmp_path / "lab/converted.npy", DATA + 1)
    slabs_read.clear()
    DRIVERS.extend([NumPy, Described])
    yield tmp_path / "lab"
    DRIVERS.remove(NumPy)
    DRIVERS.remove(Described)


def test_a_folder_lists_its_files_and_the_paths_inside_them(toys):
    container = omr.open_container(toys)
    assert [(entry.path, entry.outline.format) for entry in container.find()] == [
        ("converted.npy", "zarr2"),
        ("described", "npy"),
        ("stack.npy", "npy"),
        ("both.npz/raw", "npy"),
        ("both.npz/ids", "npy"),
    ]
    assert (container.findings, slabs_read) == ((), [])
    np.testing.assert_array_equal(container.open("both.npz/ids").levels[0].data, DATA // 60)


@pytest.mark.parametrize("path", ["stack.npy", "both.npz", "both.npz/raw", "described", "described/info"])
def test_every_way_in(toys, path):
    assert may_be_ours(str(toys / path))
    data = omr.open_pyramid(toys / path).levels[0].data
    np.testing.assert_array_equal(data, DATA)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(data))[5], DATA[5])


def test_a_folder_of_nothing_but_files(toys):
    (toys / "only").mkdir()
    with pytest.raises(omr.SourceError, match=r"is not zarr, N5.* or NumPy"):
        omr.open_pyramid(toys / "only")
    with pytest.raises(omr.SourceError, match="does not exist"):
        omr.open_pyramid(toys / "only/a.npy")
    np.save(toys / "only/a.npy", DATA)
    assert omr.open_pyramid(toys / "only").source == str(toys / "only/a.npy")


def test_labels_find_their_image_in_the_same_file(toys):
    opening = omr.prepare(toys / "both.npz/ids")
    assert [Path(pyramid.source) for pyramid in opening.pyramids] == [toys / "both.npz/raw", toys / "both.npz/ids"]
    assert (opening.container.name, opening.container.source) == ("both", str(toys / "both.npz"))


def test_what_the_reader_takes(toys, monkeypatch):
    stores.write_outline(toys / "bare")
    assert [may_be_ours(str(toys / name)) for name in ("bare", "new.zarr", "notes.txt", "")] == [
        True,
        True,
        False,
        False,
    ]
    monkeypatch.setattr(NumPy, "takes_drops", False)
    assert not may_be_ours(str(toys / "stack.npy"))


def test_planes_come_from_the_cache(toys):
    voxels = omr.open_pyramid(toys / "stack.npy").levels[0].voxels
    for z in (4, 5, 7, 8, 6):
        plane = voxels.read([range(z, z + 1), range(20), range(30)], ReadOptions(Urgency.VISIBLE))
        np.testing.assert_array_equal(plane[0], DATA[z])
    assert slabs_read == [1, 2]


def test_too_much_is_refused_before_it_is_read(toys):
    class Endless(NumPy):
        async def open(self):
            terabytes = np.broadcast_to(np.uint8(1), (2**20, 2**12, 2**12))
            with pytest.MonkeyPatch.context() as patch:  # not every drive has sparse files
                patch.setattr(np, "load", lambda *_, **__: terabytes)
                return await super().open()

    DRIVERS.insert(0, Endless)
    try:
        image = omr.open_pyramid(toys / "stack.npy")
    finally:
        DRIVERS.remove(Endless)
    with pytest.raises(omr.TooLargeError):
        np.asarray(image.levels[0].data)
    with pytest.raises(omr.TooLargeError):
        omr.load(omr.plan_crop(image))
    assert not slabs_read


@pytest.mark.parametrize(("source", "target"), [("both.npz/raw", "both.npz/a.zarr"), ("described", "described/a.zarr")])
def test_nothing_is_saved_inside_the_source(toys, source, target):
    plan, before = omr.plan_crop(omr.open_pyramid(toys / source)), stores.listing_of(toys)
    with pytest.raises(omr.TargetError, match="inside the source"):
        omr.save(plan, toys / target, overwrite=True)
    assert stores.listing_of(toys) == before
    np.testing.assert_array_equal(omr.open_pyramid(omr.save(plan, toys / "beside.zarr").path).levels[0].data, DATA)
