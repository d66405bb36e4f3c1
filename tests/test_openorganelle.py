"""Against a loopback copy of the bucket's layout, with synthetic data."""

import csv
import json
import shutil
from urllib.parse import quote, unquote

import numpy as np
import pytest
import stores
from test_arrays import write_n5
from test_metadata import cosem

import napari_ome_regions as omr
from napari_ome_regions.formats import cellmap

BUCKET = "s3://janelia-cosem-datasets"
ZARR = f"{BUCKET}/jrc_hela-2/jrc_hela-2.zarr"
VIEWER = "https://neuroglancer-demo.appspot.com/#!"
STATE = {
    "dimensions": {"x": [8e-9, "m"], "y": [8e-9, "m"], "z": [10, "nm"]},
    "position": [87.5, 62.5, 33],
    "crossSectionScale": 0.5,
    "layers": [
        {
            "type": "segmentation",
            "source": {"url": f"{ZARR}/{stores.NUCLEUS}/|zarr2:"},
            "name": "nucleus",
            "visible": False,
        },
        {"type": "image", "source": f"zarr://{ZARR}/{stores.EM}", "name": "em", "shader": "#uicontrol invlerp n"},
        {"type": "segmentation", "source": "precomputed://s3://janelia-cosem-datasets/meshes", "name": "meshes"},
        {"type": "image", "source": f"zarr://{ZARR}/gone", "name": "gone"},
    ],
}


def add_n5(folder):
    stores.write_json(folder / "attributes.json", {"n5": "2.0.0"})
    for path in ("em/fibsem-uint16", "labels/mito_seg", "labels/mito_pred"):
        write_n5(folder / path / "s0", {"type": "gzip"}, stores.noise((8, 8, 16)), **cosem([10, 8, 8], [0, 0, 0]))


@pytest.fixture
def both_copies(cell, tmp_path, serve, monkeypatch):
    folder = shutil.copytree(cell.parents[1], tmp_path / "janelia-cosem-datasets")
    add_n5(folder / "jrc_hela-2/jrc_hela-2.n5")
    (folder / "jrc_hela-2/neuroglancer").mkdir()
    (folder / "scratch").mkdir()
    monkeypatch.setenv("AWS_ENDPOINT_URL", serve(tmp_path, listing="s3").url)
    return folder


def test_every_pasted_form_opens(samples, both_copies, cell, cli):
    for name in ("jrc_mus-liver-zon-1", "jrc_mus-liver-zon-2", "jrc_cos7-1a"):
        shutil.copytree(cell, both_copies / name / f"{name}.zarr")
    crops = both_copies / "jrc_cos7-1a/jrc_cos7-1a.zarr" / stores.CROPS
    shutil.copytree(crops / "crop1/mito", crops / "crop243/vim")
    for name, ending in (("jrc_cos7-1a", "-crop234"), ("jrc_hela-3", "")):
        stores.write_json(both_copies / name / f"neuroglancer/viewer_states/neuroglancer-{name}{ending}.json", STATE)
    with (samples / "openorganelle/facts/url_forms.tsv").open() as file:
        forms = [row["form"] for row in csv.DictReader(file, delimiter="\t")]
    assert len(forms) >= 13
    for form in forms:
        for text in (form, f'  "{form}"\n'):
            pyramid = omr.open_pyramid(text)
            assert pyramid.format == ("n5" if ".n5" in form else "zarr2")
            assert pyramid.is_labels == ("/labels/" in form)
            assert np.asarray(pyramid.levels[-1].data).any()
        assert [cli(command, form)[0] for command in ("ls", "info")] == [0, 0]


def test_a_dataset_prefers_its_zarr_copy_and_n5_offers_the_twin(both_copies):
    assert omr.open_container("https://openorganelle.janelia.org/datasets/jrc_hela-2").source == ZARR
    container = omr.open_container(ZARR.replace(".zarr", ".n5"))
    assert str(container.twin()) == ZARR
    found = [(entry.name, entry.kind, entry.role) for entry in container.find()]
    assert found == [
        ("fibsem-uint16", "image", "images"),
        ("mito_pred", "image", "predictions"),
        ("mito_seg", "labels", "predictions"),
    ]
    shutil.rmtree(both_copies / "jrc_hela-2/jrc_hela-2.zarr")
    assert omr.open_pyramid(f"{BUCKET}/jrc_hela-2/").format == "n5"


def test_the_datasets_come_from_listing_the_bucket(both_copies):
    assert omr.openorganelle_datasets() == {"jrc_hela-2": f"{BUCKET}/jrc_hela-2"}


@pytest.mark.parametrize("spell", [json.dumps, lambda state: quote(json.dumps(state))], ids=["raw", "encoded"])
def test_a_neuroglancer_link_opens_at_its_position(bucket, spell):
    opening = omr.prepare(VIEWER + spell(STATE))
    assert [(pyramid.name, pyramid.kind) for pyramid in opening.pyramids] == [("em", "image"), ("nucleus", "labels")]
    assert opening.view.position == pytest.approx({"z": 0.33, "y": 0.5, "x": 0.7})
    assert opening.view.pixel_size == pytest.approx(0.004)
    assert opening.hidden == opening.pyramids[1:]
    assert "meshes (" in opening.notices[0]
    assert "gone (" in opening.notices[0]


def test_a_copied_link_restores_layers_and_view(bucket, cell):
    from napari_ome_regions.catalog.sharing import SharedLayer, link_to

    container = omr.open_container(ZARR)
    paths = [stores.EM, f"{stores.CROPS}/crop1", f"{stores.CROPS}/crop2"]
    layers = [SharedLayer(container.open(path), f"layer {n}") for n, path in enumerate(paths)]
    link, left_out = link_to(
        [*layers, SharedLayer(omr.open_pyramid(cell), "local")], {"z": 0.3, "y": 0.4, "x": 0.5}, 0.002
    )
    state = json.loads(unquote(link.partition("#!")[2]))
    assert (state["position"], state["crossSectionScale"]) == ([62.5, 50, 30], 0.25)
    assert left_out[0].startswith("layer 1 is left out in Neuroglancer, as it cannot compose a ground-truth crop")
    assert left_out[1:] == ["local is left out, as it is local or cut."]
    elsewhere = ZARR.replace("s3://", f"s3+{bucket.url}/")  # to Neuroglancer, s3:// is AWS
    assert [layer["source"] for layer in state["layers"]] == [
        f"zarr2://{elsewhere}/{path}" for path in (paths[0], f"{paths[2]}/all")
    ]
    opening = omr.prepare(link)
    assert [(p.source, p.kind, p.grid) for p in opening.pyramids] == [
        (p.source.replace("s3://", f"{bucket.url}/"), p.kind, p.grid) for p in (layer.pyramid for layer in layers)
    ]
    assert opening.view.position == pytest.approx({"z": 0.3, "y": 0.4, "x": 0.5})


def test_classes_are_composed_specific_over_general(cell):
    crop = omr.open_pyramid(cell / stores.CROPS / "crop1")
    for level in crop.levels:
        points = stores.centres(
            level.shape, np.multiply(level.scale, 1000), np.round(np.multiply(level.translation, 1000), 6)
        )
        expected = np.where(stores.ball(points, radius=150), 4, np.where(stores.ball(points), 3, 60))
        np.testing.assert_array_equal(level.data, np.where(points[0] > 450, 255, expected))
    assert (crop.kind, crop.legend.names[3], crop.legend.unknown) == ("crop", "mito_mem", 255)


def test_all_is_used_where_it_exists(bucket):
    crop = omr.open_pyramid(f"{ZARR}/{stores.CROPS}/crop2")
    assert {crop.legend.names[value] for value in np.unique(np.asarray(crop.levels[0].data))} == {"ecs", "cyto"}
    assert all("/all/" in request.path for request in bucket.chunks)


@pytest.mark.parametrize(("count", "unknown"), [(0, None), (12, 255), (None, 255)])
def test_255_is_a_real_id_where_no_voxel_is_unknown(tmp_path, count, unknown):
    stores.write_group(tmp_path / "a.zarr", stores.crop_attributes(["ves", "unheard-of"]))
    ids = np.array([[[254, 255, 256, 0]] * 2] * 2, np.uint16)
    stores.write_image(tmp_path / "a.zarr/ves", ids, extra=stores.class_attributes("ves", instance=True))
    stores.write_image(
        tmp_path / "a.zarr/unheard-of", (ids == 0).astype("u1"), extra=stores.class_attributes("unheard-of")
    )
    stores.write_json(
        tmp_path / "a.zarr/ves/s0/.zattrs", {"cellmap": {"annotation": {"complement_counts": {"unknown": count}}}}
    )
    single, crop = omr.open_pyramid(tmp_path / "a.zarr/ves"), omr.open_pyramid(tmp_path / "a.zarr")
    assert single.legend.unknown == unknown
    np.testing.assert_array_equal(single.levels[0].data, ids)
    values = np.asarray(crop.levels[0].data)[0, 0].tolist()
    assert values[:3] == [41, unknown or 41, 41]
    assert crop.legend.names[values[3]] == "unheard-of"


def test_the_class_table_matches_the_challenge(samples):
    with (samples / "openorganelle/challenge/classes.csv").open() as file:
        rows = {int(value): (name, set(parts.split(",")) - {""} or {value}) for name, value, parts in csv.reader(file)}
    assert {value: cellmap.CLASS_NAMES[value] for value in rows} == {value: name for value, (name, _) in rows.items()}
    for name, parts in rows.values():
        for other, other_parts in rows.values():
            assert not other_parts < parts or cellmap.breadth(other, []) < cellmap.breadth(name, []), (other, name)


def test_class_colours_can_be_told_apart():
    colours = np.array([cellmap.class_colour(name)[:3] for name in cellmap.CLASS_NAMES.values()])
    distances = np.linalg.norm(colours[:, None] - colours, axis=2) + 999 * np.eye(len(colours))
    assert distances.min() >= 40


def test_which_crops_lie_in_a_region_or_annotate_a_class(cell, cli):
    container = omr.open_container(cell)
    assert [crop.name for crop in container.crops(omr.Region(x=(0, 0.3)))] == ["crop2"]
    assert [crop.name for crop in container.crops(annotates="mito")] == ["crop1"]
    for options, names in ((["--class", "cyto"], ["crop2"]), (["--z", "-1:0.2"], ["fibsem-uint8", "crop1", "nuc"])):
        assert [entry["name"] for entry in json.loads(cli("ls", cell, "--json", *options)[1])] == names


@pytest.mark.parametrize(
    ("shape", "scale", "first", "expected"),
    [
        ((25, 50, 100), (16, 16, 16), (6, 6, 6), []),
        ((25, 50, 100), (16, 16, 16), (6, 6, 806), ["labels-outside"]),
        ((100, 50, 25), (16, 16, 16), (6, 6, 6), ["labels-outside", "axes-reversed"]),
        ((25, 50, 100), (16000, 16000, 16000), (6000, 6000, 6000), ["labels-outside", "unit-mix-up"]),
        ((25, 50, 100), (0.016, 0.016, 0.016), (0.006, 0.006, 0.006), ["unit-mix-up"]),
        ((10, 10, 10), (6, 6, 6), (1, 1, 1), ["fractional-ratio"]),
    ],
)
def test_placement_findings_say_what_looks_wrong_and_move_nothing(tmp_path, cli, shape, scale, first, expected):
    stores.write_outline(tmp_path / "a.zarr/em", (100, 200, 400))
    labels = stores.write_outline(tmp_path / "a.zarr/labels/seg", shape, scale, first)
    facts = json.loads(cli("info", labels, "--json")[1])
    assert [finding["code"] for finding in facts["findings"]] == expected
    assert facts["levels"][0]["translation"] == pytest.approx(np.divide(first, 1000))
    assert [finding.code for finding in omr.open_container(tmp_path / "a.zarr").find()[1].findings] == expected
