import copy
import pickle

import dask.array as da
import numpy as np
import pytest
import stores
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import napari_ome_regions as omr
from napari_ome_regions.regions import plan as planning

STYLES = ["up", "down", "strided", "cropped"]


def position_code(points):
    """A value that says where its voxel lies, to the nm."""
    z, y, x = (np.round(axis * 4).astype(np.int64) + 1000 for axis in points)
    return (z * 10**10 + y * 10**5 + x).astype(np.uint64)


def in_nm(level):
    return stores.centres(level.shape, np.multiply(level.scale, 1000), np.multiply(level.translation, 1000))


@pytest.fixture(scope="module", params=[("0.4", None), ("0.5", None), ("0.5", 8)], ids=["v2", "v3", "sharded"])
def small(request, tmp_path_factory):
    data = stores.noise((9, 14, 21), "uint16")
    data[:4, :4, :4] = 0
    version, shards = request.param
    path = stores.write_image(
        tmp_path_factory.mktemp("small") / "a.zarr", data, version=version, chunks=4, shards=shards
    )
    return data, omr.open_pyramid(path).levels[0].data


@pytest.mark.filterwarnings("ignore::napari_ome_regions.NothingStoredWarning")
@given(st.data())
def test_slices_of_slices_equal_numpy(small, draw):
    expected, lazy = small
    for _ in range(2):
        key = draw.draw(basic_indices(expected.shape, allow_newaxis=True))
        expected, lazy = expected[key], lazy[key]
        assert isinstance(lazy, da.Array)
        assert lazy.shape == expected.shape
    np.testing.assert_array_equal(np.asarray(lazy), expected)


def test_a_level_is_a_dask_array_for_everything_else(small):
    expected, lazy = small
    assert lazy.sum().compute() == expected.sum()
    np.testing.assert_array_equal(lazy[[5, 1], :, 3].compute(), expected[[5, 1], :, 3])
    np.testing.assert_array_equal((lazy.T + 1)[2:5].compute(), (expected.T + 1)[2:5])
    for twin in (copy.deepcopy(lazy), pickle.loads(pickle.dumps(lazy))):
        np.testing.assert_array_equal(np.asarray(twin), expected)
    changed = lazy.copy()
    changed[5] = 7
    assert (np.asarray(changed[5]) == 7).all()
    np.testing.assert_array_equal(np.asarray(lazy), expected)
    with pytest.raises(IndexError):
        lazy[9]


@pytest.mark.parametrize("style", STYLES)
def test_each_level_of_a_cut_holds_the_voxels_of_its_own_place(tmp_path, style):
    path = stores.write_formula(
        tmp_path / "a.zarr", position_code, (21, 35, 43), (10, 8, 8), (100, -40, 0), style=style
    )
    region = omr.Region(z=(0.131, 0.252), y=(0.01, 0.17))
    part = omr.open_pyramid(path).crop(region)
    assert len(part.levels) == 3
    for level in part.levels:
        np.testing.assert_array_equal(np.asarray(level.data), position_code(in_nm(level)))
        for i, (low, high) in enumerate(region.spans.values()):
            first, last = (level.translation[i] + n * level.scale[i] for n in (-0.5, level.shape[i] - 0.5))
            assert low - level.scale[i] < first <= low
            assert high <= last < high + level.scale[i]
    again = part.crop(omr.Region(x=(0.1, 0.2)), level=1).levels[0]
    assert again.scale == (0.02, 0.016, 0.016)
    np.testing.assert_array_equal(np.asarray(again.data), position_code(in_nm(again)))


def test_a_negative_scale_is_cut_in_place(tmp_path):
    path = stores.write_formula(tmp_path / "a.zarr", position_code, (4, 30, 8), (10, -8, 8), (0, 200, 0), count=1)
    part = omr.open_pyramid(path).crop(omr.Region(y=(0.044, 0.1)))
    assert part.region.y == pytest.approx((0.044, 0.1))
    np.testing.assert_array_equal(np.asarray(part.levels[0].data), position_code(in_nm(part.levels[0])))


def test_no_region_changes_nothing_and_mistakes_are_named(cell):
    em = omr.open_pyramid(cell)
    assert [level.grid for level in em.crop(omr.Region()).levels] == [level.grid for level in em.levels]
    with pytest.raises(omr.RegionError, match=r"z 5 to 6 µm.*z -0.005 to 0.665"):
        em.crop(omr.Region(z=(5, 6)))
    for level in (3, -1, "s9"):
        with pytest.raises(omr.RegionError, match=r"no level.*0 to 2"):
            em.crop(level=level)


def test_a_plan_reports_without_reading(cell, serve):
    server = serve(cell.parent)
    em = omr.open_pyramid(f"{server.url}/{cell.name}")
    plan = omr.plan_crop(em, omr.Region(z=(0.012, 0.2), x=(1.0, 2.0)), 1)
    # Level 1 has 20 × 16 × 16 nm voxels, and edges at -5, -4 and -4 nm.
    assert plan.ranges == (range(11), range(66), range(62, 82))
    assert plan.overshoot["z"] == pytest.approx((0.017, 0.015))
    assert plan.clipped["x"] == pytest.approx((0, 2 - 1.308))
    assert (plan.memory_bytes, plan.download_bytes) == (11 * 66 * 20, 1 * 3 * 2 * 32**3)
    assert plan.row == "s1 · 20 × 16 × 16 nm · 11 × 66 × 20 · 14.5 kB"
    assert not server.chunks


@pytest.mark.parametrize(
    ("shape", "voxel", "first"),
    [
        ((5, 9, 11), (160, 128, 128), (75, 60, 60)),
        ((40, 50, 60), (5, 4, 4), (97.5, 198, 302)),
        ((30, 50, 70), (15, 12, 12), (2.5, 2, 2)),
    ],
    ids=["16x coarser", "2x finer and offset", "fractional"],
)
def test_labels_come_on_the_image_grid(cell, tmp_path, shape, voxel, first):
    ids = 2**63 + np.arange(np.prod(shape), dtype=np.uint64).reshape(shape)
    labels = omr.open_pyramid(
        stores.write_pyramid(tmp_path / "l.zarr", [(ids, voxel, first)], extra={"image-label": {}})
    )
    region = omr.Region(z=(0.05, 0.4), y=(0.1, 0.5), x=(0.2, 0.7))
    image, placed = omr.load(omr.plan_crop(omr.open_pyramid(cell), region, 0, [labels]))
    assert placed.grid == image.grid
    at = [
        np.floor((p - f) / v + 0.5 + 1e-6).astype(int)
        for p, f, v in zip(in_nm(image.levels[0]), first, voxel, strict=True)
    ]
    inside = np.ones(image.grid.shape, bool)
    for index, n in zip(at, shape, strict=True):
        inside &= (index >= 0) & (index < n)
    expected = np.where(inside, ids[tuple(np.clip(i, 0, n - 1) for i, n in zip(at, shape, strict=True))], np.uint64(0))
    np.testing.assert_array_equal(np.asarray(placed.levels[0].data), expected)

    own = omr.plan_crop(omr.open_pyramid(cell), region, 0, [labels], labels_on_image_grid=False).parts[1]
    assert own.levels[0].scale == pytest.approx(np.divide(voxel, 1000))


def test_labels_that_lie_apart_are_not_paired(cell, tmp_path):
    far = omr.open_pyramid(stores.write_outline(tmp_path / "far", translation=(9000, 0, 0)), kind="labels")
    with pytest.raises(omr.RegionError, match=r"does not lie on.*z 8.998.*z -0.005"):
        omr.plan_crop(omr.open_pyramid(cell), labels=[far])


def test_too_large_a_request_names_a_level_that_fits(tmp_path, monkeypatch):
    em = omr.open_pyramid(stores.write_outline(tmp_path / "em", (49645, 21451, 23601), (8, 8, 8), count=15))
    monkeypatch.setattr(planning, "memory_budget", lambda: 10**9)
    with pytest.raises(omr.TooLargeError, match=r"Level s5 .* fits"):
        omr.load(omr.plan_crop(em))
    with pytest.raises(omr.TooLargeError, match="coarser level"):
        np.asarray(em.levels[0].data)
    slab = omr.Region(z=(0, 0.05), y=(0, 1))
    assert planning.finest_that_fits(planning.plan_each_level(em, slab)).level == 4  # 23601 / 16 is below 2048


def test_dask_tasks_are_far_larger_than_chunks(tmp_path):
    data = omr.open_pyramid(stores.write_outline(tmp_path / "em", (6368, 1600, 12000))).levels[0].data
    assert np.prod(data.chunksize) >= 100 * 64**3
    assert all(size % 64 == 0 for size in data.chunksize)


def test_a_store_without_a_unit_asks_for_a_voxel_size(tmp_path):
    path = stores.write_image(tmp_path / "a.zarr", stores.noise((6, 8, 10)), [1, 1, 1], unit=None)
    image = omr.open_pyramid(path)
    assert "px" in repr(image)
    with pytest.raises(omr.RegionError, match="voxel size"):
        image.crop(omr.Region(x=(0, 1)))
    sized = omr.open_pyramid(path, voxel_size=(0.5, 0.1, 0.1))
    assert sized.crop(omr.Region(x=(0.15, 0.45))).levels[0].shape == (6, 8, 3)


def test_reopening_sees_changed_data(tmp_path):
    path = stores.write_image(tmp_path / "a.zarr", stores.noise((40, 40, 40)))
    np.asarray(omr.open_pyramid(path).levels[0].data[3])
    zarr.open_array(path / "s0")[3] = 250
    assert (np.asarray(omr.open_pyramid(path).levels[0].data[3]) == 250).all()


def test_reprs_are_readable(cell):
    container = omr.open_container(cell)
    assert repr(container).startswith("<Container jrc_hela-2 at ")
    assert "image, 10 × 8 × 8 nm" in repr(container.find()[0])
    assert "s2 · 40 × 32 × 32 nm · 17 × 33 × 41" in repr(container.open(stores.EM))
    assert repr(omr.Region(z=(3.1, 3.6))) == "Region(z=(3.1, 3.6))"


def test_importing_brings_neither_napari_nor_qt(python):
    result = python(
        "import sys, napari_ome_regions.cli.main; print(sorted({'napari', 'qtpy', 'dask'} & {*sys.modules}))"
    )
    assert result.stdout.strip() == "[]"


@pytest.mark.parametrize("seed", range(12))
def test_the_label_of_a_voxel_does_not_depend_on_the_cut(tmp_path, seed):
    random = np.random.default_rng(seed)
    shape, size = random.integers(9, 24, 3).tolist(), float(random.choice([5, 10, 15]))
    first, unknown = (random.integers(0, 4, 3) * 5).tolist(), seed % 2 * 255
    extra = stores.class_attributes("mito", instance=True) if unknown else {"image-label": {}}
    path = stores.write_formula(tmp_path / "l", position_code, shape, [size] * 3, first, 4, "down", extra=extra)
    labels = omr.open_pyramid(path)
    image = omr.open_pyramid(stores.write_outline(tmp_path / "em", (37, 38, 39), (10, 10, 10), count=4))
    for number, level in enumerate(image.levels):
        whole = np.asarray(omr.plan_crop(image, None, number, [labels]).parts[1].levels[0].data)
        places = [(at - start) / size + 0.5 + 1e-6 for at, start in zip(in_nm(level), first, strict=True)]
        z, y, x = ((place >= 0) & (place < count) for place, count in zip(places, shape, strict=True))
        np.testing.assert_array_equal(whole != unknown, z & y & x)
        for _ in range(25):
            # Mostly small cuts at the far edge, where the levels end in different places.
            low = np.minimum(np.add(first, np.multiply(shape, size)) - random.uniform(0, 80, 3), 350) / 1000
            region = omr.Region(*zip(low, low + random.uniform(0.04, 0.1, 3), strict=True))
            plan = omr.plan_crop(image, region, number, [labels])
            np.testing.assert_array_equal(plan.parts[1].levels[0].data, whole[np.ix_(*plan.ranges)])
            omr.plan_crop(image, region, number, [labels], labels_on_image_grid=False)
