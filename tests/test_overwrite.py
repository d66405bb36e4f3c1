"""Only an export that is unchanged is ever replaced."""

import hashlib
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import platformdirs
import pytest
import stores
import tifffile
import zarr

import napari_ome_regions as omr
from napari_ome_regions.export import receipts, seal

NAMES = {"0.5.zarr": "0.5", "0.4.zarr": "0.4", "funlib.zarr": "funlib", "one.ome.tif": "tiff"}


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return omr.open_pyramid(stores.write_image(tmp_path_factory.mktemp("in") / "a.zarr", stores.noise((6, 7, 8))))


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    """A large folder has a receipt, and files of several pieces."""
    if request.param == "large":
        for name, value in {"_RECEIPT_BYTES": 0, "_PIECE_BYTES": 100, "_TASK_BYTES": 300, "_READ_BYTES": 30}.items():
            monkeypatch.setattr(seal, name, value)


def export(image, path, **options):
    plan = omr.plan_crop(image, labels=[image.as_kind("labels")])
    return omr.save(plan, path, format=NAMES[path.name], **options).path


def assert_refused(image, path):
    before = stores.listing_of(path.parent), sorted(path.parent.rglob("*"))
    with pytest.raises(omr.TargetError, match="never overwritten") as caught:
        export(image, path, overwrite=True)
    assert "--" not in str(caught.value).replace(str(path), "")
    assert (stores.listing_of(path.parent), sorted(path.parent.rglob("*"))) == before


def assert_replaced(image, path):
    omr.save(image.crop(omr.Region(z=(0.005, 0.025))), path, format=NAMES[path.name], overwrite=True)
    array = tifffile.imread(path) if path.is_file() else zarr.open_group(path)["raw" if "fun" in path.name else "s0"]
    np.testing.assert_array_equal(array[:], stores.noise((6, 7, 8))[1:3])


def a_chunk(path):
    return next(item for item in sorted(path.rglob("0")) if item.is_file())


def flip_a_bit_and_keep_the_time(file, at):
    status, data = file.stat(), bytearray(file.read_bytes())
    data[at] ^= 1
    file.write_bytes(data)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


CHANGES = {
    "a deep array": lambda path: zarr.create_array(path / "labels/a/proofread", shape=(2,), dtype="u1"),
    "a file among chunks": lambda path: (a_chunk(path).parent / "notes.txt").write_text("mine"),
    "a hidden file": lambda path: (path / ".notes").write_text("mine"),
    "a name like macOS's": lambda path: (path / "._notes").write_text("mine"),
    "a folder named like litter": lambda path: (path / ".DS_Store").mkdir(),
    "a top attribute": lambda path: zarr.open_group(path).attrs.update(checked=True),
    "a deep attribute": lambda path: zarr.open_array(path / "labels/a/s0").attrs.update(checked=True),
    "a voxel": lambda path: zarr.open_array(path / "labels/a/s0").__setitem__((1, 2, 3), 200),
    "an erased chunk": lambda path: a_chunk(path).unlink(),
    "a bit": lambda path: flip_a_bit_and_keep_the_time(a_chunk(path), 250),
}


@pytest.mark.parametrize("name", ["0.5.zarr", "0.4.zarr"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_folder_is_kept(image, tmp_path, size, name, change):
    if change == "a bit" and os.name == "nt":
        pytest.skip("Windows has no time of change that a program cannot set")
    CHANGES[change](path := export(image, tmp_path / name))
    assert_refused(image, path)


@pytest.mark.parametrize("change", ["voxel", "comment", "saved again", "page"])
def test_a_changed_tiff_is_kept(image, tmp_path, size, change):
    path = export(image, tmp_path / "one.ome.tif")
    with tifffile.TiffFile(path) as file:
        data, xml, page = file.asarray(), file.ome_metadata, file.pages.first
        software, offset = page.software, page.dataoffsets[0]
    if change == "voxel":
        flip_a_bit_and_keep_the_time(path, offset + 200)
    elif change == "comment":
        tifffile.tiffcomment(path, xml.replace('Name="a"', 'Name="checked"').encode())
    elif change == "page":
        tifffile.imwrite(path, data[0], append="force")
    else:
        tifffile.imwrite(path, data + 1, software=software, description=xml.encode(), metadata=None)
    assert_refused(image, path)


@pytest.mark.parametrize("name", NAMES)
def test_an_export_is_replaced_after_it_was_copied_moved_and_browsed(image, tmp_path, size, name):
    path, copy = export(image, tmp_path / "first" / name), tmp_path / name
    if path.is_dir():
        shutil.copytree(path, copy, copy_function=shutil.copyfile)
        for litter in (".DS_Store", "labels/Thumbs.db", "labels/a/desktop.ini", "._labels"):
            (copy / litter).write_bytes(b"\x00\x05\x16\x07 and so on")
    else:
        shutil.copyfile(path, copy)
    assert_replaced(image, copy)
    assert_replaced(image, path.parent.rename(tmp_path / "moved") / name)


def test_a_large_folder_is_read_only_if_it_was_touched_and_then_once(image, tmp_path, monkeypatch):
    monkeypatch.setattr(seal, "_RECEIPT_BYTES", 0)
    path = export(image, tmp_path / "first/0.5.zarr").rename(tmp_path / "0.5.zarr")
    copy = shutil.copytree(path, tmp_path / "copy/0.5.zarr")
    added = shutil.copytree(path, tmp_path / "added/0.5.zarr")
    (added / "notes.txt").touch()
    read, checksums = [], seal._checksums
    monkeypatch.setattr(seal, "_checksums", lambda root, *rest: read.append(root) or checksums(root, *rest))
    assert_replaced(image, path)
    assert_replaced(image, copy)
    assert_refused(image, added)
    assert [read.count(str(item)) for item in (path, copy, added)] == [0, 1, 0]


def test_what_is_added_during_the_save_is_kept(image, tmp_path):
    path = export(image, tmp_path / "0.5.zarr")
    with pytest.raises(omr.TargetError, match="never overwritten"):
        export(image, path, overwrite=True, progress=lambda _: (path / "s0/notes").touch())
    assert (path / "s0/notes").exists()
    assert os.listdir(tmp_path) == [path.name]


def test_a_conversion_is_replaced_while_it_is_unchanged(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", stores.noise((5, 6, 7)))
    for _ in range(2):
        path = omr.convert(tmp_path / "in.tif", tmp_path / "out.zarr", voxel_size=0.01, overwrite=True).path
    zarr.open_array(path / "s0")[0] = 200
    with pytest.raises(omr.TargetError, match="never overwritten"):
        omr.convert(tmp_path / "in.tif", path, voxel_size=0.01, overwrite=True)


@pytest.mark.parametrize("name", NAMES)
def test_stored_exports_are_replaced_only_if_they_have_a_seal(image, tmp_path, name):
    """The archive has synthetic exports with a seal of version 1, and those that version 0.1.0 wrote."""
    with zipfile.ZipFile(Path(__file__).parent / "fixtures/seals.zip") as archive:
        archive.extractall(tmp_path)
    assert_replaced(image, tmp_path / "seal-1" / name)
    assert_refused(image, tmp_path / "unsealed" / name)


def test_only_the_command_names_its_option(image, tmp_path, cli):
    path = export(image, tmp_path / "0.5.zarr")
    with pytest.raises(omr.TargetError, match=r"exists[^-]*$"):
        export(image, path)
    assert "--overwrite" in cli("crop", image.source, path)[2]


def test_a_table_is_replaced_unasked_only_while_it_is_unchanged(image, tmp_path):
    table, other = omr.measure(image), omr.measure(image, omr.Region(z=(0, 0.02)))
    path = table.save_csv(tmp_path / "t.csv")
    state = platformdirs.user_state_path("napari-ome-regions")
    assert os.listdir(state / "receipts-1") == [hashlib.sha256(path.read_bytes()).hexdigest()]
    copy = shutil.copyfile(path, tmp_path / "copy.csv")
    assert other.save_csv(copy).read_text() == other.to_csv()
    path.write_text(edited := path.read_text().replace(",,", ",mitochondrion,", 1))
    with pytest.raises(omr.TargetError, match="exists"):
        other.save_csv(path)
    assert path.read_text() == edited
    assert other.save_csv(path, overwrite=True).read_text() == other.to_csv()


def test_receipts_are_bounded_and_the_newest_stay(monkeypatch):
    monkeypatch.setattr(receipts, "_KEPT", 3)
    folder = platformdirs.user_state_path("napari-ome-regions") / "receipts-1"
    for number in range(7):
        receipts.keep_receipt(str(number))
        os.utime(folder / str(number), (number, number))
    assert sorted(os.listdir(folder)) == ["4", "5", "6"]
