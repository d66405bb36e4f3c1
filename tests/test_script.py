"""Copy Python: each script is run."""

import numpy as np
import pytest
import stores
import zarr

import napari_ome_regions as omr
from napari_ome_regions.regions.script import script_for

LEVELS = [stores.noise((16 // factor,) * 3, seed=factor) for factor in (1, 2, 4)]
IDS = [level + 100 for level in LEVELS]


def write_named_by_factor(path, levels, **options):
    grids = stores.level_grids((16,) * 3, (100,) * 3, (50,) * 3, 3)
    stores.write_pyramid(path, [(data, *grid[1:]) for data, grid in zip(levels, grids, strict=True)], **options)
    for number in range(3):
        (path / f"s{number}").rename(path / str(2**number))

    def rename(content):
        for number, dataset in enumerate(content["multiscales"][0]["datasets"]):
            dataset["path"] = str(2**number)

    stores.edit_json(path / ".zattrs", rename)
    return omr.open_pyramid(path)


@pytest.fixture
def image(tmp_path):
    """Spans 0 to 1.6 µm."""
    return write_named_by_factor(tmp_path / "em.zarr", LEVELS)


@pytest.fixture
def labels(tmp_path):
    return write_named_by_factor(tmp_path / "ids.zarr", IDS, extra={"image-label": {}})


def check(plan, *expected, **options):
    scope = {}
    exec(script_for(plan, **options), scope)
    for array, values in zip(scope["arrays"], expected, strict=True):
        np.testing.assert_array_equal(array, values)
    assert [(part.grid, part.kind) for part in scope["parts"]] == [(part.grid, part.kind) for part in plan.parts]


@pytest.mark.parametrize("level", range(3))
@pytest.mark.parametrize("on_image_grid", [True, False])
def test_levels_named_by_their_factors(image, labels, level, on_image_grid):
    plan = omr.plan_crop(image, omr.Region(z=(0.4, 1.2)), level, [labels], labels_on_image_grid=on_image_grid)
    cut = slice(4 >> level, 12 >> level)
    check(plan, LEVELS[level][cut], IDS[level][cut], labels_on_image_grid=on_image_grid)


@pytest.mark.parametrize("loaded", [True, False])
def test_a_cut_of_a_cut(image, labels, loaded):
    first = omr.plan_crop(image, omr.Region(z=(0.4, 1.2)), 1, [labels])
    part, ids = omr.load(first) if loaded else first.parts
    plan = omr.plan_crop(part, omr.Region(z=(0.8, 9), x=(0, 0.4)), 0 if loaded else 1, [ids])
    level, cut = (1, np.s_[4:6, :, :2]) if loaded else (2, np.s_[2:3, :, :1])
    check(plan, LEVELS[level][cut], IDS[level][cut])


def test_loaded_labels_on_a_coarser_level(image, labels):
    (ids,) = omr.load(omr.plan_crop(labels))
    check(omr.plan_crop(image, None, 1, [ids]), LEVELS[1], IDS[0][1::2, 1::2, 1::2])


def test_moved_labels(image, labels):
    moved = labels.moved((0.1, 0.1, 0.1), (0.05, 0.05, 0.35))
    check(omr.plan_crop(image, omr.Region(x=(0.3, 0.9)), 0, [moved]), LEVELS[0][..., 3:9], IDS[0][..., :6])


def test_a_given_voxel_size(image):
    check(omr.plan_crop(image.with_voxel_size((2, 1, 1)), omr.Region(z=(8, 16)), 1), LEVELS[1][2:4])


def test_a_given_kind(image, labels):
    check(omr.plan_crop(labels.as_kind("image"), None, 2, [image.as_kind("labels")]), IDS[2], LEVELS[2])


@pytest.mark.parametrize("on_image_grid", [True, False])
def test_a_cut_of_a_cut_of_labels_without_geometry(image, tmp_path, on_image_grid):
    zarr.create_array(tmp_path / "bare.zarr", data=IDS[0])
    bare, options = omr.open_pyramid(tmp_path / "bare.zarr", kind="labels"), {"labels_on_image_grid": on_image_grid}
    part, ids = omr.plan_crop(image, omr.Region(z=(0.4, 1.2)), 0, [bare], **options).parts
    plan = omr.plan_crop(part, omr.Region(x=(0.2, 0.5)), 0, [ids], **options)
    check(plan, LEVELS[0][4:12, :, 2:5], IDS[0][4:12, :, 2:5], **options)
