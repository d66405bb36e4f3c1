import collections
import csv
import shutil

import numpy as np
import pytest
import stores
import tifffile
import zarr

import napari_ome_regions as omr
from napari_ome_regions.export.cutouts.plan import Cutout, plan_cutouts
from napari_ome_regions.export.cutouts.rows import read_cutouts
from napari_ome_regions.export.cutouts.saving import save_cutouts

EM = stores.noise((24, 48, 48))
BOXES = {1: np.s_[2:6, 3:9, 4:8], 2: np.s_[8:12, 10:14, 9:20], 2**40: np.s_[18:24, 40:46, 36:44]}
FILES = [f"id{value}.zarr" for value in BOXES]


@pytest.fixture
def data(tmp_path):
    ids = np.zeros(EM.shape, "u8")
    for value, box in BOXES.items():
        ids[box] = value
    stores.write_image(tmp_path / "in/em.zarr", EM, chunks=16)
    stores.write_image(tmp_path / "in/mito.zarr", ids, chunks=16, extra={"image-label": {}})
    return tmp_path / "in"


def planned(data, image=None, labels=None, rows=None, **options):
    labels = labels or omr.open_pyramid(data / "mito.zarr")
    cutouts = omr.measure(labels).cutouts(rows)
    return plan_cutouts(omr.open_pyramid(image or data / "em.zarr"), cutouts, labels=[labels], **options)


def index_of(folder):
    with (folder / "index.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def names(paths):
    return [path.name for path in paths]


@pytest.mark.parametrize("format", ["ome-zarr", "ome-zarr-0.4", "funlib", "ome-tiff"])
def test_each_row_of_a_table_is_cut_with_its_margin(data, tmp_path, cli, format):
    out, table = tmp_path / "out", tmp_path / "t.csv"
    assert cli("measure", data / "mito.zarr", "-o", table)[0] == 0
    labels = [] if format == "ome-tiff" else ["--labels", data / "mito.zarr"]
    command = ["crop", data / "em.zarr", out, "--each", table, "--margin", "0.02", "--format", format, *labels]
    code, said, _ = cli(*command, "--dry-run")
    assert (code, "3 cut-outs" in said, "Would write 3" in said, out.exists()) == (0, True, True, False)
    assert cli(*command)[0] == 0
    rows = index_of(out)
    assert [(row["id"], row["clipped"]) for row in rows] == [("1", "False"), ("2", "False"), (str(2**40), "True")]
    for row, (value, box) in zip(rows, BOXES.items(), strict=True):
        grown = tuple(slice(span.start - 2, span.stop + 2) for span in box)
        assert float(row["min_x_um"]) == pytest.approx(grown[2].start / 100 - 0.005)
        if format == "ome-tiff":
            np.testing.assert_array_equal(tifffile.imread(out / row["file"]), EM[grown])
            continue
        group = zarr.open_group(out / row["file"], mode="r")
        image, ids = ("raw", "labels/mito") if format == "funlib" else ("s0", "labels/mito/s0")
        np.testing.assert_array_equal(group[image][:], EM[grown])
        assert (group[ids][:] == value).sum() == EM[box].size
    before = stores.listing_of(out)
    assert "Wrote 0 cut-outs" in cli(*command)[1]
    assert stores.listing_of(out) == before


def test_a_chunk_is_downloaded_once_and_the_size_says_so(data, tmp_path, serve):
    server = serve(data)
    regions = [omr.Region((0, 0.1), (0, 0.1), (at / 100, at / 100 + 0.08)) for at in range(36)]
    plan = plan_cutouts(omr.open_pyramid(f"{server.url}/em.zarr"), [Cutout("a", region) for region in regions])
    assert (plan.download_bytes, plan.voxel_bytes) == (3 * 16**3, 36 * 11 * 11 * 9)
    shares = []
    assert len(save_cutouts(plan, tmp_path / "out", progress=shares.append).written) == 36
    assert max(shares) == pytest.approx(1)
    assert (
        max(collections.Counter(request.path for request in server.chunks).values()) <= 4
    )  # three of them ask whether the source has changed


def test_after_a_failure_only_what_is_missing_is_done(data, tmp_path, serve):
    chunk, out = data / "em.zarr/s0/0/0/1", tmp_path / "out"
    whole = chunk.read_bytes()
    chunk.write_bytes(b"damaged")
    with pytest.raises(omr.CorruptDataError, match=r"1 of 3 cut-outs is missing.*id2\.zarr"):
        save_cutouts(planned(data), out)
    assert [row["file"] for row in index_of(out)] == [FILES[0], FILES[2]]
    chunk.write_bytes(whole)
    shutil.move(out, tmp_path / "moved")
    saved = save_cutouts(planned(data), tmp_path / "moved")
    assert (names(saved.written), len(saved.kept)) == (["id2.zarr"], 2)
    assert [row["file"] for row in index_of(saved.path)] == FILES


def test_after_cancelling_finished_cutouts_are_not_downloaded_again(data, tmp_path, serve):
    server, out, cancel = serve(data), tmp_path / "out", omr.Cancel()
    plan = planned(data, f"{server.url}/em.zarr")
    with pytest.raises(omr.CancelledError):
        save_cutouts(plan, out, cancel=cancel, progress=lambda _: any(out.glob("*.zarr")) and cancel.cancel())
    assert len(index_of(out)) == len(list(out.glob("*.zarr"))) == 1
    assert not list(out.glob(".*.partial"))
    assert len(save_cutouts(plan, out).written) == 2
    omr.set_cache_bytes(0)
    asked = len(server.chunks)
    try:
        assert len(save_cutouts(planned(data, f"{server.url}/em.zarr"), out).kept) == 3
    finally:
        omr.set_cache_bytes(None)
    assert len(server.chunks) == asked


def test_another_export_is_never_taken_for_a_finished_one(data, tmp_path):
    out = tmp_path / "out"
    save_cutouts(planned(data), out)
    before, other = stores.listing_of(out), stores.write_image(tmp_path / "b/em.zarr", EM[::-1].copy())
    for plan, format in ((planned(data, margin=0.01), None), (planned(data, other), None), (planned(data), "0.4")):
        with pytest.raises(omr.TargetExistsError, match="other voxels or in another way"):
            save_cutouts(plan, out, format=format)
    assert stores.listing_of(out) == before
    omr.save(omr.open_pyramid(other), out / "id2.zarr", overwrite=True)
    with pytest.raises(omr.TargetExistsError, match="id2"):
        save_cutouts(planned(data), out)
    assert names(save_cutouts(planned(data), out, overwrite=True).written) == ["id2.zarr"]


def test_a_cutout_that_was_changed_is_neither_finished_nor_overwritten(data, tmp_path):
    out = tmp_path / "out"
    save_cutouts(planned(data), out)
    zarr.open_array(out / "id1.zarr/labels/mito/s0", mode="r+")[0, 0, 0] = 9
    with pytest.raises(omr.TargetError, match=r"id1\.zarr .*has changed since"):
        save_cutouts(planned(data), out, overwrite=True)
    shutil.rmtree(out / "id1.zarr")
    (out / "index.csv").write_text("my notes")
    with pytest.raises(omr.TargetExistsError, match=r"index\.csv"):
        save_cutouts(planned(data), out)
    assert (out / "index.csv").read_text() == "my notes"


def test_only_cutouts_whose_voxels_were_edited_or_rewritten_are_out_of_date(data, tmp_path):
    with omr.edit(omr.open_pyramid(data / "mito.zarr"), tmp_path / "m.edits") as edits:
        save_cutouts(planned(data, labels=edits.pyramid), tmp_path / "out")
        edits.write((3, 4, 5), np.zeros((1, 1, 1), "u8"))
        zarr.open_array(data / "em.zarr/s0", mode="r+")[20, 42, 40] = 0
        saved = save_cutouts(planned(data, labels=edits.pyramid), tmp_path / "out", overwrite=True)
    assert names(saved.written) == [FILES[0], FILES[2]]


def test_a_second_selection_joins_the_index_and_sources_are_safe(data, tmp_path):
    for rows in ([2], [0]):
        saved = save_cutouts(planned(data, rows=rows), tmp_path / "out")
    assert [row["file"] for row in index_of(saved.path)] == [FILES[0], FILES[2]]
    with pytest.raises(omr.TargetError, match="inside the source"):
        save_cutouts(planned(data), data / "mito.zarr/out")
    box = omr.Region((0, 0.1), (0, 0.1), (0, 0.1))
    plan = plan_cutouts(omr.open_pyramid(data / "em.zarr"), [Cutout(name, box) for name in ("../a", "A", "=1")])
    assert names(save_cutouts(plan, tmp_path / "odd").written) == ["a.zarr", "A_2.zarr", "1.zarr"]


def test_each_crop_comes_with_its_classes(cell, tmp_path, cli):
    assert cli("crop", cell, tmp_path / "all", "--each-crop")[0] == 0
    assert [row["file"] for row in index_of(tmp_path / "all")] == ["crop1.zarr", "crop2.zarr"]
    assert set(np.unique(zarr.open_array(tmp_path / "all/crop2.zarr/labels/crop2/s0")[:])) >= {1, 35}
    assert (
        cli("crop", cell / stores.EM, tmp_path / "mito", "--each-crop", "--class", "Mito", "--margin", "0.05")[0] == 0
    )
    (row,) = index_of(tmp_path / "mito")
    assert (row["crop"], row["class"]) == (f"{stores.CROPS}/crop1", "mito")
    group = zarr.open_group(tmp_path / "mito/crop1.zarr", mode="r")
    image, ids = group["s0"][:], group["labels/mito/s0"][:]
    assert (set(np.unique(ids)), (image[ids == 7] == 200).mean() > 0.97) == ({0, 7, 255}, True)
    assert "The classes are" in cli("crop", cell, tmp_path / "x", "--each-crop", "--class", "golgi")[2]
    assert "needs --each-crop" in cli("crop", cell, tmp_path / "x", "--class", "mito")[2]
    assert "1 cut-out " in cli("crop", cell, tmp_path / "x", "--each-crop", "--x", "0:0.3", "--dry-run")[1]


HEADER = "id,min_z_um,min_y_um,min_x_um,max_z_um,max_y_um,max_x_um"


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\n7,-0.5,1.25,2,1,1.5,1200.5\n",
        f"\ufeffsep=;\r\nMy objects;;\r\n\r\n{HEADER.replace(',', ';')};\r\n7,0;-0,5;1,250;2;1;1,5;1.200,5;\r\n;;;\r\n",
        f'{HEADER}\n"7","\u22120.5", 1.25 ,2E+00,1,1.5,"1,200.5"\nTotal,-1,2,3,4,5,6\n# checked, by me\n',
        "ID\tZmin (nm)\tZmax (nm)\tMin Y [µm]\tMax Y [µm]\tminX_um\tmaxX_um\n7\t-500\t1,000\t1.25\t1.5\t2\t1200.5",
    ],
)
def test_a_table_is_read_as_people_and_spreadsheets_write_it(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    (cutout,) = read_cutouts(tmp_path / "t.csv")
    assert (cutout.name, cutout.region) == ("id7", omr.Region((-0.5, 1), (1.25, 1.5), (2, 1200.5)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2", "no columns that give a place"),
        ("z,y,x\n1,2,3", "column z names no unit"),
        (HEADER, "no rows"),
        (HEADER.replace("max_y", "mxa_y") + "\n1,0,0,0,1,1,1", "max_y_um is missing"),
        (f"{HEADER}\n1,0,0,0,1,1,1\n2,0,,0,1,1,1", "Line 3 has nothing as min_y_um"),
        (f"{HEADER}\n1,0,0,0,1,5,1,1", "Line 2 has more cells"),
        (f"{HEADER}\n1,2,0,0,1,1,1", "Line 2: The region is reversed along z"),
        ("z_nm;y_nm;x_nm\n1,250;2;3", "1,250 in line 2 may mark decimals or thousands"),
        ("z_um;y_um;x_um\n1,5;2.5;3", "one decimal mark"),
        ("z_um;y_um;x_um\n1,5;2.125;3", "Line 2 has '2.125' as y_um"),
        ("z_um,y_um,x_um\n1,02-May,3", "Line 2 has '02-May' as y_um"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(omr.SourceError, match=rf"t\.csv: .*{message}"):
        read_cutouts(tmp_path / "t.csv")


def test_points_need_a_margin_and_rows_a_place_on_the_image(data, tmp_path, cli):
    table, command = tmp_path / "t.csv", ["crop", data / "em.zarr", tmp_path / "out", "--each", tmp_path / "t.csv"]
    table.write_text("name,z_um,y_um,x_um,note\nmy spot,0.105,0.105,0.205,\n")
    assert "needs a margin" in cli(*command)[2]
    assert cli(*command, "--margin", "0.02")[0] == 0
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out/my_spot.zarr/s0")[:], EM[9:13, 9:13, 19:23])
    table.write_text("y_um,x_um\n0.1,0.1\n")
    assert "row1: It has no place along z" in cli(*command, "--margin", "0.02")[2]
    table.write_text("id,z_um,y_um,x_um\n4,9,9,9\n")
    assert "id4: The region" in cli(*command, "--margin", "0.02")[2]


def test_a_cluster_writes_the_same_cutouts(data, tmp_path):
    import distributed

    local = {"n_workers": 1, "processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**local) as cluster:
        there = save_cutouts(planned(data), tmp_path / "there", scheduler=cluster.scheduler_address)
    here = save_cutouts(planned(data), tmp_path / "here")
    contents = [
        {path.relative_to(saved.path): content for path, content in stores.listing_of(saved.path).items()}
        for saved in (there, here)
    ]
    assert contents[0] == contents[1]
    assert len(save_cutouts(planned(data), there.path).kept) == 3
