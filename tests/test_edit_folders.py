"""An edits folder under kills, full disks, second writers, moves and damage."""

import contextlib
import functools
import json
import operator
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import stores
import zarr
from hypothesis import given
from hypothesis import strategies as st
from labelled import LABELS, Model, patches, random_action, voxels, write_labels
from test_untrusted import fuzz

import napari_ome_regions as omr
from napari_ome_regions.overlay.log import framed
from napari_ome_regions.overlay.voxels import journal_behind

TESTS = Path(__file__).parent
DATA = patches()
MERGED = np.where(DATA == 1, 4, DATA)


@pytest.fixture
def project(tmp_path):
    """A folder with labels, and edits of them that hold one merge."""
    folder = tmp_path / "project"
    with omr.edit(write_labels(folder / "ids.zarr", DATA), folder / "ids.edits") as edits:
        edits.merge([4, 1])
    return folder


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


WRITER = f"""
import sys
sys.path.insert(0, {str(TESTS)!r})
import numpy as np, napari_ome_regions as omr
from labelled import random_action
edits = omr.edit(omr.open_pyramid(sys.argv[1]), sys.argv[2])
random = np.random.default_rng(int(sys.argv[3]))
for _ in range(100_000):
    name, arguments = random_action(random, edits.source.grid.shape)
    getattr(edits, name)(*arguments)
    print(flush=True)
"""


def start_writer(project, folder, seed):
    command = [sys.executable, "-c", WRITER, project / "ids.zarr", folder, str(seed)]
    writer = subprocess.Popen(command, stdout=subprocess.PIPE)
    assert writer.stdout.readline()
    return writer


@pytest.mark.parametrize("seed", range(6))
def test_a_killed_writer_leaves_all_that_had_returned_and_no_half_action(project, seed):
    with start_writer(project, project / "new.edits", seed) as writer:
        time.sleep(np.random.default_rng(seed).uniform(0, 0.15))
        writer.kill()
        returned = 1 + len(writer.stdout.readlines())
    model, random, states = Model(DATA), np.random.default_rng(seed), []
    for _ in range(returned + 1):
        name, arguments = random_action(random, DATA.shape)
        getattr(model, name)(*arguments)
        states = [*states[-1:], model.now]
    with omr.edit(omr.open_pyramid(project / "ids.zarr"), project / "new.edits") as edits:
        assert any(np.array_equal(voxels(edits.pyramid), state) for state in states)
        edits.write((0, 0, 0), [[[99]]])
    assert voxels(omr.open_pyramid(shutil.copytree(edits.folder, project / "copy.edits")))[0, 0, 0] == 99


def test_a_record_that_stops_at_any_byte_is_left_out_and_written_over(project):
    labels, log = omr.open_pyramid(project / "ids.zarr"), project / "ids.edits/actions.bin"
    before = log.stat().st_size
    with omr.edit(labels, log.parent) as edits:
        edits.write((0, 0, 0), DATA[:2, :7, :7] + 20)
    whole = log.read_bytes()
    for size in range(before + 1, len(whole)):
        log.write_bytes(whole[:size] + bytes(size % 2 * 4096))  # a power cut leaves zeros
        with omr.edit(labels, log.parent) as edits:
            assert [str(action) for action in edits.history] == ["Merge 1 into 4"]
            assert [finding.code for finding in edits.pyramid.findings] == ["unfinished-edit"]
    with omr.edit(labels, log.parent) as edits:
        edits.delete([4])
    again = omr.open_pyramid(shutil.copytree(log.parent, project / "copy.edits"))
    np.testing.assert_array_equal(voxels(again), np.where(MERGED == 4, 0, MERGED))
    assert not again.findings


def test_any_changed_byte_of_a_record_is_an_error_that_harms_nothing(project):
    labels, log = omr.open_pyramid(project / "ids.zarr"), project / "ids.edits/actions.bin"
    with omr.edit(labels, log.parent) as edits:
        edits.write((0, 0, 0), [[[5, 6]]])
    del edits
    whole = log.read_bytes()
    for at in (at for at in range(len(whole) - 1) if whole[at - 1 : at + 1] != b"}\n"):
        log.write_bytes(damaged := whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :])
        with pytest.raises(omr.CorruptDataError, match=r"Record [12] of .*actions\.bin is damaged"):
            omr.edit(labels, log.parent)
        assert log.read_bytes() == damaged


@pytest.mark.skipif(not hasattr(signal, "SIGXFSZ"), reason="needs a limit on the size of files")
def test_on_a_full_disk_an_action_fails_whole_and_the_next_one_works(project, python):
    code = """
import resource, signal, sys, numpy as np, napari_ome_regions as omr
edits = omr.edit(omr.open_pyramid(sys.argv[1] + "/ids.zarr"), sys.argv[1] + "/ids.edits")
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
try:
    edits.write((0, 0, 0), np.random.default_rng(0).integers(20, 90, (20, 30, 40)))
except omr.EditError as error:
    print(error, np.asarray(edits.pyramid.levels[0].data).max())
edits.delete([2])
"""
    done = python(code, project)
    assert done.stdout.strip().endswith("This edit was not made. 11"), done.stderr
    np.testing.assert_array_equal(voxels(omr.open_pyramid(project / "ids.edits")), np.where(MERGED == 2, 0, MERGED))


def test_a_second_writer_is_refused_and_a_reader_is_not(project):
    labels, folder = omr.open_pyramid(project / "ids.zarr"), project / "ids.edits"
    with omr.edit(labels, folder) as edits, pytest.raises(omr.EditError, match="being edited in another window"):
        omr.edit(labels, project / "ids.zarr/../ids.edits")
    with pytest.raises(omr.EditError, match="was closed"):
        edits.delete([3])
    with start_writer(project, folder, 0) as writer:
        try:
            with pytest.raises(omr.EditError, match="being edited in another window"):
                omr.edit(labels, folder)
            assert voxels(omr.open_pyramid(folder)).shape == DATA.shape
        finally:
            writer.kill()
    omr.edit(labels, folder).close()


def test_a_folder_that_is_deleted_or_replaced_meanwhile_takes_no_edits(project):
    with omr.edit(omr.open_pyramid(project / "ids.zarr"), project / "ids.edits") as edits:
        (edits.folder / "actions.bin").write_bytes(b"")
        with pytest.raises(omr.EditError, match="changed by another program"):
            edits.delete([3])
        shutil.rmtree(edits.folder)
        with pytest.raises(omr.EditError, match="Could not write"):
            edits.delete([3])


def test_opening_writes_nothing_and_editing_never_touches_the_source(project):
    before = contents(project)
    for address in (project / "ids.edits", f'"{project}/ids.edits/"', project / "ids.edits/edits.json"):
        np.testing.assert_array_equal(voxels(omr.open_pyramid(address)), MERGED)
    assert contents(project) == before
    before = contents(project / "ids.zarr")
    with omr.edit(omr.open_pyramid(project / "ids.edits"), project / "ids.edits") as edits:
        edits.write((0, 0, 0), DATA + 1)
    assert contents(project / "ids.zarr") == before


@pytest.mark.parametrize("how", ["alone", "together", "copied together"])
def test_the_folder_opens_after_a_move(project, tmp_path, how):
    new = tmp_path / "elsewhere/deeper"
    new.parent.mkdir()
    {"alone": shutil.move, "together": shutil.move, "copied together": shutil.copytree}[how](
        project / "ids.edits" if how == "alone" else project, new
    )
    np.testing.assert_array_equal(voxels(omr.open_pyramid(new if how == "alone" else new / "ids.edits")), MERGED)


def test_a_folder_moved_beside_other_labels_of_that_name_does_not_guess(project, tmp_path):
    write_labels(tmp_path / "other/ids.zarr", patches(seed=5))
    moved = shutil.move(project / "ids.edits", tmp_path / "other")
    with pytest.raises(omr.SourceError, match="which differ"):
        omr.open_pyramid(moved)
    omr.edit(omr.open_pyramid(project / "ids.zarr"), moved).close()
    np.testing.assert_array_equal(voxels(omr.open_pyramid(moved)), MERGED)


def test_a_source_that_is_gone_is_named_and_can_be_given_again(project, tmp_path):
    shutil.move(project / "ids.zarr", tmp_path / "renamed.zarr")
    before = contents(project)
    with pytest.raises(omr.SourceError, match=r"ids\.zarr, which is gone"):
        omr.open_pyramid(project / "ids.edits")
    assert contents(project) == before
    omr.edit(omr.open_pyramid(tmp_path / "renamed.zarr"), project / "ids.edits").close()
    np.testing.assert_array_equal(voxels(omr.open_pyramid(project / "ids.edits")), MERGED)


@pytest.mark.parametrize(
    ("data", "scale", "message"),
    [
        (DATA[:-1], (10, 10, 10), "21 × 37 × 43 voxels along z y x, but .* has 20 × 37 × 43"),
        (DATA, (10, 10, 10.1), "the grid"),
        (DATA.astype("u4"), (10, 10, 10), "the type uint16, but .* has the type uint32"),
    ],
)
def test_a_source_that_has_changed_is_an_error_that_harms_nothing(project, data, scale, message):
    shutil.rmtree(project / "ids.zarr")
    labels = write_labels(project / "ids.zarr", data, scale)
    before = {name: (project / "ids.edits" / name).read_bytes() for name in ("edits.json", "actions.bin")}
    for attempt in (lambda: omr.open_pyramid(project / "ids.edits"), lambda: omr.edit(labels, project / "ids.edits")):
        with pytest.raises(omr.SourceError, match=message):
            attempt()
    assert all((project / "ids.edits" / name).read_bytes() == content for name, content in before.items())


def test_a_folder_is_not_laid_over_another_segmentation_of_the_same_grid(project):
    with pytest.raises(omr.EditError, match=r"holds edits of .*ids\.zarr, not of"):
        omr.edit(write_labels(project / "other.zarr", patches(seed=5)), project / "ids.edits")


def test_what_cannot_hold_edits_or_be_edited_is_refused(project):
    labels = omr.open_pyramid(project / "ids.zarr")
    (project / "notes").mkdir()
    (project / "notes/todo.txt").write_text("keep me")
    for pyramid, folder, message in (
        (labels, "notes", "holds no edits"),
        (labels, "ids.zarr/inner.edits", "inside the source"),
        (omr.open_pyramid(project / "ids.edits"), "twice.edits", "holds edits already"),
        (omr.load(omr.plan_crop(labels))[0], "memory.edits", "Save it"),
    ):
        before = contents(project)
        with pytest.raises(omr.OmeRegionsError, match=message):
            omr.edit(pyramid, project / folder)
        assert contents(project) == before
    (project / "empty").mkdir()
    omr.edit(labels, project / "empty").close()
    np.testing.assert_array_equal(voxels(omr.open_pyramid(project / "empty")), DATA)


def test_links_in_a_folder_from_someone_else_are_not_written_through(project):
    (project / "thesis.txt").write_text("keep me")
    (project / "ids.edits/lock").unlink()
    (project / "ids.edits/lock").symlink_to(project / "thesis.txt")
    with pytest.raises(omr.EditError, match="is a link"):
        omr.edit(omr.open_pyramid(project / "ids.zarr"), project / "ids.edits")
    assert (project / "thesis.txt").read_text() == "keep me"


def test_edits_of_a_remote_source_hold_no_secret_and_open_anywhere(project, tmp_path, serve):
    url = serve(project).url.replace("://", "://ann:s3cret@")
    with omr.edit(omr.open_pyramid(f"{url}/ids.zarr?token=s3cret"), tmp_path / "remote.edits") as edits:
        edits.merge([4, 1])
    assert not any(b"s3cret" in content for content, _ in contents(edits.folder).values())
    sent = shutil.copytree(edits.folder, tmp_path / "colleague/inbox/remote.edits")
    np.testing.assert_array_equal(voxels(omr.open_pyramid(sent)), MERGED)


def test_labels_in_a_store_without_an_address_are_given_again(project, tmp_path):
    store = zarr.storage.MemoryStore()
    zarr.create_array(store, data=DATA)
    with omr.edit(omr.open_pyramid(store, kind="labels"), tmp_path / "memory.edits") as edits:
        edits.merge([4, 1])
    with pytest.raises(omr.SourceError, match="no address"):
        omr.open_pyramid(edits.folder)
    with omr.edit(omr.open_pyramid(store, kind="labels"), edits.folder) as edits:
        np.testing.assert_array_equal(voxels(edits.pyramid), MERGED)


def test_labels_keep_the_kind_size_and_cut_that_they_were_given(tmp_path):
    stores.write_image(tmp_path / "plain.zarr", DATA, scale=[1, 1, 1], unit=None)
    labels = omr.open_pyramid(tmp_path / "plain.zarr", voxel_size=0.1).crop(omr.Region(z=(0.45, 1.45)))
    with omr.edit(labels, tmp_path / "cut.edits") as edits:
        edits.merge([4, 1])
    again = omr.open_pyramid(tmp_path / "cut.edits")
    assert again.is_labels
    assert again.region.z == pytest.approx((0.45, 1.45))
    np.testing.assert_array_equal(voxels(again), MERGED[5:15])


def test_labels_that_an_image_elsewhere_had_placed_stay_there(tmp_path):
    image = omr.open_pyramid(stores.write_image(tmp_path / "em.zarr", stores.noise(DATA.shape), scale=[30, 7, 7]))
    zarr.create_array(tmp_path / "apart/bare.zarr", data=DATA)
    bare = omr.open_pyramid(tmp_path / "apart/bare.zarr", kind="labels")
    from napari_ome_regions.pyramids.placement import fit_to

    omr.edit(fit_to(bare, image), tmp_path / "bare.edits").close()
    again = omr.open_pyramid(tmp_path / "bare.edits")
    assert again.has_units
    assert again.grid.scale == pytest.approx((0.03, 0.007, 0.007))


def test_edits_open_with_the_image_of_their_source(cell, tmp_path):
    omr.edit(omr.open_pyramid(cell / stores.NUCLEUS), tmp_path / "nuc.edits").close()
    image, labels = omr.prepare(tmp_path / "nuc.edits").pyramids
    assert (image.source, labels.source) == (str(cell / stores.EM), str(tmp_path / "nuc.edits"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"napari_ome_regions_edits": 2}, "version 2 of the format.*Upgrade"),
        ({"dtype": "uint8"}, "`dtype` must be a type that holds"),
        ({"levels": []}, "`levels` must be"),
        ({"labels": {"source": "."}}, "holds edits itself"),
    ],
)
def test_a_header_that_cannot_be_right_is_named(project, change, message):
    path = project / "ids.edits/edits.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(omr.OmeRegionsError, match=message):
        omr.open_pyramid(project / "ids.edits")


JUNK = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-3, 70)
    | st.integers()
    | st.floats()
    | st.sampled_from(["merge", "undo", "x"]),
    lambda inner: st.lists(inner, max_size=4),
)


def places_in(value, path=()):
    yield path
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from places_in(item, (*path, key))


@fuzz
@given(st.data())
def test_a_folder_with_any_value_anywhere_opens_or_gives_our_error(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("fuzzed") / "new.edits"
    folder.mkdir()
    marks = bytes(numcodecs.Zstd().encode(bytes([1, 0])))
    record = {
        "kind": "paint",
        "ids": [1],
        "voxel": [0, 0, 0],
        "time": 0,
        "pieces": [[[1, 1, 1], [1, 1, 2], [5], len(marks)]],
    }
    documents = [json.loads((TESTS / "fixtures/edits-1/new.edits/edits.json").read_text()), record]
    *path, key = data.draw(st.sampled_from([path for path in places_in(documents) if len(path) > 1]))
    functools.reduce(operator.getitem, path, documents)[key] = data.draw(JUNK)
    (folder / "edits.json").write_text(json.dumps(documents[0]))
    (folder / "actions.bin").write_bytes(framed((json.dumps(record).encode(), marks)))
    with contextlib.suppress(omr.OmeRegionsError):
        labels = omr.prepare(folder).chosen()
        assert np.asarray(labels.levels[0].data[:4, :6, :8]).dtype.kind in "iu"
        assert all(str(action) for action in journal_behind(labels).state.actions)


def test_a_folder_without_its_actions_is_not_taken_for_an_empty_one(project):
    (project / "ids.edits/actions.bin").unlink()
    with pytest.raises(omr.ReadError, match=r"actions\.bin"):
        omr.open_pyramid(project / "ids.edits")


def test_version_1_still_opens_with_its_history(tmp_path):
    """The fixtures lie over `ids.zarr`: 4 × 6 × 8 voxels of 10 nm, whose id is their x."""
    data = np.broadcast_to(np.arange(8, dtype="u1"), (4, 6, 8)).copy()
    labels = omr.open_pyramid(stores.write_image(tmp_path / "ids.zarr", data, extra=LABELS))
    for name in ("corrections", "new"):
        shutil.copytree(TESTS / f"fixtures/edits-1/{name}.edits", tmp_path / f"{name}.edits")
    expected = np.array([0, 4, 0, 3, 4, 5, 6, 7])[data]
    expected[1, 2, 3:6] = 256, 1, 0
    np.testing.assert_array_equal(voxels(omr.open_pyramid(tmp_path / "corrections.edits")), expected)
    with omr.edit(labels, tmp_path / "corrections.edits") as edits:
        assert (str(edits.redo()), edits.new_id()) == ("Delete 7", 257)
    new = omr.open_pyramid(tmp_path / "new.edits")
    assert (np.argwhere(voxels(new) == 1).tolist(), new.grid) == ([[3, 5, 7]], labels.grid)
