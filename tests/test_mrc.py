import os

import mrcfile
import numpy as np
import pytest
import stores
from image_files import codes, patch, values

import napari_ome_regions as omr

DATA = stores.noise((6, 20, 30))
IMOD = 1146047817


def write(path, data=DATA, size=(40, 50, 400), **header):
    with mrcfile.new(path, data) as file:
        file.voxel_size = size
        for key, value in header.items():
            file.header[key] = value
    return path


@pytest.mark.parametrize("dtype", ["i1", "<i2", ">i2", "<u2", "<f2", "<f4", ">f4"])
def test_types_and_byte_orders(tmp_path, dtype):
    data = (DATA // 2).astype(dtype) - (dtype != "<u2") * np.ones(1, dtype)
    path = write(tmp_path / "a.rec", data.astype(dtype))
    assert omr.open_pyramid(path).grid.scale == (0.04, 0.005, 0.004)
    np.testing.assert_array_equal(values(omr.convert(path, tmp_path / "a.zarr").path), data)


@pytest.mark.parametrize(
    ("stamp", "flags", "limits", "dtype"),
    [(IMOD, 0, (0, 9), "u1"), (IMOD, 1, (0, 255), "i1"), (0, 0, (0, 255), "u1"), (0, 0, (-128, 127), "i1")],
)
def test_whether_bytes_are_signed(tmp_path, stamp, flags, limits, dtype):
    path = patch(write(tmp_path / "a.mrc", DATA.view("i1"), dmin=limits[0], dmax=limits[1]), 152, "<2i", stamp, flags)
    np.testing.assert_array_equal(values(path), DATA.view(dtype))


@pytest.mark.parametrize(("stamp", "flags", "sign"), [(0, 0, 1), (IMOD, 0, -1), (IMOD, 4, 1)])
def test_the_origin(tmp_path, stamp, flags, sign):
    path = patch(write(tmp_path / "a.mrc", origin=(1e4, 2e4, 3e4), nxstart=5), 152, "<2i", stamp, flags)
    assert omr.open_pyramid(path).grid.translation == (3 * sign, 2 * sign, sign)


def test_permuted_axes_start_where_the_header_says(tmp_path):
    path = write(tmp_path / "a.mrc", mapc=3, mapr=1, maps=2, nxstart=10, nystart=100, nzstart=-2)
    back = omr.open_pyramid(omr.convert(path, tmp_path / "a.zarr").path)
    assert back.grid.translation == pytest.approx((10 * 0.04, -2 * 0.005, 100 * 0.004))
    np.testing.assert_array_equal(values(back), DATA.transpose(2, 0, 1))


def test_old_headers_extended_headers_and_stacks(tmp_path):
    with mrcfile.new(path := tmp_path / "a.st", DATA.reshape(2, 3, 20, 30)) as file:
        file.set_extended_header(np.zeros(333, "V1"))
        file.voxel_size = 1
    image = omr.open_pyramid(patch(path, 208, "8x"))
    assert (image.grid.axes, image.has_units, "image-stack" in codes(image)) == (tuple("tzyx"), False, True)
    np.testing.assert_array_equal(values(image), DATA.reshape(2, 3, 20, 30))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: os.truncate(path, path.stat().st_size - 1), "truncated"),
        (lambda path: patch(path, 0, "<3i", *[2**31 - 1] * 3), "truncated"),
        (lambda path: patch(path, 92, "<i", 2**31 - 1), "truncated"),
        (lambda path: patch(path, 12, "<i", 4), "complex"),
        (lambda path: patch(path, 52, "<f", 60), "right angles"),
        (lambda path: path.write_text("text " * 999), "no MRC header"),
    ],
)
def test_what_is_refused(tmp_path, change, message):
    change(path := write(tmp_path / "a.mrc"))
    with pytest.raises(omr.SourceError, match=f"a.mrc.*{message}"):
        omr.open_pyramid(path)
