"""Meshes against formulas, scikit-image and trimesh."""

import math
from dataclasses import replace

import numpy as np
import pytest
import stores
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from skimage.measure import marching_cubes

import napari_ome_regions as omr
from napari_ome_regions.arrays.voxels import ArrayVoxels
from napari_ome_regions.geometry.grid import Axis, Grid
from napari_ome_regions.objects.meshes import mesh as meshing
from napari_ome_regions.objects.meshes import refining, searching, surface
from napari_ome_regions.objects.meshes.mesh import Mesher


def in_memory(ids, scale=(1, 1, 1), translation=(0, 0, 0)):
    grid = Grid(("z", "y", "x"), ids.shape, scale, translation)
    axes = tuple(Axis(name, "space", "micrometer") for name in "zyx")
    return omr.Pyramid("ids", "labels", axes, (omr.Level("s0", grid, ArrayVoxels(ids)),))


def closed(mesh):
    shape = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    assert shape.is_watertight
    assert shape.is_winding_consistent
    return shape


def stored(path, ids, count=1, **options):
    """10 nm voxels with their first edge at 0. Each coarser level takes every second voxel."""
    levels = []
    for _, scale, translation in stores.level_grids(ids.shape, [10] * 3, [5] * 3, count):
        levels.append((ids, scale, translation))
        ids = ids[::2, ::2, ::2]
    return stores.write_pyramid(path, levels, extra={"image-label": {}}, **options)


def ball_in(shape, centre, radius):
    return stores.ball(stores.centres(shape, [1] * 3, [0.5] * 3), centre, radius)


@settings(max_examples=40)
@given(st.integers(0, 999), st.tuples(*[st.integers(1, 9)] * 3), st.sampled_from([2, 3, 12]))
def test_any_voxels_give_closed_surfaces_with_the_vertices_of_marching_cubes(seed, shape, count):
    ids = np.random.default_rng(seed).integers(0, count, shape)
    rough, smooth = (omr.mesh(in_memory(ids), smooth=smooth) for smooth in (False, True))
    assert list(rough) == list(smooth) == sorted(set(ids.ravel()) - {0})
    for value, mesh in rough.items():
        expected = marching_cubes(np.pad(ids == value, 1), 0.5, method="lorensen")[0] - 1
        assert sorted(mesh.vertices.tolist()) == sorted(expected.tolist())
        assert closed(mesh).volume > 0
        assert closed(smooth[value]).volume > 0
        assert np.abs(smooth[value].vertices - mesh.vertices).max() < 1.2


@settings(max_examples=12)
@given(
    st.sampled_from([(4, 4, 4), (5.24, 4, 4), (8, 4, 4), (4, 12, 4), (4, 8, 16)]),
    st.tuples(*[st.sampled_from([1, -1])] * 3),
    st.floats(15, 19),
    st.tuples(*[st.floats(-1, 1)] * 3),
    st.sampled_from([min, max]),
)
def test_a_ball_keeps_its_volume_area_and_place(voxel, signs, voxels, shift, side):
    check_ball(np.multiply(voxel, signs) / 1000, voxels * side(voxel) / 1000, shift)


def test_a_ball_in_sections_ten_times_as_thick_does_too():
    check_ball(np.array([0.04, 0.004, 0.004]), 0.6, (0.3, 0.1, -0.2))


def check_ball(scale, radius, shift):
    shape = (2 * radius / np.abs(scale)).astype(int) + 6
    translation = np.array([-3.0, 250.0, 7.0])
    centre = translation + (shape / 2 + shift) * scale
    ids = stores.ball(stores.centres(shape, scale, translation), centre, radius).astype("u1")
    mesh = omr.mesh(in_memory(ids, tuple(scale), tuple(translation)), [1])[1]
    shape = closed(mesh)
    assert shape.volume == pytest.approx(4 / 3 * math.pi * radius**3, rel=0.02)
    assert shape.area == pytest.approx(4 * math.pi * radius**2, rel=0.04)
    assert (mesh.volume, mesh.area) == pytest.approx((shape.volume, shape.area))
    assert (np.abs(shape.center_mass - centre) < 0.2 * np.abs(scale)).all()
    assert np.abs(np.linalg.norm(mesh.vertices - centre, axis=1) - radius).max() < 0.6 * np.abs(scale).max()


@pytest.mark.parametrize("mirror", [1, -1])
def test_a_rotated_pyramid_has_its_meshes_where_the_world_has_them(mirror):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_rotvec([0.3, -0.5, 0.9]).as_matrix() * [1, mirror, 1]
    ids = ball_in((30, 40, 50), (12, 20, 33), 9).astype("u1")
    labels = replace(in_memory(ids, translation=(0.5,) * 3), affine=tuple(map(tuple, affine)))
    centre = affine[:3, :3] @ (12, 20, 33)
    shape = closed(omr.mesh(labels, point=centre)[1])
    assert shape.center_mass == pytest.approx(centre, abs=0.05)
    assert shape.volume == pytest.approx(ids.sum(), rel=0.001)


def test_blocks_leave_no_seam(tmp_path, monkeypatch):
    monkeypatch.setattr(searching, "_BLOCK_BYTES", 2**12)
    ids = ball_in((70, 70, 70), (32, 33, 31), 25).astype("u2") * 7
    whole = omr.mesh(in_memory(ids, (0.01,) * 3, (0.005,) * 3))[7]
    labels = omr.open_pyramid(stored(tmp_path / "a.zarr", ids, chunks=16))
    for mesh in (omr.mesh(labels, [7])[7], omr.mesh(labels, point=(0.3, 0.3, 0.3))[7]):
        assert closed(mesh).euler_number == 2
        np.testing.assert_allclose(mesh.vertices, whole.vertices, atol=1e-9)


def test_objects_are_closed_at_the_edge_of_the_volume_and_of_a_region():
    labels = in_memory(ball_in((20, 50, 50), (0, 25, 25), 18).astype("u1"), translation=(0.5,) * 3)
    half, quarter = (closed(omr.mesh(labels, region=region)[1]) for region in (None, omr.Region(x=(25, 99))))
    assert (half.volume, quarter.volume) == pytest.approx(np.array([2, 1]) / 3 * math.pi * 18**3, rel=0.02)
    assert (half.bounds[0, 0], quarter.bounds[0, 2]) == pytest.approx((0, 25), abs=1e-6)


def test_smoothing_keeps_a_thread_of_one_voxel_on_a_thick_body():
    ids = np.zeros((30, 30, 90), "u1")
    ids[3:27, 3:27, 3:27] = ids[12, 12, 27:80] = 1
    vertices = omr.mesh(in_memory(ids))[1].vertices
    assert np.ptp(vertices[vertices[:, 2] > 40], axis=0)[:2] == pytest.approx([1, 1], abs=0.2)
    assert vertices[:, 2].max() == pytest.approx(79.5, abs=0.5)


def test_wide_ids_stay_apart_and_unknown_voxels_are_no_object(tmp_path, cell):
    ids = np.zeros((8, 8, 16), "u8")
    ids[2:6, 2:6, 2:6], ids[2:6, 2:6, 6:14] = 2**64 - 1, 2**64 - 2
    labels = omr.open_pyramid(stored(tmp_path / "a.zarr", ids))
    for meshes in (omr.mesh(labels), omr.mesh(labels, np.array([2**64 - 1, 2**64 - 2], "u8"))):
        volumes = {value: closed(mesh).volume * 1e6 for value, mesh in meshes.items()}
        assert volumes == pytest.approx({2**64 - 1: 64, 2**64 - 2: 128}, rel=0.01)
    assert list(omr.mesh(labels, point=(0.04, 0.04, 0.1))) == [2**64 - 2]

    mito = omr.open_pyramid(cell / stores.CROPS / "crop1/mito")
    (mesh,) = omr.mesh(mito).values()
    assert (mesh.id, closed(mesh).bounds[1, 0]) == (7, pytest.approx(0.45, abs=0.003))
    with pytest.raises(omr.RegionError, match="marks unknown voxels"):
        omr.mesh(mito, [255])


def test_a_time_point_and_a_channel_are_chosen_by_index(tmp_path):
    ids = np.zeros((3, 2, 9, 9, 9), "u1")
    ids[2, 1, 2:7, 2:7, 2:7] = 4
    labels = omr.open_pyramid(stores.write_image(tmp_path / "a.zarr", ids))
    assert closed(omr.mesh(labels, index={"t": 2, "c": 1})[4]).volume == pytest.approx(125e-6, rel=0.01)
    assert omr.mesh(labels, index={"t": 1, "c": 1}) == {}
    for index, message in (
        ({"t": 2}, "along c"),
        ({"t": 3, "c": 0}, "0 to 2"),
        ({"t": 0, "c": 0, "q": 0}, "no axis q"),
    ):
        with pytest.raises(omr.RegionError, match=message):
            omr.mesh(labels, index=index)


def test_what_cannot_be_meshed_is_named(tmp_path):
    ids = np.pad(np.ones((4, 4, 4), "u1"), 2)
    labels = omr.open_pyramid(stored(tmp_path / "a.zarr", ids, 2))
    unitless = omr.open_pyramid(stored(tmp_path / "b.zarr", ids, unit=None))
    flat = omr.open_pyramid(stores.write_image(tmp_path / "c.zarr", ids[3]))
    for message, call in {
        "no id 9": lambda: omr.mesh(labels, [1, 9]),
        "no id 300": lambda: omr.mesh(labels, [300]),
        "background": lambda: omr.mesh(labels, [0]),
        "no level 2": lambda: omr.mesh(labels, [1], 2),
        "no object at": lambda: omr.mesh(labels, point=(0.001, 0.001, 0.001)),
        "misses": lambda: omr.mesh(labels, point=(-0.001, 0.04, 0.04)),
        "three numbers": lambda: omr.mesh(labels, point=(0.04, math.nan, 0.04)),
        "no voxel size": lambda: omr.mesh(unitless),
        "only the axes y, x": lambda: omr.mesh(flat),
    }.items():
        with pytest.raises(omr.RegionError, match=message):
            call()
    assert omr.mesh(unitless.with_voxel_size(2))[1].volume == pytest.approx(64 * 8, rel=0.01)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """1: two balls. 2: a thread that no coarse level has. 3: a small ball with such a thread."""
    ids = np.zeros((96, 128, 448), "u1")
    ids[ball_in(ids.shape, (48, 48, 48), 40) | ball_in(ids.shape, (20, 20, 400), 10)] = 1
    ids[91, 121, 3:440] = 2
    ids[ball_in(ids.shape, (70, 100, 150), 9)] = ids[71, 101, 150:430] = 3
    return stored(tmp_path_factory.mktemp("scene") / "a.zarr", ids, 4, config={"write_empty_chunks": True})


def test_a_point_gives_its_object_coarse_first_and_reads_only_around_it(scene, serve):
    server = serve(scene.parent)
    mesher = Mesher(omr.open_pyramid(f"{server.url}/a.zarr"))
    steps = list(mesher.find_at((0.48, 0.48, 0.48)))
    assert (steps[0].level, steps[-1].level) == (3, 0)
    shape = closed(mesher.meshes(steps[-1:])[0])
    assert (shape.body_count, shape.volume) == (1, pytest.approx(4 / 3 * math.pi * 0.4**3, rel=0.005))
    finest = [request.path for request in server.chunks if "/s0/" in request.path]
    assert len(finest) == len(set(finest)) <= 27


@pytest.mark.parametrize("by", ["point", "id", "id in a large volume", "box"])
def test_thin_objects_and_thin_parts_are_found_whole(scene, by, monkeypatch):
    if "large" in by:
        monkeypatch.setattr(meshing, "_READ_WHOLE", 2**14)
    labels = omr.open_pyramid(scene)
    for value, point, span in ((2, (0.915, 1.215, 2), (0.03, 4.4)), (3, (0.7, 1, 1.5), (1.41, 4.3))):
        if by == "box":
            mesher, box = Mesher(labels), omr.Region(*((at - 0.05, at + 0.05) for at in point))
            (mesh,) = mesher.meshes(list(mesher.find_near(value, box))[-1:])
        else:
            mesh = (omr.mesh(labels, point=point) if by == "point" else omr.mesh(labels, [value]))[value]
        assert (mesh.level, closed(mesh).body_count) == ("s0", 1)
        assert mesh.region.x == pytest.approx(span, abs=0.006)


def test_an_id_has_all_its_pieces_without_reading_all_of_a_large_volume(scene, serve, monkeypatch):
    monkeypatch.setattr(meshing, "_READ_WHOLE", 2**14)
    server = serve(scene.parent)
    labels = omr.open_pyramid(f"{server.url}/a.zarr")
    shape = closed(omr.mesh(labels, [1])[1])
    assert (shape.body_count, shape.volume) == (2, pytest.approx(4 / 3 * math.pi * (0.4**3 + 0.1**3), rel=0.005))
    assert len({request.path for request in server.chunks if "/s0/" in request.path}) < 35  # of 168
    monkeypatch.setattr(searching, "_MOST_SEARCHED", 2**20)
    with pytest.raises(omr.RegionError, match="no id 99 here at level s1\\. Finer levels are too large"):
        omr.mesh(labels, [99])


def test_the_finest_mesh_within_the_budget_is_taken(scene):
    labels = omr.open_pyramid(scene)
    # A ball has 12 π r² triangles: 60,000 at level 0, 15,000 at level 1, and 3,800 at level 2.
    for budget, size in ((70_000, 0.01), (20_000, 0.02), (5_000, 0.04)):
        for which in ({"point": (0.5, 0.5, 0.5)}, {"ids": [1], "region": omr.Region(x=(0, 1))}):
            mesh = omr.mesh(labels, triangles=budget, **which)
            assert len(mesh[1].faces) <= budget
            assert (mesh[1].voxel_size, mesh[1].may_go_on) == (pytest.approx([size] * 3), False)
            assert closed(mesh[1]).volume == pytest.approx(4 / 3 * math.pi * 0.4**3, rel=0.02)
    assert omr.mesh(labels, [1], level="s2")[1].voxel_size == pytest.approx([0.04] * 3)


def test_a_thread_over_the_budget_stays_whole_and_one_far_over_it_is_flagged(scene, monkeypatch):
    labels = omr.open_pyramid(scene)
    thread = omr.mesh(labels, point=(0.915, 1.215, 2), triangles=1000)[2]
    assert len(thread.faces) <= 1000
    assert (closed(thread).body_count, thread.region.x) == (1, pytest.approx((0.03, 4.4), abs=0.05))
    assert omr.mesh(labels, point=(0.7, 1, 1.5), triangles=1000)[3].region.x[1] > 4.2
    monkeypatch.setattr(refining, "_EXCESS", 3)
    assert omr.mesh(labels, point=(0.7, 1, 1.5), triangles=1250)[3].may_go_on


def test_neighbours_that_merge_at_a_coarse_level_come_apart(tmp_path):
    ids = np.pad(np.ones((40, 40, 120), "u1"), 2)
    ids[:, :, 13] = 0
    mesh = omr.mesh(omr.open_pyramid(stored(tmp_path / "a.zarr", ids, 2)), point=(0.2, 0.2, 0.05), triangles=15_000)[1]
    assert (mesh.level, mesh.region.x) == ("s0", pytest.approx((0.02, 0.13), abs=0.005))


def test_progress_cancel_memory_and_failed_reads(scene, serve, monkeypatch, impatient):
    labels, shares = omr.open_pyramid(scene), []
    for options in ({"ids": [1, 2]}, {"point": (0.5, 0.5, 0.5)}, {}):
        shares.clear()
        omr.mesh(labels, progress=shares.append, **options)
        assert (shares[0] < 0.6, shares[-1]) == (True, 1)
        cancel = omr.Cancel()
        with pytest.raises(omr.CancelledError):
            omr.mesh(labels, progress=lambda _, cancel=cancel: cancel.cancel(), cancel=cancel, **options)

    server = serve(scene.parent, fault=lambda request: 403 if request.path.endswith("s0/2/3/5") else None)
    with pytest.raises(omr.ReadError):
        omr.mesh(omr.open_pyramid(f"{server.url}/a.zarr"), point=(0.915, 1.215, 0.1))
    monkeypatch.setattr(surface, "memory_budget", lambda: 10**6)
    for options in ({"ids": [1]}, {"point": (0.5, 0.5, 0.5)}):
        with pytest.raises(omr.TooLargeError):
            omr.mesh(labels, level=0, **options)


def test_changed_voxels_give_a_changed_mesh():
    ids = np.pad(np.ones((6, 6, 6), "u1"), 2)
    labels = in_memory(ids)
    assert omr.mesh(labels, point=(3, 3, 3))[1].volume == pytest.approx(216, rel=0.01)
    ids[5] = 0
    assert omr.mesh(labels, point=(3, 3, 3))[1].volume == pytest.approx(108, rel=0.01)


def test_edits_are_in_the_mesh_as_soon_as_they_are_made(scene, tmp_path):
    with omr.edit(omr.open_pyramid(scene), tmp_path / "a.edits") as edits:
        assert closed(omr.mesh(edits.pyramid, [1])[1]).body_count == 2
        edits.merge([1, 2])
        assert closed(omr.mesh(edits.pyramid, [1])[1]).body_count == 3
        edits.write((91, 121, 200), np.zeros((1, 1, 1), "u1"))
        assert omr.mesh(edits.pyramid, point=(0.915, 1.215, 1))[1].region.x == pytest.approx((0.03, 2), abs=0.006)


@pytest.mark.parametrize("suffix", ["obj", "STL", "ply"])
def test_the_command_writes_closed_meshes_in_xyz(cli, scene, tmp_path, suffix):
    code, out, _ = cli("mesh", scene, target := tmp_path / f"a.{suffix}", "--id", 1, "--id", 3, "--level", 1)
    assert (code, out) == (0, f"Wrote {target}\n")
    bodies = sorted(trimesh.load(target, force="mesh").split(), key=lambda body: -body.volume)
    assert [body.is_volume for body in bodies] == [True] * 3
    assert [body.volume for body in bodies] == pytest.approx(
        4 / 3 * math.pi * np.array([0.4, 0.1, 0.09]) ** 3, rel=0.05
    )
    assert bodies[1].center_mass == pytest.approx((4, 0.2, 0.2), abs=0.01)
    if suffix == "obj":
        assert [line for line in target.read_text().splitlines() if line.startswith("o ")] == ["o a_1", "o a_3"]


def test_the_command_takes_a_point_or_a_region_and_writes_a_file_for_each_id(cli, scene, tmp_path):
    assert cli("mesh", scene, tmp_path / "one.stl", "--point", "0.2,0.2,4")[0] == 0
    assert trimesh.load(tmp_path / "one.stl").volume == pytest.approx(4 / 3 * math.pi * 0.1**3, rel=0.02)
    assert cli("mesh", scene, tmp_path / "{id}.ply", "--x", "1:2")[0] == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["2.ply", "3.ply", "one.stl"]
    assert trimesh.load(tmp_path / "2.ply").bounds[:, 0] == pytest.approx((1, 2), abs=0.005)


def test_nothing_is_replaced_unasked_or_left_half_written(cli, scene, tmp_path, monkeypatch):
    (target := tmp_path / "a.obj").write_text("mine")
    for out, options, message in (
        (target, [], "The option for that is --overwrite"),
        (scene / "a.obj", ["--overwrite"], "inside the source"),
        (tmp_path / "a.glb", [], ".obj, .stl or .ply"),
        (tmp_path / "b.obj", ["--z", "0:0.02"], "no meshes"),
    ):
        code, _, error = cli("mesh", scene, out, *options)
        assert (code, message in error) == (1, True), error

    def disk_full(path, data):
        with open(path, "wb") as file:
            file.write(data[:100])
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(type(target), "write_bytes", disk_full)
        assert "No space left" in cli("mesh", scene, target, "--id", 2, "--overwrite")[2]
    assert (list(tmp_path.iterdir()), target.read_text()) == ([target], "mine")
    assert cli("mesh", scene, target, "--id", 2, "--overwrite")[0] == 0
    assert trimesh.load(target).is_watertight
