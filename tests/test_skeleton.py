import numpy as np
import pytest
import shapes

import napari_ome_regions as omr
from napari_ome_regions.objects import measure
from napari_ome_regions.objects.skeletons import tracing


def traced(tmp_path, solid, scale=None):
    (row,) = omr.measure(shapes.opened(tmp_path / "a.zarr", solid, scale, chunks=64), skeleton=True).rows()
    return row


@pytest.mark.parametrize("round_ends", [True, False])
@pytest.mark.parametrize(
    ("scale", "radius", "angle", "seed"),
    [
        ((10, 10, 10), 40, 3, 0),
        ((10, 10, 10), 70, 3, 1),
        ((10, 10, 10), 15, 2, 2),
        ((20, 10, 10), 50, 4.5, 3),
        ((40, 8, 8), 60, 3, 4),
    ],
)
def test_a_bent_tube_has_its_length_and_radius(tmp_path, scale, radius, angle, seed, round_ends):
    at = shapes.points([int(900 / size) for size in scale], scale) @ (shapes.turn(seed) if seed else np.eye(3))
    row = traced(tmp_path, shapes.arc(at, 350, angle, radius, round_ends=round_ends), scale)
    assert row["length_um"] == pytest.approx(0.35 * angle, rel=0.07)
    assert row["mean_radius_um"] == pytest.approx(radius / 1000, rel=0.1)
    assert row["branches"] == 1


ARMS = {
    "Y": ([(0, 0, 400), (0, 300, -250), (100, -200, -150)], 3),
    "X": ([(0, 0, 400), (0, 0, -400), (0, 300, 0), (0, -300, 0)], 4),
    "star": ([*(380 * np.eye(3)), *(-300 * np.eye(3))], 6),
    "bump": ([(0, 0, 400), (0, 0, -400), (0, 30, 0)], 1),
}


@pytest.mark.parametrize("name", ARMS)
@pytest.mark.parametrize("seed", range(2))
def test_branches_are_counted_and_the_longest_path_takes_two(tmp_path, name, seed):
    ends, branches = ARMS[name]
    at = shapes.points((64, 64, 64), (15, 15, 15)) @ shapes.turn(seed)
    row = traced(tmp_path, np.any([shapes.near_segment(at, (0, 0, 0), end, 45) for end in ends], axis=0), (15, 15, 15))
    assert row["branches"] == branches
    assert row["length_um"] == pytest.approx(np.sort(np.linalg.norm(ends, axis=1))[-2:].sum() / 1000, rel=0.1)


def test_a_balls_line_is_well_within_it_and_a_ring_is_one_branch(tmp_path):
    at = shapes.points((30, 80, 80))
    ids = shapes.arc(at, 300, 7, 40, round_ends=False) + 2 * (np.linalg.norm(at, axis=-1) <= 120).astype("u1")
    ids[0, 0, 0] = 3
    ring, ball, speck = omr.measure(shapes.opened(tmp_path / "a.zarr", ids), skeleton=True).rows()
    assert [row["branches"] for row in (ring, ball, speck)] == [1, 1, 1]
    assert ring["length_um"] == pytest.approx(0.3 * np.pi, rel=0.1)  # to its far side
    assert (ball["length_um"] < 0.16, speck["length_um"]) == (True, 0)
    assert ball["mean_radius_um"] == pytest.approx(0.12, rel=0.05)


def test_a_bent_band_in_a_plane_has_its_length(tmp_path):
    at = np.pad(shapes.points((60, 120), (16, 8)), ((0, 0), (0, 0), (1, 0)))
    row = traced(tmp_path, shapes.arc(at, 380, 4, 50, round_ends=True), (16, 8))
    assert (row["length_um"], row["mean_radius_um"], row["branches"]) == pytest.approx((1.52, 0.05, 1), rel=0.05)


def test_a_hairpin_through_every_block_does_not_fuse_in_large_cells(tmp_path, monkeypatch):
    monkeypatch.setattr(measure, "_BLOCK_VOXELS", 64**3 // 64)
    monkeypatch.setattr(tracing, "_MOST_CELLS", 200)
    solid = np.zeros((4, 8, 2000), "u1")
    solid[1:3, 1:3], solid[1:3, 4:6], solid[1:3, 1:6, :2] = 1, 1, 1
    row = traced(tmp_path, solid)
    assert (row["length_um"], row["branches"]) == pytest.approx((40, 1), rel=0.03)


def test_an_id_in_several_parts_has_the_longest_of_them(tmp_path):
    at = shapes.points((20, 40, 110))
    parts = [shapes.near_segment(at, (0, y, -half), (0, y, half), 30) for y, half in ((-100, 200), (100, 480))]
    row = traced(tmp_path, parts[0] | parts[1])
    assert (row["length_um"], row["branches"]) == pytest.approx((0.96, 2), rel=0.05)


def test_a_sheet_with_holes_is_about_as_long_as_the_way_across_it(tmp_path):
    sheet = np.ones((3, 150, 150), bool)
    sheet[:, np.kron(np.random.default_rng(0).random((15, 15)) < 0.15, np.ones((10, 10), bool))] = False
    row = traced(tmp_path, np.pad(sheet, 1))
    assert 1.5 < row["length_um"] < 1.6 * np.hypot(1.5, 1.5)
    assert row["mean_radius_um"] == pytest.approx(0.03, rel=0.15)
