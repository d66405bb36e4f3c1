"""Where a link's layers land. Expected places follow Neuroglancer's rules: a matrix acts on lengths, its last column
counts in output steps, and voxel 0 spans 0 to 1 in N5 and in bare arrays, but is centred on its translation in OME."""

import json

import numpy as np
import precomputed
import pytest
import stores
import zarr
from linked import (
    NANOMETRES,
    NUMBERED,
    SHAPE,
    VIEWER,
    catalogue_views,
    centre,
    link,
    site_link,
    site_transform,
    url_safe,
    write_cosem,
    write_n5_array,
    write_ome,
)

import napari_ome_regions as omr
from napari_ome_regions.catalog.links.layers import source_of
from napari_ome_regions.catalog.sources import address_of
from napari_ome_regions.formats.neuroglancer.state import parse_inline_state, parse_state
from napari_ome_regions.pyramids.recipe import Move
from napari_ome_regions.storage.stores.access import names_aws

VOXEL = np.array([1, 2, 3])


@pytest.fixture
def web(tmp_path, serve, monkeypatch):
    server = serve(tmp_path, listing="s3")
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    return server


def layer(url, transform=None, **keys):
    return {"type": "image", "name": "a", "source": {"url": url, "transform": transform} if transform else url, **keys}


@pytest.mark.parametrize("store_agrees", [True, False], ids=["repeated", "only in the link"])
def test_every_view_of_the_catalogue_lands_as_in_neuroglancer(samples, tmp_path, web, store_agrees):
    views = list(catalogue_views(samples))
    assert len(views) == 74
    for source in {source["url"]: source for _, sources in views for source in sources}.values():
        scale, translate = source["transform"]["scale"], source["transform"]["translate"]
        geometry = (scale, translate) if store_agrees else (np.abs(scale).tolist(), [0, 0, 0])
        assert source["url"].startswith("s3://")
        if source["format"] == "n5":
            write_cosem(tmp_path / source["url"].removeprefix("s3://"), *geometry)
        else:
            precomputed.write(tmp_path / source["url"].removeprefix("s3://"), NUMBERED, resolution=np.abs(scale)[::-1])
    for view, sources in views:
        url, readable = site_link(sources, view), {source["name"]: source for source in sources}
        if not readable:
            with pytest.raises(omr.SourceError, match="no layer that can be opened"):
                omr.prepare(url)
            continue
        opening = omr.prepare(url)
        assert sorted(pyramid.name for pyramid in opening.pyramids) == sorted(readable)
        assert opening.notices == ()
        assert opening.view.plane == ("y", "x")
        assert opening.view.pixel_size == pytest.approx((view["scale"] or 50) / 1000)
        offsets = []
        for pyramid in opening.pyramids:
            source = readable[pyramid.name]
            scale, translate = (np.array(source["transform"][key]) for key in ("scale", "translate"))
            assert 1000 * np.array(pyramid.levels[0].scale) == pytest.approx(scale)
            offsets.append(centre(pyramid, VOXEL) - (translate + (VOXEL + 0.5) * scale))
            if source["format"] == "n5" and (store_agrees or (scale.min() > 0 and not translate.any())):
                assert centre(pyramid, VOXEL) == pytest.approx(translate + VOXEL * scale)
                assert pyramid.grid == omr.open_pyramid(source["url"]).grid
            if source["sampleType"] == "scalar" and not pyramid.is_labels:
                limits = source["displaySettings"]["contrastLimits"]
                assert pyramid.channels[0].window == tuple(sorted([limits["start"], limits["end"]]))
            assert pyramid.is_labels or source["sampleType"] == "scalar"
        # Our coordinates differ from Neuroglancer's by half a voxel of a layer that stays, or not at all.
        kept = [at for at, p in zip(offsets, opening.pyramids, strict=True) if not p.recipe.last(Move)]
        moved = [at for at, p in zip(offsets, opening.pyramids, strict=True) if p.recipe.last(Move)]
        if view["position"]:
            moved.append([1000 * opening.view.position[axis] for axis in "zyx"] - np.array(view["position"][::-1]))
        assert any(np.allclose(moved or [at], at, atol=1e-6) for at in kept or [0])


def test_a_flipped_layer_and_the_position_keep_their_voxels_on_an_n5_image(tmp_path, web):
    for name in ("em", "pred"):
        write_cosem(tmp_path / "b/a.n5" / name, [5, 4, 4], [0, 0, 0])
    layers = [
        layer("n5://s3://b/a.n5/pred", site_transform([5, -4, 4], [0, 40, 0])),
        layer("n5://s3://b/a.n5/em", site_transform([5, 4, 4], [0, 0, 0])),
    ]
    url = link(layers, position=[14, 10, 7.5])
    opening = omr.prepare(url)
    flipped, image = opening.pyramids
    np.testing.assert_array_equal(flipped.levels[0].on(image.grid).data, NUMBERED[:, ::-1])
    assert [1000 * opening.view.position[axis] for axis in "zyx"] == pytest.approx(centre(image, VOXEL))
    assert image.grid == omr.open_pyramid("s3://b/a.n5/em").grid
    assert omr.open_pyramid(url).grid == flipped.grid
    assert flipped.recipe.last(Move) == Move((0.005, -0.004, 0.004), (0, 0.036, 0))
    assert flipped.levels[1].translation == pytest.approx((0.0025, 0.034, 0.002))


def sizes(names, values, unit="nm"):
    return {name: [value, unit] for name, value in zip(names, values, strict=True)}


# The stores have voxels of 10 × 8 × 4 nm. The OME one has its first centre at (100, 80, 40), so VOXEL is at
# (110, 96, 52); Neuroglancer puts that of the N5 one at (15, 20, 14), and that of the bare array at (1.5, 2.5, 3.5).
TRANSFORMS = {
    "the shift counts in output steps": (
        "zarr://{}/a.zarr",
        {"outputDimensions": sizes("zyx", [10, 8, 4]), "matrix": [[1, 0, 0, 1], [0, 1, 0, 2], [0, 0, 1, 3]]},
        (120, 112, 64),
    ),
    "output steps alone move nothing": (
        "zarr://{}/a.zarr",
        {"outputDimensions": sizes("zyx", [1, 2, 3])},
        (110, 96, 52),
    ),
    "an origin is added to the store's": (
        "zarr://{}/a.zarr",
        {"outputDimensions": sizes("zyx", [1] * 3), "matrix": [[1, 0, 0, 100], [0, 1, 0, 80], [0, 0, 1, 40]]},
        (210, 176, 92),
    ),
    "input sizes scale the origin too": (
        "zarr://{}/a.zarr",
        {"outputDimensions": NANOMETRES, "inputDimensions": sizes("xyz", [0.008, 0.008, 0.03], "um")},
        (330, 96, 104),
    ),
    "inputs are matched by name": ("zarr://{}/a.zarr", site_transform([10, -8, 4], [1, 2, 3]), (111, -94, 55)),
    "outputs swap axes": ("zarr://{}/a.zarr", {"outputDimensions": NANOMETRES}, (52, 96, 110)),
    "the matrix swaps axes": (
        "zarr://{}/a.zarr",
        {"outputDimensions": sizes("zyx", [1] * 3), "matrix": [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 5]]},
        (96, 110, 57),
    ),
    "a rotation": (
        "zarr://{}/a.zarr",
        {"outputDimensions": sizes("zyx", [1] * 3), "matrix": [[1, 0, 0, 0], [0, 0.6, -0.8, 7], [0, 0.8, 0.6, 0]]},
        (110, 0.6 * 96 - 0.8 * 52 + 7, 0.8 * 96 + 0.6 * 52),
    ),
    "an added dimension": (
        "zarr://{}/a.zarr",
        {
            "outputDimensions": sizes("zyx", [1] * 3) | {"t": [1, "s"]},
            "sourceRank": 3,
            "matrix": [[2, 0, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, 1, 0, 9], [0, 0, 0, 1, 0]],
        },
        (220, 96, 61),
    ),
    "N5 lists x first": (
        "n5://{}/a.n5/em",
        {"outputDimensions": NANOMETRES, "matrix": [[1, 0, 0, 30], [0, -1, 0, 0], [0, 0, 2, 0]]},
        (30, -20, 44),
    ),
    "an N5 level inherits its voxel size": (
        "n5://{}/a.n5/em/s0",
        {"outputDimensions": NANOMETRES, "matrix": [[1, 0, 0, 30], [0, 1, 0, 0], [0, 0, 1, 0]]},
        (15, 20, 44),
    ),
    "a level of OME is a bare array": (
        "zarr://{}/a.zarr/s0",
        {"outputDimensions": sizes("zyx", [1] * 3), "inputDimensions": sizes(["d0", "d1", "d2"], [2, 4, 6])},
        (3, 10, 21),
    ),
    "a bare array gets units": (
        "zarr://{}/bare.zarr",
        {"outputDimensions": sizes("zyx", [1] * 3), "inputDimensions": sizes(["d0", "d1", "d2"], [2, 4, 6])},
        (3, 10, 21),
    ),
}


def write_transformed(folder):
    write_ome(folder / "a.zarr")
    write_cosem(folder / "a.n5/em", [10, 8, 4], [500, 0, 0])
    zarr.create_array(folder / "bare.zarr", data=NUMBERED, zarr_format=2)


@pytest.mark.parametrize("case", TRANSFORMS)
def test_a_transform_is_applied(tmp_path, web, case):
    write_transformed(tmp_path)
    source, transform, expected = TRANSFORMS[case]
    url = link([layer(source.format(web.url), transform)])
    for pyramid in (omr.prepare(url).pyramids[0], omr.open_pyramid(url)):
        assert pyramid.has_units
        assert centre(pyramid, VOXEL) == pytest.approx(expected)


@pytest.mark.parametrize("flat", [False, True])
def test_the_older_transform_on_the_layer_is_applied(tmp_path, web, flat):
    write_transformed(tmp_path)
    matrix = np.array([[1, 0, 0, 30], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    entry = layer(f"n5://{web.url}/a.n5/em") | {"transform": (matrix.ravel() if flat else matrix).tolist()}
    assert centre(omr.open_pyramid(link([entry])), VOXEL) == pytest.approx((15, 20, 44))


def test_a_site_link_does_not_add_the_origin_of_ome_zarr_twice(tmp_path, web):
    stored = omr.open_pyramid(write_ome(tmp_path / "a.zarr"))
    transform = site_transform([10, 8, 4], [100, 80, 40])
    opening = omr.prepare(link([layer(f"zarr://{web.url}/a.zarr", transform)], position=[92, 176, 210]))
    assert opening.pyramids[0].grid == stored.grid
    assert opening.view.position == pytest.approx({"z": 0.110, "y": 0.096, "x": 0.052})
    assert opening.notices == ("Shown where their stores put them, which Neuroglancer does not: a.",)


def test_without_a_transform_the_store_decides_and_the_position_follows(tmp_path, web):
    write_cosem(tmp_path / "a.n5/em", [10, 8, 4], [500, 0, 0])
    opening = omr.prepare(link([layer(f"n5://{web.url}/a.n5/em")], position=[14, 20, 15]))
    assert centre(opening.pyramids[0], VOXEL) == pytest.approx((510, 16, 12))
    assert opening.view.position == pytest.approx({"z": 0.510, "y": 0.016, "x": 0.012})


def test_a_link_that_the_first_release_copied_keeps_its_position(tmp_path, web):
    write_cosem(tmp_path / "b/a.n5/em", [10, 8, 4], [500, 0, 0])
    opening = omr.prepare(
        VIEWER + '{"dimensions":{"x":[4e-09,"m"],"y":[8e-09,"m"],"z":[1e-08,"m"]},"position":[3.0,2.0,51.0],"layers":'
        '[{"type":"image","source":"n5://s3://b/a.n5/em","name":"em","visible":true}],"layout":"xy"}'
    )
    assert opening.view.position == pytest.approx({"z": 0.510, "y": 0.016, "x": 0.012})
    assert not opening.notices


@pytest.mark.parametrize(
    ("transform", "reason"),
    [
        ({"outputDimensions": sizes("zyx", [1] * 3), "matrix": [[1, 0, 0, 0]] * 3}, "flattens"),
        ({"outputDimensions": sizes("zyt", [1] * 3)}, "mixes its space axes"),
        ({"outputDimensions": NANOMETRES, "matrix": [[1, 0]]}, "not a matrix"),
        ({"matrix": np.eye(3, 4).tolist()}, "no output dimensions"),
    ],
)
def test_a_layer_that_cannot_be_placed_is_skipped_and_named(tmp_path, web, transform, reason):
    write_ome(tmp_path / "a.zarr")
    url = f"zarr://{web.url}/a.zarr"
    opening = omr.prepare(link([layer(url, transform, name="odd"), layer(url)]))
    assert [pyramid.name for pyramid in opening.pyramids] == ["a"]
    assert opening.notices[0].startswith("Skipped from the link: odd (")
    assert reason in opening.notices[0]


@pytest.mark.parametrize(
    "form",
    [
        "zarr://s3+{url}/b/a%20b.zarr",
        "s3+{url}/b/a%20b.zarr/|zarr2:",
        "s3+{url}/b/|zarr:a%20b.zarr/",
        "s3://b/a%20b.zarr/",
        "{url}/b/a%20b.zarr",
        "{url}/b/a%20b.zarr|",
        "zarr2://{url}/b/a%20b.zarr#dimension_separator=/",
        "zarr://middleauth+{url}/b/a%20b.zarr",
        "zarr://gs+ngauth+https://login.invalid/b/a%20b.zarr",
        "gs+xml://b/a%20b.zarr|auto:",
    ],
)
def test_each_way_to_name_a_source_opens(tmp_path, web, monkeypatch, form):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", web.url)
    write_ome(tmp_path / "b/a b.zarr")
    np.testing.assert_array_equal(
        omr.prepare(link([layer(form.format(url=web.url))])).pyramids[0].levels[0].data, NUMBERED
    )


def test_a_profile_does_not_capture_the_buckets_of_a_link():
    view = parse_state({"layers": [layer("zarr://s3://b/a")]})
    assert names_aws(source_of(view.layers[0], view, None))
    assert not names_aws(source_of(view.layers[0], view, {"profile": "chosen"}))


def test_an_s3_server_can_be_pasted_by_itself():
    assert str(address_of("s3+https://host.invalid/b/a.zarr|zarr3:")) == "https://host.invalid/b/a.zarr"


@pytest.mark.parametrize("url", ["graphene://gs://b/a", "precomputed://gs://b/a#type=mesh", "local://annotations"])
def test_other_drivers_are_skipped(url):
    assert parse_state({"layers": [layer(url)]}).skipped == ("a (not a zarr, N5 or precomputed volume)",)


@pytest.mark.parametrize("name", ["a_b&c,d", "it's", 'say "x"', "back\\", "\\'", "µ\n"])
def test_names_survive_both_forms(name):
    state = {"layers": [layer("zarr://s3://b/a_b", name=name)], "position": [1, 2]}
    for text in (url_safe(state), json.dumps(state), url_safe(state).replace("]_", "]&")):
        assert [(item.name, item.source) for item in parse_inline_state(text).layers] == [(name, "s3://b/a_b")]


HALF = 0.5**0.5


@pytest.mark.parametrize(
    ("state", "plane"),
    [
        ({"layout": "xz"}, "zx"),
        ({"layout": {"type": "yz-3d"}}, "yz"),
        ({"layout": "xy", "displayDimensions": ["y", "z", "x"]}, "zy"),
        ({"layout": "xy", "dimensions": sizes("zyx", [1] * 3)}, "yz"),
        ({"layout": "4panel", "dimensions": sizes("zyx", [1] * 3)}, "yx"),
        ({"layout": "xy", "crossSectionOrientation": [HALF, 0, 0, HALF]}, "zx"),
        ({"layout": "xz", "crossSectionOrientation": [0, 0, HALF, HALF]}, "zy"),
        ({"layout": "xy", "crossSectionOrientation": [0.5, 0.5, 0.5, 0.5]}, "zy"),
    ],
)
def test_the_viewing_plane(state, plane):
    view = parse_state({"dimensions": NANOMETRES, **state})
    assert (view.plane, view.is_oblique) == (tuple(plane), False)


def test_an_oblique_plane_is_named(tmp_path, web):
    write_ome(tmp_path / "a.zarr")
    opening = omr.prepare(link([layer(f"{web.url}/a.zarr")], crossSectionOrientation=[0.6, 0, 0, 0.8]))
    assert opening.view.plane == ("z", "x")
    assert "oblique" in opening.notices[0]


@pytest.mark.parametrize(
    ("keys", "window"),
    [
        ({"shaderControls": {"normalized": {"range": [9, 3]}}}, (3, 9)),
        ({"shader": "#uicontrol invlerp n(window=[0, 99], range=[1, 5])"}, (1, 5)),
        ({"shader": "#uicontrol invlerp n(range=[1, 5])", "shaderControls": {"n": {"range": [2, 4]}}}, (2, 4)),
    ],
)
def test_contrast_becomes_the_window(tmp_path, web, keys, window):
    write_n5_array(tmp_path / "a.n5", np.zeros(SHAPE, "u1"))
    assert omr.prepare(link([layer(f"n5://{web.url}/a.n5", **keys)])).pyramids[0].channels[0].window == window


def test_a_layer_for_each_channel_is_one_image(tmp_path, web):
    stores.write_image(tmp_path / "cells.zarr", stores.noise((3, *SHAPE)))
    layers = [
        layer(
            f"zarr://{web.url}/cells.zarr",
            localDimensions={"c'": [1, ""]},
            localPosition=[number],
            shaderControls={"normalized": {"range": [number, 50]}},
        )
        for number in (2, 0)
    ]
    (image,) = omr.prepare(link(layers)).pyramids
    assert [(item.window, item.active) for item in image.channels] == [((0, 50), True), (None, False), ((2, 50), True)]
