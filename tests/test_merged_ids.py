"""Paintera's merges, which are applied, and webKnossos's mappings, which are named."""

import pickle

import numpy as np
import pytest
import stores
import written
import zarr
from linked import state_of
from test_metadata import codes
from test_replay import again, assert_same
from written import CONTAINERS

import napari_ome_regions as omr
from napari_ome_regions.catalog.sharing import SharedLayer, link_to

TABLE = "fragment-segment-assignment"
FRAGMENTS = (stores.noise((6, 8, 10)) % 7).astype("uint32")
LARGE = 2**60 + 1
# One look-up and no chain, so 1 becomes 2 and stays so. The later entry for 3 counts; 0 and "invalid" do not.
PAIRS = np.array([[1, 2, 3, 3, 4, 0, 5], [2, LARGE, 9, LARGE, 4, 8, 2**64 - 2]], "uint64")
SEGMENTS = np.array([0, 2, LARGE, LARGE, 4, 5, 6], "uint64")[FRAGMENTS]


def paintera(root, container="n5", pairs=PAIRS, kind="label"):
    group, array = CONTAINERS[container]
    cells = group(group(root) / "cells", painteraData={"type": kind})
    group(cells / "data", multiScale=True, resolution=[4, 5, 40])
    array(cells / "data/s0", FRAGMENTS, unit="nm")
    array(cells / "data/s1", FRAGMENTS[:, ::2, ::2], downsamplingFactors=[2, 2, 1])
    if pairs is not None:
        array(cells / TABLE, pairs)
    return cells


@pytest.mark.parametrize("container", CONTAINERS)
def test_the_group_is_the_segments_and_its_data_the_fragments(tmp_path, serve, container):
    cells = paintera(tmp_path / f"a.{container}", container)
    (entry,) = omr.open_container(cells.parent).find()
    assert (entry.path, entry.name, entry.kind) == ("cells", "cells", "labels")
    np.testing.assert_array_equal(entry.outline.levels[0].data, SEGMENTS)
    for source in (cells, cells.parent, f"{serve(tmp_path).url}/a.{container}/cells"):
        labels = omr.open_pyramid(source)
        assert (labels.grid.scale, codes(labels)) == ((0.04, 0.005, 0.004), ["implied-axes"])
        np.testing.assert_array_equal(labels.levels[0].data, SEGMENTS)
        np.testing.assert_array_equal(labels.levels[1].data, SEGMENTS[:, ::2, ::2])
    fragments = omr.open_pyramid(cells / "data")
    assert codes(fragments) == ["implied-axes", "paintera-merges"]
    np.testing.assert_array_equal(fragments.levels[0].data, FRAGMENTS)


def test_an_image_has_no_merges(tmp_path):
    np.testing.assert_array_equal(omr.open_pyramid(paintera(tmp_path / "a.n5", kind="raw")).levels[0].data, FRAGMENTS)


def test_a_search_does_not_fetch_the_table(tmp_path, serve):
    paintera(tmp_path / "a.n5")
    server = serve(tmp_path)
    assert len(omr.open_container(f"{server.url}/a.n5/cells").find()) == 1
    assert [request.path for request in server.log if TABLE in request.path] == [f"/a.n5/cells/{TABLE}/attributes.json"]


def test_segments_survive_recipes_pickles_jobs_and_edits(tmp_path):
    labels = omr.open_pyramid(paintera(tmp_path / "a.n5", kind="Label"))
    for copy in (*again(tmp_path, labels), pickle.loads(pickle.dumps(labels))):
        assert_same(copy, labels)
    np.testing.assert_array_equal(zarr.open_array(omr.save(labels, tmp_path / "out.zarr").path / "s0"), SEGMENTS)
    assert sorted(omr.measure(labels).columns["id"].tolist()) == [2, 4, 5, 6, LARGE]
    with omr.edit(labels, tmp_path / "a.edits") as edits:
        edits.merge([4, LARGE])
    expected = np.where(SEGMENTS == LARGE, 4, SEGMENTS)
    np.testing.assert_array_equal(omr.open_pyramid(tmp_path / "a.edits").levels[0].data, expected)


def test_edits_that_were_begun_on_fragments_stay_on_them(tmp_path):
    cells = paintera(tmp_path / "a.n5", pairs=None)
    with omr.edit(omr.open_pyramid(cells), tmp_path / "a.edits") as edits:
        edits.merge([1, 2])
    written.n5_array(cells / TABLE, PAIRS)
    expected = np.where(FRAGMENTS == 2, 1, FRAGMENTS)
    with omr.edit(omr.open_pyramid(cells), tmp_path / "a.edits") as edits:
        np.testing.assert_array_equal(edits.pyramid.levels[0].data, expected)
    np.testing.assert_array_equal(omr.open_pyramid(tmp_path / "a.edits").levels[0].data, expected)


def test_a_link_says_that_it_has_the_fragments(tmp_path, serve):
    paintera(tmp_path / "a.n5")
    labels = omr.open_pyramid(f"{serve(tmp_path).url}/a.n5/cells")
    for shared in (labels, labels.crop(None, 1)):
        url, remarks = link_to([SharedLayer(shared, "cells")], {}, 0.01)
        assert "/cells/data" in str(state_of(url)["layers"][0]["source"])
        assert "without its merges" in remarks[-1]


@pytest.mark.parametrize("pairs", [PAIRS.T, PAIRS[0], PAIRS.astype("float64")], ids=["columns", "one row", "floats"])
def test_a_table_of_another_form_is_refused(tmp_path, pairs):
    with pytest.raises(omr.SourceError, match=f"{TABLE} must hold a row of fragments.*`data`"):
        omr.open_pyramid(paintera(tmp_path / "a.n5", pairs=pairs))


def test_a_lost_block_of_the_table_does_not_erase_fragments(tmp_path):
    cells = paintera(tmp_path / "a.zarr", "zarr", None)
    zarr.create_array(cells / TABLE, data=PAIRS, chunks=(1, 7), zarr_format=2)
    (cells / TABLE / "1.0").unlink()
    with pytest.raises(omr.SourceError, match="lacks some of its blocks"):
        omr.open_pyramid(cells)


@pytest.mark.parametrize(
    "stated",
    [
        {"mappings": ["proofread"]},
        {"attachments": {"agglomerates": [{"name": "proofread", "path": "agglomerates/proofread"}]}},
        {"defaultViewConfiguration": {"mapping": {"name": "proofread", "type": "HDF5"}}},
        {},
    ],
)
def test_webknossos_mappings_are_named(tmp_path, stated):
    path = written.webknossos(tmp_path, category="segmentation", **stated)
    if not stated:
        (path / "agglomerates").mkdir()
    (finding,) = omr.open_pyramid(path).findings
    assert finding.code == "webknossos-mappings"
    assert ("proofread" if stated else "agglomerates/") in finding.message
