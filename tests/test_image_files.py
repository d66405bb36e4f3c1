"""What every source gets, for each kind of image file."""

import contextlib
import os
import pickle
import shutil

import h5py
import mrcfile
import numpy as np
import pytest
import stores
import tifffile
from gui import click, dock, settle
from hypothesis import given
from hypothesis import strategies as st
from image_files import values, write_sections
from qtpy.QtWidgets import QFileDialog
from test_untrusted import fuzz

import napari_ome_regions as omr
from napari_ome_regions.viewer.plugin.reader import get_reader

DATA = stores.noise((6, 40, 50)) // 8
SIZE = 0.04, 0.004, 0.004
SOURCES = ["a.tif", "a.ome.tif", "a.mrc", "a.h5/raw", "sections", "sections/z#.png/with-gaps"]


def write_each(folder):
    folder.mkdir(exist_ok=True)
    tifffile.imwrite(folder / "a.tif", DATA, imagej=True, metadata={"axes": "ZYX", "unit": "um"})
    tifffile.imwrite(folder / "a.ome.tif", DATA, compression="lzw", tile=(32, 32), metadata={"axes": "ZYX"})
    mrcfile.write(folder / "a.mrc", DATA.view("i1"), voxel_size=40)
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("raw", data=DATA, compression="gzip").attrs["resolution"] = 40, 4, 4
    write_sections(folder / "sections", [f"z{n}.png" for n in range(6)], DATA)
    return folder


@pytest.fixture
def lab(tmp_path):
    return write_each(tmp_path / "lab")


def test_a_folder_lists_them_all(lab):
    container = omr.open_container(lab)
    assert (sorted(entry.path for entry in container.find()), container.findings) == (sorted(SOURCES[:-1]), ())


@pytest.mark.parametrize("source", SOURCES)
def test_regions_jobs_and_edits(lab, tmp_path, source):
    before, labels = stores.listing_of(lab), omr.open_pyramid(lab / source, kind="labels", voxel_size=SIZE)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(labels.levels[0].data))[3], DATA[3])
    plan = omr.plan_crop(labels, labels.levels[0].grid.select([range(1, 3), range(5, 9), range(50)]).region)
    np.testing.assert_array_equal(values(omr.save(plan, tmp_path / "cut.zarr").path), DATA[1:3, 5:9])
    assert [row["voxels"] for row in omr.measure(labels).rows()] == np.bincount(DATA.ravel())[1:].tolist()
    with omr.edit(labels, tmp_path / "a.edits") as edits:
        edits.merge([4, 1])
    np.testing.assert_array_equal(values(tmp_path / "a.edits"), np.where(DATA == 1, 4, DATA))
    home = lab / source.partition("/")[0]
    for target in (home, home / "in.zarr", lab):
        with pytest.raises(omr.TargetError, match="inside the source"):
            omr.save(plan, target, overwrite=True)
    assert stores.listing_of(lab) == before


@pytest.mark.filterwarnings("ignore")
def test_on_a_cluster(lab):
    import distributed

    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(**options) as cluster:
        for number, source in enumerate(SOURCES):
            saved = omr.save(
                omr.open_pyramid(lab / source), lab.parent / str(number), scheduler=cluster.scheduler_address
            )
            np.testing.assert_array_equal(values(saved.path), DATA)


@pytest.mark.parametrize("source", SOURCES[:-1])
def test_a_file_that_changes_or_goes_is_an_error(lab, source):
    image = omr.open_pyramid(lab / source)
    for path in lab.rglob("*.*"):
        os.utime(path, ns=(0, 0))
    with pytest.raises(omr.ReadError, match="changed"):
        values(image)
    shutil.rmtree(lab)
    with pytest.raises(omr.ReadError, match="not there"):
        values(image)


@pytest.mark.parametrize("listing", [None, "s3"])
def test_a_remote_file_is_refused_clearly(lab, serve, monkeypatch, listing):
    server = serve(lab.parent, **({"listing": listing} if listing else {}))
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    for source in SOURCES[:5]:
        with pytest.raises(omr.SourceError, match="only from a drive"):
            omr.open_pyramid(f"s3://lab/{source}" if listing else f"{server.url}/lab/{source}")


def test_an_unsupported_format_is_named(tmp_path):
    (tmp_path / "a.dm4").write_bytes(b"\0\0\0\4")
    for source in (tmp_path / "a.dm4", tmp_path):
        with pytest.raises(omr.SourceError, match=r"Gatan DigitalMicrograph \(.dm4\), which is not supported"):
            omr.convert(source, tmp_path.parent / "no.zarr")
    stores.write_image(tmp_path / "b.czi", DATA)
    np.testing.assert_array_equal(values(tmp_path / "b.czi"), DATA)


def test_a_dropped_tiff_stays_naparis(lab):
    assert [bool(get_reader(str(lab / name))) for name in SOURCES[:-1]] == [False, False, True, True, False]


def test_convert_takes_a_zarr_with_its_labels(lab, tmp_path):
    image = omr.open_pyramid(lab / "a.h5")
    first = omr.save([image, image.as_kind("labels")], tmp_path / "a.zarr").path
    back, labels = omr.prepare(omr.convert(first, tmp_path / "b.ome.tif", voxel_size=0.5).path).pyramids
    assert back.grid == labels.grid
    assert (back.grid.scale, back.grid.translation) == ((0.5,) * 3, pytest.approx(image.grid.translation))
    np.testing.assert_array_equal(values(labels), DATA)


def test_through_the_dock_and_a_workspace(qtbot, viewer, lab, monkeypatch):
    from napari_ome_regions.viewer import open_workspace, save_workspace

    address = dock(viewer, "Container").address
    for source in ("a.tif", "a.mrc", "a.h5"):
        monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_, path=lab / source: (str(path), ""))
        click(qtbot, address.file_button)
        settle(qtbot, viewer)
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(lab / "sections"))
    click(qtbot, address.browse_button)
    settle(qtbot, viewer)
    save_workspace(viewer, lab.parent / "w.regions.json")
    viewer.layers.clear()
    open_workspace(viewer, lab.parent / "w.regions.json")
    settle(qtbot, viewer)
    assert [np.array_equal(np.asarray(layer.data), DATA) for layer in viewer.layers] == [True] * 4


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return write_each(tmp_path_factory.mktemp("originals"))


@fuzz
@pytest.mark.filterwarnings("ignore")
@given(
    name=st.sampled_from(["a.tif", "a.ome.tif", "a.mrc", "sections/z0.png"]),
    changes=st.lists(st.tuples(st.integers(-900, 400), st.binary(min_size=1, max_size=4)), min_size=1, max_size=4),
)
def test_a_damaged_file_gives_voxels_or_our_error(originals, name, changes):
    data = bytearray((originals / name).read_bytes())
    for at, replacement in changes:
        data[at % len(data) : at % len(data) + len(replacement)] = replacement
    (path := originals / f"damaged{os.path.splitext(name)[1]}").write_bytes(data)
    with contextlib.suppress(omr.OmeRegionsError):
        voxels = omr.open_pyramid(path).levels[0].voxels
        part = voxels.view([pick[-99:] for pick in voxels.whole])
        assert part.read_all().shape == part.shape
