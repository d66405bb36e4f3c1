"""The examples of the spec, and metadata from public stores. Each gets arrays, and its geometry is worked out anew."""

import json
import re

import numpy as np
import pytest
import stores
from test_metadata import world_position

import napari_ome_regions as omr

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


@pytest.mark.parametrize(
    ("path", "scale", "translation"),
    [
        ("metadata-only/n5-universe/test.n5/cosem_ms/s1", (0.064,) * 3, (0.028,) * 3),
        ("metadata-only/n5-universe/test.n5/n5v_pr-ds", (3000,) * 3, (750,) * 3),
        ("metadata-only/n5-universe/test.n5/c0/s0", (13000, 11000, 7000), (5000, 3000, 2000)),
        ("metadata-only/n5-universe/metadata.zarr/fOrder", (1, 0.011, 0.012, 0.013), (0, 0.001, 0.002, 0.003)),
        ("metadata-only/neuroglancer-n5/n5_viewer_multiscale_deprecated/s2", (80, 0.04), (30, 0.015)),
        ("metadata-only/funlib-style/dummy.zarr", (0.008,) * 3, (0.004,) * 3),
        ("metadata-only/rfc5-examples/user_stories/stitched_tiles_3d.zarr/tile_7", (1, 1, 1), (3, 102, 82)),
        (
            "openorganelle/reconstructed/jrc_hela-2.n5/em/fibsem-uint16/s2",
            (0.02096, 0.016, 0.016),
            (0.00786, 0.006, 0.006),
        ),
    ],
)
def test_geometry_of_sample_stores(samples, path, scale, translation):
    level = omr.open_pyramid(samples / path).levels[0]
    assert level.scale + level.translation == pytest.approx(scale + translation)


def test_no_sample_store_gives_a_traceback(samples, cli):
    paths = [path for path in samples.rglob("*") if path.name.endswith((".zarr", ".n5", ".zip"))]
    assert len(paths) > 100
    for path in paths:
        code, out, err = cli("info", path)
        assert out if code == 0 else err.startswith("ome-regions: "), path
