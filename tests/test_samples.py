"""The examples of the spec, and metadata from public stores. Each gets arrays, and its geometry is worked out anew."""

import contextlib
import json
import posixpath
import re
import zipfile

import numpy as np
import pytest
import stores
from test_metadata import world_position

import napari_ome_regions as omr

DOCUMENTS = ("zarr.json", ".zarray", "attributes.json")
MICROMETRES = {"nanometer": 1e-3, "micrometer": 1, "millimeter": 1e3, "angstrom": 1e-4}


def examples(samples):
    """(name, attributes, valid) of everything with `multiscales`."""
    for path in sorted(p for top in ("ngff-spec", "metadata-only") for p in (samples / top).rglob("*")):
        if not path.name.endswith((".json", ".zattrs")) or path.name == "attributes.json":
            continue
        try:
            document = json.loads(re.sub(r"(?m)(?<![:\w])//.*$", "", path.read_text(encoding="utf-8")))
        except ValueError:
            continue
        cases = document.get("tests") or [{"data": document, "valid": "invalid" not in path.parts}]
        for number, case in enumerate(cases):
            attributes = case["data"].get("attributes", case["data"])
            if "multiscales" in attributes.get("ome", attributes):
                yield f"{path.relative_to(samples)}[{number}]", attributes, case["valid"]


def apply(step, point):
    """A transformation on a point, straight from the spec's words. KeyError where this reference does not go."""
    kind = step["type"]
    if kind == "sequence":
        for inner in step["transformations"]:
            point = apply(inner, point)
        return point
    if kind == "byDimension":
        out = np.zeros(len(point))
        for part in step["transformations"]:
            inputs, outputs = (part.get(f"{end}Axes") or part[f"{end}_axes"] for end in ("input", "output"))
            out[outputs] = apply(part["transformation"], point[inputs])
        return out
    return {
        "identity": lambda: point,
        "scale": lambda: point * [*[1] * len(point), *step["scale"]][-len(point) :],
        "translation": lambda: point + step["translation"],
        "rotation": lambda: np.array(step["rotation"]) @ point,
        "affine": lambda: np.array(step["affine"]) @ [*point, 1],
        "mapAxis": lambda: point[step["mapAxis"]],
    }[kind]()


def name_of(end):
    return end.get("name") if isinstance(end, dict) else end


def stated_position(multiscale, dataset, index):
    """Along z, y and x, in µm where there is a unit."""
    point, system = np.array(index, float), None
    for step in dataset["coordinateTransformations"]:
        point, system = apply(step, point), name_of(step.get("output"))
    for step in multiscale.get("coordinateTransformations", []):
        if name_of(step.get("input")) == system and "path" not in step.get("input", ""):
            point, system = apply(step, point), name_of(step.get("output"))
    axes = multiscale.get("axes") or next(s["axes"] for s in multiscale["coordinateSystems"] if s["name"] == system)
    found = {
        axis["name"].lower(): at * MICROMETRES.get(axis.get("unit"), 1) for axis, at in zip(axes, point, strict=True)
    }
    return [found[axis] for axis in "zyx" if axis in found or axis != "z"]


def with_arrays(folder, attributes):
    stores.write_json(folder / ".zattrs", attributes)
    multiscale = next(iter(attributes.get("ome", attributes)["multiscales"]), {})
    datasets = [dataset for dataset in multiscale.get("datasets", []) if isinstance(dataset.get("path"), str)]
    systems = {system.get("name"): system for system in multiscale.get("coordinateSystems", [])}
    outputs = [name_of(step.get("output")) for d in datasets for step in d.get("coordinateTransformations", [])]
    ndim = len(systems.get(next(iter(outputs), None), multiscale).get("axes") or "yx")
    for number, dataset in enumerate(datasets):
        stores.write_json(folder / dataset["path"] / ".zarray", stores.array_document([64 - number] * ndim))
    return multiscale, ndim


def test_every_example_has_its_stated_geometry_or_a_clear_refusal(samples, tmp_path):
    compared, invalid, faults = 0, 0, []
    for number, (name, attributes, valid) in enumerate(examples(samples)):
        multiscale, ndim = with_arrays(tmp_path / f"{number}.zarr", attributes)
        invalid += not valid
        try:
            pyramid = omr.open_pyramid(tmp_path / f"{number}.zarr")
        except omr.OmeRegionsError as error:
            faults += [f"{name}: {error}"] * valid
            continue
        if not valid:
            faults += [f"{name}: no finding"] * (not pyramid.findings)
        elif {"swapped-transforms", "transform-not-applied"}.isdisjoint(finding.code for finding in pyramid.findings):
            for level, dataset in enumerate(multiscale["datasets"]):
                try:
                    expected = stated_position(multiscale, dataset, index := (2, 3, 5, 7, 11)[-ndim:])
                except (KeyError, ValueError):
                    continue
                compared += 1
                if not np.allclose(found := world_position(pyramid, index, level), expected):
                    faults.append(f"{name}: {found} is not {expected}")
    assert not faults, "\n".join(faults)
    assert compared > 200
    assert invalid > 50


def coarser(size, factor):
    """N5 Viewer and Neuroglancer average blocks of voxels, so the first centre moves to the middle of the block."""
    return size * factor, size * (factor - 1) / 2


NM, MM = 1e-3, 1e3
N5_UNIVERSE = "metadata-only/n5-universe"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        # `transform`: z, y, x with scale 64 and translate 28, in nm
        (f"{N5_UNIVERSE}/test.n5/cosem_ms/s1", dict.fromkeys("zyx", (64 * NM, 28 * NM))),
        # `pixelResolution` 1.5 mm, `downsamplingFactors` 2
        (f"{N5_UNIVERSE}/test.n5/n5v_pr-ds", dict.fromkeys("zyx", coarser(1.5 * MM, 2))),
        # `transform`: x, y, z with scale 7, 11, 13 and translate 2, 3, 5, in mm
        (f"{N5_UNIVERSE}/test.n5/c0/s0", {"x": (7 * MM, 2 * MM), "y": (11 * MM, 3 * MM), "z": (13 * MM, 5 * MM)}),
        # c, x, y, z with scale 1, 11, 12, 13 and translation 0, 1, 2, 3, in nm
        (
            f"{N5_UNIVERSE}/metadata.zarr/fOrder",
            {"c": (1, 0), "x": (11 * NM, 1 * NM), "y": (12 * NM, 2 * NM), "z": (13 * NM, 3 * NM)},
        ),
        # `resolution` 10 nm along x and 20 s along y, `scales` 4
        (
            "metadata-only/neuroglancer-n5/n5_viewer_multiscale_deprecated/s2",
            {"x": coarser(10 * NM, 4), "y": coarser(20, 4)},
        ),
        # `voxel_size` 8 nm, with the outer edge at 0
        ("metadata-only/funlib-style/dummy.zarr", dict.fromkeys("zyx", (8 * NM, 8 * NM / 2))),
        # The scene moves the tile by 3, 102, 82 µm. It calls its axes x, y, z, but applies no `mapAxis`, and the tiles
        # (z, y, x: 24, 124, 104 µm) overlap by a fifth, so we keep the tile's names for them.
        (
            "metadata-only/rfc5-examples/user_stories/stitched_tiles_3d.zarr/tile_7",
            {"z": (1, 3), "y": (1, 102), "x": (1, 82)},
        ),
        # `transform`: z, y, x with scale 20.96, 16, 16 and translate 7.86, 6, 6, in nm
        (
            "openorganelle/reconstructed/jrc_hela-2.n5/em/fibsem-uint16/s2",
            {"z": (20.96 * NM, 7.86 * NM), "y": (16 * NM, 6 * NM), "x": (16 * NM, 6 * NM)},
        ),
    ],
)
def test_geometry_of_sample_stores(samples, path, expected):
    """`expected` has the voxel size and the first centre along each axis, as the files state them."""
    grid = omr.open_pyramid(samples / path).grid
    found = {axis: (size, at) for axis, size, at in zip(grid.axes, grid.scale, grid.translation, strict=True)}
    assert found == {axis: pytest.approx(pair) for axis, pair in expected.items()}


NO_IMAGE = re.compile(r"(\btables|\bshapes|\bcoordinateTransformations|Params|Field)/")
"""Tables, and the parameters of transformations."""
LEFT_OUT = ["stores/bioimagetools/warning/image-01.zarr/1"]
"""A level with another data type than the finest."""


def stored_images(store):
    """The shape, in C order, of each array in a folder or archive that may be an image."""
    if store.is_file():
        with zipfile.ZipFile(store) as archive:
            files = {name: archive.read(name) for name in archive.namelist() if name.endswith(DOCUMENTS)}
    else:
        files = {p.relative_to(store).as_posix(): p.read_bytes() for p in store.rglob("*") if p.name in DOCUMENTS}
    shapes = {}
    for name, text in files.items():
        with contextlib.suppress(ValueError):
            document = json.loads(text)
            shape = document.get("shape") or document.get("dimensions", [])[::-1]
            if len(shape) > 1 and not NO_IMAGE.search(name):
                shapes[posixpath.dirname(name)] = tuple(shape)
    return shapes


def test_every_sample_store_shows_its_arrays_or_says_that_it_has_none(samples, cli):
    opened, refused, missed = 0, 0, []
    for store in sorted(path for path in samples.rglob("*") if path.name.endswith((".zarr", ".n5", ".zip"))):
        shapes = stored_images(store)
        if not shapes or "invalid" in store.parts:
            code, out, err = cli("info", store)
            assert (code, out, err.count("\n")) == (1, "", 1), store
            assert err.startswith(f"ome-regions: {store}")
            refused += 1
            continue
        container, found = omr.open_container(store), {}
        for entry in container.find():
            assert cli("info", store / entry.path)[0] == 0, (store, entry.path)
            for level in container.open(entry.path).levels:
                found.setdefault(entry.path, set()).add(level.shape)
        for path, shape in shapes.items():
            if not any(shape in found[top] for top in found if f"{path}/".startswith(f"{top}/".lstrip("/"))):
                missed.append((store / path).relative_to(samples).as_posix())
        opened += 1
    assert missed == LEFT_OUT
    assert opened > 50
    assert refused > 50
