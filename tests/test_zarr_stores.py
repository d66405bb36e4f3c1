"""Stores, groups and arrays of zarr-python as sources: Icechunk, obstore, fsspec and memory."""

import copy
import pickle
import shutil
import traceback
import zipfile

import icechunk
import numpy as np
import obstore.store
import pytest
import stores
import zarr
from zarr.buffer import cpu
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, MemoryStore, ObjectStore, WrapperStore, ZipStore

import napari_ome_regions as omr

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

DATA = stores.noise((16, 32, 48))
DATA[:, :16, :16] = 0
SECRET = "hunter2"
LAYOUTS = {"v2": {"zarr_format": 2}, "v3": {"zarr_format": 3}, "sharded": {"zarr_format": 3, "shards": (16, 16, 16)}}


def fill(store, zarr_format=3, shards=None):
    """An image at `raw/em` with two levels, and labels on it."""
    root = zarr.open_group(store, mode="w", zarr_format=zarr_format)
    datasets = [stores.dataset("s0", (10, 10, 10), (0, 0, 0)), stores.dataset("s1", (20, 20, 20), (5, 5, 5))]
    multiscales = {"multiscales": [{"version": "0.4", "axes": stores.axes_of("zyx"), "datasets": datasets}]}
    for path, data in (("raw/em", DATA), ("labels/cells", DATA // 60)):
        attributes = multiscales if zarr_format == 2 else {"ome": {"version": "0.5", **multiscales}}
        group = root.create_group(path, attributes=attributes)
        for name, level in (("s0", data), ("s1", data[::2, ::2, ::2])):
            group.create_array(name, data=level, chunks=(8, 8, 8), shards=shards, compressors=None)
    return store


def in_icechunk(folder, **layout):
    repository = icechunk.Repository.create(icechunk.local_filesystem_storage(str(folder)))
    session = repository.writable_session("main")
    fill(session.store, **layout)
    session.commit("Add synthetic data")
    return repository.readonly_session("main").store


_fsspec_stores = []


@pytest.fixture(autouse=True)
def _close_sessions():
    """Neither zarr nor fsspec closes those of an asynchronous file system."""
    yield
    while _fsspec_stores:
        sync(sync(_fsspec_stores.pop().fs.set_session()).close())


def over_http(kind, server):
    url = f"{server.url}/a.zarr"
    if kind == "fsspec":
        options = {"params": {"token": SECRET}, "skip_instance_cache": True}
        _fsspec_stores.append(FsspecStore.from_url(url, storage_options=options, read_only=True))
        return _fsspec_stores[-1]
    options = {"client_options": {"allow_http": True}, "retry_config": {"max_retries": 0}}
    return ObjectStore(obstore.store.HTTPStore.from_url(f"{url}?token={SECRET}", **options), read_only=True)


def on_drive(kind, folder):
    return {
        "obstore": lambda: ObjectStore(obstore.store.LocalStore(folder), read_only=True),
        "fsspec": lambda: FsspecStore.from_url(str(folder), read_only=True),
        "wrapped": lambda: WrapperStore(LocalStore(folder, read_only=True)),
        "local": lambda: LocalStore(folder),
    }[kind]()


def pixels(pyramid):
    return np.asarray(pyramid.levels[0].data)


@pytest.mark.parametrize(
    ("kind", "layout"),
    [
        (kind, layout)
        for kind in ("memory", "icechunk", "obstore", "fsspec", "fsspec http", "obstore http")
        for layout in LAYOUTS
        if (kind, layout) != ("icechunk", "v2")
    ],
)
def test_stores_groups_and_arrays(kind, layout, tmp_path, serve):
    if kind == "memory":
        store = fill(MemoryStore(), **LAYOUTS[layout])
    elif kind == "icechunk":
        store = in_icechunk(tmp_path / "repo", **LAYOUTS[layout])
    else:
        folder = fill(tmp_path / "a.zarr", **LAYOUTS[layout])
        if kind == "obstore http":  # which lists only by WebDAV
            zarr.consolidate_metadata(folder)
        store = over_http(kind.split()[0], serve(tmp_path)) if "http" in kind else on_drive(kind, folder)
    root = zarr.open_group(store, mode="r")  # first, so that fsspec's connections are bound to zarr's loop

    container = omr.open_container(store)
    assert [(entry.path, entry.kind) for entry in container.find()] == [("labels/cells", "labels"), ("raw/em", "image")]
    assert container.findings == ()
    for source in (store, root["raw"], root["raw/em"]):
        np.testing.assert_array_equal(pixels(omr.open_pyramid(source)), DATA)
    (level,) = omr.open_pyramid(root["raw/em/s1"]).levels
    assert (level.scale, level.translation) == ((0.02,) * 3, (0.005,) * 3)
    np.testing.assert_array_equal(level.data, DATA[::2, ::2, ::2])

    image, labels = omr.prepare(root["labels/cells"]).pyramids
    saved = omr.prepare(omr.save(omr.plan_crop(image, labels=[labels]), tmp_path / "out.zarr").path)
    np.testing.assert_array_equal([pixels(part) for part in saved.pyramids], [DATA, DATA // 60])
    np.testing.assert_array_equal(root["raw/em/s0"][:], DATA)  # the store still works for its owner


def test_zarr_can_use_an_fsspec_store_after_us(tmp_path, serve):
    fill(tmp_path / "a.zarr")
    store = over_http("fsspec", serve(tmp_path))
    np.testing.assert_array_equal(pixels(omr.open_pyramid(store)), DATA)
    np.testing.assert_array_equal(zarr.open_array(store, path="raw/em/s0", mode="r")[:], DATA)


def test_shards_from_a_server_that_ignores_range(tmp_path, serve):
    fill(tmp_path / "a.zarr", **LAYOUTS["sharded"])
    image = omr.open_pyramid(over_http("fsspec", serve(tmp_path, ranges=False)))
    np.testing.assert_array_equal(image.levels[0].data[9:, 20:, 30:], DATA[9:, 20:, 30:])


def test_uncommitted_changes_of_an_icechunk_session(tmp_path):
    """Such a session refuses to be pickled, so this also shows that local work never pickles a store."""
    session = icechunk.Repository.create(icechunk.in_memory_storage()).writable_session("main")
    image = omr.open_pyramid(fill(session.store))
    np.testing.assert_array_equal(copy.deepcopy(image.levels[0].data), DATA)
    assert image.levels[0].data.sum().compute() == DATA.sum()
    np.testing.assert_array_equal(
        pixels(omr.open_pyramid(omr.save(omr.plan_crop(image), tmp_path / "a.zarr").path)), DATA
    )


@pytest.mark.parametrize("kind", ["fsspec", "obstore"])
@pytest.mark.parametrize(
    ("fault", "error"), [(403, omr.AccessDeniedError), (500, omr.ReadError), ("cut", omr.ReadError)]
)
def test_a_failure_is_our_error_without_secrets_and_is_not_kept(kind, fault, error, tmp_path, serve):
    zarr.consolidate_metadata(fill(tmp_path / "a.zarr"))
    server = serve(tmp_path)
    container = omr.open_container(over_http(kind, server))
    image = container.open("raw/em")
    server.fault = lambda request: fault if request.path.endswith("c/1/2/3") else None
    with pytest.raises(error, match="raw/em/s0/c/1/2/3") as caught:
        pixels(image)
    server.fault = lambda request: None
    saved = omr.save(omr.plan_crop(image), tmp_path / "out.zarr").path
    np.testing.assert_array_equal(pixels(image), DATA)
    assert SECRET in server.chunks[0].query
    told = [traceback.format_exception(caught.value), caught.value.__context__, container, image, image.recipe]
    assert SECRET not in repr([*told, image.source, stores.listing_of(saved)])


def test_lost_and_damaged_chunks_never_become_fill(tmp_path):
    image = omr.open_pyramid(in_icechunk(tmp_path / "repo", **LAYOUTS["sharded"]))
    shutil.rmtree(tmp_path / "repo/chunks")
    with pytest.raises(omr.ReadError, match="the store failed"):
        pixels(image)

    image = omr.open_pyramid(fill(MemoryStore(files := {})))
    files["raw/em/s0/c/1/2/3"] = cpu.Buffer.from_bytes(b"short")
    with pytest.raises(omr.CorruptDataError, match="c/1/2/3"):
        pixels(image)
    files.clear()
    with pytest.raises(omr.ReadError, match="no longer there"):
        np.asarray(image.levels[1].data)


@pytest.mark.parametrize("kind", ["local", "obstore", "fsspec", "wrapped"])
def test_a_store_on_a_drive_is_never_written_to(kind, tmp_path):
    folder = fill(tmp_path / "plain")
    before = stores.listing_of(folder)
    plan = omr.plan_crop(omr.open_pyramid(on_drive(kind, folder)))
    for target in (folder, folder / "new.zarr", folder / "raw/em/s0/new.zarr"):
        with pytest.raises(omr.TargetError, match="inside the source"):
            omr.save(plan, target, overwrite=True)
    assert stores.listing_of(folder) == before
    assert omr.save(plan, tmp_path / "beside.zarr").path.is_dir()


def test_an_icechunk_repository_is_never_written_to(tmp_path):
    plan = omr.plan_crop(omr.open_pyramid(in_icechunk(tmp_path / "repo")))
    for target in ("repo", "repo/new.zarr", "repo/chunks/new.zarr"):
        with pytest.raises(omr.TargetError, match="inside the Icechunk repository"):
            omr.save(plan, tmp_path / target, overwrite=True)


def test_the_guard_survives_a_pickle(tmp_path):
    image = pickle.loads(pickle.dumps(omr.open_pyramid(on_drive("obstore", fill(tmp_path / "plain")))))
    with pytest.raises(omr.TargetError, match="inside the source"):
        omr.save(omr.plan_crop(image), tmp_path / "plain/new.zarr")


@pytest.mark.parametrize(("name", "mode"), [("a.zip", "r"), ("a.zip", "w"), ("a.bin", "r")])
def test_archives(tmp_path, name, mode):
    with zipfile.ZipFile(tmp_path / name, "w") as archive:
        for path, data in stores.listing_of(fill(tmp_path / "plain")).items():
            archive.writestr(path.relative_to(tmp_path / "plain").as_posix(), data)
    image = omr.open_pyramid(ZipStore(tmp_path / name, mode=mode))
    np.testing.assert_array_equal(pixels(image), DATA)
    with pytest.raises(omr.TargetError, match="inside the source"):
        omr.save(omr.plan_crop(image), tmp_path / name / "new.zarr")


def test_addresses(tmp_path):
    group = zarr.open_group(fill(tmp_path / "a.zarr"), mode="r")
    assert omr.open_pyramid(group["raw/em"]).source == str(tmp_path / "a.zarr/raw/em")
    first, second = (omr.open_pyramid(fill(MemoryStore())) for _ in range(2))
    assert (first.address.scheme, first.address.path) == ("zarr-store", "raw/em")
    assert first.address != second.address
    for source, options, message in (
        (first.address, None, "Pass the store itself"),
        (first.source, None, "zarr-store://"),
        (group, {"anon": True}, "leave out storage_options"),
        (DATA, None, "ndarray cannot be opened"),
        (MemoryStore(), None, "Nothing was found"),
    ):
        with pytest.raises(omr.SourceError, match=message):
            omr.open_pyramid(source, storage_options=options)


def test_another_process_reads_through_the_same_store(tmp_path, serve, python):
    fill(tmp_path / "a.zarr")
    sources = [in_icechunk(tmp_path / "repo"), fill(MemoryStore()), over_http("fsspec", serve(tmp_path))]
    (tmp_path / "arrays").write_bytes(pickle.dumps([omr.open_pyramid(source).levels[0].data for source in sources]))
    code = "import pickle, sys; print(*(a.sum().compute() for a in pickle.load(open(sys.argv[1], 'rb'))))"
    result = python(code, tmp_path / "arrays")
    assert result.stdout.split() == [str(DATA.sum())] * 3, result.stderr


def test_leaving_with_reads_under_way_is_quiet(tmp_path, serve, python):
    fill(tmp_path / "a.zarr")
    server = serve(tmp_path, fault=lambda request: "silent" if request.is_chunk else None)
    code = """
import sys, time, napari_ome_regions as omr
from napari_ome_regions.storage.chunks.fetcher import Urgency
from zarr.storage import FsspecStore
voxels = omr.open_pyramid(FsspecStore.from_url(sys.argv[1], read_only=True)).levels[1].voxels
claim = next(voxels.touched(voxels.whole)).claim(Urgency.VISIBLE)
time.sleep(1)
"""
    result = python(code, f"{server.url}/a.zarr/raw/em")
    assert server.chunks
    assert (result.returncode, "Traceback" in result.stderr) == (0, False), result.stderr
