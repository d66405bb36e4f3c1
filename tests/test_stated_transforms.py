"""The affines of N5 Viewer and webKnossos: the place that their viewers show, and stored work that predates it."""

import pickle

import numpy as np
import pytest
import stores
import written
from pytest import approx  # noqa: PT013
from test_metadata import codes, world_position
from test_replay import again, assert_same
from written import CONTAINERS

import napari_ome_regions as omr
from napari_ome_regions.catalog.sharing import SharedLayer, link_to
from napari_ome_regions.regions.script import script_for
from napari_ome_regions.viewer import open_workspace, save_workspace

DATA = stores.noise((6, 8, 10))
SIZE = np.array([4, 5, 40])
MATRICES = {
    "shifted": [[1, 0, 0, 30], [0, 1, 0, -20], [0, 0, 1, 2]],
    "mirrored": [[-2, 0, 0, 30], [0, 1, 0, 0], [0, 0, 1, 0]],
    "sheared": [[1, -0.3, -0.25, 7], [0, 1.25, 0, 0], [0, 0, 0.85, 3]],
    "quarter turn": [[1, 0, 0, 0], [0, 0, -1, 9], [0, 1, 0, 4]],
    "axes in a cycle": [[0, 0, 1, 0], [1, 0, 0, 9], [0, 1, 0, 4]],
}
each_matrix = pytest.mark.parametrize("matrix", MATRICES.values(), ids=MATRICES)


def n5_viewer(root, matrix, container="n5", on="levels"):
    group, array = CONTAINERS[container]
    stated = {"affineTransform": matrix} if matrix else {}
    above, own = (stated, {}) if on == "root" else ({}, stated)
    group(root, pixelResolution={"unit": "nm", "dimensions": SIZE.tolist()}, **above)
    array(root / "c0/s0", DATA, **own)
    array(root / "c0/s1", DATA[:, ::2, ::2], downsamplingFactors=[2, 2, 1], **own)
    return root / "c0"


def webknossos(root, *matrices):
    """An image and a segmentation, which are transformed alike."""
    steps = [{"type": "affine", "matrix": [*matrix, [0, 0, 0, 1]]} for matrix in matrices]
    layers = []
    for name in ("color", "segmentation"):
        written.zarr_array(root / name / "1", DATA.T[None])
        written.zarr_array(root / name / "2-2-1", DATA[:, ::2, ::2].T[None])
        mags = [{"mag": [1, 1, 1]}, {"mag": [2, 2, 1]}]
        more = {"name": name, "category": name, "mags": mags, "coordinateTransformations": steps}
        document = written.webknossos_properties((2, 0, 1), (8, 8, 5), **more)
        layers += document["dataLayers"]
    stores.write_json(written.zarr_group(root) / "datasource-properties.json", document | {"dataLayers": layers})
    return root


@each_matrix
@pytest.mark.parametrize(("container", "on"), [("n5", "levels"), ("zarr", "levels"), ("n5", "root")])
def test_n5_viewer(tmp_path, matrix, container, on):
    path = n5_viewer(tmp_path / f"a.{container}", matrix, container, on)
    image, unit = omr.open_pyramid(path), 1 if on == "levels" else SIZE.min()
    assert codes(image) == ["implied-axes"]
    np.testing.assert_array_equal(image.levels[0].data, DATA)
    for level, voxel in enumerate([(1, 2, 3), (2.5, 4.5, 3)]):
        expected = np.dot(matrix, [*(voxel * SIZE / unit), 1])[::-1] * unit / 1000
        assert world_position(image, (3, 2, 1), level) == approx(expected)
    assert world_position(omr.open_pyramid(path / "s1"), (3, 2, 1)) == approx(expected)
    assert omr.open_container(path.parent).find()[0].region == image.region


@each_matrix
def test_webknossos(tmp_path, matrix):
    first = MATRICES["shifted"]
    image = omr.open_pyramid(webknossos(tmp_path, first, matrix) / "color")
    assert not codes(image)
    assert (image.affine is None) == (matrix != MATRICES["sheared"])
    # There, voxel 0 spans 0 to 1. Here, its centre is at 0.
    for level, centre in enumerate([(3.5, 2.5, 4.5), (5, 5, 4.5)]):
        moved = np.dot(matrix, [*np.dot(first, [*centre, 1]), 1])
        assert world_position(image, (0, 1, 2, 3), level) == approx(((moved - 0.5) * [0.01, 0.01, 0.03])[::-1])


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"type": "thin_plate_spline", "correspondences": {}}, "thin_plate_spline"),
        ({"type": "affine", "matrix": np.diag([1, 1, 0, 1]).tolist()}, "flattens"),
        ({"type": "affine", "matrix": np.diag([1, 1, 1, 2]).tolist()}, "affine matrix"),
        ({"type": "affine", "matrix": [1, 0, 0]}, "affine matrix"),
    ],
)
def test_what_cannot_be_applied_is_named(tmp_path, step, message):
    image = omr.open_pyramid(written.webknossos(tmp_path, coordinateTransformations=[step]))
    assert (codes(image), image.grid.translation) == (["transform-not-applied"], (0, 0, 0, 0))
    assert message in image.findings[0].message


@pytest.mark.parametrize(
    ("data", "attributes", "message"),
    [
        (DATA[0], {"affineTransform": MATRICES["sheared"]}, "tilts a plane"),
        (DATA, {"transform": np.ravel(MATRICES["shifted"]).tolist()}, "`transform` is of a kind"),
        (DATA, {"affineTransform": MATRICES["shifted"], "maxId": 255}, "labels without a unit"),
    ],
)
def test_what_n5_attributes_leave_unapplied(tmp_path, data, attributes, message):
    pyramid = omr.open_pyramid(written.n5_array(tmp_path / "a.n5", data, pixelResolution=[4, 5, 40], **attributes))
    assert not any(pyramid.grid.translation)
    assert message in str(pyramid.findings)


def test_levels_that_disagree(tmp_path):
    path = n5_viewer(tmp_path / "a.n5", MATRICES["shifted"])
    as_text = np.array(MATRICES["shifted"], str).tolist()
    stores.edit_json(path / "s1/attributes.json", lambda own: own.update(affineTransform=as_text))
    assert omr.open_pyramid(path).grid.translation == (0.002, -0.02, 0.03)
    stores.edit_json(path / "s1/attributes.json", lambda own: own.update(affineTransform=MATRICES["mirrored"]))
    assert "differs from level to level" in str(omr.open_pyramid(path).findings)


@each_matrix
def test_the_place_survives_recipes_pickles_scripts_and_exports(tmp_path, matrix):
    image = omr.open_pyramid(n5_viewer(tmp_path / "a.n5", matrix))
    part = image.crop(omr.Region(x=(image.region.spans["x"][0], image.region.centre["x"])))
    script = {}
    exec(script_for(omr.plan_crop(part)), script)
    for copy in (*again(tmp_path, part), pickle.loads(pickle.dumps(part))):
        assert_same(copy, part)
    assert (script["image"].grid, script["image"].affine) == (part.grid, part.affine)
    saved = omr.open_pyramid(omr.save(image, tmp_path / "out.zarr").path)
    assert np.array(list(saved.region.spans.values())) == approx(np.array(list(image.region.spans.values())))


@each_matrix
def test_a_link_keeps_the_place(tmp_path, serve, matrix):
    n5_viewer(tmp_path / "a.n5", matrix)
    image = omr.open_pyramid(f"{serve(tmp_path).url}/a.n5/c0")
    url, _ = link_to([SharedLayer(image, "a")], {}, 0.01)
    assert world_position(omr.open_pyramid(url), (3, 2, 1)) == approx(world_position(image, (3, 2, 1)))


@each_matrix
def test_edits_go_on_in_the_place_in_which_they_were_begun(tmp_path, matrix):
    """What was stored before the transform was stated is what a release stored that did not apply it."""
    root = tmp_path / "wk"

    def paint(name, value):
        labels, image = (omr.open_pyramid(root / layer) for layer in ("segmentation", "color"))
        with omr.edit(labels.channel(0), tmp_path / f"{name}.edits") as edits:
            edits.write((value, 0, 0), np.full((1, 1, 1), 300 + value))
        with omr.annotate(image, tmp_path / f"{name}-drawn.edits", level=1) as edits:
            edits.write((value, 0, 0), np.full((1, 1, 1), 300 + value))
        return image

    webknossos(root)
    images = {"old": paint("old", 0)}
    written_again = webknossos(tmp_path / "turned", matrix) / "datasource-properties.json"
    written_again.replace(root / written_again.name)
    images["new"] = paint("new", 0)
    for value in (1, 2):
        for name, begun_on in images.items():
            paint(name, value)
            for folder, level in ((f"{name}.edits", 0), (f"{name}-drawn.edits", 1)):
                image, labels = omr.prepare(tmp_path / folder).pyramids
                expected = world_position(begun_on, (0, 1, 2, 3), level)
                assert world_position(labels, (1, 2, 3)) == approx(expected)
                assert world_position(image, (0, 1, 2, 3), level) == approx(expected)
                assert list(np.asarray(labels.levels[0].data)[: value + 1, 0, 0]) == [300, 301, 302][: value + 1]


@each_matrix
@pytest.mark.parametrize("kind", [None, "labels"])
def test_labels_without_geometry_follow_their_image_unless_edits_were_begun_before(tmp_path, matrix, kind):
    root = n5_viewer(tmp_path / "a.n5", None).parent
    path = written.n5_array(root / ("inference/cells" if kind else "labels/cells"), DATA)
    for name in ("old", "new"):
        labels = omr.open_pyramid(path, kind=kind)
        omr.edit(labels, tmp_path / f"{name}.edits").close()
        stores.edit_json(root / "attributes.json", lambda own: own.update(affineTransform=matrix))
    image = omr.open_pyramid(root / "c0")
    assert (labels.grid, labels.affine) == (image.grid, image.affine)
    assert_same(*again(tmp_path, labels), labels)
    assert omr.open_pyramid(tmp_path / "new.edits").grid == image.grid
    assert world_position(omr.open_pyramid(tmp_path / "old.edits"), (3, 2, 1)) == approx((0.12, 0.01, 0.004))


@pytest.mark.parametrize("name", ["shifted", "quarter turn"])
def test_a_workspace_keeps_its_place_with_or_without_the_transform(viewer, tmp_path, name):
    path = n5_viewer(tmp_path / "a.n5", MATRICES[name])
    steps = [{"do": "crop", "region": {"z": [0.02, 0.1]}}]
    layer = {"name": "old", "type": "image", "source": str(path), "steps": steps}
    old = {"format": "napari-ome-regions workspace", "version": 1, "layers": [layer]}
    stores.write_json(tmp_path / "w.regions.json", old)
    open_workspace(viewer, tmp_path / "w.regions.json")
    viewer.open(str(path), plugin="napari-ome-regions")
    places = [layer.extent.world for layer in viewer.layers]
    assert places[0] == approx(np.array([[0.04, 0, 0], [0.08, 0.035, 0.036]]))
    corners = np.dot(MATRICES[name], [[0, 36], [0, 35], [0, 200], [1, 1]])[::-1] / 1000
    assert places[1] == approx(np.sort(corners).T)
    save_workspace(viewer, tmp_path / "w.regions.json")
    viewer.layers.clear()
    open_workspace(viewer, tmp_path / "w.regions.json")
    assert np.array([layer.extent.world for layer in viewer.layers]) == approx(np.array(places))
