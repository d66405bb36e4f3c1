import contextlib
import csv
import io
import tracemalloc

import numpy as np
import pandas
import pytest
import stores
from scipy import ndimage
from skimage.measure import regionprops_table

import napari_ome_regions as omr
from napari_ome_regions.arrays import jobs
from napari_ome_regions.objects import measure


@pytest.mark.parametrize("style", ["up", "down", "strided", "cropped"])
@pytest.mark.parametrize("level", [0, 1, 2])
def test_a_sphere_has_its_volume_at_every_level(tmp_path, style, level):
    def sphere(points):
        return stores.ball(points, (503, 497, 511), 450) * np.uint64(2**63 + 1)

    path = stores.write_formula(tmp_path / "a.zarr", sphere, (101, 125, 131), (10, 8, 8), style=style)
    (row,) = omr.measure(omr.open_pyramid(path), level=level).rows()
    assert (row["id"], row["level"], row["touches_edge"]) == (2**63 + 1, f"s{level}", False)
    assert row["volume_um3"] == pytest.approx(4 / 3 * np.pi * 0.45**3, rel=0.005)
    for axis, centre in zip("zyx", (0.503, 0.497, 0.511), strict=True):
        assert row[f"centroid_{axis}_um"] == pytest.approx(centre, abs=0.002)
        assert (row[f"min_{axis}_um"], row[f"max_{axis}_um"]) == pytest.approx(
            (centre - 0.45, centre + 0.45), abs=0.01 * 2**level
        )


def test_blocks_add_up_to_what_scikit_image_finds(tmp_path, monkeypatch):
    monkeypatch.setattr(measure, "_BLOCK_BYTES", 16**3)
    ids = np.kron(stores.noise((9, 10, 11)) % 100, np.ones((4, 4, 4), "u1"))
    labels = omr.open_pyramid(stores.write_image(tmp_path / "a.zarr", ids, [20, 10, 10], chunks=8))
    ours = omr.measure(labels, omr.Region(x=(0.045, 0.305))).columns
    theirs = regionprops_table(ids[:, :, 5:31], properties=["label", "area", "centroid", "bbox"])
    np.testing.assert_array_equal([ours["id"], ours["voxels"]], [theirs["label"], theirs["area"]])
    edge = False
    for n, (axis, size, start, length) in enumerate([("z", 0.02, 0, 36), ("y", 0.01, 0, 40), ("x", 0.01, 5, 26)]):
        low, high = theirs[f"bbox-{n}"], theirs[f"bbox-{n + 3}"]
        expected = (np.array([theirs[f"centroid-{n}"], low - 0.5, high - 0.5]) + start) * size
        np.testing.assert_allclose(
            [ours[f"{name}_{axis}_um"] for name in ("centroid", "min", "max")], expected, atol=1e-12
        )
        edge |= (low == 0) | (high == length)
    np.testing.assert_array_equal(ours["touches_edge"], edge)


def test_unknown_voxels_are_left_out_and_counted(cell, cli):
    masks = stores.crop1_classes(stores.centres(*stores.CROP1))
    code, out, err = cli("measure", cell / stores.CROPS / "crop1")
    rows = {row["class"]: row for row in csv.DictReader(io.StringIO(out))}
    assert (code, list(rows)) == (0, ["mito_mem", "mito_lum", "cell"])
    assert float(rows["mito_lum"]["volume_um3"]) == pytest.approx((masks["mito_lum"] == 1).sum() * 80e-9)
    assert f"level s0 (5 × 4 × 4 nm); {(masks['cell'] == 255).sum()} unknown voxels left out" in err


def test_a_containers_image_is_not_measured_in_place_of_its_labels(cell, cli):
    code, out, err = cli("measure", cell)
    assert (code, out) == (1, "")
    assert "is an image" in err


def test_each_time_point_has_its_rows_and_a_plane_has_areas(tmp_path):
    ids = np.zeros((3, 10, 10), "int16")
    ids[0, 2:4, 2:4], ids[2, 2:5, 2:5] = 1, -1
    rows = omr.measure(omr.open_pyramid(stores.write_image(tmp_path / "a.zarr", ids, axes="tyx"))).rows()
    assert [(row["t"], row["id"], row["area_um2"]) for row in rows] == [
        (0, 1, pytest.approx(4e-4)),
        (2, -1, pytest.approx(9e-4)),
    ]


def test_names_stay_text_in_a_spreadsheet_and_files_are_safe(tmp_path, cli):
    names = ["=1+1", "-2", "@x", 'a,"b"\nc', "é"]
    properties = [{"label-value": n, "name": name} for n, name in enumerate(names, 1)]
    ids = np.arange(8, dtype="u1").reshape(2, 2, 2) % 6
    path = stores.write_image(tmp_path / "a.zarr", ids, extra={"image-label": {"properties": properties}})
    for _ in range(2):  # its own table is replaced without asking
        assert cli("measure", path, "-o", tmp_path / "t.csv")[0] == 0
    with (tmp_path / "t.csv").open(encoding="utf-8") as file:
        assert [row["class"] for row in csv.DictReader(file)] == ["'=1+1", "'-2", "'@x", 'a,"b"\\nc', "é"]
    (tmp_path / "mine.csv").write_text("my notes")
    assert "exists" in cli("measure", path, "-o", tmp_path / "mine.csv")[2]
    assert "inside the source" in cli("measure", path, "-o", path / ".zattrs", "--overwrite")[2]
    assert (tmp_path / "mine.csv").read_text() == "my notes"


def write_instances(path, ids, chunks):
    stores.write_group(stores.write_image(path, ids, chunks=chunks), stores.class_attributes("mito", instance=True))
    return path


@pytest.mark.parametrize("block", [4, 8, 64])
@pytest.mark.parametrize("seed", range(3))
def test_an_object_beside_unknown_voxels_touches_the_edge_wherever_blocks_end(tmp_path, monkeypatch, block, seed):
    monkeypatch.setattr(measure, "_BLOCK_BYTES", block**3)
    random, ids = np.random.default_rng(seed), np.zeros((16, 16, 20), "u1")
    ids.flat[random.choice(ids.size, 250, replace=False)] = np.arange(1, 251)
    ids[random.random(ids.shape) < 0.05] = 255
    ids[:4] = ids[:, :, 16:] = 255
    beside = ndimage.binary_dilation(ids == 255, border_value=1)
    table = omr.measure(omr.open_pyramid(write_instances(tmp_path / "a.zarr", ids, 4))).columns
    assert set(table["id"][table["touches_edge"]]) == set(ids[beside]) - {0, 255}
    assert set(table["id"][~table["touches_edge"]]) == set(ids[~beside]) - {0}


def test_blocks_that_agree_on_what_is_unknown_are_read_once(tmp_path, monkeypatch, serve):
    monkeypatch.setattr(measure, "_BLOCK_BYTES", 8**3)
    monkeypatch.setattr(measure, "sources_unchanged", lambda *_: contextlib.nullcontext())  # it reads a few again
    ids = np.ones((24, 24, 24), "u1")
    ids[:3] = 255
    write_instances(tmp_path / "a.zarr", ids, 8)
    server = serve(tmp_path)
    assert omr.measure(omr.open_pyramid(f"{server.url}/a.zarr")).rows()[0]["voxels"] == 21 * 24 * 24
    assert len(server.chunks) == 27


def test_memory_grows_with_the_ids_and_not_with_the_volume(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "_WORKERS", 1)
    peaks = []
    for blocks in (20, 200):
        fibres = np.broadcast_to(np.arange(1, 4097, dtype="u2").reshape(64, 64, 1), (64, 64, 4 * blocks))
        labels = omr.open_pyramid(stores.write_image(tmp_path / f"{blocks}.zarr", fibres))
        monkeypatch.setattr(measure, "block_edges", lambda v, _: [[0, 64], [0, 64], range(0, v.shape[2] + 1, 4)])
        tracemalloc.start()
        table = omr.measure(labels)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert table.columns["voxels"].tolist() == [4 * blocks] * 4096
    assert peaks[1] < 1.5 * peaks[0]


def test_a_long_table_is_written_in_pieces_and_can_be_cancelled(tmp_path):
    ids = np.arange(1, 30001, dtype="u8").reshape(10, 30, 100) + 2**63
    table, shares = omr.measure(omr.open_pyramid(stores.write_image(tmp_path / "in/a.zarr", ids))), []
    tracemalloc.start()
    path = table.save_csv(tmp_path / "t.csv", progress=shares.append)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 3
    assert (len(shares) > 20, shares[-1]) == (True, 1)
    read = pandas.read_csv(path)
    assert read["id"].tolist() == ids.ravel().tolist()
    np.testing.assert_allclose(read["centroid_x_um"], np.tile(np.arange(100) / 100, 300), atol=1e-12)
    assert read["touches_edge"].sum() == 30000 - 8 * 28 * 98
    before, cancel = stores.listing_of(tmp_path), omr.Cancel()
    with pytest.raises(omr.CancelledError):
        table.save_csv(path, progress=lambda _: cancel.cancel(), cancel=cancel)
    assert stores.listing_of(tmp_path) == before


def test_ground_truth_on_a_larger_image_keeps_its_own_edge(tmp_path):
    ids = np.zeros((6, 6, 6), "u1")
    ids[2:4, 2:4, 2:4], ids[2, 2, 5] = 1, 2
    path = stores.write_pyramid(tmp_path / "truth.zarr", [(ids, [10] * 3, [50] * 3)])
    stores.write_group(path, stores.class_attributes("mito", instance=True))
    image = omr.open_pyramid(stores.write_image(tmp_path / "em.zarr", stores.noise((16, 16, 16))))
    _, labels = omr.load(omr.plan_crop(image, labels=[omr.open_pyramid(path)]))
    table = omr.measure(labels)
    assert [(row["id"], row["touches_edge"]) for row in table.rows()] == [(1, False), (2, True)]
    assert table.unknown_voxels == 16**3 - 6**3


def test_noise_is_measured_in_smaller_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "_WORKERS", 1)
    ids = stores.noise((64, 64, 128))
    labels, peaks = omr.open_pyramid(stores.write_image(tmp_path / "a.zarr", ids, chunks=16)), []
    for most in (ids.size, ids.size // 32):
        monkeypatch.setattr(measure, "_MOST_RUNS", most)
        shares = []
        tracemalloc.start()
        table = omr.measure(labels, progress=shares.append)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert table.columns["voxels"].tolist() == np.bincount(ids.ravel())[1:].tolist()
        assert shares[-1] == pytest.approx(1)
    assert peaks[1] < peaks[0] / 3
