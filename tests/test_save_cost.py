"""However a source is chunked, saving reads it at most twice. The limits on memory are scaled down to its size."""

import collections
import tracemalloc

import numpy as np
import pytest
import stores
import tifffile
import zarr

import napari_ome_regions as omr
from napari_ome_regions.catalog.files.tiff_planes import TiffPlane
from napari_ome_regions.export import arrays, copying, ome_tiff, pieces, slabs
from napari_ome_regions.formats.layout import ArrayLayout
from napari_ome_regions.storage.chunks import borders

DATA = stores.noise((200, 210, 260))
CUT, REGION = np.s_[5:, 13:, 8:], omr.Region(z=(0.045, 9), y=(0.125, 9), x=(0.075, 9))
CHUNKS = {
    "z planes": (1, 210, 260),
    "y planes": (200, 1, 260),
    "x planes": (200, 210, 1),
    "pencils": (200, 12, 12),
    "huge cubes": (150, 150, 150),
    "small cubes": (32, 32, 32),
}


@pytest.fixture(autouse=True)
def _small_limits(monkeypatch):
    monkeypatch.setattr(arrays, "_SHARD_BYTES", 64**3)
    monkeypatch.setattr(slabs, "_SLAB_BYTES", 2 * 64**3)
    monkeypatch.setattr(ome_tiff, "BLOCK_BYTES", 64**3 // 2)
    monkeypatch.setattr(ome_tiff, "_SHORTEST_WRITE", 100)
    monkeypatch.setattr(copying, "_READ_BYTES", 2 * 64**3)
    monkeypatch.setattr(copying, "_SMALL_CHUNK_VOXELS", 32**3)
    monkeypatch.setattr(copying, "_CHUNK_BYTES_AT_ONCE", 16 * 64**3)
    monkeypatch.setattr(borders, "MEMORY_BYTES", 8 * 32**3)


@pytest.fixture
def decoded(monkeypatch):
    """How often each chunk of each array was decoded."""
    counts, decode = collections.defaultdict(collections.Counter), ArrayLayout.decode

    def counting(layout, data, index):
        counts[layout.shape, layout.chunks][index] += 1
        return decode(layout, data, index)

    monkeypatch.setattr(ArrayLayout, "decode", counting)
    return counts


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chunkings")
    for name, chunks in CHUNKS.items():
        stores.write_outline(folder / name, DATA.shape, (10, 10, 10))
        zarr.create_array(folder / name / "s0", data=DATA, chunks=chunks, zarr_format=2, overwrite=True)
    return folder


def stored(path, format):
    return tifffile.imread(path) if format == "ome-tiff" else zarr.open(path)["raw" if format == "funlib" else "s0"][:]


@pytest.mark.parametrize("chunking", CHUNKS)
@pytest.mark.parametrize("format", ["ome-zarr", "ome-tiff", "funlib"])
def test_a_local_source_is_read_at_most_twice(sources, tmp_path, decoded, chunking, format):
    shares = []
    omr.save(omr.open_pyramid(sources / chunking).crop(REGION), tmp_path / "o", format=format, progress=shares.append)
    np.testing.assert_array_equal(stored(tmp_path / "o", format), DATA[CUT])
    counts = decoded[DATA.shape, CHUNKS[chunking]]
    assert 0 < counts.total() <= 2 * len(counts)
    assert max(shares) == pytest.approx(1)
    assert [path.name for path in tmp_path.iterdir()] == ["o"]
    assert not list(tmp_path.rglob("tmp*"))


@pytest.mark.parametrize("chunking", CHUNKS)
def test_a_misaligned_export_downloads_each_chunk_once(sources, tmp_path, serve, decoded, chunking):
    server = serve(sources)
    omr.save(omr.open_pyramid(f"{server.url}/{chunking}").crop(REGION), tmp_path / "o")
    np.testing.assert_array_equal(stored(tmp_path / "o", "ome-zarr"), DATA[CUT])
    # Decoding is counted too, as a cache on disk would hide a second request. Blocks side by side may both ask.
    counts = decoded[DATA.shape, CHUNKS[chunking]]
    assert 0 < counts.total() <= 1.15 * len(counts)
    assert len(server.chunks) <= 1.15 * len(counts) + 12  # with the looks at whether the source has changed


@pytest.mark.parametrize("chunking", ["z planes", "x planes", "huge cubes"])
def test_memory_stays_below_the_size_of_the_source(sources, tmp_path, chunking):
    image = omr.open_pyramid(sources / chunking)
    omr.save(image.crop(omr.Region(*[(0, 0.02)] * 3)), tmp_path / "imports")
    tracemalloc.start()
    try:
        omr.save(image, tmp_path / "o", format="funlib")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < DATA.nbytes + 3 * np.prod(CHUNKS[chunking])


@pytest.mark.parametrize("voxel", [10, 40, -10])
def test_labels_with_one_level_are_not_read_for_each_level_of_their_image(tmp_path, decoded, voxel):
    ids = stores.noise((70, 80, 90), "u2")
    first = 30 if voxel > 0 else 830
    path = stores.write_pyramid(tmp_path / "l", [(ids, [voxel] * 3, [first] * 3)], extra={"image-label": {}})
    image = omr.open_pyramid(stores.write_outline(tmp_path / "em", (100, 140, 150), (10, 10, 10), count=4))
    saved = omr.save(omr.plan_crop(image, labels=[omr.open_pyramid(path)]), tmp_path / "o", allow_empty=True)
    assert max(decoded[ids.shape, (32,) * 3].values()) == 1
    for number, grid in enumerate(stores.level_grids((100, 140, 150), (10, 10, 10), (0, 0, 0), 4)):
        at = [np.floor((p - first) / voxel + 0.5 + 1e-6).astype(int) for p in stores.centres(*grid)]
        expected = np.pad(ids, 1)[tuple(np.clip(i + 1, 0, n + 1) for i, n in zip(at, ids.shape, strict=True))]
        np.testing.assert_array_equal(zarr.open_array(saved.path / f"labels/l/s{number}")[:], expected)


@pytest.mark.parametrize("format", ["ome-zarr", "ome-zarr-0.4", "funlib"])
@pytest.mark.parametrize(("room", "depth"), [(2**26, 64), (400_000, 8)])
@pytest.mark.parametrize("axis", range(3))
def test_a_zarr_of_planes_converts_without_scratch(sources, tmp_path, monkeypatch, decoded, axis, room, depth, format):
    monkeypatch.setattr(slabs, "_SLAB_BYTES", room)
    monkeypatch.setattr(borders.BorderChunks, "_evict", None)
    monkeypatch.setattr(pieces.Pieces, "write", None)
    chunking = f"{'zyx'[axis]} planes"
    omr.convert(sources / chunking, tmp_path / "o", format=format)
    array = zarr.open(tmp_path / "o")["raw" if format == "funlib" else "s0"]
    np.testing.assert_array_equal(array[:], DATA)
    assert array.chunks[axis] == depth
    assert max(decoded[DATA.shape, CHUNKS[chunking]].values()) == 1


def test_scratch_files_hold_one_layer_of_blocks_at_a_time(tmp_path, monkeypatch, decoded):
    data, chunks = stores.noise((1000, 140, 140)), (100, 100, 100)
    zarr.create_array(tmp_path / "in", data=data, chunks=chunks, attributes={"voxel_size": [4, 4, 4]})
    monkeypatch.setattr(slabs, "_SLAB_BYTES", 0)
    held, write = [], pieces.Pieces.write

    def measuring(*arguments):
        write(*arguments)
        held.append(sum(path.stat().st_size for path in tmp_path.glob(".*.partial/**/tmp*/0-*")))

    monkeypatch.setattr(pieces.Pieces, "write", measuring)
    omr.convert(tmp_path / "in", tmp_path / "o", format="funlib")
    np.testing.assert_array_equal(stored(tmp_path / "o", "funlib"), data)
    assert 0 < max(held) <= 1.01 * data[:200].nbytes
    assert max(decoded[data.shape, chunks].values()) == 1


def test_channels_that_share_a_chunk(tmp_path, decoded):
    data = stores.noise((12, 40, 70, 80))
    stores.write_image(tmp_path / "in", data)
    zarr.create_array(tmp_path / "in/s0", data=data, chunks=(12, 16, 16, 16), zarr_format=2, overwrite=True)
    omr.save(omr.open_pyramid(tmp_path / "in"), tmp_path / "o")
    np.testing.assert_array_equal(stored(tmp_path / "o", "ome-zarr"), data)
    assert max(decoded[data.shape, (12, 16, 16, 16)].values()) == 1


@pytest.mark.parametrize("format", ["ome-zarr", "ome-tiff"])
def test_convert_decodes_each_section_once(tmp_path, monkeypatch, format):
    (folder := tmp_path / "in").mkdir()
    for number, plane in enumerate(DATA):
        tifffile.imwrite(folder / f"{number}.tif", plane)
    opened, read = [], TiffPlane.read
    monkeypatch.setattr(TiffPlane, "read", lambda plane, *box: opened.append(plane.file) or read(plane, *box))
    omr.convert(folder, tmp_path / "o", voxel_size=0.01, format=format)
    np.testing.assert_array_equal(stored(tmp_path / "o", format), DATA)
    assert len(opened) == len(DATA)


@pytest.mark.filterwarnings("ignore")
def test_a_cluster_reads_planes_once(sources, tmp_path, serve, decoded):
    import distributed

    server = serve(sources)
    options = {"n_workers": 1, "processes": False, "host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp"}
    with distributed.LocalCluster(**options, silence_logs=50) as cluster:
        omr.save(omr.open_pyramid(f"{server.url}/z planes"), tmp_path / "o", scheduler=cluster.scheduler_address)
    np.testing.assert_array_equal(stored(tmp_path / "o", "ome-zarr"), DATA)
    assert decoded[DATA.shape, CHUNKS["z planes"]].total() == len(DATA)  # the worker runs in this process
