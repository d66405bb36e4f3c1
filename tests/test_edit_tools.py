"""Splitting and filling, against formulas, scipy and scikit-image."""

import numpy as np
import pytest
import stores
from labelled import LABELS, at_centres, grids_of, voxels, write_labels
from scipy import ndimage
from skimage.measure import block_reduce
from skimage.segmentation import flood

import napari_ome_regions as omr
from napari_ome_regions.edits import tools, watershed
from napari_ome_regions.objects import following


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(following, "_SHORTEST_SIDE", 16)
    monkeypatch.setattr(following, "_SHORTEST_IN_A_PLANE", 16)


@pytest.fixture
def editing(tmp_path):
    def begin(data, scale=(10, 10, 10), **options):
        labels = write_labels(tmp_path / "ids.zarr", data.astype("u1"), scale, chunks=16, **options)
        return omr.edit(labels, tmp_path / "ids.edits")

    return begin


def points(shape, scale=(10, 10, 10)):
    return stores.centres(shape, scale, (0, 0, 0))


def um(*nanometres):
    return tuple(at / 1000 for at in nanometres)


@pytest.mark.parametrize("most_cells", [2**22, 2**13])
@pytest.mark.parametrize("clicks", [(200, 480), (65, 560), (300, 565), (70, 410)])
def test_two_balls_are_cut_at_their_neck_wherever_they_are_clicked(editing, monkeypatch, clicks, most_cells):
    monkeypatch.setattr(watershed, "_MOST_CELLS", most_cells)
    at = points((21, 41, 70), scale := (20, 10, 10))
    large, small = stores.ball(at, (200, 200, 200), 160), stores.ball(at, (200, 200, 460), 120)
    bystander = stores.ball(at, (40, 40, 640), 30)
    edits = editing(7 * (large | small | bystander), scale)
    new = edits.split(7, um(200, 200, clicks[0]), um(200, 200, clicks[1]))
    result, neck = voxels(edits.pyramid), 200 + (260**2 + 160**2 - 120**2) / (2 * 260)
    assert (result[large & (at[2] < neck - 30)] == 7).all()
    assert (result[small & (at[2] > neck + 30)] == new).all()
    assert (result[bystander] == 7).all()
    np.testing.assert_array_equal(result != 0, large | small | bystander)
    assert str(edits.undo()) == f"Split {new} off 7"
    assert set(np.unique(voxels(edits.pyramid))) == {0, 7}


@pytest.mark.parametrize("shape", ["ball", "rod"])
def test_an_object_without_a_neck_is_cut_between_the_points(editing, shape):
    at = points((31, 31, 71))
    body = (
        stores.ball(at, (150, 150, 350), 140)
        if shape == "ball"
        else (at[0] - 150) ** 2 + (at[1] - 150) ** 2 + 0 * at[2] < 70**2
    )
    edits = editing(7 * body)
    new = edits.split(7, um(150, 150, 250), um(150, 150, 450))
    result = voxels(edits.pyramid)
    assert (result[body & (at[2] < 320)] == 7).all()
    assert (result[body & (at[2] > 380)] == new).all()


def test_flat_labels_are_split_and_separated_too(tmp_path):
    at = np.ogrid[:40, :90]
    data = 7 * (stores.ball(at, (20, 18), 15) | stores.ball(at, (20, 42), 11) | stores.ball(at, (20, 75), 8))
    labels = omr.open_pyramid(stores.write_image(tmp_path / "ids.zarr", data.astype("u1"), extra=LABELS, chunks=16))
    with omr.edit(labels, tmp_path / "ids.edits") as edits:
        (far,), near = edits.split_parts(7), edits.split(7, um(200, 50), um(200, 500))
        assert voxels(edits.pyramid)[20, [5, 29, 37, 50, 75]].tolist() == [7, 7, near, near, far]


def test_a_split_takes_a_merge_apart_again_and_leaves_no_speck_on_coarse_levels(tmp_path):
    at = points((32, 32, 64))
    data = (3 * stores.ball(at, (150, 150, 150), 110) + 5 * stores.ball(at, (160, 160, 480), 95)).astype("u1")
    levels = [(block_reduce(data, 2**n, np.max), *grid[1:]) for n, grid in enumerate(grids_of(data.shape))]
    labels = omr.open_pyramid(stores.write_pyramid(tmp_path / "ids.zarr", levels, extra=LABELS, chunks=16))
    with omr.edit(labels, tmp_path / "ids.edits") as edits:
        edits.merge([3, 5])
        new = edits.split(3, um(150, 150, 150), um(160, 160, 480))
        np.testing.assert_array_equal(voxels(edits.pyramid), np.where(data == 5, new, data.astype(int)))
        for level in (1, 2):
            assert set(np.unique(voxels(edits.pyramid, level)[..., 32 >> level :])) == {0, new}


def test_a_split_reads_only_around_its_object(tmp_path, serve):
    data = np.zeros((64, 128, 128), "u1")
    data[20:28, 20:28, 18:46], data[50:, 100:, 100:] = 7, 7
    write_labels(tmp_path / "bucket/ids.zarr", data, chunks=16)
    server = serve(tmp_path / "bucket")
    with omr.edit(omr.open_pyramid(f"{server.url}/ids.zarr"), tmp_path / "ids.edits") as edits:
        server.log.clear()
        edits.split(7, um(240, 240, 200), um(240, 240, 430))
    assert len(server.log) == 2


def test_a_point_beside_the_object_or_a_cancel_changes_nothing(editing):
    edits, cancel = editing(7 * stores.ball(points((31, 31, 71)), (150, 150, 350), 140)), omr.Cancel()
    with pytest.raises(omr.EditError, match="lies on id 0, not on 7"):
        edits.split(7, um(150, 150, 300), um(0, 0, 0))
    with pytest.raises(omr.EditError, match="too close"):
        edits.split(7, um(150, 150, 300), um(150, 150, 301))
    with pytest.raises(omr.EditError, match="in one piece"):
        edits.split_parts(7)
    with pytest.raises(omr.CancelledError):
        edits.split(7, um(150, 150, 300), um(150, 150, 400), cancel=cancel, progress=lambda _: cancel.cancel())
    assert not edits.history
    with pytest.raises(omr.EditError, match="edited while"):
        edits.split(7, um(150, 150, 300), um(150, 150, 400), progress=lambda _: edits.write((0, 0, 0), [[[1]]]))


@pytest.mark.parametrize("seed", range(4))
def test_disconnected_parts_are_those_that_scipy_finds(editing, seed):
    data = np.random.default_rng(seed).choice([0, 7, 9], (35, 40, 50), p=[0.6, 0.09, 0.31])
    edits = editing(data)
    new = edits.split_parts(7)
    result, (expected, count) = voxels(edits.pyramid), ndimage.label(data == 7, np.ones((3, 3, 3)))
    assert len(new) == count - 1
    assert len(set(zip(result[data == 7], expected[data == 7], strict=True))) == len(set(result[data == 7])) == count
    assert (result == 7).sum() == np.bincount(expected.ravel())[1:].max()
    np.testing.assert_array_equal(result[data != 7], data[data != 7])


def test_in_a_large_volume_parts_are_found_from_a_coarse_level_and_from_the_paint(editing, monkeypatch):
    monkeypatch.setattr(tools, "_SURVEY_VOXELS", 20**3)
    data = np.zeros((64, 64, 64), int)
    data[2:30, 2:12, 2:12] = data[50:60, 50:60, 40:60] = 7
    edits = editing(data)
    edits.write((41, 1, 33), np.full((1, 1, 20), 8))
    edits.merge([7, 8])
    data[2:30, 2:12, 2:12], data[41, 1, 33:53] = edits.split_parts(7, um(550, 550, 500))
    for level, grid in enumerate(grids_of(data.shape)):
        np.testing.assert_array_equal(voxels(edits.pyramid, level), at_centres(data, (10, 10, 10), grid))


@pytest.mark.parametrize("axes", ["yx", "zx", "zy", "zyx"])
@pytest.mark.parametrize("seed", range(2))
def test_a_fill_reaches_as_far_as_scikit_image_floods(editing, axes, seed):
    data = np.random.default_rng(seed).choice([0, 5], (37, 40, 50), p=[0.7, 0.3] if len(axes) == 2 else [0.35, 0.65])
    data[17:20, 19:22, 24:27] = 0
    edits = editing(data)
    edits.fill(9, um(180, 200, 250), axes)
    key = tuple(slice(None) if axis in axes else at for axis, at in zip("zyx", (18, 20, 25), strict=True))
    start = tuple(at for axis, at in zip("zyx", (18, 20, 25), strict=True) if axis in axes)
    data[key][flood(data[key], start, connectivity=1)] = 9
    np.testing.assert_array_equal(voxels(edits.pyramid), data)
    edits.fill(3, um(180, 200, 250), axes, contiguous=False)
    np.testing.assert_array_equal(voxels(edits.pyramid), np.where(data == 9, 3, data))


def test_a_fill_that_leaks_into_a_huge_background_stops(editing, monkeypatch):
    monkeypatch.setattr(tools, "_MOST_OF_THE_BACKGROUND", 30**3)
    edits = editing(np.zeros((64, 64, 64)))
    with pytest.raises(omr.TooLargeError, match="Nothing was changed"):
        edits.fill(9, um(0, 0, 0))
    assert not edits.history


@pytest.mark.parametrize("axis", "zyx")
def test_filling_between_two_discs_gives_the_slanted_cone(editing, axis):
    along, down, across = np.ogrid[:60, :60, :60]
    share = (along - 5) / 20
    cone = ((down - 12 - 30 * share) ** 2 + (across - 30) ** 2 <= (6 + 8 * share) ** 2) & (abs(share - 0.5) <= 0.5)
    data = 4 * (cone & ((along == 5) | (along == 25)))
    data[5, 50:, :5], data[15, 27, 30] = 4, 9
    at = "zyx".index(axis)
    edits = editing(np.moveaxis(data, 0, at))
    first, second = (omr.Voxel(np.insert(rest, at, n)) for n, rest in ((25, [42, 30]), (5, [12, 30])))
    edits.fill_between(4, first, second, axis, preserve_labels=True)
    result = np.moveaxis(voxels(edits.pyramid), at, 0)
    filled = result[6:25] == 4
    assert (filled & cone[6:25]).sum() / (filled | cone[6:25]).sum() > 0.9
    assert result[15, 27, 30] == 9
    np.testing.assert_array_equal(np.delete(result, range(6, 25), 0), np.delete(data, range(6, 25), 0))
    edits.fill_between(4, first, second, axis)
    assert np.moveaxis(voxels(edits.pyramid), at, 0)[15, 27, 30] == 4
    with pytest.raises(omr.EditError, match="No slice lies between"):
        edits.fill_between(4, first, first, axis)
