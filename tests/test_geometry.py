import csv
import math
from fractions import Fraction

import numpy as np
import pytest
import stores
from hypothesis import assume, given
from hypothesis import strategies as st

import napari_ome_regions as omr
from napari_ome_regions.geometry.grid import OUTSIDE, Grid, slider_steps
from napari_ome_regions.geometry.units import micrometres_per, parse_voxel_size

# Exact fractions are the reference; their denominators keep them either on an edge or well clear of the snap.
sizes = st.fractions(Fraction(1, 4), 8, max_denominator=4)
scales = st.builds(lambda size, sign: size * sign, sizes, st.sampled_from([1, -1]))
places = st.fractions(-30, 30, max_denominator=4)
lengths = st.integers(1, 40)


def line(length, scale, translation):
    return Grid(("x",), (length,), (float(scale),), (float(translation),))


def voxel_span(i, scale, translation):
    return sorted(translation + (i + half) * scale for half in (Fraction(-1, 2), Fraction(1, 2)))


@given(lengths, scales, places, places, sizes)
def test_a_region_takes_exactly_the_voxels_that_it_touches(length, scale, translation, low, width):
    spans = [voxel_span(i, scale, translation) for i in range(length)]
    touched = [i for i, (a, b) in enumerate(spans) if a < low + width and b > low]
    region = omr.Region(x=(float(low), float(low + width)))
    if touched:
        assert list(line(length, scale, translation).ranges(region)[0]) == touched
    else:
        with pytest.raises(omr.RegionError, match="misses"):
            line(length, scale, translation).ranges(region)


@given(lengths, scales, places, lengths, scales, places)
def test_a_target_voxel_takes_the_source_voxel_that_holds_its_centre(n, scale, at, m, other_scale, other_at):
    found = line(n, scale, at).indexes_for(line(m, other_scale, other_at))[0]
    wanted = [math.floor((other_at + j * other_scale - at) / scale + Fraction(1, 2)) for j in range(m)]
    assert found.tolist() == [i if 0 <= i < n else OUTSIDE for i in wanted]


@given(lengths, scales, places, st.data())
def test_cutting_by_the_box_of_a_cut_gives_the_same_cut(length, scale, translation, data):
    start = data.draw(st.integers(0, length - 1))
    voxels = range(start, data.draw(st.integers(start + 1, length)))
    grid = line(length, float(scale) * 0.00524, float(translation) * 1.1)
    assert grid.ranges(grid.select([voxels]).region) == (voxels,)


@given(lengths, sizes, places, sizes, st.fractions(0, 5, max_denominator=4))
def test_a_slider_reaches_every_voxel_and_no_edge(length, size, translation, finest, reach):
    assume(finest <= size)
    covering = float(translation - reach), float(translation + (length - 1) * size + reach)
    start, stop, step = slider_steps(line(length, size, translation), 0, covering, float(finest))
    voxels = (start + step * np.arange(int((stop - start) / step) + 1) - float(translation)) / float(size)
    assert set(np.round(voxels)) >= set(range(length))
    assert np.abs(voxels - np.round(voxels)).max() < 0.499
    assert step <= finest * 1.001


@pytest.mark.parametrize(
    ("span", "word"), [((2, 1), "reversed"), ((1, 1), "empty"), ((0, math.nan), "finite"), (3, "two")]
)
def test_a_bad_region_is_refused(span, word):
    with pytest.raises(omr.RegionError, match=word):
        omr.Region(y=span)


@pytest.mark.parametrize(
    ("unit", "micrometres"),
    [
        ("nm", 1e-3),
        ("Nanometers", 1e-3),
        ("µm", 1),
        ("μm", 1),
        ("microns", 1),
        ("Å", 1e-4),
        ("metre", 1e6),
        ("px", None),
        ("ms", None),
    ],
)
def test_units_come_from_the_table(unit, micrometres):
    factor = micrometres_per(unit)
    assert (factor and float(factor)) == micrometres


def test_voxel_sizes_as_people_type_them():
    assert parse_voxel_size("0.04, 0.004,0.004") == parse_voxel_size("40x4x4 nm") == [0.04, 0.004, 0.004]
    with pytest.raises(omr.RegionError):
        parse_voxel_size("4 parsnips")


def outline(tmp_path, name, *geometry, count=1):
    return omr.open_pyramid(stores.write_outline(tmp_path / name, *geometry, count=count))


def test_coarse_labels_register_as_whole_factors_of_the_same_volume(tmp_path):
    em = outline(tmp_path, "em", (9250, 9250, 9250), (8, 8, 8), (0, 0, 0), count=6)
    labels = outline(tmp_path, "nuc", (578, 579, 579), (128.05, 128, 128), (60, 60, 60), count=3)
    fit = omr.register(labels, em)
    assert fit.factors == ((16,) * 3, (32,) * 3, (64,) * 3)
    assert (fit.whole, fit.relation, fit.pairs) == (True, "same", (4, 5, None))


@pytest.mark.parametrize(
    ("voxel", "first", "factor", "whole", "offset", "relation"),
    [
        (2, 39, 0.5, False, 10, "inside"),
        (6, 1, 1.5, False, 0, "inside"),
        (4, 380, 1, True, 95, "overlapping"),
        (4, 400, 1, True, 100, "apart"),
    ],
)
def test_registration_of_sub_volumes(tmp_path, voxel, first, factor, whole, offset, relation):
    em = outline(tmp_path, "em", (100,) * 3, (4,) * 3, (0,) * 3)
    fit = omr.register(outline(tmp_path, "labels", (20,) * 3, (voxel,) * 3, (first,) * 3), em)
    assert (fit.factors[0], fit.whole, fit.offset, fit.relation) == ((factor,) * 3, whole, (offset,) * 3, relation)
    if relation == "apart":
        assert fit.pairs == (None,)
        assert "0.398 to 0.478" in fit.reason
        assert "-0.002 to 0.398" in fit.reason


def manifest_crops(samples):
    with (samples / "openorganelle/challenge/train_crop_manifest.csv").open() as file:
        rows = {(row["dataset"], row["crop_name"]): row for row in csv.DictReader(file)}
    fields = ("shape", "voxel_size", "translation")
    return {key: [[float(n) for n in row[name][1:-1].split(";")] for name in fields] for key, row in rows.items()}


def test_published_em_bounds_of_hela_2_crops(samples, tmp_path):
    em = omr.open_pyramid(samples / "openorganelle/reconstructed/jrc_hela-2.zarr")
    crops = manifest_crops(samples)
    with (samples / "openorganelle/facts/hela2_crop_em_s0_bounds.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert rows
    for row in rows:
        shape, *place = crops["jrc_hela-2", row["crop"]]
        crop = outline(tmp_path, row["crop"], [int(n) for n in shape], *place)
        assert omr.plan_crop(em, crop.region).ranges == tuple(
            range(int(row[f"{a}0"]), int(row[f"{a}1"])) for a in "zyx"
        )


def test_every_crop_of_the_manifest_gets_its_extent(samples, tmp_path):
    crops = manifest_crops(samples)
    for (dataset, number), (shape, scale, first) in crops.items():
        folder = tmp_path / "all.zarr" / dataset / f"crop{number}"
        stores.write_json(folder / ".zattrs", stores.crop_attributes(["mito"]))
        stores.write_outline(folder / "mito", [int(n) for n in shape], scale, first, stores.class_attributes("mito"))
    found = {entry.path: entry.region for entry in omr.open_container(tmp_path / "all.zarr").crops()}
    assert len(found) == len(crops) == 289
    for (dataset, number), (shape, scale, first) in crops.items():
        wanted = [((t - s / 2) / 1000, (t + (n - 0.5) * s) / 1000) for n, s, t in zip(shape, scale, first, strict=True)]
        np.testing.assert_allclose(list(found[f"{dataset}/crop{number}"].spans.values()), wanted, atol=1e-9)
