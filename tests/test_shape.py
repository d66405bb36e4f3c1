import csv
import io
from dataclasses import replace

import numpy as np
import pytest
import shapes
import stores
from skimage.measure import regionprops_table

import napari_ome_regions as omr
from napari_ome_regions.objects import intensity, measure
from napari_ome_regions.objects.skeletons import tracing

VOXELS = [(10, 10, 10), (13.1, 10, 10), (20, 10, 10), (30, 10, 10), (50, 5, 5), (10, 25, 10)]


def one_row(tmp_path, solid, scale=None, **options):
    (row,) = omr.measure(shapes.opened(tmp_path / "a.zarr", solid, scale, chunks=128), shape=True, **options).rows()
    return row


@pytest.mark.parametrize("scale", VOXELS)
def test_a_ball_of_ten_voxels_has_its_surface(tmp_path, scale):
    radius = 10 * np.prod(scale) ** (1 / 3) if max(scale) <= 30 else 500
    at = shapes.points([int(2 * radius / size) + 6 for size in scale], scale)
    row = one_row(tmp_path, np.linalg.norm(at, axis=-1) <= radius, scale)
    assert row["surface_um2"] == pytest.approx(4e-6 * np.pi * radius**2, rel=0.03)
    assert row["sphericity"] == pytest.approx(1, abs=0.03)
    assert [row[f"{name}_axis_um"] for name in ("major", "middle", "minor")] == pytest.approx([radius / 500] * 3, 0.03)


@pytest.mark.parametrize("scale", VOXELS)
@pytest.mark.parametrize("seed", range(3))
def test_a_tilted_cylinder_has_its_surface(tmp_path, scale, seed):
    """The first is not tilted, which is the worst case: its flat ends lie along the sections."""
    radius, length = 150, 600
    at = shapes.points([int(720 / size) for size in scale], scale) @ (shapes.turn(seed) if seed else np.eye(3))
    row = one_row(tmp_path, (np.hypot(at[..., 1], at[..., 2]) <= radius) & (np.abs(at[..., 0]) <= length / 2), scale)
    assert row["surface_um2"] == pytest.approx(2e-6 * np.pi * radius * (radius + length), rel=0.07 if seed else 0.08)


def test_an_ellipsoid_has_its_axes_also_in_a_sheared_pyramid(tmp_path):
    shear = np.eye(4)
    shear[:3, :3] = shapes.turn(1) @ [[1, 0.3, 0], [0, 1.2, 0], [0, 0, 1]]
    at = shapes.points((50, 80, 80), (16, 10, 10)) @ shear[:3, :3].T @ shapes.turn(2)
    labels = shapes.opened(tmp_path / "a.zarr", np.linalg.norm(at / (300, 150, 150), axis=-1) <= 1, (16, 10, 10))
    (row,) = omr.measure(replace(labels, affine=tuple(map(tuple, shear))), shape=True).rows()
    assert [row[f"{name}_axis_um"] for name in ("major", "middle", "minor")] == pytest.approx([0.6, 0.3, 0.3], 0.01)
    eccentricity = np.sqrt(0.75)
    surface = 2 * np.pi * 0.15**2 * (1 + 2 * np.arcsin(eccentricity) / eccentricity)
    assert row["surface_um2"] == pytest.approx(surface, rel=0.02)


def test_a_disc_has_its_perimeter(tmp_path):
    at = shapes.points((40, 80), (20, 10)) @ shapes.turn(0, 2)
    row = one_row(tmp_path, np.linalg.norm(at / (300, 200), axis=-1) <= 1, (20, 10))
    assert row["perimeter_um"] == pytest.approx(1.5865, rel=0.02)
    assert (row["major_axis_um"], row["minor_axis_um"]) == pytest.approx((0.6, 0.4), rel=0.01)
    assert row["circularity"] == pytest.approx(4 * np.pi**2 * 0.06 / 1.5865**2, rel=0.04)


def test_a_cut_is_no_surface_be_it_by_the_region_or_by_unknown_voxels(tmp_path):
    ball = (np.linalg.norm(shapes.points((60, 60, 60)) - (1.9, 0, 0), axis=-1) <= 250).astype("u1")
    by_region = one_row(tmp_path, ball, region=omr.Region(z=(-0.005, 0.295)))
    ball[30:] = 255
    (by_unknown,) = omr.measure(shapes.opened(tmp_path / "b.zarr", ball, unknown=True), shape=True).rows()
    for row in (by_region, by_unknown):
        assert row["touches_edge"]
        assert row["surface_um2"] == pytest.approx(2 * np.pi * 0.25**2, rel=0.03)
        assert row["sphericity"] == pytest.approx(4 / 3 / 2 ** (2 / 3), rel=0.03)


@pytest.mark.parametrize("scale", [(10, 10, 10), (40, 10, 10)])
@pytest.mark.parametrize("axis", "zyx")
@pytest.mark.parametrize("planes", [1, 3])
def test_a_slice_of_a_ball_has_the_surface_of_its_zone(tmp_path, scale, axis, planes):
    ball = np.linalg.norm(shapes.points([960 // size for size in scale], scale), axis=-1) <= 450
    size = scale["zyx".index(axis)] / 1000
    start = 0.48 - 1.5 * size
    row = one_row(tmp_path, ball, scale, region=omr.Region(**{axis: (start, start + planes * size)}))
    assert row["surface_um2"] == pytest.approx(2 * np.pi * 0.45 * planes * size, rel=0.04)


def test_moments_are_exact_far_from_the_origin_of_a_vast_volume():
    from napari_ome_regions.objects import lattice, scanning, shape, tally

    side, box = 2**20, (range(2**20 - 30, 2**20 - 28), range(2**20 - 9, 2**20 - 6), range(2**20 - 5, 2**20))
    keys = lattice.Lattice((side,) * 3, ())
    sums = tally.tally_of(
        scanning.runs_of(np.ones((2, 3, 5), "u1"), keys, box, np.dtype("u1")), keys, box, products=True
    )
    many = {name: column if name == "id" else column * 2**20 for name, column in sums.items()}
    assert many["sum_zz"][0] > 2**64
    np.testing.assert_allclose(shape._principal_axes(many, np.eye(3))[:, 0], np.sqrt(5 / 3) * np.array([2, 3, 5]))


@pytest.mark.parametrize("scale", [(10, 10, 10), (60, 10, 10), (10, 10)])
def test_no_result_depends_on_the_blocks_or_the_chunks(tmp_path, monkeypatch, scale):
    size = (9, 14, 17) if len(scale) == 3 else (30, 37)
    ids = shapes.blobs(size, dtype="u8")
    ids[ids == 3] = 2**64 - 1
    image = shapes.opened(tmp_path / "i.zarr", np.random.default_rng(0).normal(size=size) ** 5, scale, chunks=6)
    mask = shapes.opened(tmp_path / "m.zarr", shapes.blobs(size, 1), scale, unknown=True)
    tables = []
    for chunks, block in ((64, 64), (4, 4), (5, 11)):
        monkeypatch.setattr(measure, "_BLOCK_VOXELS", block ** len(size))
        monkeypatch.setattr(measure, "_BLOCK_BYTES", 8 * block ** len(size))
        monkeypatch.setattr(intensity, "_BLOCK_VOXELS", block ** len(size))
        monkeypatch.setattr(tracing, "_PIECES_AT_ONCE", block * 10)
        monkeypatch.setattr(tracing, "_RUNS_AT_ONCE", block)
        labels = shapes.opened(tmp_path / f"{chunks}.zarr", ids, scale, unknown=True, chunks=chunks)
        tables.append(omr.measure(labels, shape=True, skeleton=True, image=image, mask=mask))
    tables.append(omr.measure(labels.with_data(ids), shape=True, skeleton=True, image=image, mask=mask))
    assert tables[0].columns["id"].tolist() == [1, 2, 4, 5, 2**64 - 1]
    for table in tables[1:]:
        assert (table.rows(), table.totals) == (tables[0].rows(), tables[0].totals)


def test_a_cluster_gives_the_same_table(tmp_path, monkeypatch):
    import distributed

    monkeypatch.setattr(measure, "_BLOCK_VOXELS", 16**3)
    labels = shapes.opened(tmp_path / "a.zarr", shapes.blobs((20, 30, 30)), unknown=True, chunks=8)
    image = shapes.opened(tmp_path / "i.zarr", stores.noise((40, 60, 60), "f4") / 7, (5, 5, 5))
    options = {"shape": True, "skeleton": True, "image": image, "mask": labels, "mask_ids": [1, 2]}
    local = {"n_workers": 1, "processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**local) as cluster:
        there = omr.measure(labels, scheduler=cluster.scheduler_address, **options)
    here = omr.measure(labels, **options)
    assert (there.rows(), there.totals) == (here.rows(), here.totals)


def test_flipped_and_transposed_labels_measure_like_upright_ones(tmp_path):
    ids = shapes.blobs((12, 20, 23))
    plain = shapes.opened(tmp_path / "a.zarr", ids, (20, 10, 10))
    levels = [(ids[:, ::-1].T.copy(), [10, -10, 20], [0, 190, 0])]
    turned = omr.open_pyramid(stores.write_pyramid(tmp_path / "b.zarr", levels, axes="xyz", chunks=7))
    ours, theirs = (omr.measure(p, omr.Region(y=(0.02, 0.17)), shape=True).rows() for p in (plain, turned))
    assert theirs == [pytest.approx(row) for row in ours]


def test_absent_chunks_hold_the_fill_value_and_may_be_painted(tmp_path):
    filled = shapes.opened(tmp_path / "f.zarr", np.full((9, 9, 9), 7, "u1"), chunks=4, fill_value=7)
    assert [(row["id"], row["voxels"], row["surface_um2"]) for row in omr.measure(filled, shape=True).rows()] == [
        (7, 729, 0)
    ]
    ball = (np.linalg.norm(shapes.points((24, 24, 24)), axis=-1) <= 100).astype("u1")
    empty = shapes.opened(tmp_path / "e.zarr", 0 * ball, chunks=8, extra={"image-label": {}})
    options = {"shape": True, "skeleton": True, "image": empty.as_kind("image"), "mask": empty}
    nothing = omr.measure(empty, **options)
    assert (len(nothing), nothing.totals.count, nothing.to_csv().count("\n")) == (0, 0, 1)
    with omr.edit(empty, tmp_path / "e.edits") as edits:
        edits.write((0, 0, 0), ball)
        table = omr.measure(edits.pyramid, **options)
    assert table.rows()[0]["voxels"] == ball.sum()
    assert table.totals.surface == pytest.approx(4 * np.pi * 0.01, rel=0.03)
    assert "No data is stored" in table.notices[1]


def expected_intensities(ids, image):
    return [[function(image[ids == value].astype(float)) for value in range(1, 6)] for function in (np.mean, np.std)]


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "f4", "f8"])
@pytest.mark.parametrize("factors", [(1, 1, 1), (2, 3, 2), (-2, -2, -2), (-2, 2, 1)], ids=str)
def test_an_image_on_a_finer_or_coarser_grid_has_its_mean_and_deviation(tmp_path, dtype, factors):
    """A negative factor makes the image coarser."""
    ids, scale = shapes.blobs((12, 16, 18)), [-10 * f if f < 0 else 10 / f for f in factors]
    size = [n // -f if f < 0 else n * f for n, f in zip(ids.shape, factors, strict=True)]
    image = (stores.noise(size, "f8") * {"i2": -200, "u4": 3e7, "f4": 1e-3}.get(dtype, 2)).astype(dtype)
    image += 10**9 if dtype == "f8" else 0
    path = stores.write_pyramid(tmp_path / "i.zarr", [(image, scale, [size / 2 - 5 for size in scale])], chunks=8)
    table = omr.measure(shapes.opened(tmp_path / "a.zarr", ids, unknown=True), image=omr.open_pyramid(path)).columns
    for axis, factor in enumerate(factors):
        ids, image = ids.repeat(max(1, factor), axis), image.repeat(max(1, -factor), axis)
    np.testing.assert_allclose(
        [table["mean_intensity"], table["std_intensity"]], expected_intensities(ids, image), 1e-9
    )


def test_an_image_that_is_turned_another_way_is_sampled_in_place(tmp_path):
    ids, image = shapes.blobs((10, 70, 14)), stores.noise((10, 70, 14))
    quarter = ((1, 0, 0, 0), (0, 0, 1, 0), (0, -1, 0, 0.13), (0, 0, 0, 1))
    turned = replace(shapes.opened(tmp_path / "i.zarr", image.transpose(0, 2, 1)[:, ::-1].copy()), affine=quarter)
    table = omr.measure(shapes.opened(tmp_path / "a.zarr", ids, unknown=True), image=turned).columns
    np.testing.assert_allclose([table["mean_intensity"], table["std_intensity"]], expected_intensities(ids, image))


def test_what_an_image_does_not_cover_is_left_out_and_only_what_is_needed_is_read(tmp_path, serve):
    ids, image = np.zeros((8, 8, 64), "u1"), np.full((8, 8, 40), 5, "f4")
    ids[:, :, 33:44], ids[:, :, 50:], image[0] = 1, 2, np.nan
    stores.write_image(tmp_path / "web/i.zarr", image, chunks=8)
    server = serve(tmp_path / "web")
    table = omr.measure(shapes.opened(tmp_path / "a.zarr", ids), image=omr.open_pyramid(f"{server.url}/i.zarr"))
    rows = list(csv.DictReader(io.StringIO(table.to_csv())))
    assert [(row["mean_intensity"], row["std_intensity"]) for row in rows] == [("5", "0"), ("", "")]
    assert "no values for parts" in table.notices[1]
    assert {request.path[-1] for request in server.chunks} == {"0", "2", "4"}  # 0 and 2 show that it is unchanged


def test_time_points_are_paired_and_channels_get_columns(tmp_path):
    ids = np.stack([shapes.blobs((20, 24), seed) % 255 for seed in (0, 1)])
    image = stores.noise((2, 3, 20, 24))
    labels = shapes.opened(tmp_path / "a.zarr", ids, axes="tyx")
    table = omr.measure(labels, image=shapes.opened(tmp_path / "i.zarr", image, axes="tcyx"))
    for t, c in np.ndindex(2, 3):
        theirs = regionprops_table(ids[t], image[t, c], properties=["intensity_mean"])["intensity_mean"]
        np.testing.assert_allclose(table.columns[f"mean_intensity_c{c}"][table.columns["t"] == t], theirs)
    assert [(item.place, item.share) for item in table.all_totals] == [
        ({"t": t}, pytest.approx((ids[t] > 0).mean())) for t in (0, 1)
    ]
    with pytest.raises(omr.RegionError, match="all_totals"):
        _ = table.totals
    with pytest.raises(omr.RegionError, match="3 time points"):
        omr.measure(labels, image=shapes.opened(tmp_path / "j.zarr", image[0], axes="tyx"))


def test_the_image_level_follows_the_labels_level(cell):
    em, nucleus = omr.open_pyramid(cell / stores.EM), omr.open_pyramid(cell / stores.NUCLEUS)
    for options, name in (({}, "s0"), ({"level": 1}, "s2"), ({"image_level": "s1"}, "s1")):
        table = omr.measure(nucleus, image=em, **options)
        assert f"level {name}" in table.notices[0]
        assert 180 < table.rows()[0]["mean_intensity"] <= 200


@pytest.mark.parametrize("mask_ids", [None, [2, 4]])
def test_unknown_voxels_count_for_neither_side_of_a_share(tmp_path, mask_ids):
    ids, coarse = shapes.blobs((16, 20, 24)), shapes.blobs((8, 10, 9), 1)
    path = stores.write_pyramid(tmp_path / "m.zarr", [(coarse, [20] * 3, [5] * 3)])
    stores.write_group(path, stores.class_attributes("cell", instance=True))
    labels = shapes.opened(tmp_path / "a.zarr", ids, unknown=True)
    is_object = (ids != 0) & (ids != 255)
    assert omr.measure(labels).totals.share == pytest.approx(is_object.sum() / (ids != 255).sum())
    mask = np.pad(np.kron(coarse, np.ones((2, 2, 2), "u1")), ((0, 0), (0, 0), (0, 6)), constant_values=255)
    inside = np.isin(mask, mask_ids or range(1, 6)) & (ids != 255)
    table = omr.measure(labels, mask=omr.open_pyramid(path), mask_ids=mask_ids)
    shares = [inside[(ids == value) & (mask != 255)].mean() for value in range(1, 6)]
    assert table.columns["share_in_mask"] == pytest.approx(shares)
    totals = table.totals
    assert (totals.count, totals.count_inside) == (5, sum(share >= 0.5 for share in shares))
    assert (totals.volume, totals.reference) == pytest.approx((is_object.sum() * 1e-6, inside.sum() * 1e-6))
    assert totals.share == pytest.approx(is_object[inside].mean())


def test_the_command_measures_all_of_it_and_gives_totals(cell, cli, tmp_path):
    crop = cell / stores.CROPS / "crop1"
    options = ["--shape", "--image", cell / stores.EM, "--mask", crop / "cell"]
    code, out, err = cli("measure", crop / "mito", *options)
    (row,) = csv.DictReader(io.StringIO(out))
    assert (code, row["share_in_mask"]) == (0, "1")
    assert float(row["mean_intensity"]) == pytest.approx(200, rel=0.02)
    masks = stores.crop1_classes(stores.centres(*stores.CROP1))
    share = (masks["mito"] == 7).sum() / (masks["cell"] == 1).sum()
    assert f"{100 * share:.3g}% of" in err
    (totals,) = csv.DictReader(io.StringIO(cli("measure", crop / "mito", *options, "--totals")[1]))
    assert (totals["count"], totals["surface_um2"]) == ("1", row["surface_um2"])
    assert float(totals["share"]) == pytest.approx(share)
    assert "no mask" in cli("measure", crop / "mito", "--mask-id", "1")[2]
    assert "misses" in cli("measure", crop / "mito", "--mask", cell / stores.CROPS / "crop2/ecs")[2]
    image = stores.write_image(tmp_path / "i.zarr", stores.noise((60, 60, 60)))
    assert "inside the source" in cli("measure", crop / "mito", "--image", image, "-o", image / "t.csv")[2]


def test_progress_reaches_the_end_and_each_pass_can_be_cancelled(tmp_path, monkeypatch):
    monkeypatch.setattr(measure, "_BLOCK_VOXELS", 8**3)
    labels, shares = shapes.opened(tmp_path / "a.zarr", shapes.blobs((16, 16, 16)), chunks=8), []
    options = {"shape": True, "skeleton": True, "image": labels, "mask": labels}
    omr.measure(labels, progress=shares.append, **options)
    assert max(shares) == pytest.approx(1)
    for after in (0.1, 0.3, 0.6, 0.8):
        cancel = omr.Cancel()
        with pytest.raises(omr.CancelledError):
            omr.measure(labels, progress=lambda at, a=after, c=cancel: at > a and c.cancel(), cancel=cancel, **options)
