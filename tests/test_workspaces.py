"""Saving a window as a workspace, and opening it in another."""

import functools
import json
import operator
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import stores
import zarr
from gui import PLUGIN, dock, drop, open_in, picture, press, save_as, settle
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from napari.components import ViewerModel
from napari.utils.colormaps import Colormap, DirectLabelColormap
from napari.utils.notifications import notification_manager
from qtpy.QtWidgets import QFileDialog

import napari_ome_regions as omr
from napari_ome_regions.errors import MetadataError, SourceError, TargetError
from napari_ome_regions.formats.places import Place, View
from napari_ome_regions.pyramids.placement import fit_to
from napari_ome_regions.viewer import open_workspace, save_workspace
from napari_ome_regions.viewer.layers.held import held_in
from napari_ome_regions.viewer.meshes.scene import scene_of
from napari_ome_regions.viewer.places.collection import places_of
from napari_ome_regions.viewer.show import show
from napari_ome_regions.viewer.windows import services_of
from napari_ome_regions.viewer.with_meshes import wait_for_meshes
from napari_ome_regions.viewer.workspaces.last_state import KEPT, last_states

FIXTURE = Path(__file__).parent / "fixtures/workspace-1.regions.json"
REGION = omr.Region(z=(0.2, 0.4), y=(0.3, 0.7), x=(0.5, 0.9))
NUCLEUS_ID = 2**40 + 5


@pytest.fixture
def project(cell, tmp_path):
    """A folder with a copy of the cell, as `data/cell.zarr`."""
    shutil.copytree(cell, tmp_path / "project/data/cell.zarr")
    return tmp_path / "project"


@pytest.fixture
def model(qapp):
    """Makes viewers without a window, which is enough where nothing is clicked."""
    made = []
    yield lambda: made.append(ViewerModel()) or made[-1]
    for viewer in made:
        viewer.layers.clear()


@pytest.fixture
def another(make_napari_viewer, viewer):
    return lambda: make_napari_viewer(show=True)


def names(viewer):
    return [layer.name for layer in viewer.layers]


def voxels(layer):
    return np.asarray(layer.data[0] if layer.multiscale else layer.data)


def write(path, **changes):
    path.write_text(json.dumps(json.loads(FIXTURE.read_text(encoding="utf-8")) | changes))
    return path


def test_a_window_comes_back_from_a_folder_that_was_moved(qtbot, viewer, another, project, serve, cell, monkeypatch):
    (em,) = open_in(qtbot, viewer, project / "data/cell.zarr" / stores.EM)
    (nuc,) = show(viewer, omr.open_pyramid(f"{serve(cell.parent).url}/{cell.name}/{stores.NUCLEUS}"))
    region = dock(viewer, "Region")
    region.set_region(REGION)
    region.choices.bounds.show_box.value = True
    cut, _ = press(qtbot, viewer, region.load_button)
    em.contrast_limits, em.gamma, em.colormap, cut.visible = (40, 220), 0.8, "magma", False
    nuc.opacity, nuc.contour, nuc.name = 0.9, 2, "nucleus ü"
    nuc.new_colormap(seed=3)
    viewer.dims.order = (1, 0, 2)
    viewer.dims.point = (0.3, 0.48, 0.7)
    viewer.scene.camera.center, viewer.scene.camera.zoom = (0, 0.31, 0.66), 640
    place = Place("ball", View({"z": 0.33, "y": 0.5, "x": 0.7}, 0.002), "a note")
    places_of(viewer).add(place)
    picker = dock(viewer, "Container")
    save_as(monkeypatch, project / "work")
    press(qtbot, viewer, picker.workspaces.save_button)
    assert picker.status.text() == f"Saved {project / 'work.regions.json'}."
    text = (project / "work.regions.json").read_text(encoding="utf-8")
    assert str(project) not in text
    assert len(text) < 8000

    moved = project.rename(project.with_name("moved"))
    before, new = stores.listing_of(moved), another()
    drop(new, moved / "work.regions.json")
    settle(qtbot, new)
    assert stores.listing_of(moved) == before
    saved = [name for name in names(viewer) if name not in ("region", "places")]
    assert sorted(names(new)) == sorted(names(viewer))
    assert [name for name in names(new) if name in saved] == saved
    image, labels, part = (new.layers[layer.name] for layer in (em, nuc, cut))
    assert (image.contrast_limits, image.gamma, image.colormap.name) == ([40, 220], 0.8, "magma")
    assert (labels.opacity, labels.contour, part.visible) == (0.9, 2, False)
    np.testing.assert_allclose(labels.get_color(NUCLEUS_ID), nuc.get_color(NUCLEUS_ID), atol=1 / 255)
    np.testing.assert_array_equal(part.data, cut.data)
    np.testing.assert_array_equal(
        voxels(image), stores.em_at(stores.centres(stores.EM_SHAPE, stores.EM_VOXEL, (0,) * 3))
    )
    assert (new.dims.order, new.dims.point[1]) == ((1, 0, 2), pytest.approx(0.48))
    assert (*new.scene.camera.center, new.scene.camera.zoom) == pytest.approx((0, 0.31, 0.66, 640))
    assert dock(new, "Region").choices.bounds.region == REGION
    assert places_of(new).items == (place,)
    held = {item.name: item for item in held_in(new)}
    assert held[cut.name].was_loaded_from(held[em.name])


def test_the_stored_workspace_of_version_1_opens(qtbot, viewer, project):
    shutil.copy(FIXTURE, project)
    layers = viewer.open(project / FIXTURE.name, plugin=PLUGIN)
    settle(qtbot, viewer)
    em, nuc, cut, cut_labels = layers
    assert names(viewer) == ["EM", "nuc", "EM (s1)", "nuc (s1)", "places"]
    assert (em.contrast_limits, nuc.opacity, nuc.contour, cut.visible) == ([0, 200], 0.4, 1, False)
    # Level 1 has voxels of 20 × 16 × 16 nm, whose edges start at -5, -4 and -4 nm.
    points = stores.centres((11, 25, 26), (20, 16, 16), (205, 308, 500))
    np.testing.assert_array_equal(cut.data, stores.em_at(points))
    assert cut_labels.data.shape == cut.data.shape
    assert set(np.unique(cut_labels.data)) == {0, NUCLEUS_ID}
    assert [place.name for place in places_of(viewer).items] == ["ball", "from the side"]
    assert dock(viewer, "Region").choices.bounds.region == REGION
    pixels, (ys, xs) = picture(viewer, em)
    assert (ys.mean(), xs.mean(), xs[1] - xs[0]) == pytest.approx((0.5, 0.7, 0.002))
    assert pixels[len(ys) // 2, len(xs) // 2].tolist() == [255] * 3


def test_channels_time_moves_colours_and_3d_come_back(model, tmp_path):
    data = stores.noise((3, 2, 4, 6, 8))
    viewer, new = model(), model()
    green, magenta = show(viewer, omr.open_pyramid(stores.write_image(tmp_path / "a.zarr", data)))
    (ids,) = show(viewer, omr.open_pyramid(stores.write_image(tmp_path / "b.zarr", data[0, 0]), kind="labels"))
    magenta.colormap = Colormap(colors=["#000000", "#336699", "#ffffff"], controls=[0, 0.2, 1], name="mine")
    ids.translate, ids.colormap = (0.1, 0.2, 0.3), DirectLabelColormap(color_dict={7: "red", None: "blue"})
    ids.selected_label, ids.show_selected_label = 7, True
    viewer.dims.set_point(0, 2)
    viewer.dims.ndisplay = 3
    green.depiction, green.plane = "plane", {"position": (1, 2, 3), "normal": (0, 1, 0), "thickness": 2}
    viewer.scene.camera.angles = (10, 20, 30)
    assert save_workspace(viewer, tmp_path / "w.regions.json").notices == ()
    opened = open_workspace(new, tmp_path / "w.regions.json")
    assert opened.notices == ()
    first, second, labels = opened.layers
    np.testing.assert_array_equal(voxels(second), data[:, 1])
    assert [len(held.layers) for held in held_in(new)] == [2, 1]
    assert (first.depiction, first.plane.normal, first.plane.position) == ("plane", (0, 1, 0), (1, 2, 3))
    np.testing.assert_allclose(second.colormap.map([0.2]), [[0.2, 0.4, 0.6, 1]], atol=1e-6)
    assert list(labels.translate) == pytest.approx([0.1, 0.2, 0.3])
    assert labels.colormap.map(np.array([7, 8], "u1")).tolist() == [[1, 0, 0, 1], [0, 0, 0, 0]]
    assert (new.dims.point[0], new.dims.ndisplay, new.scene.camera.angles) == (2, 3, (10, 20, 30))


def test_labels_keep_the_place_that_they_took_from_an_image_elsewhere(model, tmp_path):
    image = omr.open_pyramid(stores.write_image(tmp_path / "a.zarr", stores.noise((8, 8, 8))))
    zarr.create_array(tmp_path / "b.zarr", data=stores.noise((4, 4, 4)))
    viewer = model()
    show(viewer, fit_to(omr.open_pyramid(tmp_path / "b.zarr", kind="labels"), image))
    (labels,) = open_workspace(model(), save_workspace(viewer, tmp_path / "w.regions.json").path).layers
    assert [*labels.scale, *labels.translate] == pytest.approx([0.02] * 3 + [0.005] * 3)


def test_edited_labels_and_their_meshes_come_back_and_nothing_is_written(qtbot, viewer, another, project):
    with omr.edit(omr.open_pyramid(project / "data/cell.zarr" / stores.NUCLEUS), project / "nuc.edits") as edits:
        edits.merge([3, NUCLEUS_ID])
    open_in(qtbot, viewer, project / "data/cell.zarr" / stores.EM)
    (labels,) = show(viewer, omr.open_pyramid(project / "nuc.edits"))
    scene_of(viewer).add_all(omr.Region(z=(0, 0.6), y=(0, 1), x=(0, 1.2)))
    wait_for_meshes(viewer)
    (mesh,) = scene_of(viewer).layers
    mesh.surface.name, mesh.surface.opacity = "ball", 0.6
    assert (viewer.dims.ndisplay, labels.visible) == (3, False)
    assert save_workspace(viewer, project / "w.regions.json").notices == ()

    moved = project.rename(project.with_name("moved"))
    before, new = stores.listing_of(moved), another()
    assert open_workspace(new, moved / "w.regions.json").notices == ()
    assert stores.listing_of(moved) == before
    assert names(new) == names(viewer)
    surface, camera = new.layers["ball"], new.scene.camera
    assert (new.dims.ndisplay, surface.visible, surface.opacity) == (3, True, 0.6)
    assert (*camera.angles, camera.zoom) == pytest.approx((*viewer.scene.camera.angles, viewer.scene.camera.zoom))
    radii = np.linalg.norm(surface.vertices * surface.scale + surface.translate - (0.33, 0.5, 0.7), axis=1)
    assert radii.mean() == pytest.approx(0.2, rel=0.05)
    assert save_workspace(new, moved / "again.regions.json").notices == ()
    assert open_workspace(new, moved / "w.regions.json").notices == ()
    assert sorted(names(new)) == sorted(names(viewer))
    new.dims.ndisplay = 2
    assert new.layers[labels.name].visible
    assert np.unique(voxels(new.layers[labels.name])).tolist() == [0, 3]


def test_it_names_the_layers_that_it_cannot_hold(model, cell, tmp_path):
    viewer, new = model(), model()
    image, labels = (omr.open_pyramid(cell / path) for path in (stores.EM, stores.NUCLEUS))
    em, _, painted = show(viewer, image, *omr.load(omr.plan_crop(image, REGION, 1, [labels])))
    painted.name, painted.data[0, 0, 0] = "painted", 9
    viewer.add_image(np.ones((2, 2, 2)), name="made up", units="um")
    viewer.add_image(em.data[0] // 2, name="halved", metadata=em.metadata, units="um")
    viewer.add_points([[0, 0, 0]], name="dots", units="um")
    saved = save_workspace(viewer, tmp_path / "w.regions.json")
    assert [notice.partition(" is left out")[0] for notice in saved.notices] == ["painted", "made up", "halved", "dots"]
    opened = open_workspace(new, saved.path)
    assert len(new.layers) == 2
    assert opened.notices == tuple(f"When it was saved: {notice}" for notice in saved.notices)


def test_a_missing_source_is_named_the_rest_opens_and_saving_keeps_it(model, project):
    path, away = Path(shutil.copy(FIXTURE, project)), project / "away"
    (project / "data/cell.zarr" / stores.NUCLEUS).rename(away)
    viewer = model()
    with notification_manager:
        opened = open_workspace(viewer, path)
        assert any("nuc did not open" in item.message for item in notification_manager.records)
    assert names(viewer) == ["EM", "EM (s1)", "places"]
    assert [notice.partition(" did not open")[0] for notice in opened.notices] == ["nuc", "nuc (s1)"]
    assert str(project / "data/cell.zarr" / stores.NUCLEUS) in opened.notices[0]
    save_workspace(viewer, path)
    away.rename(project / "data/cell.zarr" / stores.NUCLEUS)
    assert sorted(layer.name for layer in open_workspace(model(), path).layers) == ["EM", "EM (s1)", "nuc", "nuc (s1)"]


def test_opening_it_again_adds_nothing_and_removes_nothing(model, project):
    path, viewer = Path(shutil.copy(FIXTURE, project)), model()
    first = open_workspace(viewer, path).layers
    first[0].contrast_limits = 5, 6
    first[3].data[0, 0, 0] = 9
    second = open_workspace(viewer, path).layers
    assert second[:3] == first[:3]
    assert first[0].contrast_limits == [0, 200]
    assert (first[3] in viewer.layers, first[3].data[0, 0, 0], second[3].data[0, 0, 0]) == (True, 9, 0)
    assert len(places_of(viewer).items) == 2


def test_it_holds_no_secret_and_sends_none(model, cell, serve, tmp_path):
    server, viewer = serve(cell.parent), model()
    url = f"{server.url}/{cell.name}/{stores.EM}"
    show(viewer, omr.open_pyramid(url.replace("//", "//me:hunter2@") + "?sig=swordfish"))
    saved = save_workspace(viewer, tmp_path / "w.regions.json")
    document = json.loads(saved.path.read_text())
    assert document["layers"][0]["source"] == url
    assert not any(word in saved.path.read_text() + str(saved.notices) for word in ("hunter2", "swordfish"))
    assert "token or a login" in saved.notices[0]

    document["layers"][0]["storage_options"] = {"endpoint_url": server.url, "key": "a", "secret": "b"}
    saved.path.write_text(json.dumps(document))
    server.log.clear()
    opened = open_workspace(model(), saved.path)
    assert opened.notices == ("`layers[0].storage_options` is not known, and was ignored.",)
    assert server.log
    assert not any(request.query or "authorization" in map(str.lower, request.headers) for request in server.log)


def test_saving_replaces_only_a_workspace_and_does_so_whole(model, project, monkeypatch):
    viewer = model()
    show(viewer, omr.open_pyramid(project / "data/cell.zarr" / stores.EM))
    (project / "notes.regions.json").write_text('{"regions": []}')
    (project / "folder.regions.json").mkdir()
    path = save_workspace(viewer, project / "w.regions.json").path
    before = stores.listing_of(project)
    for name, cause in {
        "notes.regions.json": "is not a workspace",
        "folder.regions.json": "is not a workspace",
        "data/cell.zarr/w.regions.json": "inside the source",
    }.items():
        with pytest.raises(TargetError, match=cause):
            save_workspace(viewer, project / name)

    def full(_):
        raise OSError(28, "No space left on device")

    viewer.layers[0].name = "renamed"
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        with pytest.raises(TargetError, match="No space left"):
            save_workspace(viewer, path)
    assert stores.listing_of(project) == before
    assert "renamed" in save_workspace(viewer, path).path.read_text()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format": "other"}, "is not a workspace"),
        ({"version": 2}, "has version 2.*Update"),
        ({"layers": {}}, "`layers` must be a list"),
        ({"layers": [3]}, r"`layers\[0\]` must be an object"),
        ({"view": {"position": [1, 2, 3]}}, "`view.position` must be an object"),
        ({"view": {"position": {"z": "1,5"}}}, '`view.position.z` must be a number.*"1,5"'),
        ({"view": {"position": {"z": 1}, "pixel_size": 0}}, "`view.pixel_size` must be a number from"),
        ({"view": {"position": {"z": 1}, "plane": "xx"}}, "`view.plane` must be one of"),
        ({"region": {"z": [2, 1]}}, "`region`: The region is reversed"),
        ({"places": [{"position": {"z": 1}}]}, r"`places\[0\].name` must be text, but is missing"),
    ],
)
def test_a_bad_file_gives_an_error_that_names_the_cause(model, tmp_path, changes, cause):
    viewer, path = model(), write(tmp_path / "w.regions.json", **changes)
    with pytest.raises(MetadataError, match=cause) as raised:
        open_workspace(viewer, path)
    assert str(path) in str(raised.value)
    assert not viewer.layers


def test_what_is_no_workspace_file_is_refused(model, tmp_path, cli):
    (tmp_path / "cut.regions.json").write_bytes(FIXTURE.read_bytes()[:300])
    (tmp_path / "empty.regions.json").touch()
    assert "is empty" in cli("view", tmp_path / "empty.regions.json")[2]
    code, _, error = cli("view", tmp_path / "cut.regions.json")
    assert (code, "is not valid JSON" in error, "line" in error) == (1, True, True)
    for source, cause in {
        tmp_path: "not a file",
        tmp_path / "a": "not exist",
        "http://127.0.0.1:1/a": "Download",
    }.items():
        with pytest.raises(SourceError, match=cause):
            open_workspace(model(), source)


@pytest.mark.parametrize(
    ("changes", "cause", "opens"),
    [
        ({"type": "script"}, r"`layers[0].type` must be one of", False),
        ({"steps": [{"do": "exec", "code": "1"}]}, "`layers[0].steps[0].do` must be one of", False),
        ({"steps": [{"do": "crop", "region": {}, "level": 9}]}, "has no level 9", False),
        ({"steps": [{"do": "crop", "region": {"z": [50, 60]}}]}, "misses", False),
        ({"steps": [{"do": "move", "voxel_size": [1, 1], "origin": [0, 0]}]}, "has 3 space axes", False),
        ({"steps": [{"do": "move", "voxel_size": [1, 0, 1], "origin": [0, 0, 0]}]}, "must be sizes", False),
        ({"channel": 1}, "has no channel 1", False),
        ({"source": "ftp://127.0.0.1/a.zarr"}, "not supported", False),
        ({"display": {"blending": "fancy"}}, 'napari has no blending "fancy"', True),
        ({"display": {"colormap": "no such"}}, 'napari has no colormap "no such"', True),
        ({"display": {"contrast_limits": [9, 1]}}, "a lower number and then a higher one", True),
        ({"display": {"data": [1], "metadata": {}}}, "`display.data` is not known", True),
        ({"name": "<img src=x>", "display": {"opacity": 7}}, "`display.opacity` must be a number from 0 to 1", True),
    ],
)
def test_a_bad_layer_is_named_and_the_others_open(model, project, changes, cause, opens):
    em, nuc, *_ = json.loads(FIXTURE.read_text(encoding="utf-8"))["layers"]
    opened = open_workspace(model(), write(project / "w.regions.json", layers=[em | changes, nuc]))
    assert cause in opened.notices[0]
    assert len(opened.layers) == 1 + opens
    assert not any("<" in layer.name for layer in opened.layers)


def _places_in(value, place=()):
    yield place
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from _places_in(item, (*place, key))


ODD = [
    None,
    True,
    -1,
    0,
    0.5,
    1e300,
    2**70,
    float("nan"),
    "",
    "..",
    "~\0",
    "\ud800",
    "<b>{0}",
    [],
    {},
    [[1]],
    [1, 2, 3],
]


@settings(max_examples=int(os.environ.get("FUZZ", 40)), phases=[Phase.generate])
@given(st.sampled_from(list(_places_in(json.loads(FIXTURE.read_bytes())))[1:]), st.sampled_from(ODD))
def test_whatever_a_field_holds_it_opens_or_is_refused_in_our_words(qapp, cell, tmp_path, place, value):
    document = json.loads(FIXTURE.read_text(encoding="utf-8").replace("./data/cell.zarr", cell.as_posix()))
    functools.reduce(operator.getitem, place[:-1], document)[place[-1]] = value
    (path := tmp_path / "w.regions.json").write_text(json.dumps(document))
    viewer = ViewerModel()
    try:
        opened = open_workspace(viewer, path)
    except MetadataError:
        assert not viewer.layers
    else:
        named = sum("did not open" in notice for notice in opened.notices)
        assert len(opened.layers) + named == len(document["layers"])
        assert save_workspace(viewer, path).path == path
    viewer.layers.clear()


def test_the_example_in_the_manual_opens(model, cell, tmp_path):
    text = (Path(__file__).parents[1] / "docs/workspaces.md").read_text(encoding="utf-8")
    (tmp_path / "w.regions.json").write_text(text.split("```json")[1].split("```")[0], encoding="utf-8-sig")
    shutil.copytree(cell / stores.EM, tmp_path / "cell.zarr/em")
    opened = open_workspace(model(), tmp_path / "w.regions.json")
    assert (len(opened.layers), opened.notices) == (2, ())


def test_the_dock_asks_for_the_endpoint_that_a_workspace_does_not_hold(
    qtbot, viewer, model, cell, serve, tmp_path, monkeypatch
):
    server, first = serve(cell.parents[1], listing="s3"), model()
    options = {"endpoint_url": server.url, "anonymous": True}
    show(first, omr.open_pyramid(f"s3://jrc_hela-2/{cell.name}/{stores.EM}", storage_options=options))
    saved = save_workspace(first, tmp_path / "w.regions.json")
    assert "an endpoint" in saved.notices[0]
    assert "127.0.0.1" not in saved.path.read_text()
    (tmp_path / "empty").mkdir()
    monkeypatch.setenv("AWS_ENDPOINT_URL", serve(tmp_path / "empty", listing="s3").url)
    picker = dock(viewer, "Container")
    picker.address.box.setEditText(str(saved.path))
    assert press(qtbot, viewer, picker.address.open_button) == []
    assert picker.address.access.isVisible()
    picker.address.access_fields["endpoint_url"].setText(server.url)
    assert len(press(qtbot, viewer, picker.address.open_button)) == 1


def test_it_loads_no_more_than_fits(model, project, monkeypatch):
    monkeypatch.setattr("napari_ome_regions.catalog.replay.memory_budget", lambda: 11 * 25 * 26 + 100)
    opened = open_workspace(model(), shutil.copy(FIXTURE, project))
    assert [layer.name for layer in opened.layers] == ["EM", "nuc", "EM (s1)"]
    assert "of memory" in opened.notices[0]


def test_the_container_dock_opens_one_and_lists_its_container(qtbot, viewer, project, monkeypatch):
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (shutil.copy(FIXTURE, project), ""))
    picker = dock(viewer, "Container")
    assert len(press(qtbot, viewer, picker.workspaces.open_button)) == 5
    assert stores.NUCLEUS in picker.tree.rows
    picker.address.box.setEditText(f'"{write(project / "new.regions.json", version=2)}"')
    press(qtbot, viewer, picker.address.open_button)
    assert "has version 2" in picker.status.text()


def test_view_opens_one(python, project, tmp_path):
    from PIL import Image

    shutil.rmtree(project / "data/cell.zarr" / stores.NUCLEUS)
    code = "import sys; from napari_ome_regions.cli.main import main; sys.exit(main(sys.argv[1:]))"
    arguments = "view", shutil.copy(FIXTURE, project), "--screenshot", tmp_path / "a.png"
    result = python(code, *arguments, XDG_STATE_HOME=str(tmp_path / "state"))
    assert (result.returncode, "nuc did not open" in result.stderr) == (0, True), result.stderr
    # The ball is white at this contrast, and has a radius of 100 pixels at this zoom.
    white = (np.asarray(Image.open(tmp_path / "a.png"))[..., :3] == 255).all(axis=-1)
    assert white.sum() == pytest.approx(np.pi * 100**2, rel=0.1)
    assert not (tmp_path / "state/napari-ome-regions/last-states").exists()


def test_the_last_state_is_kept_by_itself_and_an_empty_window_leaves_it(qtbot, viewer, another, cell):
    (em,) = open_in(qtbot, viewer, cell / stores.EM)
    qtbot.waitUntil(lambda: bool(last_states()), timeout=30_000)
    em.gamma, viewer.scene.camera.zoom = 0.5, 999
    viewer.layers.clear()  # as closing does, before the last change was due to be written
    services_of(viewer).last_state.flush()
    kept = {path: path.read_bytes() for path, _ in last_states()}

    new = another()
    picker = dock(new, "Container")
    settle(qtbot, new)
    new.add_points([[1, 1]])
    services_of(new).last_state.flush()
    new.layers.clear()
    assert {path: path.read_bytes() for path, _ in last_states()} == kept
    assert picker.workspaces.go_on_button.text().startswith("Go on from jrc_hela-2, ")
    (layer,) = press(qtbot, new, picker.workspaces.go_on_button)
    assert (layer.gamma, new.scene.camera.zoom) == (0.5, pytest.approx(999))
    assert not picker.workspaces.go_on_button.isVisible()
    services_of(new).last_state.flush()
    assert len(last_states()) == 1


def test_layers_that_were_not_asked_for_are_kept_only_once_something_changes(qtbot, viewer, cell):
    state = services_of(viewer).last_state
    state.ignores_next_opening = True
    open_in(qtbot, viewer, cell / stores.EM)
    state.flush()
    assert last_states() == []
    viewer.layers[0].gamma = 0.5
    state.flush()
    assert len(last_states()) == 1


def test_a_few_earlier_windows_are_kept(qtbot, viewer, cell):
    state = services_of(viewer).last_state
    state.path.parent.mkdir()
    for n in range(KEPT + 2):
        write(state.path.with_name(f"{n}.regions.json"))
    open_in(qtbot, viewer, cell / stores.EM)
    viewer.scene.camera.zoom = 99
    state.flush()
    assert (len(last_states()), last_states()[0][0]) == (KEPT, state.path)
    picker = dock(viewer, "Container")
    settle(qtbot, viewer)
    assert len(picker.workspaces.earlier_button.menu().actions()) == KEPT - 1
