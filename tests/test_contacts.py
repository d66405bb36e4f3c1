import csv
import io
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import stores
from hypothesis import given, settings
from hypothesis import strategies as st
from labelled import LABELS, patches, voxels
from scipy import ndimage
from scipy.spatial.transform import Rotation

import napari_ome_regions as omr
from napari_ome_regions.arrays import jobs
from napari_ome_regions.arrays.chunked import ChunkedVoxels
from napari_ome_regions.arrays.voxels import ArrayVoxels
from napari_ome_regions.demo import cell
from napari_ome_regions.formats.display import Legend
from napari_ome_regions.geometry.grid import Axis, Grid
from napari_ome_regions.objects.contacts import finding, nearby, search
from napari_ome_regions.objects.contacts.finding import contacts

AXES = tuple(Axis(name, "space", "micrometer") for name in "zyx")
WALL = 0.09
"""How far Crofton's 13 directions may miss the area of a plane, which is furthest for one along the axes."""


def in_memory(data, scale=(8, 8, 8), edge=(0, 0, 0), name="labels", unknown=None):
    """Lengths are in nm."""
    size = np.divide(scale, 1000)
    grid = Grid(tuple("zyx"), data.shape, tuple(size), tuple(np.divide(edge, 1000) + size / 2))
    return omr.Pyramid(
        name, "labels", AXES, (omr.Level("s0", grid, ArrayVoxels(data)),), legend=Legend(unknown=unknown)
    )


def drawn(formula, scale=(8, 8, 8), edge=(0, 0, 0), extent=(400, 400, 400)):
    shape = [round(length / abs(size)) for length, size in zip(extent, scale, strict=True)]
    first = [at if size > 0 else at - n * size for at, size, n in zip(edge, scale, shape, strict=True)]
    ids = np.broadcast_to(formula(stores.centres(shape, scale, np.add(first, np.divide(scale, 2)))), shape)
    return in_memory(ids.astype(np.uint16), scale, first)


def stored(path, data, scale=(8, 8, 8), **options):
    return omr.open_pyramid(stores.write_pyramid(path, [(data, scale, np.divide(scale, 2))], extra=LABELS, **options))


def pairs_of(table):
    return list(zip(table.columns["id_a"].tolist(), table.columns["id_b"].tolist(), strict=True))


def place(row, name):
    return np.array([row[f"{name}_{axis}_um"] for axis in "zyx"]) * 1000


def assert_identical(table, other):
    assert table.rows() == other.rows()
    assert np.array_equal(voxels(table.sites()), voxels(other.sites()))


GRIDS = [
    ((8, 8, 8), (8, 8, 8), (0, 0, 0)),
    ((8, 8, 8), (4, 4, 4), (-12, -20, -4)),
    ((4, 4, 4), (10, 10, 10), (-3, -7, -1)),
    ((5.24, 4, 4), (7, -6, 9), (-2, -5, -9)),
    ((-16, 4, 4), (8, 8, -8), (0, 0, 0)),
]


@pytest.mark.parametrize(("scale", "other", "edge"), GRIDS)
@pytest.mark.parametrize("axis", [0, 2])
@pytest.mark.parametrize("steps", [0, 2, 9])
def test_planes(scale, other, edge, axis, steps):
    size, theirs = abs(scale[axis]), abs(other[axis])
    wall = 5 * size
    begins = edge[axis] + (math.ceil((wall - edge[axis]) / theirs) + steps) * theirs
    first = drawn(lambda p: 3 * (p[axis] < wall), scale, extent=(160,) * 3)
    second = drawn(lambda p: 5 * (p[axis] > begins), other, edge, (240,) * 3)
    rows = contacts(first, second).rows()
    assert len(rows) == (begins - wall <= 30)
    for row in rows:
        assert (row["site"], row["id_a"], row["id_b"], row["touches_edge"]) == (1, 3, 5, True)
        assert row["gap_um"] * 1000 == pytest.approx(begins - wall, abs=1e-5)
        assert place(row, "closest")[axis] == pytest.approx((wall + begins) / 2)
        sides = [length for n, length in enumerate(first.region.size.values()) if n != axis]
        assert row["area_um2"] == pytest.approx(math.prod(sides), rel=0.12 if scale[0] == -16 else WALL)


@pytest.mark.parametrize(("scale", "other", "edge"), GRIDS)
def test_balls(scale, other, edge):
    random, radius, errors = np.random.default_rng(1), 90, []
    voxel = max(np.abs([*scale, *other]))
    for gap in (6, 12, 18, 12):
        way = (way := random.normal(size=3)) / np.linalg.norm(way)
        middle, apart = 200 + random.uniform(-4, 4, 3), 2 * radius + gap
        first = drawn(lambda p, at=middle - way * apart / 2: stores.ball(p, at, radius), scale)
        second = drawn(lambda p, at=middle + way * apart / 2: stores.ball(p, at, radius), other, edge)
        (row,) = contacts(first, second, 0.04).rows()
        assert row["gap_um"] * 1000 == pytest.approx(gap, abs=0.8 * voxel)
        assert np.linalg.norm(place(row, "centroid") - (middle - way * gap / 2)) < 1.5 * voxel + 6
        assert np.linalg.norm(place(row, "closest") - middle) < 2 * math.sqrt(radius * voxel)
        assert not row["touches_edge"]
        cap = math.pi * radius * ((radius + 40) ** 2 - (apart - radius) ** 2) / apart
        errors.append(row["area_um2"] * 1e6 / cap - 1)
    assert np.abs(errors).max() < 0.2
    assert abs(np.mean(errors)) < 0.1


@pytest.mark.parametrize("scale", [(8, 8, 8), (24, 4, 4)])
def test_an_object_inside_its_partner_has_its_whole_surface_in_contact(scale):
    ball = drawn(lambda p: stores.ball(p, (200, 203, 197), 120), scale)
    around = drawn(lambda p: 2, (20, 20, 20))
    (row,) = contacts(ball, around).rows()
    assert row["gap_um"] == 0
    assert row["area_um2"] == pytest.approx(4 * math.pi * 0.12**2, rel=0.04)
    assert row["area_um2"] == pytest.approx(omr.measure(ball, shape=True).columns["surface_um2"][0])
    (row,) = contacts(around, ball).rows()
    assert (row["id_a"], row["id_b"], row["gap_um"], row["area_um2"]) == (2, 1, 0, 0)


def test_a_voxel_near_two_partners_counts_for_both_and_shows_the_nearer():
    first, second = np.zeros((2, 20, 12, 12), np.uint64)
    first[:8] = 2**63 + 1
    second[11], second[9] = 4, 2**40
    table = contacts(in_memory(first), in_memory(second))
    assert pairs_of(table) == [(2**63 + 1, 4), (2**63 + 1, 2**40)]
    assert table.columns["gap_um"].tolist() == [0.024, 0.008]
    assert table.columns["area_um2"] == pytest.approx([0.096**2] * 2, rel=WALL)
    assert np.array_equal(voxels(table.sites()), (np.arange(20) == 7)[:, None, None] * np.full((12, 12), 2))
    assert pairs_of(contacts(in_memory(first), in_memory(second), 0.024)) == pairs_of(table)
    assert len(contacts(in_memory(first), in_memory(second), 0.0239)) == 1


def scattered(shape, seed, share=0.25):
    ids = patches(shape, seed=seed)
    return ids * (ndimage.gaussian_filter(np.random.default_rng(seed).random(shape), 1.5) > 0.53 - share * 0.04)


def test_gaps_agree_with_a_distance_transform():
    first, second = scattered((25, 30, 35), 1), scattered((25, 30, 35), 2)
    first[first > 4] = 0
    first = ndimage.label(first)[0]
    found = {
        (row["id_a"], row["id_b"]): row["gap_um"] / 0.008 for row in contacts(*map(in_memory, (first, second))).rows()
    }
    ids = np.arange(1, first.max() + 1)
    for partner in np.unique(second)[1:].tolist():
        between_centres = ndimage.minimum(ndimage.distance_transform_edt(second != partner), first, ids)
        for own, apart in zip(ids.tolist(), between_centres, strict=True):
            if apart <= 1:
                assert found[own, partner] == 0
            elif apart < 3.5 or (own, partner) in found:
                assert apart - 1.75 < found[own, partner] <= apart


@settings(max_examples=12)
@given(st.sampled_from(GRIDS), st.sampled_from([0, 0.012, 0.03]), st.integers(4, 9), st.booleans(), st.integers(0, 99))
def test_the_result_is_the_same_for_any_blocking(tmp_path_factory, grids, distance, chunk, halved, seed):
    scale, other, edge = grids
    data, partners = scattered((14, 19, 17), seed), scattered((17, 15, 19), seed + 1)
    first = replace(
        stored(tmp_path_factory.mktemp("any") / "a.zarr", data, np.abs(scale).tolist(), chunks=chunk),
        legend=Legend(unknown=11),
    )
    second = in_memory(partners, other, np.where(np.less(other, 0), 100, edge), unknown=3)
    region = omr.Region(y=(0.01, 1)) if seed % 2 else None
    expected = contacts(first, second, distance, region)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(*((search, "_MOST_CORNERS", 300) if halved else (finding, "_edges", by_chunks)))
        patch.setattr(nearby, "_QUERIES_AT_ONCE", 500)
        assert_identical(contacts(first, second, distance, region), expected)
    assert len(expected)


def by_chunks(side, limit):
    return [side.voxels.view(side.region).chunk_edges(axis) for axis in range(3)]


def test_partners_outside_the_region_count_and_regions_add_up():
    first = drawn(lambda p: stores.ball(p, (200, 200, 100), 92))
    second = drawn(lambda p: p[2] > 208)
    (whole,) = contacts(first, second).rows()
    assert contacts(first, second, region=omr.Region(x=(0, 0.192))).rows() == [whole]
    halves = [contacts(first, second, region=omr.Region(y=span)).rows()[0] for span in ((0, 0.184), (0.184, 1))]
    assert sum(row["area_um2"] for row in halves) == pytest.approx(whole["area_um2"])
    assert [row["touches_edge"] for row in (whole, *halves)] == [False, True, True]
    assert not len(contacts(first, second, region=omr.Region(x=(0, 0.1))))


def test_unknown_voxels_are_no_object_and_make_no_surface():
    first, second = np.zeros((2, 12, 20, 10), np.uint8)
    first[:4], second[6:] = 1, 2
    first[:, 10:] = 255
    second[4:6, :, :2] = 255
    (row,) = contacts(in_memory(first, unknown=255), in_memory(second, unknown=255)).rows()
    assert (row["id_a"], row["id_b"], row["gap_um"], row["touches_edge"]) == (1, 2, 0.016, True)
    assert row["area_um2"] == pytest.approx(0.08**2, rel=WALL + 0.02)


def test_the_same_labels_on_both_sides(tmp_path):
    data = np.zeros((8, 8, 30), np.uint8)
    data[2:6, 2:6, 1:5], data[2:6, 2:6, 7:10], data[2:6, 2:6, 10:14], data[2:6, 2:6, 24:] = 1, 2, 3, 4
    labels = stored(tmp_path / "a.zarr", data)
    for second in (labels, omr.open_pyramid(tmp_path / "a.zarr"), labels.crop(omr.Region(x=(0, 0.2)))):
        table = contacts(labels, second)
        assert pairs_of(table) == [(1, 2), (2, 1), (2, 3), (3, 2)]
        assert table.columns["gap_um"].tolist() == [0.016, 0.016, 0, 0]
    assert (4, 4) in pairs_of(contacts(labels, stored(tmp_path / "b.zarr", data)))
    assert (4, 4) in pairs_of(contacts(labels, labels.moved([0.008] * 3, [0.012] * 3)))
    assert (4, 4) in pairs_of(contacts(labels.with_data(data), labels.with_data(data.copy())))


def test_rotated_labels():
    turn = np.eye(4)
    turn[:3, :3], turn[:3, 3] = Rotation.from_rotvec([0.3, -0.2, 0.4]).as_matrix(), (0.02, -0.03, 0.01)
    centre = (np.linalg.inv(turn) @ (0.2, 0.2, 0.29, 1))[:3] * 1000
    straight = drawn(lambda p: stores.ball(p, (200, 200, 115), 80))
    turned = replace(drawn(lambda p: stores.ball(p, centre, 80), edge=centre - 200), affine=tuple(map(tuple, turn)))
    for pair in ((straight, turned), (turned, straight)):
        (row,) = contacts(*pair, 0.04).rows()
        assert row["gap_um"] == pytest.approx(0.015, abs=0.006)
        assert row["area_um2"] * 1e6 == pytest.approx(math.pi * 80 * (120**2 - 95**2) / 175, rel=0.15)
        assert place(row, "centroid") == pytest.approx((200, 200, 202), abs=20)
    turn[0, 1] += 0.3
    with pytest.raises(omr.RegionError, match="sheared"):
        contacts(straight, replace(turned, affine=tuple(map(tuple, turn))))


def test_voxels_that_were_painted_where_nothing_is_stored(tmp_path):
    wall = drawn(lambda p: p[0] > 120, extent=(240,) * 3)
    with omr.edit(stored(tmp_path / "e.zarr", (30, 30, 30)), tmp_path / "e.edits") as edits:
        assert not len(contacts(edits.pyramid, wall))
        edits.write((10, 10, 10), np.full((3, 4, 4), 300))
        assert [(row["id_a"], row["gap_um"]) for row in contacts(edits.pyramid, wall).rows()] == [(300, 0.016)]
        assert pairs_of(contacts(wall, edits.pyramid)) == [(1, 300)]
        assert not len(contacts(edits.pyramid, edits.pyramid))


def test_levels_time_points_and_notices(tmp_path):
    movie = np.zeros((2, 16, 16, 16), np.uint8)
    movie[1, :6] = 1
    levels = [(movie, [1, 20, 20, 20], [0, 10, 10, 10]), (movie[:, ::2, ::2, ::2], [1, 40, 40, 40], [0, 20, 20, 20])]
    first = omr.open_pyramid(stores.write_pyramid(tmp_path / "a.zarr", levels, axes="tzyx", extra=LABELS))
    wall = lambda p: (p[0] > 140).astype("u1") * np.ones_like(p[1] + p[2], "u1")  # noqa: E731
    second = omr.open_pyramid(stores.write_formula(tmp_path / "b.zarr", wall, (32, 32, 16), (10,) * 3, (5,) * 3))
    with pytest.raises(omr.RegionError, match="index along t"):
        contacts(first, second)
    assert not len(contacts(first, second, index={"t": 0}))
    table = contacts(first, second, index={"t": 1})
    assert table.columns["gap_um"].tolist() == [0.02]
    assert ["covers only part" in notice for notice in table.notices] == [True]
    table = contacts(first, second, region=omr.Region(x=(0, 0.16)), level=1, index={"t": 1})
    assert (table.level, table.partner.levels[0].name) == ("s1", "s2")
    assert ["too coarse" in notice for notice in table.notices] == [True, True]
    assert "too coarse" in str(table)


def test_what_cannot_be_done(monkeypatch):
    labels = in_memory(patches())
    with pytest.raises(omr.RegionError, match="lie apart"):
        contacts(labels, in_memory(patches(), edge=(900, 0, 0)))
    with pytest.raises(omr.RegionError, match="distance"):
        contacts(labels, labels, -1)
    with pytest.raises(omr.RegionError, match="voxel size"):
        contacts(labels, replace(labels, axes=tuple(Axis(name, "space") for name in "zyx")))
    with pytest.raises(omr.TooLargeError, match=r"30 nm is 0\.03"):
        contacts(labels, in_memory(np.broadcast_to(np.uint8(0), (9000,) * 3)), 30)
    monkeypatch.setattr(finding, "_BLOCK_VOXELS", 12**3)
    cancel = omr.Cancel()
    with pytest.raises(omr.CancelledError):
        contacts(labels, labels, progress=lambda _: cancel.cancel(), cancel=cancel)


def test_a_broken_chunk_is_an_error(tmp_path):
    second = stored(tmp_path / "b.zarr", patches(), chunks=16)
    (tmp_path / "b.zarr/s0/1/1/1").write_bytes(b"broken")
    with pytest.raises(omr.ReadError):
        contacts(in_memory(patches()), second)


def test_blocks_of_absent_or_uniform_chunks_are_not_put_together(tmp_path, monkeypatch):
    mask, inside = np.ones((96, 16, 16), np.uint8), np.zeros((96, 16, 16), np.uint8)
    inside[2:5, 4:8, 4:8] = 7
    first, second = stored(tmp_path / "a.zarr", inside, chunks=16), stored(tmp_path / "b.zarr", mask, chunks=16)
    expected = contacts(in_memory(inside), in_memory(mask))
    reads, read = [], ChunkedVoxels.read
    monkeypatch.setattr(ChunkedVoxels, "read", lambda *arguments: reads.append(arguments) or read(*arguments))
    monkeypatch.setattr(finding, "_BLOCK_VOXELS", 16**3)
    assert_identical(contacts(first, second), expected)
    assert (len(reads), pairs_of(expected)) == (1, [(7, 1)])
    ones = stored(tmp_path / "c.zarr", (96, 16, 16), chunks=16, fill_value=1)
    assert_identical(contacts(first, ones), expected)


def test_a_remote_chunk_is_fetched_about_once(tmp_path, serve, monkeypatch):
    for n in (1, 2):
        data = np.zeros((96,) * 3, np.uint8)
        data[n::16, 3::16, 3::16] = n
        stored(tmp_path / f"{n}.zarr", data, chunks=16)
    server = serve(tmp_path)
    omr.set_disk_cache_bytes(0)
    first, second = (omr.open_pyramid(f"{server.url}/{n}.zarr") for n in (1, 2))
    monkeypatch.setattr(finding, "_BLOCK_VOXELS", 32**3)
    monkeypatch.setattr(jobs, "_WORKERS", 1)
    before = len(server.log)
    assert pairs_of(contacts(first, second)) == [(1, 2)]
    assert len(server.log) - before < 1.1 * 2 * 6**3


def test_sites_are_saved_and_no_level_loses_one(tmp_path):
    first, second = np.zeros((2, 8, 10, 600), np.uint8)
    first[2, 4, 100], first[2, 2:8, 500:520], second[4:] = 1, 2, 1
    table = contacts(
        stored(tmp_path / "a.zarr", first), stored(tmp_path / "b.zarr", second), region=omr.Region(x=(0.08, 9))
    )
    sites = omr.open_pyramid(table.save_sites(tmp_path / "sites.zarr").path)
    assert (sites.is_labels, sites.region) == (True, table.part.region)
    assert np.array_equal(voxels(sites), first[:, :, 10:])
    assert [np.unique(voxels(sites, level)).tolist() for level in (1, 2)] == [[0, 1, 2]] * 2
    assert table.region_of(1).x == pytest.approx((4, 4.16))
    for source in ("a.zarr", "b.zarr"):
        with pytest.raises(omr.TargetError, match="the source"):
            table.save_sites(tmp_path / source / "sites")
        with pytest.raises(omr.TargetError, match="the source"):
            table.save_csv(tmp_path / source / "contacts.csv")


def test_on_a_cluster(tmp_path, monkeypatch):
    from distributed import Client

    first, second = (stored(tmp_path / f"{n}.zarr", scattered((24, 30, 30), n), chunks=8) for n in (1, 2))
    expected = contacts(first, second)
    monkeypatch.setattr(finding, "_BLOCK_VOXELS", 8**3)
    with Client(n_workers=1, threads_per_worker=2, dashboard_address=None, host="127.0.0.1") as client:
        assert_identical(contacts(first, second, scheduler=client), expected)


def test_the_command(tmp_path, cli):
    first, second = np.zeros((20, 8, 8), np.uint8), np.zeros((40, 16, 16), np.uint8)
    first[:5], second[19:] = 3, 4
    a, b = stored(tmp_path / "a.zarr", first).source, stored(tmp_path / "b.zarr", second, (4, 4, 4)).source
    code, out, said = cli("contacts", a, b)
    assert (code, out.count("\n"), said.startswith("0 contacts within 30 nm")) == (0, 1, True)
    arguments = ("contacts", a, b, "--distance", 0.04, "-o", tmp_path / "c.csv", "--sites", tmp_path / "s.zarr")
    assert cli(*arguments)[0] == 0
    (row,) = csv.DictReader(io.StringIO((tmp_path / "c.csv").read_text()))
    assert (row["id_a"], row["id_b"], row["gap_um"]) == ("3", "4", "0.036")
    assert voxels(omr.open_pyramid(tmp_path / "s.zarr")).sum(axis=(1, 2)).tolist() == [0] * 4 + [64] + [0] * 15
    assert "--overwrite" in cli(*arguments)[2]


def test_the_manual_finds_the_demos_contacts(tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs/contacts.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec(page.split("```python")[1].split("```")[0], names := {})
    table, gaps = names["table"], [gap for gap in cell._HOSTS.values() if gap < 0.03]
    assert names["saved"].count == sum(body.kind == "mito" for body in cell.organelles())
    assert (len(table), table.notices) == (len(gaps) + 1, ())  # one sheet also reaches a neighbour of its host
    assert (tmp_path / "sites.zarr/zarr.json").is_file()
