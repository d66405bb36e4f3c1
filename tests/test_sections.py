"""Folders of sections: their order, axes and gaps, and pictures of every kind."""

import itertools
import os

import imagecodecs
import numpy as np
import pytest
import stores
import zarr
from hypothesis import given
from hypothesis import strategies as st
from image_files import codes, fiji_tiff, values, write_sections
from PIL import Image

import napari_ome_regions as omr
from napari_ome_regions.export import copying, slabs
from napari_ome_regions.formats.section_names import arrange, matching, series_in
from napari_ome_regions.storage.chunks import borders

DATA = stores.noise((6, 40, 50))
NAMES = [f"z{n:03}.tif" for n in range(6)]


@pytest.mark.parametrize(
    "stems",
    [
        "z9 z10 z11",
        "slice-9 slice-10 slice-11",
        "z-2 z-1 z0 z1",
        "at_-3 at_-2 at_-1",
        "-1 0 1",
        "z0.25 z0.5 z0.75 z1",
        "z1.25 z1.5",
        "z-0.5 z0.0 z0.5",
        "z0.5 z1.25 z1.3333 z10",
        "run2.9 run2.10 run2.11",
        "s0 s10 s20",
        "z1 z2_redo z3",
        "1_9fa 2_c07 3_11e",
        "img_235959_1 img_000010_2 img_000031_3",
        "img_1_t500 img_2_t731 img_3_t990",
        "20240101093000 20240101093107 20240101094502",
        "a b c",
    ],
)
def test_names_sort_by_their_numbers_values(stems):
    names = [f"{stem}.tif" for stem in stems.split()]
    assert [sorted(members) for members in series_in(names).values()] == [sorted(names)]
    order = arrange(names[::-1])
    assert (order.axes, order.names, order.missing) == ("z", tuple(names), ())


@given(
    st.permutations("tcz"),
    st.tuples(st.integers(2, 3), st.integers(2, 3), st.integers(4, 12)),
    st.integers(0, 2),
    st.integers(1, 4),
    st.sampled_from(["_", "-", " ", ""]),
    st.randoms(),
)
def test_any_grid_of_names_is_arranged_and_its_hole_is_named(order, counts, first, digits, joint, random):
    def name(place):
        return "run7_" + joint.join(f"{a.upper()}{place['tcz'.index(a)] + first:0{digits}}" for a in order) + ".png"

    names = [name(place) for place in np.ndindex(counts)]
    lost = names[random.randrange(1, len(names))]
    found = arrange(random.sample([item for item in names if item != lost], len(names) - 1))
    assert (found.axes, found.counts, found.missing) == ("tcz", counts, (lost,))
    assert found.names == tuple(None if item == lost else item for item in names)


@given(st.lists(st.text("zct-_.019 x#", min_size=1, max_size=9), min_size=1, max_size=6, unique=True))
def test_no_name_is_ever_dropped(stems):
    names = [f"{stem}.tif" for stem in stems]
    series = series_in(names)
    assert sorted(itertools.chain(*series.values())) == sorted(names)
    for pattern, members in series.items():
        assert set(members) <= set(matching(names, pattern))
        try:
            assert sorted(filter(None, arrange(members).names)) == sorted(members)
        except ValueError as error:
            assert "names" in str(error) or "tiles" in str(error)  # noqa: PT017


@pytest.mark.parametrize(
    ("stems", "message"),
    [("r1_c1 r1_c2 r2_c1 r2_c2", "tiles"), ("a1_1 a1_2 a2_1 a2_2", "pattern"), ("z1 z01 z2", "place of its own")],
)
def test_names_that_leave_the_order_open(tmp_path, stems, message):
    with pytest.raises(omr.SourceError, match=message):
        omr.open_pyramid(write_sections(tmp_path, [f"{stem}.png" for stem in stems.split()], DATA))


def test_channels_and_times_in_names_become_axes(tmp_path):
    names = [f"scan_Z{z}_ch{c:02}.tif" for c in range(2) for z in range(3)]
    image = omr.open_pyramid(write_sections(tmp_path / "c", names, DATA))
    assert image.grid.axes == tuple("czyx")
    np.testing.assert_array_equal(values(image), DATA.reshape(2, 3, 40, 50))
    image = omr.open_pyramid(write_sections(tmp_path / "t", ["t1.tif", "t2.tif"], [DATA, DATA // 2]))
    assert image.grid.axes == tuple("tzyx")
    np.testing.assert_array_equal(values(image), [DATA, DATA // 2])


def test_a_missing_section_is_refused_by_name_or_kept_blank(tmp_path, cli):
    folder = write_sections(tmp_path / "in", NAMES, DATA)
    (folder / "z003.tif").unlink()
    with pytest.raises(omr.SourceError, match=r"lacks z003\.tif.*with-gaps"):
        omr.open_pyramid(folder)
    expected = DATA * (np.arange(6) != 3)[:, None, None]
    np.testing.assert_array_equal(values(folder / "with-gaps"), expected)
    code, _, remarks = cli("convert", folder, tmp_path / "a.zarr", "--voxel-size", "8nm", "--keep-gaps")
    assert (code, "z003.tif" in remarks) == (0, True)
    np.testing.assert_array_equal(values(tmp_path / "a.zarr"), expected)


def test_a_folder_of_several_things(tmp_path):
    write_sections(tmp_path, [f"raw_{n}.tif" for n in range(6)], DATA)
    write_sections(tmp_path, ["cell1.tif", "cell2.tif", "notes.png"], [DATA, DATA, DATA[0]])
    write_sections(tmp_path, [f"seg_{n}.png" for n in range(6)], DATA // 60)
    paths = [entry.path for entry in omr.open_container(tmp_path).find()]
    assert paths == ["raw_#.tif", "seg_#.png", "cell1.tif", "cell2.tif"]
    np.testing.assert_array_equal(values(tmp_path / "seg_#.png"), DATA // 60)
    np.testing.assert_array_equal(values(tmp_path / "raw*"), DATA)
    with pytest.raises(omr.SourceError, match="several pyramids"):
        omr.convert(tmp_path, tmp_path.parent / "no.zarr", voxel_size=1)


def test_sections_beside_a_container(tmp_path):
    folder = write_sections(tmp_path / "in", NAMES, DATA)
    stores.write_image(folder / "old.zarr", DATA // 2)
    np.testing.assert_array_equal(values(folder), DATA // 2)
    np.testing.assert_array_equal(values(omr.convert(folder, tmp_path / "a.zarr", voxel_size=1).path), DATA)


@pytest.mark.parametrize("fault", ["truncated", "size", "type", "stack", "pixel"])
@pytest.mark.parametrize("name", ["z002.tif", "z005.tif"])
def test_a_bad_section_is_named(tmp_path, name, fault):
    (folder := tmp_path / "in").mkdir()
    for item, plane in zip(NAMES, DATA, strict=True):
        fiji_tiff(folder / item, plane, "unit=um")
    other = {"size": DATA[0, 1:], "type": DATA[0].astype("u2"), "stack": DATA}.get(fault, DATA[0])
    fiji_tiff(folder / name, other, "unit=um", pixel=0.004 if fault == "pixel" else 0.008)
    if fault == "truncated":
        os.truncate(folder / name, 1000)
    with pytest.raises(omr.SourceError, match=name):
        omr.convert(folder, tmp_path / "a.zarr", voxel_size=1)
    assert list(tmp_path.iterdir()) == [folder]


def test_only_the_thickness_is_asked_for_where_pixels_are_known(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name in NAMES[:2]:
        fiji_tiff(folder / name, DATA[0], "unit=um")
    with pytest.raises(omr.RegionError, match=r"along z\. .*Z,0.008,0.008"):
        omr.convert(folder, tmp_path / "a.zarr")


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "jp2"])
def test_pictures_are_free_of_pillows_limit_and_refused_when_cut_off(tmp_path, monkeypatch, suffix):
    write_sections(tmp_path, [f"{n}.{suffix}" for n in range(3)], DATA)
    expected = [np.asarray(Image.open(tmp_path / f"{n}.{suffix}")) for n in range(3)]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    np.testing.assert_array_equal(values(tmp_path), expected)
    os.truncate(middle := tmp_path / f"1.{suffix}", middle.stat().st_size * 3 // 4)
    with pytest.raises(omr.SourceError, match=f"1.{suffix}"):
        values(tmp_path)


@pytest.mark.parametrize("bands", [(), (2,), (3,), (4,)])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_pngs_keep_every_bit(tmp_path, bands, dtype):
    data = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (9, 7, *bands), dtype)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(data))
    np.testing.assert_array_equal(values(tmp_path / "a.png"), data)


def test_masks_and_transparency(tmp_path):
    write_sections(tmp_path, ["a.png"], DATA > 99)
    write_sections(tmp_path, ["b.png"], DATA, transparency=0)
    np.testing.assert_array_equal(values(tmp_path / "a.png"), (DATA[0] > 99).astype("u1"))
    np.testing.assert_array_equal(values(tmp_path / "b.png"), DATA[0])


def paletted(plane, colours):
    picture = Image.fromarray(plane)
    picture.putpalette(np.asarray(colours, "u1").tobytes())
    return picture


@pytest.mark.parametrize("suffix", ["png", "bmp"])
def test_a_palette_gives_labels_their_colours_and_images_their_greys(tmp_path, suffix):
    ids, names = DATA[:2] % 3, [f"0.{suffix}", f"1.{suffix}"]
    colours = [(0, 0, 0), (250, 0, 9), (0, 99, 0)]
    folder = write_sections(tmp_path / "colours", names, [paletted(plane, colours) for plane in ids])
    labels = omr.open_pyramid(omr.convert(folder, tmp_path / "a.zarr", voxel_size=1, labels=True).path)
    assert labels.legend.colours[1] == (250, 0, 9, 255)
    np.testing.assert_array_equal(values(labels), ids)
    write_sections(folder, names[1:], [paletted(ids[1], colours[::-1])])
    with pytest.raises(omr.SourceError, match="another palette"):
        omr.open_pyramid(folder)

    greys = np.array([200, 10, 90])
    folder = write_sections(tmp_path / "greys", names, [paletted(plane, greys.repeat(3)) for plane in ids])
    np.testing.assert_array_equal(values(folder), greys[ids])
    np.testing.assert_array_equal(values(folder, kind="labels"), ids)
    part = omr.open_pyramid(folder, voxel_size=1).crop(omr.Region(y=(4.5, 9.5)))
    np.testing.assert_array_equal(values(part.as_kind("labels")), ids[:, 5:10])


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_rgb_coded_ids(tmp_path, suffix):
    ids = np.random.default_rng(0).integers(0, 2**24, (2, 20, 30))
    colours = np.stack([ids // 65536, ids // 256 % 256, ids % 256], -1).astype("u1")
    folder = write_sections(tmp_path / "in", [f"0.{suffix}", f"1.{suffix}"], colours)
    assert [channel.name for channel in omr.open_pyramid(folder).channels] == ["red", "green", "blue"]
    assert "rgb-ids" in codes(omr.open_pyramid(folder, kind="labels"))
    np.testing.assert_array_equal(values(omr.convert(folder, tmp_path / "a.zarr", voxel_size=1, labels=True).path), ids)


@pytest.mark.parametrize(("suffix", "room", "depth"), [("tif", 2**26, 64), ("png", 2**26, 64), ("png", 2**20, 8)])
def test_converting_makes_no_second_copy(tmp_path, monkeypatch, suffix, room, depth):
    data = stores.noise((70, 300, 530)) // 64
    folder = write_sections(tmp_path / "in", [f"{n}.{suffix}" for n in range(70)], data)
    monkeypatch.setattr(slabs, "_SLAB_BYTES", room)
    monkeypatch.setattr(borders, "MEMORY_BYTES", 0)
    monkeypatch.setattr(borders.BorderChunks, "_evict", None)
    monkeypatch.setattr(copying, "_scattering", None)
    stored = zarr.open_array(omr.convert(folder, tmp_path / "a.zarr", voxel_size=1).path / "s0")
    assert stored.chunks[0] == depth
    np.testing.assert_array_equal(stored[:], data)
