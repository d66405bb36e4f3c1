"""Geometry and meaning from each dialect, and from files with ordinary flaws."""

import copy
import json
from urllib.parse import parse_qs

import ngff_zarr
import numpy as np
import pytest
import stores
import zarr

import napari_ome_regions as omr
from napari_ome_regions.storage.address import parse_address

SHAPES = {"s0": (10, 21, 30), "s1": (5, 11, 15)}
CLEAN = {
    "multiscales": [
        {
            "version": "0.4",
            "axes": stores.axes_of("zyx"),
            "datasets": [
                stores.dataset("s0", (40, 8, 8), (0, 80, 160)),
                stores.dataset("s1", (80, 16, 16), (20, 84, 164)),
            ],
        }
    ]
}
GEOMETRY = [((0.04, 0.008, 0.008), (0, 0.08, 0.16)), ((0.08, 0.016, 0.016), (0.02, 0.084, 0.164))]


def write(path, attributes, shapes=None, dtype="|u1"):
    stores.write_json(path / ".zgroup", {"zarr_format": 2})
    stores.write_json(path / ".zattrs", attributes)
    for name, shape in (shapes or SHAPES).items():
        stores.write_json(path / name / ".zarray", stores.array_document(shape, dtype))
    return path


def geometry(pyramid):
    return [(level.scale, level.translation) for level in pyramid.levels]


def codes(pyramid):
    return [finding.code for finding in pyramid.findings]


def steps(multiscale):
    return [dataset["coordinateTransformations"] for dataset in multiscale["datasets"]]


def as_text(m):
    for step in sum(steps(m), []):  # noqa: RUF017
        step[step["type"]] = [str(number) for number in step[step["type"]]]


def z_in_micrometres(m):
    m["axes"][0]["unit"] = "Microns"
    for step in sum(steps(m), []):  # noqa: RUF017
        step[step["type"]][0] /= 1000


FLAWS = {
    "version": lambda m: m.pop("version"),
    "version ": lambda m: m.update(version="1.7"),
    "untyped-axes": lambda m: [axis.pop("type") for axis in m["axes"]],
    "key-spelling": lambda m: [
        d.update(Coordinate_Transformations=d.pop("coordinateTransformations")) for d in m["datasets"]
    ],
    "swapped-transforms": lambda m: [listed.reverse() for listed in steps(m)],
    "number-as-text": as_text,
    "short-vector": lambda m: steps(m)[0][1].update(translation=[80, 160]),
    "scales-from-shapes": lambda m: steps(m)[1].clear(),
    "scales-from-shapes ": lambda m: m["datasets"][0].pop("coordinateTransformations"),
    "level-order": lambda m: m["datasets"].reverse(),
    "repeated-level": lambda m: m["datasets"].append(m["datasets"][0]),
    "absent-level": lambda m: m["datasets"].append(stores.dataset("s2", (160, 32, 32), (0, 0, 0))),
    "": z_in_micrometres,
    " ": lambda m: [axis.update(name=axis["name"].upper(), unit="NM") for axis in m["axes"]],
    "  ": lambda m: m.update(coordinateTransformations=[]),
}


@pytest.mark.parametrize("code", FLAWS)
def test_an_ordinary_flaw_opens_like_the_clean_file(tmp_path, code):
    attributes = copy.deepcopy(CLEAN)
    FLAWS[code](attributes["multiscales"][0])
    pyramid = omr.open_pyramid(write(tmp_path / "a.zarr", attributes))
    np.testing.assert_allclose(geometry(pyramid), GEOMETRY, atol=1e-12)
    assert set(codes(pyramid)) == set(code.split())
    assert omr.open_container(tmp_path / "a.zarr").find()[0].region.x == pytest.approx((0.156, 0.396))


@pytest.mark.parametrize("name", ["A.ZARR", "no extension", "é #1 100%.zarr"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_odd_names_byte_order_marks_and_a_misplaced_ome_key(tmp_path, serve, name, encoding):
    path = write(tmp_path / name, {})
    (path / ".zattrs").write_text(json.dumps({"ome": CLEAN}), encoding=encoding)
    url = omr.open_container(serve(tmp_path).url).open(name).source
    for source in (path, path.as_uri(), str(path).replace("/", "\\"), url):
        assert (geometry(pyramid := omr.open_pyramid(source)), codes(pyramid)) == (GEOMETRY, ["ome-key"])


@pytest.mark.parametrize(
    ("change", "field"),
    [
        (lambda m: m["axes"].pop(0), "axes"),
        (lambda m: m["axes"][0].update(name="y"), "axes"),
        (lambda m: steps(m)[0][0].update(scale=[1, 40, 8, 8]), "scale"),
        (lambda m: steps(m)[0][0].update(scale=[40, "8,0", 8]), "scale"),
        (lambda m: steps(m)[0][0].update(scale=[0, 8, 8]), "scale"),
        (lambda m: steps(m)[0][0].update(type="twist"), "coordinateTransformations"),
        (lambda m: m["datasets"].append(stores.dataset("s0", (1, 1, 1), (0, 0, 0))), "datasets"),
    ],
)
def test_what_is_ambiguous_names_the_file_and_the_field(tmp_path, change, field):
    attributes = copy.deepcopy(CLEAN)
    change(attributes["multiscales"][0])
    with pytest.raises(omr.MetadataError, match=rf"a\.zarr.\.zattrs: `{field}`"):
        omr.open_pyramid(write(tmp_path / "a.zarr", attributes))


def test_the_multiscales_own_transform_comes_after_the_levels(tmp_path):
    attributes = copy.deepcopy(CLEAN)
    attributes["multiscales"][0]["coordinateTransformations"] = stores.dataset("", (2, 1, 0.5), (5, 0, 20))[
        "coordinateTransformations"
    ]
    level = omr.open_pyramid(write(tmp_path / "a.zarr", attributes)).levels[1]
    assert (level.scale, level.translation) == ((0.16, 0.016, 0.008), (0.045, 0.084, 0.102))


def test_early_versions_imply_axes_and_scales(tmp_path):
    attributes = {"multiscales": [{"version": "0.1", "datasets": [{"path": "0"}, {"path": "1"}]}]}
    pyramid = omr.open_pyramid(
        write(tmp_path / "a.zarr", attributes, {"0": (1, 2, 3, 101, 99), "1": (1, 2, 3, 50, 50)})
    )
    assert (pyramid.grid.axes, pyramid.levels[1].scale, pyramid.has_units) == (tuple("tczyx"), (1, 1, 1, 2, 2), False)


def test_chunks_in_folders_that_the_metadata_does_not_mention(tmp_path, serve):
    data = stores.noise((64, 64, 64))
    data[:32, :32, :32] = 0
    stores.edit_json(
        stores.write_image(tmp_path / "a.zarr", data) / "s0/.zarray", lambda d: d.pop("dimension_separator")
    )
    for source in (tmp_path / "a.zarr", f"{serve(tmp_path).url}/a.zarr"):
        np.testing.assert_array_equal(omr.open_pyramid(source).levels[0].data, data)


def test_labels_in_the_same_pixels_as_their_image_stay_as_stated(tmp_path):
    stores.write_image(tmp_path / "a.zarr", stores.noise((8, 8, 8)), [1] * 3, unit=None)
    corner = stores.write_image(tmp_path / "a.zarr/labels/ids", stores.noise((4, 4, 4)), [1] * 3, unit=None)
    assert omr.open_pyramid(corner).levels[0].scale == (1, 1, 1)


def test_several_multiscales_in_one_group(tmp_path):
    second = {"name": "other", "axes": stores.axes_of("zyx"), "datasets": [stores.dataset("s1", (1, 1, 1), (0, 0, 0))]}
    container = omr.open_container(write(tmp_path / "a.zarr", {"multiscales": [*CLEAN["multiscales"], second]}))
    assert [(entry.path, entry.name) for entry in container.find()] == [("", "a"), ("multiscale[1]", "other")]
    assert omr.open_pyramid(container.open("multiscale[1]").source).levels[0].scale == (0.001,) * 3
    assert omr.prepare(tmp_path / "a.zarr").more


def version_6(step, extra=(), axes="zyx"):
    systems = [{"name": name, "axes": stores.axes_of(axes, "micrometer")} for name in ("world", "own")]
    level = {"type": "scale", "scale": [3, 2, 1], "input": {"path": "s0"}, "output": {"name": "own"}}
    outer = [{**step, "input": {"name": "own"}, "output": {"name": "world"}}, *extra] if step else []
    multiscale = {"coordinateSystems": systems, "datasets": [{"path": "s0", "coordinateTransformations": [level]}]}
    return {"ome": {"version": "0.6rc0", "multiscales": [{**multiscale, "coordinateTransformations": outer}]}}


def world_position(pyramid, index, level=0):
    grid = pyramid.levels[level].grid
    at = {axis: t + s * i for axis, t, s, i in zip(grid.axes, grid.translation, grid.scale, index, strict=True)}
    moved = np.array(pyramid.affine or np.eye(4)) @ [at.get("z", 0), at["y"], at["x"], 1]
    return moved[3 - len(grid.space) : 3]


SHEAR = [[1, 0.2, 0, 5], [0, 2, 0.5, -3], [0.1, 0, 1, 7]]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ({"type": "mapAxis", "mapAxis": [1, 2, 0]}, (10, 7, 12)),
        ({"type": "rotation", "rotation": [[1, 0, 0], [0, 0, -1], [0, 1, 0]]}, (12, -7, 10)),
        ({"type": "affine", "affine": SHEAR}, (19, 20.5, 15.2)),
        ({"type": "affine", "path": "matrix"}, (19, 20.5, 15.2)),
        (
            {
                "type": "sequence",
                "transformations": [
                    {"type": "translation", "translation": [1, 1, 1]},
                    {"type": "scale", "scale": [2, 2, 2]},
                ],
            },
            (26, 22, 16),
        ),
    ],
)
def test_version_6_transforms(tmp_path, step, expected):
    path = write(tmp_path / "a.zarr", version_6(step))
    zarr.create_array(path / "matrix", data=np.array(SHEAR), zarr_format=2)
    # Voxel (4, 5, 7) is at (12, 10, 7) in the image's own system.
    np.testing.assert_allclose(world_position(omr.open_pyramid(path), (4, 5, 7)), expected)


def test_a_region_on_a_rotated_image_takes_its_bounding_box(tmp_path):
    c = np.sqrt(0.5)
    image = omr.open_pyramid(
        write(tmp_path / "a.zarr", version_6({"type": "rotation", "rotation": [[1, 0, 0], [0, c, -c], [0, c, c]]}))
    )
    plan = omr.plan_crop(image, omr.Region(y=(3, 7), x=(20, 24)))
    # Turned back, the corners span y from 23c to 31c and x from 13c to 21c.
    assert plan.ranges == (range(10), range(8, 12), range(9, 16))
    assert "bounding box" in str(plan)


def test_a_non_linear_transform_is_named(tmp_path):
    pyramid = omr.open_pyramid(write(tmp_path / "a.zarr", version_6({"type": "displacements", "path": "field"})))
    assert pyramid.levels[0].scale == (3, 2, 1)
    assert "non-linear (displacements)" in pyramid.findings[0].message


def test_a_scene_places_its_images_and_their_labels(tmp_path):
    moves = [
        {
            "type": "translation",
            "translation": [0, 0, x],
            "input": {"path": name, "name": "own"},
            "output": {"name": "stage"},
        }
        for name, x in (("left", 0), ("right", 100))
    ]
    systems = [{"name": "stage", "axes": stores.axes_of("zyx", "micrometer")}]
    stores.write_json(
        tmp_path / "a.zarr/.zattrs",
        {"ome": {"scene": {"coordinateTransformations": moves, "coordinateSystems": systems}}},
    )
    for name in ("left", "right", "right/labels/cells"):
        write(tmp_path / "a.zarr" / name, version_6(None))
    assert [image.levels[0].translation for image in omr.prepare(tmp_path / "a.zarr").pyramids] == [
        (0, 0, 0),
        (0, 0, 100),
    ]
    assert omr.open_pyramid(tmp_path / "a.zarr/right/labels/cells").levels[0].translation == (0, 0, 100)


def test_spatialdata(tmp_path):
    def element(names, scale):
        axes = stores.axes_of(names, "unit")
        ends = {"input": {"name": names, "axes": axes}, "output": {"name": "global", "axes": axes}}
        other = {"type": "scale", "scale": [9] * len(names), **ends, "output": {"name": "other", "axes": axes}}
        level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1] * len(names)}]}
        outer = [other, {"type": "scale", "scale": scale, **ends}]
        return {
            "multiscales": [{"version": "0.4", "axes": axes, "datasets": [level], "coordinateTransformations": outer}]
        }

    stores.write_json(tmp_path / "s.zarr/.zattrs", {"spatialdata_attrs": {"version": "0.1"}})
    write(tmp_path / "s.zarr/images/stain", element("cyx", [1, 2, 2]), {"0": (3, 20, 20)})
    write(tmp_path / "s.zarr/labels/cells", element("yx", [4, 4]), {"0": (10, 10)})
    write(tmp_path / "s.zarr/tables/table", {"encoding-type": "anndata"}, {"X": (10, 10)})
    found = {e.path: (e.kind, e.outline.levels[0].scale) for e in omr.open_container(tmp_path / "s.zarr").find()}
    assert found == {"images/stain": ("image", (1, 2, 2)), "labels/cells": ("labels", (4, 4))}


def test_series_are_found_without_a_listing(tmp_path, serve):
    stores.write_json(tmp_path / "a.zarr/.zattrs", {"bioformats2raw.layout": 3})
    for n in range(5):
        write(tmp_path / f"a.zarr/{n}", CLEAN)
    url = f"{serve(tmp_path, listing=None).url}/a.zarr"
    assert [entry.path for entry in omr.open_container(url).find()] == list("01234")


def test_a_plate_of_384_wells_is_stitched_lazily(tmp_path, serve):
    stores.write_plate(tmp_path / "p.zarr")
    server = serve(tmp_path, listing=None)
    (overview,) = omr.prepare(f"{server.url}/p.zarr").pyramids
    assert not server.chunks
    assert overview.levels[0].shape == (2, 16 * 8, 24 * 6)
    expected = np.kron((np.arange(1, 385) % 384).reshape(16, 24), np.ones((4, 3)))
    np.testing.assert_array_equal(overview.levels[1].data[1, 3:, 1::2], expected[3:, 1::2])
    assert "absent-wells" in codes(overview)
    assert len(omr.open_container(tmp_path / "p.zarr").find()) == 1 + 383


def test_levels_without_multiscales(tmp_path, serve):
    write(tmp_path / "a.zarr", {})
    for source in (tmp_path / "a.zarr", f"{serve(tmp_path, listing=None).url}/a.zarr"):
        assert [level.scale for level in omr.open_pyramid(source, voxel_size=0.5).levels] == [(0.5,) * 3, (1,) * 3]
    assert omr.open_pyramid(tmp_path / "a.zarr/s1").levels[0].scale == (2, 2, 2)


def n5(path, group, arrays):
    stores.write_json(path / "attributes.json", group)
    for (name, shape), attributes in zip(SHAPES.items(), arrays, strict=True):
        document = {
            "dimensions": shape[::-1],
            "blockSize": [8] * 3,
            "dataType": "uint8",
            "compression": {"type": "raw"},
        }
        stores.write_json(path / name / "attributes.json", document | attributes)
    return omr.open_pyramid(path)


def cosem(scale, translate):
    return {"transform": {"axes": list("zyx"), "scale": scale, "translate": translate, "units": ["nm"] * 3}}


def test_n5_dialects(tmp_path):
    levels = [cosem([40, 8, 8], [0, 80, 160]), cosem([80, 16, 16], [20, 84, 164])]
    size = {"pixelResolution": {"dimensions": [8, 8, 40], "unit": "nm"}}
    listed = {"multiscales": [{"datasets": [{"path": f"s{n}", **level} for n, level in enumerate(levels)]}]}
    placed = {"resolution": [8, 8, 40], "offset": [160, 80, 0], "units": ["nm"] * 3}
    for number, (group, arrays) in enumerate(
        [({}, levels), (listed, [size, {}]), (placed, [{}, {"downsamplingFactors": [2, 2, 2]}])]
    ):
        np.testing.assert_allclose(geometry(n5(tmp_path / f"{number}.n5", group, arrays)), GEOMETRY)
    viewer = [((0.04, 0.008, 0.008), (0, 0, 0)), ((0.08, 0.016, 0.016), (0.02, 0.004, 0.004))]
    assert geometry(n5(tmp_path / "old.n5", size | {"scales": [[1, 1, 1], [2, 2, 2]]}, [{}, {}])) == viewer
    assert geometry(n5(tmp_path / "new.n5", {}, [size, size | {"downsamplingFactors": [2, 2, 2]}])) == viewer


def native(path, shape, **attributes):
    stores.write_json(path / ".zarray", stores.array_document(shape))
    stores.write_json(path / ".zattrs", attributes)
    return path


def test_between_native_arrays_the_offset_is_the_outer_edge(tmp_path):
    raw = native(
        tmp_path / "a.zarr/raw",
        (3, 10, 40, 40),
        voxel_size=[40, 4, 4],
        offset=[80, 0, 16],
        axis_names=["c^", "z", "y", "x"],
    )
    labels = native(tmp_path / "a.zarr/labels/ids", (10, 20, 20), resolution=[40, 8, 8], offset=[80, 0, 16])
    assert omr.open_pyramid(raw).grid.axes == tuple("czyx")
    for path in (raw, labels):
        np.testing.assert_allclose(
            list(omr.open_pyramid(path).region.spans.values()), [(0.08, 0.48), (0, 0.16), (0.016, 0.176)], atol=1e-12
        )


@pytest.mark.parametrize(
    ("voxel", "size", "offset", "first"),
    [
        ((40, 8, 8), [80, 16, 16], [20 + 80, 84, 164 + 32], (100, 84, 196)),
        ((5.24, 8, 8), [5, 8, 8], [15, 80, 160], (15.72, 80, 160)),
    ],
    ids=["level 1", "rounded"],
)
def test_native_labels_made_from_an_ome_image_land_on_its_voxels(tmp_path, voxel, size, offset, first):
    image = omr.open_pyramid(stores.write_outline(tmp_path / "a.zarr/raw", (10, 22, 30), voxel, (0, 80, 160), count=2))
    for place in ("a.zarr/labels/ids", "elsewhere.zarr/ids"):
        labels = omr.open_pyramid(native(tmp_path / place, (2, 4, 4), voxel_size=size, offset=offset), kind="labels")
        part = omr.plan_crop(image, labels=[labels], labels_on_image_grid=False).parts[1]
        assert part.levels[0].translation == pytest.approx(np.divide(first, 1000))
    assert omr.open_pyramid(tmp_path / "a.zarr/labels/ids").levels[0].translation == pytest.approx(
        np.divide(first, 1000)
    )


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"voxel_size": [5, 4, 4], "offset": [13, 2, 2]}, None),
        ({"voxel_size": [5.24, 4, 4], "offset": [10.48, 0, 0]}, None),
        ({"voxel_size": [8, 4, 4]}, r"`voxel_size` is \[8, 4, 4\].*\[5.24, 4.0, 4.0\]"),
        ({"offset": [40, 2, 2]}, r"`offset` is \[40, 2, 2\].*\[13.1, 2.0, 2.0\]"),
    ],
)
def test_ome_rules_unless_native_attributes_contradict_it(tmp_path, attributes, message):
    path = stores.write_outline(tmp_path / "a.zarr", scale=(5.24, 4, 4), translation=(13.1, 2, 2))
    stores.write_json(path / "s0/.zattrs", attributes)
    if message:
        with pytest.raises(omr.MetadataError, match=message):
            omr.open_pyramid(path)
    else:
        assert geometry(omr.open_pyramid(path)) == [((0.00524, 0.004, 0.004), (0.0131, 0.002, 0.002))]


@pytest.mark.parametrize(
    ("scale", "shape", "expected"),
    [(None, (10, 21, 30), 0), (None, (5, 11, 15), 1), ((1, 1, 1), (5, 11, 15), 1), ((80, 16, 16), (2, 3, 4), 1)],
)
def test_labels_without_geometry_take_it_from_their_image(tmp_path, scale, shape, expected):
    write(tmp_path / "a.zarr", CLEAN)
    level = stores.dataset("0", scale, (0, 0, 0) if scale == (1, 1, 1) else (20, 84, 164)) if scale else {"path": "0"}
    write(tmp_path / "a.zarr/labels/ids", {"multiscales": [{"axes": list("zyx"), "datasets": [level]}]}, {"0": shape})
    labels = omr.open_pyramid(tmp_path / "a.zarr/labels/ids")
    np.testing.assert_allclose(geometry(labels), [GEOMETRY[expected]], atol=1e-12)
    assert labels.has_units


@pytest.mark.parametrize(
    ("materials", "colours"),
    [
        (
            {"materialNames": ["ER", "Golgi"], "materialColors": [[1, 0, 0], [0, 0.2, 1]]},
            {1: (255, 0, 0, 255), 2: (0, 51, 255, 255)},
        ),
        (
            {"materialNames": ["ER", "Golgi"], "materialColors": [[1, 0], [0, 0.2], [0, 1]]},
            {1: (255, 0, 0, 255), 2: (0, 51, 255, 255)},
        ),
        ({"materialNames": "ER", "materialColors": [1, 0, 0]}, {1: (255, 0, 0, 255)}),
    ],
)
def test_mibs_materials_come_first_and_its_box_gives_the_position(tmp_path, materials, colours):
    other = {"image-label": {"properties": [{"label-value": 1, "name": "other"}]}}
    box = {"mibBoundingBox": [1000, 1232, 2000, 2160, 3000, 3360], "mibMaterials": materials}
    labels = omr.open_pyramid(write(tmp_path / "a.zarr", CLEAN | other | box))
    assert (labels.kind, labels.legend.names[1], labels.legend.colours) == ("labels", "ER", colours)
    np.testing.assert_allclose([level.translation for level in labels.levels], [(3, 2, 1), (3.02, 2.004, 1.004)])


def test_incomplete_omero(tmp_path):
    omero = {
        "channels": [{"label": "DAPI", "color": "#0000ff", "window": {"start": "5", "end": 90}}, {"window": {"min": 0}}]
    }
    image = omr.open_pyramid(
        stores.write_image(tmp_path / "a.zarr", stores.noise((3, 2, 4, 4)), extra={"omero": omero})
    )
    assert [(c.name, c.colour, c.window) for c in image.channels] == [
        ("DAPI", (0, 0, 255, 255), (5, 90)),
        *[(None,) * 3] * 2,
    ]
    assert codes(image) == ["number-as-text", "incomplete-omero"]


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_stores_written_by_ngff_zarr(tmp_path, version):
    data = stores.noise((2, 20, 40, 50), "uint16")
    image = ngff_zarr.to_ngff_image(
        data,
        list("czyx"),
        {"z": 2, "y": 0.5, "x": 0.5},
        {"z": 1, "y": 2, "x": 3},
        axes_units=dict.fromkeys("zyx", "micrometer"),
    )
    written = ngff_zarr.to_multiscales(image, [2], method=ngff_zarr.Methods.ITKWASM_BIN_SHRINK, chunks=16)
    ngff_zarr.to_ngff_zarr(str(tmp_path / "a.zarr"), written, version=version)
    for ours, theirs in zip(omr.open_pyramid(tmp_path / "a.zarr").levels, written.images, strict=True):
        np.testing.assert_array_equal(ours.data, theirs.data)
        assert ours.scale[1:] + ours.translation[1:] == pytest.approx(
            [d[a] for d in (theirs.scale, theirs.translation) for a in "zyx"]
        )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_stores_written_by_ome_zarr_py(tmp_path, zarr_format):
    from ome_zarr import format, writer

    data, group = stores.noise((8, 64, 64)), zarr.create_group(tmp_path / "a.zarr", zarr_format=zarr_format)
    options = {"axes": "zyx", "fmt": format.FormatV04() if zarr_format == 2 else format.FormatV05()}
    writer.write_image(data, group, **options)
    writer.write_labels(data // 40, group, "cells", **options)
    image, labels = omr.prepare(tmp_path / "a.zarr").pyramids
    assert (labels.kind, omr.register(labels, image).relation) == ("labels", "same")
    for pyramid, node in ((image, group), (labels, group["labels/cells"])):
        for level in pyramid.levels:
            np.testing.assert_array_equal(level.data, node[level.name][:])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gs://bucket/a b.zarr", "https://storage.googleapis.com/bucket/a%20b.zarr"),
        ("abfss://data@lab.dfs.core.windows.net/a.zarr?sig=x", "https://lab.blob.core.windows.net/data/a.zarr"),
        ("az://data/a.zarr", "https://lab.blob.core.windows.net/data/a.zarr"),
        ("HTTPS://s3.us-east-2.amazonaws.com/bucket/a.zarr/", "s3://bucket/a.zarr"),
    ],
)
def test_cloud_addresses(monkeypatch, text, expected):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "lab")
    assert str(parse_address(text)) == expected


def test_google_storage_is_listed_and_read(cell, serve, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", serve(cell.parents[2], listing="s3").url)
    assert np.asarray(omr.open_pyramid("gs://janelia-cosem-datasets/jrc_hela-2").levels[2].data).max() == 200


def test_azure_is_listed_page_by_page_with_its_token(cell, serve, monkeypatch):
    server = serve(cell.parents[1], listing=None)

    def azure(request):
        query = {name: values[0] for name, values in parse_qs(request.query).items()}
        if query.get("sig") != "dummy" or "comp" not in query:
            return None if "sig" in query else 403
        folders = sorted(item.name for item in (cell.parent / query["prefix"]).iterdir() if item.is_dir())
        at = int(query.get("marker", 0))
        page = f"<Blobs><BlobPrefix><Name>{query['prefix']}{folders[at]}/</Name></BlobPrefix></Blobs>"
        page += f"<NextMarker>{at + 1 if folders[at + 1 :] else ''}</NextMarker>"
        return 200, {}, f"\ufeff<EnumerationResults>{page}</EnumerationResults>".encode()

    server.fault = azure
    monkeypatch.setenv("http_proxy", server.url)  # so the name is never looked up
    assert len(omr.open_container("http://lab.blob.invalid/jrc_hela-2/jrc_hela-2.zarr?sig=dummy").find()) == 4
