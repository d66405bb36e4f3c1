"""A source that is replaced while a job reads it is an error, and one that is left alone never is."""

import os
import shutil
import time

import numpy as np
import pytest
import stores
import zarr

import napari_ome_regions as omr
from napari_ome_regions.arrays.chunked import ChunkedVoxels
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.unchanged import sources_unchanged
from napari_ome_regions.storage.chunks.fetcher import Urgency
from napari_ome_regions.storage.chunks.source import ChunkSource

OLD, NEW = (stores.noise((64, 96, 96), seed=seed) for seed in (1, 2))
LAYOUTS = {"files": {}, "large files": {"chunks": 48}, "shards": {"version": "0.5", "shards": 64, "compressors": None}}
PLACES = {"local": None, "etag": {}, "no validator": {"etag": False}, "gzip": {"gzip": True}, "403": {"absent": 403}}


@pytest.fixture(params=PLACES)
def opened(request, tmp_path, serve):
    def open_voxels(name):
        options = PLACES[request.param]
        root = tmp_path if options is None else serve(tmp_path, **options).url
        return omr.open_pyramid(f"{root}/{name}").levels[0].voxels

    return open_voxels


def swap(path, **options):
    new = stores.write_image(path.with_name("new.zarr"), NEW, **options)
    path.rename(path.with_name("gone"))
    new.rename(path)


def rewrite(path, **_):
    zarr.open_array(path / "s0")[:] = NEW


@pytest.mark.parametrize("change", [swap, rewrite])
@pytest.mark.parametrize("options", LAYOUTS.values(), ids=LAYOUTS)
def test_a_change_is_noticed_though_this_process_reads_nothing(tmp_path, opened, options, change):
    path = stores.write_image(tmp_path / "a.zarr", OLD, **options)
    voxels = opened("a.zarr")
    with sources_unchanged([voxels]):
        np.testing.assert_array_equal(voxels.read_all(), OLD)
    with pytest.raises(omr.ReadError, match=r"a\.zarr.s0 was changed while"), sources_unchanged([opened("a.zarr")]):
        change(path, **options)


@pytest.mark.parametrize("options", LAYOUTS.values(), ids=LAYOUTS)
def test_chunks_that_were_browsed_before_a_change_are_not_mixed_in(tmp_path, opened, options):
    path = stores.write_image(tmp_path / "a.zarr", OLD, **options)
    voxels = opened("a.zarr")
    voxels.read([range(1), range(70, 80), range(10)], ReadOptions(Urgency.VISIBLE))
    rewrite(path)
    with pytest.raises(omr.ReadError, match="since it was opened"), sources_unchanged([voxels]):
        pytest.fail("the job may not start")
    with sources_unchanged([again := opened("a.zarr")]):
        np.testing.assert_array_equal(again.read_all(), NEW)


def test_a_sparse_array_is_judged_by_what_was_read(tmp_path, opened):
    data = np.zeros_like(OLD)
    data[5, 70, 5] = 1
    path = stores.write_image(tmp_path / "a.zarr", data)
    voxels = opened("a.zarr")

    def job():
        voxels.read_all()
        zarr.open_array(path / "s0")[:] = 2 * data

    with pytest.raises(omr.ReadError, match="changed while"), sources_unchanged([voxels]):
        job()


def test_a_replaced_zip(tmp_path, opened):
    for name, data in (("a", OLD), ("b", NEW)):
        shutil.make_archive(tmp_path / f"{name}.zarr", "zip", stores.write_image(tmp_path / name, data))
    with sources_unchanged([voxels := opened("a.zarr.zip")]):
        voxels.read_all()
    with pytest.raises(omr.ReadError, match=r"a\.zarr\.zip"), sources_unchanged([voxels]):
        os.replace(tmp_path / "b.zarr.zip", tmp_path / "a.zarr.zip")


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("options", LAYOUTS.values(), ids=LAYOUTS)
def test_it_costs_a_few_requests_and_a_date_that_changes_is_no_alarm(tmp_path, serve, options, ranges):
    stores.write_image(tmp_path / "a.zarr", OLD, **options)
    server = serve(tmp_path, ranges=ranges, etag=False)

    def generated(request):
        if (path := tmp_path / request.path[1:]).is_file():
            os.utime(path, (time.time() + len(server.log),) * 2)

    voxels = omr.open_pyramid(f"{server.url}/a.zarr").levels[0].voxels
    server.fault = generated
    server.log.clear()
    with sources_unchanged([voxels, voxels.view(voxels.whole)]):
        before = len(server.log)
        voxels.read_all()
        during = len(server.log) - before
    assert len(server.log) - during <= 12
    if "shards" in options and not ranges:
        assert len(server.chunks) == 4


class Tiles(ChunkSource):
    lane, lane_slots, nbytes = "tiles", 4, 32

    def __init__(self, address):
        self.address, self.token, self.value = address, str(address), 7

    async def load(self, indexes, emit, vacate):
        for index in indexes:
            emit(index, self.value + np.arange(4, dtype="uint64"))


def test_a_source_without_files_is_judged_by_its_values(tmp_path):
    tiles = Tiles(omr.open_pyramid(stores.write_outline(tmp_path / "a.zarr")).levels[0].voxels.source.address)
    voxels = ChunkedVoxels(tiles, (40,), (4,), np.dtype("uint64"), 0)
    voxels.read([range(4, 8)], ReadOptions(Urgency.VISIBLE))
    with pytest.raises(omr.ReadError, match="changed while"), sources_unchanged([voxels]):
        tiles.value = 8
    with pytest.raises(omr.ReadError, match="since it was opened"), sources_unchanged([voxels]):
        pytest.fail("the job may not start")
