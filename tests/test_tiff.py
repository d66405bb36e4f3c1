"""TIFF stacks keep their meaning."""

import os

import numpy as np
import pytest
import stores
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from image_files import codes, fiji_tiff, ome_xml, patch, values

import napari_ome_regions as omr
from napari_ome_regions.catalog.files import stack

DATA = stores.noise((6, 40, 50))
STACK = "slices=6", "unit=micron", "spacing=0.05"


@settings(max_examples=60)
@given(
    shape=st.tuples(st.integers(2, 3), st.integers(5, 70), st.integers(5, 70)),
    dtype=st.sampled_from(["u1", "i2", "u4", "f4"]),
    compression=st.sampled_from([None, "lzw", "zlib", "packbits"]),
    pieces=st.sampled_from([{}, {"rowsperstrip": 1}, {"rowsperstrip": 7}, {"tile": (16, 32)}]),
    colours=st.sampled_from([None, "contig", "separate"]),
    byteorder=st.sampled_from("<>"),
    bigtiff=st.booleans(),
)
def test_every_layout_reads_as_it_was_written(tmp_path_factory, shape, dtype, pieces, colours, **options):
    shape = {None: shape, "contig": (*shape, 3), "separate": (shape[0], 3, *shape[1:])}[colours]
    data, path = np.random.default_rng(0).integers(0, 250, shape).astype(dtype), tmp_path_factory.mktemp("t") / "a.tif"
    photometric = "rgb" if colours else "minisblack"
    tifffile.imwrite(path, data, photometric=photometric, planarconfig=colours, **pieces, **options)
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(stack, "_BAND_BYTES", 600)
        image = omr.open_pyramid(path)
        assert "".join(image.grid.axes) == {None: "zyx", "contig": "zyxc", "separate": "zcyx"}[colours]
        np.testing.assert_array_equal(values(image), data)


def test_bits_jpeg_and_volumetric_tiles(tmp_path):
    for name, data, options in (
        ("bits", DATA > 99, {}),
        ("jpeg", np.stack([DATA] * 3, -1), {"compression": "jpeg", "rowsperstrip": 16}),
        ("volume", DATA, {"volumetric": True, "tile": (4, 16, 16)}),
        ("twelve", DATA.astype("u2") * 9, {"bitspersample": 12}),
    ):
        tifffile.imwrite(tmp_path / f"{name}.tif", data, **options)
        np.testing.assert_array_equal(values(tmp_path / f"{name}.tif"), tifffile.imread(tmp_path / f"{name}.tif"))


@pytest.mark.parametrize(
    ("lines", "scale", "translation"),
    [
        ([*STACK, "xorigin=-500.0", "yorigin=250", "zorigin=-20"], (0.05, 0.008, 0.008), (1, -2, 4)),
        (["slices=6", "unit=micron"], (1, 0.008, 0.008), (0, 0, 0)),
        (["unit=\\u00B5m", "spacing=-0.05"], (0.05, 0.008, 0.008), (0, 0, 0)),
        (["slices=6", "unit=\\u00C5", "spacing=20"], (0.002, 8e-7, 8e-7), (0, 0, 0)),
        (["slices=6", "unit=um", "yunit=mm", "zunit=nm", "spacing=40"], (0.04, 8, 0.008), (0, 0, 0)),
    ],
)
def test_imagej_calibration(tmp_path, lines, scale, translation):
    image = omr.open_pyramid(fiji_tiff(tmp_path / "a.tif", DATA, *lines))
    assert image.has_units
    assert (image.grid.scale, image.grid.translation) == (pytest.approx(scale), pytest.approx(translation))


def test_a_printers_resolution_is_no_voxel_size(tmp_path):
    tifffile.imwrite(tmp_path / "b.tif", DATA[0], resolution=(28.35, 28.35), resolutionunit="CENTIMETER")
    for path in (fiji_tiff(tmp_path / "a.tif", DATA, "unit=inch", pixel=1 / 72), tmp_path / "b.tif"):
        assert not omr.open_pyramid(path).has_units


def test_a_hyperstack_keeps_its_time_step(tmp_path):
    data = stores.noise((3, 4, 2, 8, 9))
    path = fiji_tiff(
        tmp_path / "a.tif", data, "channels=2", "slices=4", "frames=3", "unit=nm", "finterval=30", "tunit=min"
    )
    back = omr.open_pyramid(omr.convert(path, tmp_path / "a.zarr").path)
    assert (back.grid.axes, back.grid.scale[0], back.axes[0].unit) == (tuple("tczyx"), 30, "minute")
    np.testing.assert_array_equal(values(back), data.transpose(0, 2, 1, 3, 4))


def test_signed_values(tmp_path):
    data = (DATA.astype("i2") - 128) * 256
    path = fiji_tiff(tmp_path / "a.tif", (data.astype(int) + 32768).astype("u2"), "cf=0", "c0=-32768.0", "c1=1.0")
    assert omr.open_pyramid(path).dtype == "int16"
    np.testing.assert_array_equal(values(path), data)


@pytest.mark.parametrize(
    ("options", "inverted"),
    [
        ({"photometric": "miniswhite"}, True),
        ({"photometric": "palette", "colormap": np.tile(np.arange(255, -1, -1, dtype="u2") << 8, (3, 1))}, True),
        ({"photometric": "palette", "colormap": np.tile(np.arange(256, dtype="u2") << 8, (3, 1))}, False),
    ],
)
def test_inverted_images_keep_their_values_and_say_so(tmp_path, options, inverted):
    back = omr.open_pyramid(
        omr.convert(fiji_tiff(tmp_path / "a.tif", DATA, *STACK, **options), tmp_path / "a.zarr").path
    )
    assert any(channel.inverted for channel in back.channels) == inverted
    np.testing.assert_array_equal(values(back), DATA)


def test_what_imagej_itself_wrote(samples):
    def opened(name):
        return omr.open_pyramid(samples / "writers/imagej" / f"{name}.tif")

    assert opened("origin").grid.translation == pytest.approx((1, 2, 4))
    assert opened("depth1").grid.scale == (1, 0.008, 0.008)
    assert opened("angstrom").grid.scale == pytest.approx([0.001348] * 3, rel=1e-4)
    assert opened("time").grid.scale == (30, 0.05, 0.008, 0.008)
    assert opened("inverted").channels[0].inverted
    assert values(opened("signed"))[0, 0, 0] == -100


@pytest.mark.parametrize("marked", [0, 1])
@pytest.mark.parametrize("at", [0, 3, 6])
def test_previews_are_left_out(tmp_path, at, marked):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for number, plane in enumerate([*DATA[:at], DATA[0, ::4, ::4], *DATA[at:]]):
            file.write(plane, metadata=None, subfiletype=marked * (number == at))
    np.testing.assert_array_equal(values(tmp_path / "a.tif"), DATA)


def test_pages_that_are_not_one_stack(tmp_path):
    for name, parts in (
        ("sizes", [DATA[0], DATA[0, 1:]]),
        ("several", [DATA, DATA]),
        ("alike", [DATA[0], DATA[1] / 2]),
    ):
        for part in parts:
            tifffile.imwrite(tmp_path / f"{name}.tif", part, append=True)
        with pytest.raises(omr.SourceError, match=f"{name}.tif.*{name}"):
            omr.open_pyramid(tmp_path / f"{name}.tif")


@pytest.mark.parametrize(
    ("tag", "text", "size"),
    [
        (
            34682,
            "[Scan]\r\nPixelWidth=4.5e-009\r\nPixelHeight=5e-009\r\n[Image]\r\nResolutionY=32\r\n",
            (0.005, 0.0045),
        ),
        (34118, "0\r\nAP_PIXEL_SIZE\r\nPixel Size = 9 nm\r\nAP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 3 nm\r\n", 0.003),
        (34118, "0\r\nAP_WIDTH\r\nWidth = 1.5 µm\r\n", 1.5 / 50),
        (34118, "0\r\nAP_PIXEL_SIZE\r\nPixel Size = 500 pm\r\n", 0.0005 * 1024 / 50),
        (51023, "<Fibics><Scan><Ux>0.003</Ux><Uy>0.004</Uy><Vx>0.004</Vx><Vy>-0.003</Vy></Scan></Fibics>", 0.005),
    ],
)
def test_the_pixel_sizes_of_fei_and_zeiss(tmp_path, tag, text, size):
    extra = [(tag, "s", 0, text.encode("latin-1"), True)]
    tifffile.imwrite(tmp_path / "a.tif", DATA[0], resolution=(500, 500), resolutionunit=3, extratags=extra)
    image = omr.open_pyramid(tmp_path / "a.tif")
    np.testing.assert_allclose(image.grid.scale, size)
    assert ("data-bar" in codes(image)) == (tag == 34682)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True},
        {"imagej": True, "truncate": True},
        {"ome": True},
        {"metadata": None, "compression": "zlib"},
        {},
    ],
)
def test_a_truncated_file_is_refused(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "a.tif", DATA, **options)
    np.testing.assert_array_equal(values(path), DATA)
    for size in range(path.stat().st_size - 60, 0, -997):
        os.truncate(path, size)
        with pytest.raises(omr.SourceError, match=r"a\.tif"):
            omr.open_pyramid(path)


def test_a_damaged_or_unwritten_strip_is_an_error_of_its_plane_alone(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", DATA, compression="zlib")
    with tifffile.TiffFile(path) as file:
        data, length = file.pages[2].dataoffsets[0], file.pages[3].tags["StripByteCounts"].valueoffset
    image = omr.open_pyramid(patch(patch(path, data, "<Q", 0), length, "<H", 0)).levels[0].data
    for z in (2, 3):
        with pytest.raises(omr.CorruptDataError, match=r"a\.tif"):
            np.asarray(image[z])
    np.testing.assert_array_equal(image[4], DATA[4])


@pytest.mark.parametrize("companion", [False, True])
def test_an_ome_tiff_in_several_files(tmp_path, companion):
    names = ["d.ome.tif", "a.ome.tif", "c.ome.tif"]
    planes = "".join(
        f'<TiffData FirstZ="{2 * n}" IFD="0" PlaneCount="2"><UUID FileName="{name}">urn:uuid:{n}</UUID></TiffData>'
        for n, name in enumerate(names)
    )
    (tmp_path / "all.companion.ome").write_text(ome_xml(DATA.shape, planes, "urn:uuid:9"))
    for n, name in enumerate(names):
        text = ome_xml(DATA.shape, planes, f"urn:uuid:{n}")
        if companion:
            text = text.partition("<Image")[0] + '<BinaryOnly MetadataFile="all.companion.ome"/></OME>'
        tifffile.imwrite(tmp_path / name, DATA[2 * n :][:2], description=text, metadata=None)
    for source in (tmp_path, tmp_path / "c.ome.tif"):
        assert omr.open_pyramid(source).grid.scale == (0.05, 0.008, 0.008)
        np.testing.assert_array_equal(values(source), DATA)
    (tmp_path / "d.ome.tif").unlink()
    with pytest.raises(omr.SourceError, match=r"d\.ome\.tif is missing"):
        omr.open_pyramid(tmp_path)


@pytest.mark.parametrize(
    ("shape", "planes", "message"),
    [
        ((6, 40, 50), '<TiffData PlaneCount="4"/>', "2 of its 6 planes"),
        ((9, 40, 50), '<TiffData PlaneCount="9"/>', "truncated"),
        ((10**12, 40, 50), "<TiffData/>", "more than"),
        ((6, 40, 50), '<TiffData PlaneCount="6"><UUID FileName="../other.tif">x</UUID></TiffData>', "is missing"),
    ],
)
def test_ome_xml_that_the_file_does_not_bear_out(tmp_path, shape, planes, message):
    tifffile.imwrite(tmp_path / "other.tif", DATA)
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in/a.tif", DATA, description=ome_xml(shape, planes), metadata=None)
    with pytest.raises(omr.SourceError, match=message):
        omr.open_pyramid(tmp_path / "in/a.tif")


def test_the_levels_and_further_images_of_an_ome_tiff(tmp_path):
    metadata = {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2}
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as file:
        file.write(DATA, subifds=1, tile=(16, 16), metadata=metadata)
        file.write(DATA[:, ::2, ::2], subfiletype=1, tile=(16, 16))
        file.write(DATA[0] // 2)
    coarse = omr.open_pyramid(path).levels[1]
    assert (coarse.scale, coarse.translation) == ((2, 1, 1), (0, 0.25, 0.25))
    np.testing.assert_array_equal(coarse.data, DATA[:, ::2, ::2])
    assert [entry.path for entry in omr.open_container(path).find()] == ["", "image2"]
    np.testing.assert_array_equal(values(path / "image2"), DATA[0] // 2)
    assert any("holds 2 images" in notice for notice in omr.convert(path, tmp_path / "a.zarr").notices)


def test_our_export_of_one_slice_opens_in_place_with_its_labels(tmp_path):
    image = omr.open_pyramid(fiji_tiff(tmp_path / "a.tif", DATA, *STACK, "zorigin=-100"))
    plan = omr.plan_crop(image, omr.Region(z=(5.09, 5.11)), labels=[image.as_kind("labels")])
    back, labels = omr.prepare(omr.save(plan, tmp_path / "one.ome.tif").path).pyramids
    assert back.region.spans["z"] == labels.region.spans["z"] == pytest.approx((5.075, 5.125))
    np.testing.assert_array_equal(values(labels.source), DATA[2:3])
