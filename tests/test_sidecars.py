"""The files that webKnossos and BigDataViewer keep above and beside their arrays."""

import contextlib
import shutil

import numpy as np
import pytest
import stores
import written
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013
from test_metadata import codes, world_position
from test_untrusted import fuzz
from test_writers import LZ4_STREAM
from written import along, bdv_n5, bdv_xml

import napari_ome_regions as omr
from napari_ome_regions.catalog.drivers.known import may_be_ours
from napari_ome_regions.formats import bdv, xml
from napari_ome_regions.formats.codecs import N5_LZ4, Codec
from napari_ome_regions.formats.fields import Fields
from napari_ome_regions.formats.multisets import commonest_ids
from napari_ome_regions.viewer.layers.levels import stream_levels

PROPERTIES = "datasource-properties.json"


def test_a_layer_is_its_bounding_box_at_every_mag(tmp_path, serve):
    path = written.webknossos(tmp_path / "wk", (101, 8, 3))
    for source in (path, path.parent, f"{serve(tmp_path).url}/wk"):
        image = omr.open_pyramid(source)
        assert [along(image, "shape", level=n) for n in range(3)] == [(12, 40, 600), (12, 20, 301), (7, 10, 151)]
        assert along(image, "translation") == approx((0.09, 0.08, 1.01))
        assert along(image, "translation", level=2) == approx((0.075, 0.095, 1.015))
        assert [np.asarray(level.data).min() for level in image.levels] == [4, 4, 3]
        assert not image.findings
    assert omr.open_pyramid(path / "4-4-2").grid == image.levels[2].grid
    assert omr.open_container(path.parent).find()[0].region == image.region


@pytest.mark.parametrize("has_properties", [True, False])
def test_zoomed_out_views_show_the_same_section(tmp_path, has_properties):
    path = written.webknossos(tmp_path / "wk")
    if not has_properties:
        (path.parent / PROPERTIES).unlink()
    image = omr.open_pyramid(path)
    assert [level.name for level in image.levels] == list(written.MAGS)
    assert along(image, "translation", level=2) == approx((0.015, 0.015, 0.015))
    fine, coarse = (level.voxels for level in stream_levels(image.channel(0), "zyx"))
    assert coarse.shape == (fine.shape[0], fine.shape[1] // 2, fine.shape[2] // 2)
    np.testing.assert_array_equal(coarse.read_all()[:12, 3, 5], np.arange(1, 13))


def test_a_segmentation_without_ome_metadata_or_mag_1(tmp_path):
    path = written.webknossos(
        tmp_path / "wk", category="segmentation", mags=[{"mag": [2, 2, 1], "path": "/else/where"}]
    )
    (path / "zarr.json").unlink()
    (path.parent / "zarr.json").unlink()
    assert may_be_ours(str(path))
    assert may_be_ours(str(path.parent))
    (entry,) = omr.open_container(path.parent).find()
    assert (entry.path, entry.kind) == ("color", "labels")
    assert along(entry.outline, "translation") == approx((0, 0.005, 0.005))


@pytest.mark.parametrize("told_by", ["axisOrder", "dimension_names", "dimension_names alone"])
def test_a_time_series(tmp_path, told_by):
    path, data = tmp_path / "wk/color", stores.noise((1, 4, 6, 8, 9))
    stores.write_group(path, {"multiscales": written.multiscales("cxyz", {"1": (1, 10, 10, 30)})}, "0.5")
    zarr.create_array(path / "1", data=data, dimension_names=None if told_by == "axisOrder" else list("ctzyx"))
    layer = {"mags": [{"mag": [1, 1, 1]}]}
    if told_by == "axisOrder":
        layer["mags"][0]["axisOrder"] = {"c": 0, "x": 4, "y": 3, "z": 2}
        layer["additionalAxes"] = [{"name": "t", "bounds": [0, 3], "index": 1}]
        data = data[:, :3]
    if "alone" not in told_by:
        stores.write_json(path.parent / PROPERTIES, written.webknossos_properties(**layer))
    image = omr.open_pyramid(path)
    assert (image.grid.axes, image.grid.scale) == (tuple("ctzyx"), (1, 1, 0.03, 0.01, 0.01))
    np.testing.assert_array_equal(image.levels[0].data, data)


def test_a_layers_look_and_what_is_not_supported(tmp_path):
    view = {"color": [255, 0, 0], "intensityRange": [5, 90], "isInverted": True}
    path = written.webknossos(tmp_path / "wk", defaultViewConfiguration=view)
    image = omr.open_pyramid(path)
    assert [(c.colour, c.window, c.inverted) for c in image.channels] == [((255, 0, 0, 255), (5, 90), True)]
    shutil.rmtree(path)
    (path / "1").mkdir(parents=True)
    stores.write_json(path.parent / PROPERTIES, written.webknossos_properties(dataFormat="wkw"))
    with pytest.raises(omr.MetadataError, match="WKW"):
        omr.open_pyramid(path.parent)


def test_what_webknossos_and_pybdv_wrote(samples):
    image = omr.open_pyramid(samples / "writers/webknossos/sections")
    assert (along(image, "shape"), along(image, "scale")) == ((30, 200, 300), (0.028, 0.01124, 0.01124))
    assert all(np.asarray(level.data).all() for level in image.levels)
    entries = omr.open_container(samples / "writers/webknossos/cube").find()
    assert [(entry.kind, along(entry.outline, "shape")) for entry in entries] == [
        (kind, (32, 64, 64)) for kind in ("image", "labels")
    ]
    tile = omr.open_pyramid(samples / "writers/pybdv/bdv.n5/setup1")
    assert (tile.has_units, tile.grid.scale, tile.grid.translation) == (True, (0.025, 0.01, 0.01), (0, 0, 0.3))


def affine(scale=(1, 1, 1), shift=(0, 0, 0)):
    return np.column_stack([np.diag(scale), shift])


CALIBRATION = affine((0.01, 0.01, 0.025))
TURN = np.array([[0.8, -0.6, 0, 0.5], [0.6, 0.8, 0, 0], [0, 0, 1, 0.1]])


@pytest.mark.parametrize(
    ("affines", "position"),
    [
        ([affine((0.01, 0.01, 0.025), (0.3, 0, 0))], lambda x, y, z: (0.3 + 0.01 * x, 0.01 * y, 0.025 * z)),
        ([affine(shift=(30, 0, 5)), affine((1, 1, 2.5))], lambda x, y, z: (0.3 + 0.01 * x, 0.01 * y, 0.05 + 0.025 * z)),
        ([affine((1.02, 1, 2.5), (30, 0, 0))], lambda x, y, z: (0.3 + 0.0102 * x, 0.01 * y, 0.025 * z)),
        ([affine(shift=(0, 0, 2))], lambda x, y, z: (0.01 * x, 0.01 * y, 0.05 + 0.025 * z)),
        ([affine((-4, 4, 4)), CALIBRATION], lambda x, y, z: (-0.04 * x, 0.04 * y, 0.1 * z)),
        ([TURN, CALIBRATION], lambda x, y, z: (0.5 + 0.008 * x - 0.006 * y, 0.006 * x + 0.008 * y, 0.1 + 0.025 * z)),
    ],
    ids=["in its unit", "BigStitcher", "in one step", "uncalibrated", "scaled", "turned"],
)
def test_each_view_lies_where_the_xml_puts_it(tmp_path, affines, position):
    (tmp_path / "a.xml").write_text(bdv_xml([[CALIBRATION], affines]))
    view = omr.open_pyramid(bdv_n5(tmp_path / "a.n5", 2) / "setup1")
    assert (view.has_units, codes(view)) == (True, [])
    assert world_position(view, (3, 2, 1), 0) == approx(position(1, 2, 3)[::-1])
    assert world_position(view, (3, 0, 1), 1) == approx(position(5.5, 1.5, 3)[::-1])


def test_the_xml_is_the_one_that_names_the_container(tmp_path, serve):
    path = bdv_n5(tmp_path / "a.n5", 3)
    assert "no-xml" in codes(omr.open_pyramid(path / "setup0"))
    (tmp_path / "broken.xml").write_text("<")
    (tmp_path / "other.xml").write_text(bdv_xml([[affine()]], "other.n5", "7 7 7"))
    (tmp_path / "stitched.xml").write_text(bdv_xml([[CALIBRATION]] * 3, "C:\\data\\a.n5\\"))
    assert omr.open_pyramid(path / "setup0").grid.scale == (0.025, 0.01, 0.01)
    shutil.copy(tmp_path / "stitched.xml", tmp_path / "again.xml")
    assert "again.xml, stitched.xml" in str(omr.open_pyramid(path / "setup0").findings)
    shutil.copy(tmp_path / "stitched.xml", tmp_path / "a.xml")
    server = serve(tmp_path)
    assert [entry.outline.has_units for entry in omr.open_container(f"{server.url}/a.n5").find()] == [True] * 3
    assert [request.path for request in server.log if request.path.endswith(".xml")] == ["/a.xml"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<!DOCTYPE a [<!ENTITY b "bb"><!ENTITY c "&b;&b;">]><SpimData>&c;</SpimData>', "DOCTYPE"),
        ('<!DOCTYPE a [<!ENTITY b SYSTEM "b.txt">]><SpimData>&b;</SpimData>', "DOCTYPE"),
        ("<a>" * 2000, "more than 1000 elements"),
        (bdv_xml([[CALIBRATION]])[:-9], "not valid XML"),
        (bdv_xml([[CALIBRATION]], size="0,01 0,01 0,025"), "`size` must be 3 numbers"),
        (bdv_xml([[affine((1, 1, 0))]]), "flattens"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_xml_is_refused_by_name(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(xml, "MAX_ELEMENTS", 1000)
    (tmp_path / "a.xml").write_text(text)
    with pytest.raises(omr.MetadataError, match=rf"a\.xml.*{message}"):
        omr.open_pyramid(bdv_n5(tmp_path / "a.n5"))


@st.composite
def spliced(draw, seeds, pieces):
    data = draw(st.sampled_from(seeds))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        data = data[:start] + draw(pieces) + data[start + draw(st.integers(0, 5)) :]
    return data


NUMBERS = [b"0", b" ", b"-", b"9", b"e300", b"e-300", b"nan", b"<a/>", b"&#0;", b"\xff", b"16", b"99999999999999999999"]


@pytest.mark.filterwarnings("error")
@settings(fuzz, max_examples=max(fuzz.max_examples, 400))
@given(spliced([bdv_xml([[TURN, CALIBRATION]]).encode(), bdv_xml([[affine()]]).encode()], st.sampled_from(NUMBERS)))
def test_mutated_xml_gives_a_geometry_or_our_own_error(data):
    with contextlib.suppress(omr.MetadataError):
        if project := bdv.parse_project(data, "a.xml"):
            geometry = bdv.view_geometry(project, 0, 0, [(4, 4, 4), (2, 2, 2)], [(1, 1, 1), (2, 2, 2)], Fields())
            assert np.isfinite([(grid.scale, grid.translation) for grid in geometry.grids]).all()


MULTISETS = [written.multiset_bytes([{1: 2, 7: 3}, {}, {4: 1}, {1: 2, 7: 3}], ids) for ids in ((), (7, 0, 4, 7))]


@fuzz
@given(spliced([*MULTISETS, LZ4_STREAM], st.binary(max_size=5)))
def test_mutated_blocks_decode_within_their_size_or_are_refused(data):
    with contextlib.suppress(ValueError):
        assert commonest_ids(data, 4).shape == (4,)
    with contextlib.suppress(ValueError):
        assert len(Codec(N5_LZ4).decode(data, 96, exact=True)) <= 96
