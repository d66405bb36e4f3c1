import os
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
import stores
import zarr
from server import free_port, wait_for

import napari_ome_regions as omr

CONTENTS = [
    (stores.EM, "image"),
    (f"{stores.CROPS}/crop1", "crop"),
    (f"{stores.CROPS}/crop2", "crop"),
    (stores.NUCLEUS, "labels"),
]


def found(source, **options):
    return [(entry.path, entry.kind) for entry in omr.open_container(source).find(**options)]


@pytest.fixture(scope="module")
def many_crops(tmp_path_factory):
    return stores.write_many_crops(tmp_path_factory.mktemp("many") / "bucket" / "cell.zarr", 42, 40)


def test_a_folder_is_listed_shallowest_first(cell):
    assert found(cell) == CONTENTS
    assert found(cell / "recon-1/labels/inference") == [("segmentations/nuc", "labels")]


@pytest.mark.parametrize(
    ("listing", "depth"), [("html", 1), ("s3", 2), ("s3", 1)], ids=["index pages", "path-style", "virtual-hosted"]
)
def test_servers_are_listed(cell, serve, listing, depth):
    server = serve(cell.parents[depth], listing=listing, page=1)
    assert found(f"{server.url}/{cell.relative_to(server.folder).as_posix()}") == CONTENTS
    listed = [request.path + request.query for request in server.log if request.is_listing]
    assert not [text for text in listed if "fibsem" in text or "crop" in text or "nuc" in text]
    assert not server.chunks


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_pythons_own_server_which_ignores_range(tmp_path, version):
    data = stores.noise((40, 70, 70))
    stores.write_image(
        tmp_path / "a b#.zarr/é/em", data, version=version, chunks=16, shards=64 if version == "0.5" else None
    )
    port = free_port()
    command = [sys.executable, "-m", "http.server", str(port), "--bind", "127.0.0.1", "-d", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(f"http://127.0.0.1:{port}")
            for name in ("a%20b%23.zarr", "a b#.zarr"):
                np.testing.assert_array_equal(omr.open_pyramid(f"http://127.0.0.1:{port}/{name}").levels[0].data, data)
        finally:
            process.terminate()


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_consolidated_metadata_stands_in_for_a_listing(tmp_path, serve, version):
    stores.write_image(tmp_path / "a.zarr/deep/em", stores.noise((4, 4, 4)), version=version)
    url = f"{serve(tmp_path, listing=None).url}/a.zarr"
    with pytest.raises(omr.SourceError, match=r"cannot list.*Type the full path"):
        omr.open_pyramid(url)
    assert omr.open_container(url).open("deep/em").levels[0].shape == (4, 4, 4)
    zarr.consolidate_metadata(tmp_path / "a.zarr")
    assert found(url) == [("deep/em", "image")]


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_the_labels_list_is_followed_without_a_listing(tmp_path, serve, version):
    stores.write_image(tmp_path / "a.zarr", stores.noise((4, 4, 4)), version=version)
    stores.write_group(tmp_path / "a.zarr/labels", {"labels": ["cells", "gone", "../../b"]}, version)
    stores.write_image(tmp_path / "a.zarr/labels/cells", stores.noise((4, 4, 4)), version=version)
    url = f"{serve(tmp_path, listing=None).url}/a.zarr"
    assert found(url) == [("", "image"), ("labels/cells", "labels")]
    opening = omr.prepare(url)
    assert [pyramid.name for pyramid in opening.pyramids] == ["a", "cells"]
    assert "gone" in opening.notices[0]
    assert "leaves the container" in opening.notices[1]


def test_the_only_image_opens_without_walking_the_labels(many_crops, serve):
    server = serve(many_crops.parents[1], listing="s3")
    opening = omr.prepare(f"{server.url}/bucket/cell.zarr")
    assert ([pyramid.name for pyramid in opening.pyramids], opening.more) == (["cell"], True)
    assert len(server.log) <= 80
    assert not [request for request in server.log if "groundtruth" in request.path + request.query]


def test_indexing_crops_is_cheap_and_concurrent(many_crops, serve):
    server = serve(many_crops.parents[1], listing="s3", delay=0.05)
    crops = omr.open_container(f"{server.url}/bucket/cell.zarr").crops()
    assert [crop.region.x[0] for crop in crops] == pytest.approx([(40 * n - 2) / 1000 for n in range(42)])
    assert len(server.log) <= 400
    assert server.most_active >= 21


def test_requests_grow_linearly(tmp_path, serve):
    counts = []
    for crops in (42, 420):
        server = serve(stores.write_many_crops(tmp_path / str(crops) / "c.zarr", crops, 2).parent)
        assert len(omr.open_container(f"{server.url}/c.zarr").crops()) == crops
        counts.append(len(server.log))
    assert counts[1] <= 10 * counts[0]


def test_ten_thousand_siblings_take_three_reads_each(tmp_path, monkeypatch):
    from napari_ome_regions.storage.stores.local import LocalStore

    stores.write_outline(tmp_path / "a.zarr/em")
    stores.write_json(tmp_path / "a.zarr/.zgroup", {"zarr_format": 2})
    for n in range(10_000):
        (tmp_path / f"a.zarr/g{n}").mkdir()
    reads = []
    for name in ("_read", "_list"):
        method = getattr(LocalStore, name)
        monkeypatch.setattr(LocalStore, name, lambda *a, real=method: reads.append(a) or real(*a))
    assert found(tmp_path / "a.zarr") == [("em", "image")]
    assert len(reads) <= 3 * 10_000 + 20


@pytest.mark.parametrize(("limit", "text"), [({"max_depth": 3}, "a depth of 3"), ({"max_groups": 7}, "7 groups")])
def test_a_search_says_when_it_stopped_early(cell, limit, text):
    container = omr.open_container(cell)
    assert [entry.path for entry in container.find(**limit)] == [stores.EM]
    assert [finding.code for finding in container.findings] == ["stopped-early"]
    assert text in container.findings[0].message


def test_a_search_can_be_cancelled(cell, serve):
    server, cancel = serve(cell.parent), omr.Cancel()
    container = omr.open_container(f"{server.url}/{cell.name}")
    server.fault = lambda request: threading.Timer(0.05, cancel.cancel).start() or "silent"
    with pytest.raises(omr.CancelledError):
        container.find(cancel=cancel)


def test_a_callback_may_open_what_was_found(cell, python):
    code = """
import faulthandler, sys, napari_ome_regions as omr
faulthandler.dump_traceback_later(60, exit=True)
container = omr.open_container(sys.argv[1])
container.find(on_entry=lambda entry: print(entry.path, container.open(entry.path).kind))
"""
    assert sorted(tuple(line.split()) for line in python(code, cell).stdout.splitlines()) == sorted(CONTENTS)


def test_a_callback_hears_early_and_can_stop_the_search(cell, serve):
    server, cancel, heard = serve(cell.parent), omr.Cancel(), []
    server.fault = lambda request: "silent" if "crop1" in request.path else None
    container = omr.open_container(f"{server.url}/{cell.name}")
    with pytest.raises(ZeroDivisionError):
        container.find(on_entry=lambda entry: 1 / 0)
    with pytest.raises(omr.CancelledError):
        container.find(on_entry=lambda entry: heard.append(entry.path) or cancel.cancel(), cancel=cancel)
    assert heard == [stores.EM]


@pytest.mark.parametrize("ending", ["", "/", "/.zattrs", "/.zgroup", "/recon-1", f"/{stores.EM}/.zattrs"])
def test_any_way_in_leads_to_the_image(cell, ending):
    assert omr.open_pyramid(f"{cell}{ending}").levels[0].shape == stores.EM_SHAPE
    assert omr.open_pyramid(f' "{cell.as_uri()}{ending}" ').levels[0].shape == stores.EM_SHAPE


def test_one_level_takes_its_geometry_from_its_parent(cell):
    (level,) = omr.open_pyramid(cell / stores.EM / "s2").levels
    assert (level.shape, level.scale, level.translation) == ((17, 33, 41), (0.04, 0.032, 0.032), (0.015, 0.012, 0.012))
    assert omr.open_pyramid(cell / stores.NUCLEUS / "s1/.zarray").kind == "labels"


def test_several_images_are_listed_in_the_error(tmp_path):
    for name in ("left", "deeper/right"):
        stores.write_outline(tmp_path / "a.zarr" / name)
    with pytest.raises(omr.SourceError, match="left, deeper/right"):
        omr.open_pyramid(tmp_path / "a.zarr")


def test_labels_find_their_image_by_extent(tmp_path):
    stores.write_outline(tmp_path / "a.zarr/near", (100, 100, 100))
    stores.write_outline(tmp_path / "a.zarr/far", (100, 100, 100), translation=(5000, 0, 0))
    labels = stores.write_outline(tmp_path / "a.zarr/labels/seg", translation=(5100, 8, 8))
    assert [pyramid.name for pyramid in omr.prepare(labels).pyramids] == ["far", "seg"]


def test_a_folder_named_labels_outside_the_container_means_nothing(tmp_path):
    assert omr.open_pyramid(stores.write_outline(tmp_path / "labels/em.zarr")).kind == "image"
    assert omr.open_pyramid(stores.write_outline(tmp_path / "labels/em")).kind == "image"


def test_bad_neighbours_hide_nothing(cell, tmp_path):
    copy = shutil.copytree(cell, tmp_path / "a.zarr")
    (copy / "recon-1/em/broken").mkdir()
    (copy / "recon-1/em/broken/.zattrs").write_text('{"multiscales": [')
    (copy / "recon-1/notes.txt").write_text("stray")
    if os.name != "nt":
        (copy / "recon-1/loop").symlink_to(copy)
    container = omr.open_container(copy)
    assert [(entry.path, entry.kind) for entry in container.find()] == CONTENTS
    assert [finding.code for finding in container.findings] == ["unreadable"]
    assert "broken" in str(container.findings[0])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (None, "does not exist"),
        ({"notes.txt": "x"}, "is not zarr"),
        ({".zattrs": "{oops"}, r"\.zattrs is not valid JSON"),
        ({"zarr.json": "[]"}, "JSON object"),
        ({".zgroup": '{"zarr_format": 2}'}, "no pyramid"),
    ],
)
def test_bad_input_gets_one_clear_message(tmp_path, cli, files, message):
    path = tmp_path / "a.zarr"
    for name, text in (files or {}).items():
        path.mkdir()
        (path / name).write_text(text)
    with pytest.raises(omr.OmeRegionsError, match=message):
        omr.open_pyramid(path)
    for command in ("ls", "info", "view"):
        code, out, err = cli(command, path)
        assert (code, out, err.count("\n")) == (1, "", 1)
        assert "a.zarr" in err
