"""Recipes as JSON, and pyramids made again from them."""

import json
from pathlib import Path

import numpy as np
import pytest
import stores
from hypothesis import given, settings
from hypothesis import strategies as st

import napari_ome_regions as omr
from napari_ome_regions.catalog.replay import Replay
from napari_ome_regions.formats.entries import Entry
from napari_ome_regions.pyramids.recipe_json import parse_recipe, recipe_fields, source_address, source_text
from napari_ome_regions.storage.address import parse_address
from napari_ome_regions.storage.loop import Cancel


def again(folder, *pyramids):
    texts = [json.dumps(recipe_fields(pyramid.recipe, folder)) for pyramid in pyramids]
    recipes = [parse_recipe(Entry(json.loads(text), "layer", []), folder) for text in texts]
    return list(map(Replay(recipes, None, Cancel()).pyramid, recipes))


def assert_same(new, old):
    assert (new.kind, new.has_units, new.recipe, len(new.levels)) == (
        old.kind,
        old.has_units,
        old.recipe,
        len(old.levels),
    )
    for a, b in zip(new.levels, old.levels, strict=True):
        assert a.grid == b.grid
        np.testing.assert_array_equal(a.data, b.data)


def span(low, high):
    return st.tuples(st.floats(low, (low + high) / 2 - 0.01), st.floats((low + high) / 2 + 0.01, high))


@settings(max_examples=25)
@given(span(0, 0.6), span(0, 1), span(0, 1.3), st.integers(0, 2), st.booleans(), st.booleans())
def test_cut_images_and_labels_come_back(cell, z, y, x, level, on_grid, loaded):
    image, labels = (omr.open_pyramid(cell / path) for path in (stores.EM, stores.NUCLEUS))
    plan = omr.plan_crop(image, omr.Region(z, y, x), level, [labels], labels_on_image_grid=on_grid)
    parts = omr.load(plan) if loaded else plan.parts
    for new, old in zip(again(cell.parent, *parts), parts, strict=True):
        assert_same(new, old)


def test_kind_voxel_size_move_and_channel_come_back(tmp_path):
    data = stores.noise((2, 4, 6, 8))
    image = omr.open_pyramid(stores.write_image(tmp_path / "a.zarr", data, unit=None))
    turn = ((1.0, 0.0, 0.0, 0.0), (0.0, 0.0, -1.0, 2.0), (0.0, 1.0, 0.0, 0.0), (0.0, 0.0, 0.0, 1.0))
    made = image.with_voxel_size(0.5).channel(1).as_kind("labels").moved((1, -2, 3), (4, 5, 6), turn)
    (new,) = again(tmp_path, made)
    assert (new.grid.scale, new.grid.translation, new.affine, new.kind) == ((1, -2, 3), (4, 5, 6), turn, "labels")
    np.testing.assert_array_equal(new.levels[0].data, data[1])


@pytest.mark.parametrize("on_grid", [True, False])
def test_labels_without_geometry_find_their_image_in_another_container(tmp_path, on_grid):
    import zarr

    ids = stores.noise((8, 8, 8))
    image = omr.open_pyramid(stores.write_image(tmp_path / "a.zarr", ids))
    zarr.create_array(tmp_path / "b.zarr", data=ids)
    labels = omr.open_pyramid(tmp_path / "b.zarr", kind="labels")
    plan = omr.plan_crop(image, omr.Region(z=(0.015, 0.045)), 0, [labels], labels_on_image_grid=on_grid)
    _, new = again(tmp_path, *plan.parts)
    assert new.grid.translation == pytest.approx((0.02, 0, 0))
    np.testing.assert_array_equal(new.levels[0].data, ids[2:5])


def test_paths_are_relative_where_they_can_be(tmp_path):
    folder = tmp_path.resolve() / "project"
    (folder / "data").mkdir(parents=True)
    (tmp_path / "link").symlink_to(folder)
    (folder / "linked.zarr").symlink_to(tmp_path / "elsewhere.zarr")
    far = Path(folder.anchor, "some-drive", "a.zarr")
    for source, expected in {
        folder / "data/a.zarr": "./data/a.zarr",
        folder / "~a.zarr": "./~a.zarr",
        folder / "linked.zarr": "./linked.zarr",
        tmp_path / "link/data/a.zarr": "./data/a.zarr",
        tmp_path / "b.zarr/s0": "../b.zarr/s0",
        far: str(far),
    }.items():
        assert source_text(parse_address(source), folder) == expected
        assert Path(str(source_address(expected, folder))).resolve() == source.resolve()
    assert str(source_address("data\\a.zarr", folder)) == str(folder / "data/a.zarr")
    assert source_text(parse_address("http://me:pw@127.0.0.1:1/a.zarr?sig=x"), folder) == "http://127.0.0.1:1/a.zarr"
