"""Copy link. `test_in_neuroglancer.py` opens the same links in Neuroglancer itself."""

import zipfile

import numpy as np
import pytest
import stores
import written
import zarr
from linked import NUMBERED, SHAPE, VIEWER, centre, link, state_of, write_cosem, write_n5_array, write_ome

import napari_ome_regions as omr
from napari_ome_regions.catalog.links.public import is_mixed_content, server_url
from napari_ome_regions.catalog.sharing import SharedLayer, link_to
from napari_ome_regions.catalog.sources import address_of
from napari_ome_regions.pyramids.recipe import Replaced
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.storage.stores.access import Access
from napari_ome_regions.storage.stores.connection import connect

VOXEL = np.array([1, 2, 3])
AT = {"z": 0.11, "y": 0.096, "x": 0.052}
TURN = ((1, 0, 0, 0), (0, 0.6, -0.8, 0), (0, 0.8, 0.6, 0), (0, 0, 0, 1))


def edit_multiscale(path, change):
    stores.edit_json(path / ".zattrs", lambda document: change(document["multiscales"][0]))


def write_sources(folder):
    """NUMBERED in each dialect, with voxels of 10 × 8 × 4 nm and its first centre at (100, 80, 40) where it says."""
    write_ome(folder / "ome.zarr")
    write_ome(folder / "sharded.zarr", version="0.5", shards=64)
    write_ome(folder / "flipped.zarr", (10, -8, 4))
    write_ome(folder / "a b#.zarr")
    write_ome(folder / "unitless.zarr", unit=None)
    write_ome(folder / "short-unit.zarr", unit="nm")
    write_ome(folder / "colourless.zarr", extra={"omero": {"channels": [{"label": "a"}]}})
    edit_multiscale(write_ome(folder / "old.zarr"), lambda multiscale: multiscale.update(version="0.3"))
    edit_multiscale(write_ome(folder / "gap.zarr"), lambda m: m["datasets"].append(m["datasets"][1] | {"path": "s2"}))
    for level in write_ome(folder / "nested.zarr").glob("s*"):
        stores.edit_json(level / ".zarray", lambda document: document.pop("dimension_separator"))
    with zipfile.ZipFile(folder / "packed.zip", "w") as archive:
        for path in (folder / "ome.zarr").rglob("*"):
            archive.write(path, path.relative_to(folder))
    write_cosem(folder / "a.n5/cosem", [10, 8, 4], [100, 80, 40])
    write_cosem(folder / "a.n5/flipped", [10, -8, 4], [100, 80, 40])
    write_cosem(folder / "a.n5/plain", [10, 8, 4], [100, 80, 40], for_viewers=False)
    apart = write_cosem(folder / "a.n5/apart", [10, 8, 4], [100, 80, 40]) / "s1/attributes.json"
    stores.edit_json(apart, lambda document: document["transform"].update(translate=[0, 0, 0]))
    write_n5_array(folder / "a.n5/offset", NUMBERED, resolution=[4, 8, 10], offset=[40, 80, 100], units=["nm"] * 3)
    funlib = {"voxel_size": [10, 8, 4], "offset": [95, 76, 38]}
    zarr.create_array(folder / "funlib.zarr", data=NUMBERED, zarr_format=2, attributes=funlib)
    zarr.create_array(folder / "bare.zarr", data=NUMBERED)
    zarr.create_array(write_ome(folder / "owner.zarr") / "labels/fitted", data=NUMBERED, zarr_format=2)
    stores.write_pyramid(
        folder / "channels.zarr", [(np.stack([NUMBERED * 0, NUMBERED]), (1, 10, 8, 4), (0, 100, 80, 40))], "czyx"
    )
    stores.write_pyramid(folder / "time.zarr", [(np.stack([NUMBERED] * 2), (5, 10, 8, 4), (20, 100, 80, 40))], "tzyx")


def same(pyramid):
    return pyramid


CASES = {
    # The path, what is done to the pyramid, the centre of VOXEL in nm, and what the link has to own up to.
    "OME": ("ome.zarr", same, (110, 96, 52), ""),
    "sharded": ("sharded.zarr", same, (110, 96, 52), ""),
    "odd name": ("a b#.zarr", same, (110, 96, 52), ""),
    "zip": ("packed.zip/ome.zarr", same, (110, 96, 52), ""),
    "undeclared folders": ("nested.zarr", same, (110, 96, 52), ""),
    "negative scale": ("flipped.zarr", same, (110, 64, 52), "does not accept the scale"),
    "NGFF 0.3": ("old.zarr", same, (110, 96, 52), 'does not read OME-NGFF "0.3"'),
    "short unit": ("short-unit.zarr", same, (110, 96, 52), 'does not know the unit "nm"'),
    "no colour": ("colourless.zarr", same, (110, 96, 52), "needs a colour"),
    "absent level": ("gap.zarr", same, (110, 96, 52), "needs every level"),
    "level by path": ("ome.zarr/s1", same, (125, 116, 66), ""),
    "level by number": ("ome.zarr", lambda p: p.crop(level=1), (125, 116, 66), ""),
    "COSEM": ("a.n5/cosem", same, (110, 96, 52), ""),
    "COSEM level": ("a.n5/cosem/s1", same, (125, 116, 66), ""),
    "COSEM flipped": ("a.n5/flipped", same, (110, 64, 52), ""),
    "only `transform`": ("a.n5/plain", same, (110, 96, 52), "cannot tell the number of axes"),
    "levels apart": ("a.n5/apart", same, (110, 96, 52), "would misplace the level s1"),
    "N5 offset": ("a.n5/offset", same, (110, 96, 52), ""),
    "funlib": ("funlib.zarr", same, (110, 96, 52), ""),
    "fitted labels": ("owner.zarr/labels/fitted", same, (110, 96, 52), ""),
    "given voxel size": ("bare.zarr", lambda p: p.with_voxel_size([0.01, 0.008, 0.004]), (10, 16, 12), ""),
    "given unit": ("unitless.zarr", lambda p: p.with_voxel_size([0.01, 0.008, 0.004]), (110, 96, 52), ""),
    "twice the origin": ("ome.zarr", lambda p: p.moved((0.01, 0.008, 0.004), (0.2, 0.16, 0.08)), (210, 176, 92), ""),
    "to the edge": ("a.n5/cosem", lambda p: p.moved((0.01, 0.008, 0.004), (0.005, 0.004, 0.002)), (15, 20, 14), ""),
    "half a voxel": ("a.n5/cosem", lambda p: p.moved((0.01, 0.008, 0.004), (0.105, 0.084, 0.042)), (115, 100, 54), ""),
    "moved 0.3": ("old.zarr", lambda p: p.moved((0.02, 0.008, 0.004), (0, 0, 0)), (20, 16, 12), "OME-NGFF"),
    "rotated": ("ome.zarr", lambda p: p.moved(p.grid.scale, p.grid.translation, TURN), (110, 16, 108), ""),
    "rotated N5": ("a.n5/cosem", lambda p: p.moved(p.grid.scale, p.grid.translation, TURN), (110, 16, 108), ""),
    "time": ("time.zarr", same, (110, 96, 52), "without its position along t"),
    "channel": ("channels.zarr", lambda p: p.channel(1), (110, 96, 52), ""),
}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    write_sources(folder := tmp_path_factory.mktemp("sources"))
    return folder


def share(*pyramids, **options):
    return link_to([SharedLayer(pyramid, "a") for pyramid in pyramids], AT, 0.002, **options)


@pytest.mark.parametrize("case", CASES)
def test_a_copied_link_restores_the_same_place(sources, serve, case):
    path, change, expected, loss = CASES[case]
    pyramid = change(omr.open_pyramid(f"{serve(sources).url}/{path}"))
    url, left_out = share(pyramid)
    assert len(left_out) == (1 if loss else 0)
    assert loss in "".join(left_out)
    opening = omr.prepare(url)
    assert centre(opening.pyramids[0], VOXEL) == pytest.approx(expected)
    assert (opening.view.position, opening.view.pixel_size, opening.notices) == (pytest.approx(AT), 0.002, ())
    if case != "level by number":
        assert [level.shape[-3:] for level in opening.pyramids[0].levels] == [
            level.shape[-3:] for level in pyramid.levels
        ]

    # What Neuroglancer gives back has only the layers that it was given.
    state = state_of(url)
    del state["napari_ome_regions"]
    if case not in ("to the edge", "half a voxel"):  # these two cannot be told from what OpenOrganelle writes
        assert centre(omr.open_pyramid(link(state["layers"])), VOXEL) == pytest.approx(expected)


def test_n5_and_funlib_get_the_offset_of_their_edge(sources, serve):
    server = serve(sources)
    url, _ = share(*(omr.open_pyramid(f"{server.url}/{path}") for path in ("ome.zarr", "a.n5/cosem", "funlib.zarr")))
    ome, n5, funlib = (layer["source"] for layer in state_of(url)["layers"])
    steps = {"z": [1e-8, "m"], "y": [8e-9, "m"], "x": [4e-9, "m"]}
    matrix = [[1, 0, 0, 9.5], [0, 1, 0, 9.5], [0, 0, 1, 9.5]]
    assert ome == f"zarr2://{server.url}/ome.zarr"
    assert n5["transform"] == {"outputDimensions": steps, "matrix": matrix}
    assert list(n5["transform"]["outputDimensions"]) == ["x", "y", "z"]
    inputs = dict(zip(["d0", "d1", "d2"], steps.values(), strict=True))
    assert funlib["transform"] == {"outputDimensions": steps, "inputDimensions": inputs, "matrix": matrix}
    assert not [request for request in server.chunks if request.sent]


def test_a_webknossos_layer_is_not_shifted_by_its_box_and_multisets_are_left_out(tmp_path, serve):
    written.webknossos(tmp_path / "wk", (101, 8, 3))
    content = written.multiset_bytes([{1: 1}])
    written.multiset_array(tmp_path / "a.n5", (1, 1, 1), content, resolution=[4] * 3, units=["nm"] * 3)
    server = serve(tmp_path)
    image, labels = (omr.open_pyramid(f"{server.url}/{path}") for path in ("wk/color", "a.n5"))
    url, left_out = share(image, labels)
    assert [layer["source"] for layer in state_of(url)["layers"]] == [f"zarr3://{server.url}/wk/color"]
    assert "label multisets" in "".join(left_out)
    assert omr.prepare(url).pyramids[0].grid == image.grid


def test_the_position_has_a_time_in_neuroglancers_unit(sources, serve):
    state = state_of(share(omr.open_pyramid(f"{serve(sources).url}/time.zarr"))[0])
    assert (state["dimensions"]["t"], state["position"]) == ([5, "s"], [13, 12, 11, 4])


def test_a_stored_link_opens(sources, serve):
    stored = (
        '{"dimensions":{"x":[4e-09,"m"],"y":[8e-09,"m"],"z":[1e-08,"m"]},"position":[13.0,12.0,11.0],"layers":[],'
        '"napari_ome_regions":{"version":1,"layers":[{"type":"image","source":"zarr2://HOST/old.zarr","name":"a"}]}}'
    )
    opening = omr.prepare(VIEWER + stored.replace("HOST", serve(sources).url))
    assert (len(opening.pyramids[0].levels), opening.view.position) == (2, pytest.approx(AT))


def test_a_zip_and_a_bucket_are_named_as_neuroglancer_needs(sources, serve):
    server = serve(sources.parent, listing="s3")
    options = {"storage_options": {"endpoint_url": server.url, "anon": True}}
    pyramids = [omr.open_pyramid(f"s3://{sources.name}/{p}", **options) for p in ("a b#.zarr", "packed.zip/ome.zarr")]
    url, _ = share(*pyramids)
    assert [layer["source"] for layer in state_of(url)["layers"]] == [
        f"zarr2://s3+{server.url}/{sources.name}/a%20b%23.zarr",
        f"s3+{server.url}/{sources.name}/packed.zip|zip:ome.zarr/|zarr2:",
    ]
    for pyramid in omr.prepare(url).pyramids:
        np.testing.assert_array_equal(pyramid.levels[0].data, NUMBERED)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda p: p.crop(omr.Region(x=(0.05, 0.07))), "it is local or cut"),
        (lambda p: p.with_data(NUMBERED), "its voxels are not those on the server"),
        (lambda p: p.after(Replaced("a layer")), "its voxels are not those on the server"),
        (lambda p: p.levels[0].data.__setitem__(0, 0) or p, "its voxels are not those on the server"),
    ],
)
def test_other_voxels_than_the_servers_are_left_out(sources, serve, change, reason):
    source = f"{serve(sources).url}/ome.zarr"
    url, left_out = share(omr.open_pyramid(source), change(omr.open_pyramid(source)))
    assert (len(omr.prepare(url).pyramids), left_out) == (1, [f"a is left out, as {reason}."])
    with pytest.raises(omr.SourceError, match=reason):
        share(change(omr.open_pyramid(source)))


def test_a_source_that_needs_its_token_is_left_out(sources, serve):
    private = serve(sources, fault=lambda request: None if "sig=secret" in request.query else 403)
    pyramids = [omr.open_pyramid(f"{server.url}/ome.zarr?sig=secret") for server in (private, serve(sources))]
    url, left_out = share(*pyramids)
    assert left_out == ["a is left out, as it needs a token or a key, and a link holds none."]
    assert "secret" not in url
    assert len(state_of(url)["layers"]) == 1


def test_a_private_bucket_is_left_out(sources, serve):
    server = serve(sources.parent, fault=lambda request: None if "Authorization" in request.headers else 403)
    options = {"endpoint_url": server.url, "key": "dummy", "secret": "dummy"}
    with pytest.raises(omr.SourceError, match="needs a token or a key"):
        share(omr.open_pyramid(f"s3://{sources.name}/ome.zarr", storage_options=options))


def write_refused(folder):
    """Stores that we read and Neuroglancer does not, each with a part of the reason."""
    from numcodecs import BZ2, Delta

    stores.write_image(folder / "double.zarr", np.ones(SHAPE))
    stores.write_image(folder / "signed.zarr", np.ones(SHAPE, "i8"), version="0.5")
    stores.write_image(folder / "bzip.zarr", NUMBERED, compressors=BZ2())
    stores.write_image(folder / "delta.zarr", NUMBERED, filters=[Delta("<u2")])
    stores.write_image(folder / "plate.zarr/A/1/0", NUMBERED)
    stores.write_group(folder / "plate.zarr/A/1", {"well": {"images": [{"path": "0"}]}})
    wells = [{"path": "A/1", "rowIndex": 0, "columnIndex": 0}]
    stores.write_group(
        folder / "plate.zarr", {"plate": {"rows": [{"name": "A"}], "columns": [{"name": "1"}], "wells": wells}}
    )
    return {"double": '"<f8"', "signed": '"int64"', "bzip": "bz2", "delta": '"delta"', "plate": "side by side"}


def test_what_neuroglancer_cannot_read_is_named_and_opens_only_here(tmp_path, serve):
    server = serve(tmp_path)
    image = omr.open_pyramid(f"{server.url}/{write_ome(tmp_path / 'a.zarr').name}")
    for name, reason in write_refused(tmp_path).items():
        refused = omr.open_pyramid(f"{server.url}/{name}.zarr")
        url, (sentence,) = share(image, refused)
        assert sentence.startswith("a is left out in Neuroglancer")
        assert reason in sentence
        assert len(state_of(url)["layers"]) == 1
        assert [pyramid.source for pyramid in omr.prepare(url).pyramids] == [image.source, refused.source]


def test_pixels_are_shared_as_pixels_but_not_beside_lengths(sources, serve):
    server = serve(sources)
    bare, image = (omr.open_pyramid(f"{server.url}/{path}") for path in ("bare.zarr", "ome.zarr"))
    url, left_out = link_to([SharedLayer(bare, "a")], {"z": 1, "y": 2, "x": 3}, 0.5)
    opening = omr.prepare(url)
    assert (state_of(url)["dimensions"]["x"], left_out) == ([1, ""], [])
    assert (opening.pyramids[0].grid, opening.view.position) == (bare.grid, {"z": 1, "y": 2, "x": 3})
    assert share(bare, image)[1] == ["a is left out, as it has no voxel size and other layers do."]


@pytest.mark.parametrize("plane", ["yx", "xy", "zx", "xz", "zy", "yz"])
def test_contrast_plane_and_channels_come_back(sources, serve, plane):
    image = omr.open_pyramid(f"{serve(sources).url}/channels.zarr")
    layers = [
        SharedLayer(image.channel(0), "a", False, (-3.0, 7.4)),
        SharedLayer(image.channel(1), "b", True, (5, 1e6)),
    ]
    opening = omr.prepare(link_to(layers, AT, 0.002, tuple(plane))[0])
    assert opening.view.plane == tuple(plane)
    assert [(item.window, item.active) for item in opening.pyramids[0].channels] == [
        ((0, 7), False),
        ((5, 65535), True),
    ]
    assert (len(opening.pyramids), opening.hidden) == (1, ())


@pytest.mark.parametrize(
    ("source", "options", "expected", "is_blocked"),
    [
        ("s3://b/a.zarr", {}, "s3://b/", False),
        ("https://b.s3.eu-west-1.amazonaws.com/a.zip", {}, "s3://b/", False),
        ("https://b.s3.us-gov-west-1.amazonaws.com/a", {}, "s3+https://b.s3.us-gov-west-1.amazonaws.com/", False),
        ("s3://b/a.zarr", {"endpoint_url": "http://me:pw@host.invalid/"}, "s3+http://host.invalid/b/", True),
        ("gs://b/a.zarr", {}, "gs://", False),
        ("http://localhost:1/a.zarr", {}, "http://localhost:1/", False),
    ],
)
def test_how_servers_are_named(monkeypatch, source, options, expected, is_blocked):
    monkeypatch.delenv("AWS_ENDPOINT_URL")  # names only: nothing is read
    url = server_url(connect(address_of(source), Access(anonymous=True, **options)))
    assert (url, is_mixed_content(url)) == (expected, is_blocked)


def test_it_can_be_cancelled(sources, serve):
    pyramid, cancel = omr.open_pyramid(f"{serve(sources).url}/ome.zarr"), Cancel()
    cancel.cancel()
    with pytest.raises(omr.CancelledError):
        share(pyramid, cancel=cancel)
