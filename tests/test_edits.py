"""What edits do to the voxels, against a plain numpy model."""

import pickle

import numpy as np
import pytest
import stores
import zarr
from labelled import LABELS, Model, at_centres, grids_of, patches, random_action, voxels, write_labels

import napari_ome_regions as omr
from napari_ome_regions.overlay.pieces import pieces_of


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("style", ["up", "down", "strided", "fractional"])
def test_random_actions_agree_with_the_model_at_every_level(tmp_path, style, seed):
    data, scale, random = patches(seed=seed), (20, 10, 10), np.random.default_rng(seed)
    labels, model = write_labels(tmp_path / "ids.zarr", data, scale, style, chunks=16), Model(data)
    edits = omr.edit(labels, tmp_path / "ids.edits")
    for _ in range(50):
        name, arguments = random_action(random, data.shape)
        getattr(edits, name)(*arguments)
        getattr(model, name)(*arguments)
        if random.random() < 0.15:
            edits.close()
            del edits  # so that the folder is read, and not remembered
            edits = omr.edit(labels, tmp_path / "ids.edits")
        for level, grid in enumerate(grids_of(data.shape, scale, style)):
            np.testing.assert_array_equal(voxels(edits.pyramid, level), at_centres(model.now, scale, grid))
        key = tuple(slice(int(random.integers(n)), None, int(random.choice([1, 2, 3, -1, -2]))) for n in data.shape)
        np.testing.assert_array_equal(np.asarray(edits.pyramid.levels[0].data[key]), model.now[key])
    np.testing.assert_array_equal(voxels(labels), data)


def test_a_large_block_is_painted_in_place(tmp_path):
    data, block = patches((90, 150, 140)), patches((70, 131, 100), seed=1)
    with omr.edit(write_labels(tmp_path / "ids.zarr", data), tmp_path / "ids.edits") as edits:
        edits.write((13, 7, 33), block)
        data[13:83, 7:138, 33:133] = block
        for level, grid in enumerate(grids_of(data.shape)):
            np.testing.assert_array_equal(voxels(edits.pyramid, level), at_centres(data, (10, 10, 10), grid))


def test_a_level_that_is_padded_does_not_smear_what_was_painted_at_the_edge(tmp_path):
    levels = [(np.zeros((32, 32, 8), "u1"), [10] * 3, [0] * 3), (np.zeros((12, 12, 12), "u1"), [20] * 3, [-75] * 3)]
    labels = omr.open_pyramid(stores.write_pyramid(tmp_path / "ids.zarr", levels, extra=LABELS))
    with omr.edit(labels, tmp_path / "ids.edits") as edits:
        edits.write((0, 0, 0), np.full((32, 32, 8), 3))
        row = voxels(edits.pyramid, 1)[6, 6]
    assert (row[4:8] == 3).all()
    assert not row[:3].any()
    assert not row[9:].any()


def test_merging_deleting_and_painting_read_no_voxels(tmp_path, serve):
    write_labels(tmp_path / "bucket/ids.zarr", patches())
    server = serve(tmp_path / "bucket")
    labels = omr.open_pyramid(f"{server.url}/ids.zarr")
    server.log.clear()
    with omr.edit(labels, tmp_path / "ids.edits") as edits:
        edits.merge([4, 1])
        edits.delete([2])
        edits.write((0, 0, 0), [[[edits.new_id()]]])
        assert not server.log
        assert set(np.unique(voxels(edits.pyramid))) == {0, *range(3, 12), 2**16}


def test_a_failed_read_of_the_source_stays_an_error(tmp_path):
    labels = write_labels(tmp_path / "ids.zarr", patches())
    (tmp_path / "ids.zarr/s0/0/0/0").write_bytes(b"broken")
    with omr.edit(labels, tmp_path / "ids.edits") as edits:
        edits.write((0, 0, 0), [[[5]]])
        with pytest.raises(omr.CorruptDataError):
            voxels(edits.pyramid)


@pytest.mark.parametrize("dtype", ["bool", "u1", "i1", "u2", ">u2", "i2", "u4", "i4", "u8", "i8"])
def test_new_ids_collide_with_nothing_whatever_the_type(tmp_path, dtype):
    data = np.zeros((4, 4, 4), dtype)
    data[0], data[1] = 1, True if dtype == "bool" else np.iinfo(data.dtype).max
    labels = write_labels(tmp_path / "ids.zarr", data, count=1)
    with omr.edit(labels, tmp_path / "ids.edits") as edits:
        first = edits.new_id()
        edits.write((3, 0, 0), [[[first, first + 1]]])
        edits.undo()
        unused = edits.new_id()
    del edits
    with omr.edit(labels, tmp_path / "ids.edits") as edits:
        ids = [first, first + 1, unused, edits.new_id()]
        edits.redo()
        assert len({*ids, *map(int, np.unique(data))}) == 4 + len(np.unique(data))
        assert voxels(edits.pyramid)[:, 0, 0].tolist() == [1, int(data[1, 0, 0]), 0, first]


def test_ids_are_refused_rather_than_wrapped(tmp_path):
    labels = write_labels(tmp_path / "ids.zarr", patches(dtype="u1"))
    with omr.edit(labels, tmp_path / "ids.edits") as edits:
        for action in (
            lambda: edits.write((0, 0, 0), [[[2**16]]]),
            lambda: edits.write((0, 0, 0), [[[-1]]]),
            lambda: edits.merge([2**16 + 3, 3]),
            lambda: edits.delete([2**16 + 3]),
        ):
            with pytest.raises(omr.EditError, match="ids from 0 to 65535"):
                action()
        assert not edits.history
    with omr.edit(labels, tmp_path / "wide.edits", dtype="uint64") as edits:
        edits.merge([2**64 - 1, 3])
        assert int(voxels(edits.pyramid)[patches() == 3].min()) == 2**64 - 1


def test_ids_that_differ_only_beyond_a_float_stay_apart(tmp_path):
    data = np.array([[[2**63 + 1, 2**63 + 2, 2**63 + 3, 5]]], "u8")
    with omr.edit(write_labels(tmp_path / "ids.zarr", data, count=1), tmp_path / "ids.edits") as edits:
        edits.merge([5, np.uint64(2**63 + 2)])
    assert voxels(omr.open_pyramid(tmp_path / "ids.edits")).ravel().tolist() == [2**63 + 1, 5, 2**63 + 3, 5]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda edits: edits.write((20, 0, 0), np.ones((2, 2, 2), int)), "leaves ids"),
        (lambda edits: edits.write((-1, 0, 0), np.ones((1, 1, 1), int)), "leaves ids"),
        (lambda edits: edits.write((0, 0, 0), np.full((1, 1, 1), 1.5)), "whole numbers"),
        (lambda edits: edits.write((0, 0), np.ones((1, 1), int)), "z, y, x"),
        (lambda edits: edits.paint(list(pieces_of((21, 0, 0), np.ones((1, 1, 1), int)))), "outside the volume"),
        (
            lambda edits: edits.paint([p for z in (21, 0) for p in pieces_of((z, 0, 0), np.ones((1, 1, 1), int))]),
            "outside",
        ),
        (lambda edits: edits.merge([3, 3]), "two different ids"),
        (lambda edits: edits.merge([3, 0]), "background"),
        (lambda edits: edits.delete([]), "Give the ids"),
        (lambda edits: edits.merge([3, 4], at=(9, 9, 9)), "misses ids"),
    ],
)
def test_a_bad_action_says_why_and_changes_nothing(tmp_path, action, message):
    with omr.edit(write_labels(tmp_path / "ids.zarr", patches()), tmp_path / "ids.edits") as edits:
        with pytest.raises(omr.OmeRegionsError, match=message):
            action(edits)
        assert (tmp_path / "ids.edits/actions.bin").stat().st_size == 0


@pytest.fixture
def corrected(tmp_path):
    """Edits, and the voxels that they give."""
    data = patches()
    with omr.edit(write_labels(tmp_path / "ids.zarr", data), tmp_path / "ids.edits") as edits:
        model = Model(data)
        for name, *arguments in (("merge", [4, 1]), ("delete", [2]), ("write", (3, 4, 5), np.full((6, 7, 8), 77))):
            getattr(edits, name)(*arguments)
            getattr(model, name)(*arguments)
        yield edits, model.now


def test_save_gives_one_corrected_segmentation_in_the_narrowest_type(corrected, tmp_path):
    edits, expected = corrected
    omr.save(edits.pyramid, tmp_path / "out.zarr")
    saved = zarr.open_group(tmp_path / "out.zarr")
    assert saved["s0"].dtype == np.uint16
    for level, grid in enumerate(grids_of(expected.shape)):
        np.testing.assert_array_equal(saved[f"s{level}"][:], at_centres(expected, (10, 10, 10), grid))
    edits.write((0, 0, 0), [[[new := edits.new_id()]]])
    image = omr.open_pyramid(stores.write_image(tmp_path / "em.zarr", stores.noise(expected.shape)))
    omr.save(omr.plan_crop(image, omr.Region(z=(-0.005, 0.095)), labels=[edits.pyramid]), tmp_path / "both.zarr")
    expected[0, 0, 0] = new
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "both.zarr/labels/ids/s0")[:], expected[:10])


def test_a_save_holds_the_edits_as_they_were_when_it_began(corrected, tmp_path):
    edits, expected = corrected
    omr.save(edits.pyramid, tmp_path / "out.zarr", progress=lambda _: edits.delete([4, 77]))
    assert len(edits.history) > 3
    grid = grids_of(expected.shape)[-1]
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out.zarr/s2")[:], at_centres(expected, [10] * 3, grid))


def test_neither_the_edits_nor_their_source_can_be_saved_over(corrected, tmp_path):
    for target in ("ids.edits", "ids.edits/inner.zarr", "ids.zarr"):
        with pytest.raises(omr.TargetError, match="source"):
            omr.save(corrected[0].pyramid, tmp_path / target, overwrite=True)


def test_edited_labels_are_measured_cut_and_read_by_the_command_line(corrected, tmp_path, cli):
    edits, expected = corrected
    table = omr.measure(edits.pyramid).columns
    ids, counts = np.unique(expected[expected > 0], return_counts=True)
    assert (table["id"].tolist(), table["voxels"].tolist()) == (ids.tolist(), counts.tolist())
    assert cli("crop", edits.folder, tmp_path / "out.zarr", "--z", "0.045:0.095")[0] == 0
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out.zarr/s0")[:], expected[5:10])
    assert "ids: labels, uint32" in cli("info", edits.folder)[1]
    assert "holds edits" in cli("ls", edits.folder)[2]


def test_a_pickle_holds_the_edits_of_its_moment(corrected):
    edits, expected = corrected
    pickled = pickle.dumps(edits.pyramid.levels[0].data)
    edits.delete([77])
    np.testing.assert_array_equal(np.asarray(pickle.loads(pickled)), expected)


def test_a_cluster_saves_and_measures_them(corrected, tmp_path):
    import distributed

    edits, expected = corrected
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        omr.save(edits.pyramid, tmp_path / "out.zarr", scheduler=client)
        assert omr.measure(edits.pyramid, scheduler=client).columns["voxels"].sum() == np.count_nonzero(expected)
        assert edits.pyramid.levels[0].data.sum().compute() == expected.sum()
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out.zarr/s0")[:], expected)


def test_new_labels_on_a_terabyte_take_no_room_and_lie_on_the_level(tmp_path):
    grids = stores.level_grids((6368, 16000, 12000), (5.24, 4, 4), (0, 0, 0), 6)
    image = omr.open_pyramid(stores.write_pyramid(tmp_path / "em.zarr", grids, chunks=128))
    with omr.annotate(image, tmp_path / "new.edits", level=1) as edits:
        edits.write((3000, 400, 5000), np.full((8, 8, 8), edits.new_id()))
    assert sum(file.stat().st_size for file in (tmp_path / "new.edits").iterdir()) < 5000
    shown, labels = omr.prepare(tmp_path / "new.edits").pyramids
    assert shown.source == image.source
    assert [level.grid for level in labels.levels] == [level.grid for level in image.levels[1:]]
    assert np.asarray(labels.levels[0].data[3003, 399:410, 5001]).tolist() == [0, *[1] * 8, 0, 0]
    assert np.asarray(labels.levels[2].data[750, 99:103, 1250]).tolist() == [0, 1, 1, 0]
    with omr.annotate(image, tmp_path / "new.edits", level=1) as edits:
        assert (len(edits.history), edits.new_id()) == (1, 2)
    with pytest.raises(omr.SourceError, match="was made for"):
        omr.annotate(image, tmp_path / "new.edits", level=2)


def test_labels_with_time_are_edited_at_one_time_point(tmp_path):
    data = np.ones((3, 4, 8, 8), "u1")
    data[:, :, 4] = 0
    labels = omr.open_pyramid(stores.write_image(tmp_path / "ids.zarr", data, axes="tzyx", extra=LABELS))
    with omr.edit(labels, tmp_path / "ids.edits") as edits:
        with pytest.raises(omr.RegionError, match="Voxel"):
            edits.split_parts(1, (0, 0, 0))
        (data := data.astype("u2"))[1, :, 5:] = edits.split_parts(1, omr.Voxel((1, 0, 0, 0)))[0]
        edits.write((2, 0, 0, 0), [[7]])
        data[2, 0, 0, 0] = 7
        np.testing.assert_array_equal(voxels(edits.pyramid), data)
