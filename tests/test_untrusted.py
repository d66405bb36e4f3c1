"""Stores and links are not trusted: they give a pyramid or our own error, within stated limits."""

import contextlib
import copy
import gzip
import json
import os
import pickle
import sys
import tempfile
import zipfile
from pathlib import Path
from urllib.parse import quote

import linked
import numcodecs
import numpy as np
import pytest
import stores
import written
import zarr
from hypothesis import example, given, settings
from hypothesis import strategies as st
from test_metadata import CLEAN, SHEAR, cosem, version_6, write

import napari_ome_regions as omr
from napari_ome_regions.catalog.sources import address_of
from napari_ome_regions.formats import links
from napari_ome_regions.formats.arrays import parse_array
from napari_ome_regions.formats.fields import Fields
from napari_ome_regions.formats.neuroglancer import sources as neuroglancer_sources
from napari_ome_regions.formats.neuroglancer.state import parse_inline_state, parse_state
from napari_ome_regions.formats.neuroglancer.writing import NEUROGLANCER
from napari_ome_regions.storage.stores.listing import parse_bucket_page, parse_index_page

fuzz = settings(max_examples=int(os.environ["FUZZ"]), derandomize=False) if "FUZZ" in os.environ else settings()
"""FUZZ=100000 turns the seeded runs into long random ones."""


@pytest.mark.parametrize("path", ["../secret", "s0/../../secret", "..\\secret", "C:/secret"])
def test_a_dataset_path_cannot_leave_its_container(tmp_path, path):
    stores.write_json(tmp_path / "secret/.zarray", stores.array_document((4, 4, 4)))
    attributes = copy.deepcopy(CLEAN)
    attributes["multiscales"][0]["datasets"][0]["path"] = path
    with pytest.raises(omr.MetadataError, match="leaves the container"):
        omr.open_pyramid(write(tmp_path / "a.zarr", attributes))
    with pytest.raises(omr.SourceError, match="leaves the container"):
        omr.open_container(tmp_path / "a.zarr").open(path)


def test_a_link_cannot_read_local_files(cell, tmp_path):
    stores.write_json(tmp_path / "state.json", {"layers": []})
    for state in (tmp_path / "state.json", (tmp_path / "state.json").as_uri()):
        with pytest.raises(omr.SourceError, match="local file"):
            omr.prepare(f"{NEUROGLANCER}#!{state}")
    for source in (f"zarr://{cell.as_uri()}", f"zarr://{cell}", f"{cell}|zarr2:", f"{cell}|zarr2:x://.."):
        with pytest.raises(omr.SourceError, match="local file"):
            omr.prepare(f"{NEUROGLANCER}#!" + json.dumps({"layers": [{"name": "a", "source": source}]}))


def test_a_labels_name_cannot_steer_an_export(cell, tmp_path):
    from dataclasses import replace

    labels = omr.open_pyramid(cell / stores.NUCLEUS)
    names = ["../../evil", "/evil", "zarr.json", "..", "CON", "Evil"]
    omr.save(
        omr.plan_crop(omr.open_pyramid(cell), None, 2, [replace(labels, name=n) for n in names]),
        tmp_path / "a/out.zarr",
    )
    assert [path.name for path in tmp_path.iterdir()] + [path.name for path in (tmp_path / "a").iterdir()] == [
        "a",
        "out.zarr",
    ]
    assert len(omr.prepare(tmp_path / "a/out.zarr").pyramids) == 1 + len(names)


class Bomb:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("where", ["compressor", "filters", "v3", "shard"])
def test_pickle_is_refused(tmp_path, where):
    path = stores.write_image(
        tmp_path / "a.zarr",
        stores.noise((4, 4)),
        version="0.5" if where in ("v3", "shard") else "0.4",
        shards=32 if where == "shard" else None,
    )
    step = {"name": "numcodecs.pickle", "configuration": {}}
    changes = {
        "compressor": lambda d: d.update(compressor={"id": "pickle"}),
        "filters": lambda d: d.update(filters=[{"id": "pickle"}], dtype="|O"),
        "v3": lambda d: d["codecs"].append(step),
        "shard": lambda d: d["codecs"][0]["configuration"]["codecs"].append(step),
    }
    stores.edit_json(next((path / "s0").glob("*zarr*")), changes[where])
    for chunk in (path / "s0").rglob("0"):
        if chunk.is_file():
            chunk.write_bytes(pickle.dumps(Bomb(tmp_path / "ran")))
    with pytest.raises(omr.MetadataError, match=r"pickle.*refused"):
        np.asarray(omr.open_pyramid(path).levels[0].data)
    assert not (tmp_path / "ran").exists()


def test_names_stay_plain_in_the_terminal(tmp_path, cli):
    name = "red\x1b[31m\u202e\n"
    stores.write_json(tmp_path / "a.zarr/crop/.zattrs", stores.crop_attributes([name]))
    stores.write_outline(tmp_path / "a.zarr/crop/all")
    for command in (["info"], ["ls", "--json"]):
        _, out, err = cli(*command, tmp_path / "a.zarr/crop")
        assert "[31m" in out
        assert not {"\x1b", "\u202e"} & set(out + err)


CAPPED = """
import resource, sys, numpy, psutil, dask.array, numcodecs, napari_ome_regions as omr
def read(path):
    try:
        numpy.asarray(omr.open_pyramid(path).levels[0].data)
    except omr.OmeRegionsError as error:
        return error
read(sys.argv[1])  # starts the threads
cap = psutil.Process().memory_info().data + 400 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
for path in sys.argv[2:]:
    print(read(path))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory cap")
def test_each_limit_refuses_under_a_memory_cap(tmp_path, python):
    def array(name, chunk=None, **changes):
        stores.write_json(tmp_path / name / ".zarray", stores.array_document((64, 64, 64)) | changes)
        if chunk:
            (tmp_path / name / "0.0.0").write_bytes(chunk)
        return tmp_path / name

    zeros = np.zeros(2**30, np.uint8)
    (array("long") / ".zattrs").write_bytes(b" " * (2**26 + 1))
    (array("deep") / ".zattrs").write_bytes(b'{"a":' * 100_000)
    (array("nested") / ".zattrs").write_bytes(b'{"a":' * 100 + b"1" + b"}" * 100)
    os.truncate(array("file", b"x") / "0.0.0", 2**31)
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(".zattrs", b" " * 2**27)
    cases = {
        tmp_path / "long": "larger than 67.1 MB",
        tmp_path / "deep": "nested more than 64",
        tmp_path / "nested": "nested more than 64",
        tmp_path / "file": "larger than",
        tmp_path / "bomb.zip": "larger than 67.1 MB",
        array("chunk", chunks=[2048] * 3): "smaller chunks",
        array("axis", shape=[2**40, 8, 8]): "1 to 16777216 voxels",
        array("read", shape=[2**20] * 3): "coarser level",
        array("tiny", shape=[200] * 3, chunks=[1, 1, 1]): "over 2000000 chunks",
        array("gzip", gzip.compress(zeros, 1), compressor={"id": "gzip"}): "larger than",
        array("zstd", numcodecs.Zstd().encode(zeros), compressor={"id": "zstd"}): "larger than a chunk",
        array("blosc", numcodecs.Blosc("zstd").encode(zeros), compressor={"id": "blosc"}): "larger than a chunk",
    }
    result = python(CAPPED, array("fine", bytes(64**3)), *cases)
    lines = result.stdout.splitlines()
    assert len(lines) == len(cases), result.stderr
    for line, message in zip(lines, cases.values(), strict=True):
        assert message in line


WORDS = [
    "",
    "x",
    "z",
    "c^",
    "nm",
    "0.5",
    "s0",
    "..",
    "scale",
    "affine",
    "sequence",
    "mapAxis",
    "byDimension",
    "own",
    "|u1",
    "\ud800",
]
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-3, 70)
    | st.sampled_from([10**400, 1e308, 1e-320, 2**63, *WORDS])
    | st.floats(),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from([*WORDS, "name", "type", "path"]), inner, max_size=3)
    ),
    max_leaves=6,
)
DRESSED = {
    "omero": {"channels": [{"color": "FF0000", "window": {"start": 0, "end": 9}, "label": "a"}]},
    "image-label": {
        "colors": [{"label-value": 1, "rgba": [1, 2, 3, 4]}],
        "properties": [{"label-value": 1, "name": "a"}],
    },
    "mibBoundingBox": [0, 1, 0, 1, 0, 1],
    "napari_ome_regions": {"unknown": 3, "affine": np.eye(4).tolist()},
}
V2 = stores.array_document((10, 21, 30)) | {"compressor": {"id": "zstd"}, "filters": [{"id": "delta", "dtype": "|u1"}]}
V3 = json.loads(
    json.dumps(
        zarr.create_array({}, shape=(8, 8), chunks=(2, 2), shards=(4, 4), dtype="f4").metadata.to_dict(), default=float
    )
)
N5 = {"dimensions": [8, 8, 8], "blockSize": [4, 4, 4], "dataType": "uint8", "compression": {"type": "raw"}}
PLATE = {
    "rows": [{"name": "A"}],
    "columns": [{"name": "1"}],
    "wells": [{"path": "A/1", "rowIndex": 0, "columnIndex": 0}],
}
BY_AXIS = {"transformation": {"type": "scale", "scale": [2, 2, 2]}, "inputAxes": [0, 1, 2], "outputAxes": [2, 1, 0]}
EXACT = {"geometry": {"voxel_size": [4, 4, 4], "offset": [0, 0, 0], "scale": [1, 1, 1], "translation": [0, 0, 0]}}
SWAP = [[0, 0, -1, 9], [1, 0, 0, 0], [0, 1, 0, 0]]
STORES = [
    {".zattrs": CLEAN | DRESSED, "s0/.zarray": V2, "s0/.zattrs": {"voxel_size": [40, 8, 8], "units": ["nm"]}},
    {
        ".zattrs": CLEAN | {"mibMaterials": {"materialNames": ["a"], "materialColors": [[0], [0], [1]]}},
        "s0/.zarray": V2,
    },
    {".zattrs": version_6({"type": "affine", "affine": SHEAR}), "s0/.zarray": V2},
    {".zattrs": version_6({"type": "byDimension", "transformations": [BY_AXIS]}), "s0/.zarray": V2},
    {"zarr.json": V3 | {"attributes": {"dimension_units": ["4 nm", "4 nm"]}, "dimension_names": ["y", "x"]}},
    {"attributes.json": N5 | cosem([4, 4, 4], [0, 0, 0])},
    {
        "attributes.json": {"scales": [[1, 1, 1]], "axes": list("xyz")},
        "s0/attributes.json": N5 | {"pixelResolution": {"dimensions": [4, 4, 4], "unit": "nm"}, "offset": [1, 1, 1]},
    },
    {
        ".zarray": V2,
        ".zattrs": {
            "voxel_size": [4, 4, 4],
            "offset": [0, 0, 0],
            "axis_names": list("zyx"),
            "units": ["nm"] * 3,
            "napari_ome_regions": EXACT,
        },
    },
    {
        ".zattrs": stores.crop_attributes(["mito"]),
        "mito/.zattrs": CLEAN | stores.class_attributes("mito"),
        "mito/s0/.zarray": V2,
    },
    {
        ".zattrs": {"plate": PLATE},
        "A/1/.zattrs": {"well": {"images": [{"path": "0"}]}},
        "A/1/0/.zattrs": CLEAN,
        "A/1/0/s0/.zarray": V2,
    },
    {
        ".zattrs": CLEAN,
        "s0/.zarray": V2,
        "labels/.zattrs": {"labels": ["a"]},
        "labels/a/.zattrs": CLEAN,
        "labels/a/s0/.zarray": V2,
    },
    {
        "datasource-properties.json": written.webknossos_properties(
            mags=[
                {
                    "mag": [2, 2, 1],
                    "path": "./color/1",
                    "axisOrder": {"c": 0, "x": 2, "y": 3, "z": 4},
                    "channelIndex": 0,
                }
            ],
            additionalAxes=[{"name": "t", "bounds": [0, 2], "index": 1}],
            defaultViewConfiguration={"color": [1, 2, 3], "intensityRange": [0, 9]},
        ),
        "color/1/.zarray": stores.array_document((1, 2, 8, 8, 8)),
    },
    {
        "attributes.json": {"multiscales": written.multiscales("xyz", {"s0": (4, 4, 8), "s1": (8, 8, 8)}, type="mean")},
        "s0/attributes.json": N5,
        "s1/attributes.json": N5 | {"dimensions": [4, 4, 8]},
    },
    {
        ".zattrs": {"painteraData": {"type": "label"}},
        "data/.zattrs": {"multiScale": True, "resolution": [4, 4, 40], "offset": [0, 0, 0]},
        "data/s0/.zarray": V2,
        "data/s1/.zarray": stores.array_document((10, 11, 15)),
        "data/s1/.zattrs": {"downsamplingFactors": [2, 2, 1]},
    },
    {
        "datasource-properties.json": written.webknossos_properties(
            mags=[{"mag": [1, 1, 1]}],
            category="segmentation",
            coordinateTransformations=[
                {"type": "affine", "matrix": [*matrix, [0, 0, 0, 1]]} for matrix in (SHEAR, SWAP)
            ],
            attachments={"agglomerates": [{"name": "a"}]},
        ),
        "color/1/.zarray": stores.array_document((1, 8, 8, 8)),
    },
    {"attributes.json": N5 | {"pixelResolution": {"dimensions": [4, 4, 40], "unit": "nm"}, "affineTransform": SWAP}},
    {"attributes.json": {"pixelResolution": [4, 4, 40], "affineTransform": SHEAR}, "c0/s0/attributes.json": N5},
    {
        "attributes.json": {"painteraData": {"type": "label"}},
        "data/attributes.json": N5,
        "fragment-segment-assignment/attributes.json": N5 | {"dimensions": [5, 2], "blockSize": [5, 1]},
    },
    {"attributes.json": N5 | {"pixelWidth": 4, "pixelHeight": 4, "pixelUnit": "nm", "numSlices": 8, "xOrigin": 2}},
    {
        ".zarray": V2,
        ".zattrs": {"axistags": {"axes": [{"key": key, "resolution": 4} for key in "zyx"]}, "axis_units": {"x": "nm"}},
    },
    {".zarray": V2, ".zattrs": {"voxel_size": [4, 4], "types": ["space", "space", "channel"]}},
    {
        ".zattrs": {"multiscales": written.multiscales("yx", {"s0": (4, 4)}), "image-label": {}},
        "s0/zarr.json": V3 | {"dimension_names": ["y", "x"]},
    },
]


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


@st.composite
def mutated(draw, seeds):
    document = json.loads(json.dumps(draw(st.sampled_from(seeds))))
    for _ in range(draw(st.integers(1, 3))):
        if found := list(places(document)):
            holder, key = found[draw(st.integers(0, len(found) - 1))]
            if draw(st.integers(0, 3)):
                holder[key] = draw(values)
            else:
                del holder[key]
    return document


@pytest.mark.filterwarnings("ignore")
@settings(fuzz, max_examples=max(fuzz.max_examples, 600))
@example({".zattrs": CLEAN, "s0/.zarray": V2, "labels/.zattrs": {"labels": ["\ud800"]}})
@given(mutated(STORES))
def test_mutated_metadata_gives_a_pyramid_or_our_own_error(files):
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(omr.OmeRegionsError):
        for name, content in files.items():
            stores.write_json(Path(folder, "a.zarr", name), content)
        repr(omr.open_container(Path(folder, "a.zarr")).find())
        for pyramid in omr.prepare(Path(folder, "a.zarr")).pyramids:
            assert np.isfinite([pyramid.levels[0].scale, pyramid.levels[0].translation]).all()
            assert repr(pyramid)
            assert str(omr.plan_crop(pyramid, pyramid.region if pyramid.has_units else None))


PIECES = [
    "http://",
    "s3://",
    "file://",
    "zarr://",
    "az://",
    "gs://",
    "|zarr2:",
    "#!",
    "{",
    "%7B",
    "a@",
    "[",
    "]",
    ":",
    "/",
    "..",
    "?",
    "%00",
    "\\",
    '"',
    "'",
    "_",
    "s3+",
    "|zip:",
    "~",
]


@fuzz
@example("gs://..")
@example("http://[")
@example("file:///%00")
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=8).map("".join))
def test_any_text_is_an_address_or_our_own_error(text):
    with contextlib.suppress(omr.OmeRegionsError):  # parsing only: nothing is opened
        if (state := links.state_in(text)) is not None:
            parse_inline_state(state)
        address = address_of(text)
        assert ".." not in address.path.split("/")


STATE = {
    "dimensions": {"x": [4e-9, "m"], "y": [4, "nm"], "z": [4e-9, "m"]},
    "position": [1, 2, 3],
    "crossSectionScale": 2,
    "crossSectionOrientation": [0, 1, 0, 0],
    "displayDimensions": ["x", "z", "y"],
    "layout": {"type": "yz"},
    "layers": [
        {
            "name": "a",
            "source": [{"url": "zarr://s3://b/a.zarr", "transform": linked.site_transform([8, -4, 4], [0, 9, 0])}],
            "shader": "#uicontrol invlerp n(range=[1, 5])",
            "shaderControls": {"n": {"range": [2, 4]}},
            "localDimensions": {"c'": [1, ""]},
            "localPosition": [1],
        },
        {"type": "segmentation", "source": "n5://s3://b/a.n5/em", "transform": np.eye(4).tolist()},
    ],
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_neuroglancer_state_opens_or_is_our_own_error(tmp_path, serve, monkeypatch):
    stores.write_image(tmp_path / "b/a.zarr", stores.noise((2, 4, 4, 4)))
    linked.write_cosem(tmp_path / "b/a.n5/em", [8, 4, 4], [0, 0, 0])
    monkeypatch.setenv("AWS_ENDPOINT_URL", serve(tmp_path, listing="s3").url)

    @fuzz
    @example(STATE)
    @given(mutated([STATE]))
    def check(state):
        view = parse_state(state)
        assert np.isfinite([*view.position.values(), view.pixel_size or 1]).all()
        assert {layer.source for layer in view.layers} <= {"s3://b/a.zarr", "s3://b/a.n5/em"}
        with contextlib.suppress(omr.OmeRegionsError):
            opening = omr.prepare(f"{NEUROGLANCER}#!{quote(json.dumps(state))}")
            assert np.isfinite([*opening.view.position.values(), opening.view.pixel_size or 1]).all()
            assert len(set(opening.view.plane) & set("zyx")) == 2
            for pyramid in opening.pyramids:
                assert np.isfinite([pyramid.grid.scale, pyramid.grid.translation]).all()
                assert repr(pyramid)

    check()


@fuzz
@given(st.text("'\"\\_&,:{}[]a\n", min_size=1))
def test_any_name_survives_the_url_safe_form(name):
    state = {"layers": [{"name": name, "source": "zarr://s3://b/a"}]}
    for text in (linked.url_safe(state), json.dumps(state)):
        assert parse_inline_state(text).layers[0].name == name


@pytest.mark.filterwarnings("error::RuntimeWarning")
@fuzz
@given(mutated([[CLEAN | DRESSED, V2, V3, N5 | {"pixelResolution": {"dimensions": [4, 4, 4], "unit": "nm"}}]]))
def test_any_metadata_is_read_as_neuroglancer_does_or_refused(documents):
    for document in (item for item in documents if isinstance(item, dict)):
        for flavour in ("zarr2", "zarr3", "n5"):
            with contextlib.suppress(omr.MetadataError):
                neuroglancer_sources.check_array(document, flavour)
            with contextlib.suppress(omr.MetadataError):
                space = (
                    neuroglancer_sources.n5_space(document, {"s0": document}, 3)
                    if flavour == "n5"
                    else neuroglancer_sources.ome_space(document, flavour, 3)
                )
                assert np.isfinite([(level.scale, level.translation) for level in space.levels.values()]).all()


@fuzz
@given(
    st.sampled_from(["raw", "gzip", "bzip2", "xz", "zstd", "blosc"]),
    st.lists(st.integers(0, 5), max_size=6),
    st.binary(max_size=80),
)
def test_any_n5_block_is_a_block_or_refused(codec, numbers, body):
    layout = parse_array(N5 | {"compression": {"type": codec}}, "n5", Fields())
    header = b"".join(n.to_bytes(2 if i < 2 else 4, "big") for i, n in enumerate(numbers))
    for data in (header + body, bytes([0, 0, 0, 3, *[0, 0, 0, 4] * 3]) + body):
        with contextlib.suppress(ValueError):
            assert layout.decode(data, (1, 1, 1)).shape == (4, 4, 4)


MARKUP = [
    "<a href='",
    "'>",
    "../",
    "a/",
    "/p/",
    "//[",
    "%2F",
    "%2e%2e/",
    "<![",
    "<!DOCTYPE",
    "<?xml encoding='x'?>",
    "&#0;",
]
MARKUP += ["<ListBucketResult>", "</ListBucketResult>", "<Contents><Key>p/", "</Key></Contents>"]


@fuzz
@given(st.lists(st.sampled_from(MARKUP).map(str.encode) | st.binary(max_size=3), max_size=10).map(b"".join))
def test_any_listing_names_only_children(page):
    for listing in (parse_index_page(page, "http://127.0.0.1/p/"), *(parse_bucket_page(page, "p/") or ())[:1]):
        assert not [name for name in listing.folders + listing.files if "/" in name or name in ("", ".", "..")]
