"""Precomputed layers in links. `test_in_neuroglancer.py` opens the copied ones in Neuroglancer itself."""

import numpy as np
import pytest
import stores
from linked import NUMBERED, centre, link, state_of, write_cosem
from precomputed import compress, sharding, write
from test_link_sharing import AT, TURN, VOXEL

import napari_ome_regions as omr
from napari_ome_regions.catalog.sharing import SharedLayer, link_to

PLACE = {"resolution": (4, 8, 10), "offset": (10, 20, 30)}


@pytest.fixture
def web(tmp_path, serve):
    return serve(tmp_path)


def shared_precomputed(web):
    """By case, a pyramid and its value at VOXEL."""
    write(web.folder / "em", NUMBERED, sharding=sharding(True), **PLACE)
    write(web.folder / "em", NUMBERED[::2, ::2, ::2], resolution=(8, 16, 20), offset=(5, 10, 15))
    write(web.folder / "two", np.stack([NUMBERED * 0, NUMBERED]), **PLACE)
    image, value = omr.open_pyramid(f"{web.url}/em"), NUMBERED[tuple(VOXEL)]
    return {
        "as stored": (image, value),
        "resized": (image.with_voxel_size((0.02, 0.02, 0.002)), value),
        "turned": (image.moved((0.01, 0.008, 0.004), (1, 2, 3), TURN), value),
        "level": (image.crop(None, 1), NUMBERED[tuple(2 * VOXEL)]),
        "channel": (omr.open_pyramid(f"{web.url}/two").channel(1), value),
    }


def near_corners(pyramid):
    """Two places near opposite corners of VOXEL, so that a shift by a fraction of it shows."""
    return [dict(zip("zyx", (centre(pyramid, VOXEL + side) / 1000).tolist(), strict=True)) for side in (-0.45, 0.45)]


def test_a_copied_link_opens_with_each_voxel_in_its_place(web):
    for case, (pyramid, _) in shared_precomputed(web).items():
        url, left_out = link_to([SharedLayer(pyramid, "a")], AT, 0.001)
        assert not left_out
        (layer,) = state_of(url)["layers"]
        assert (layer["source"] == f"precomputed://{web.url}/em") == (case in ("as stored", "level"))
        (opened,) = omr.prepare(url).pyramids
        opened = opened.crop(None, 1) if case == "level" else opened.channel(1) if case == "channel" else opened
        assert centre(opened, VOXEL) == pytest.approx(centre(pyramid, VOXEL))


def test_chunks_that_neuroglancer_would_not_find_are_named(web):
    write(web.folder / "em", NUMBERED)
    compress(web.folder.glob("em/*/*"))
    image = omr.open_pyramid(f"{web.url}/em")
    np.asarray(image.levels[0].data)
    with pytest.raises(omr.SourceError, match=r"named \.gz"):
        link_to([SharedLayer(image, "a")], AT, 0.001)


def test_a_layer_of_meshes_voxels_and_names(web):
    write(web.folder / "cells", NUMBERED, kind="segmentation", **PLACE)
    write_cosem(web.folder / "a.n5/mito", [10, 8, 4], [0, 0, 0])
    stores.write_json(web.folder / "mesh/info", {"@type": "neuroglancer_legacy_mesh"})
    inline = {"ids": ["3"], "properties": [{"id": "label", "type": "label", "values": ["MBON"]}]}
    stores.write_json(web.folder / "names/info", {"@type": "neuroglancer_segment_properties", "inline": inline})
    mesh, cells, names = (f"precomputed://{web.url}/{name}" for name in ("mesh", "cells", "names"))
    sources = {"meshes": mesh, "cells": [mesh, cells, names], "mito": [mesh, f"n5://{web.url}/a.n5/mito"]}
    opening = omr.prepare(link([{"type": "segmentation", "name": k, "source": v} for k, v in sources.items()]))
    assert [(item.name, item.format) for item in opening.pyramids] == [("cells", "precomputed"), ("mito", "n5")]
    assert opening.pyramids[0].legend.names == {3: "MBON"}
    assert centre(opening.pyramids[0], VOXEL) == pytest.approx((315, 180, 54))
    assert "holds meshes" in opening.notices[0]
