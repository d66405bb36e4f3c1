import numpy as np
import pytest
import stores
import tifffile
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from labelled import LABELS, voxels
from scipy import ndimage

import napari_ome_regions as omr
from napari_ome_regions.export import arrays
from napari_ome_regions.objects.components import keys, saving
from napari_ome_regions.objects.components.saving import components

RANKS = {6: 1, 18: 2, 26: 3}


def opened(path, data, **options):
    return omr.open_pyramid(stores.write_image(path, data, **options))


def labelled(mask, connectivity=26):
    return ndimage.label(mask, ndimage.generate_binary_structure(mask.ndim, RANKS[connectivity]))[0]


def written(saved):
    return zarr.open_array(saved.path / "s0")[:]


def blobs(shape=(23, 31, 37), seed=0):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.2)
    return np.clip(field / field.std() * 40 + 80, 0, 255).astype(np.uint8)


def in_blocks_of(monkeypatch, block):
    monkeypatch.setattr(
        saving, "chunking", lambda axes, shape, size: (None, (*[1] * len(shape), *block)[-len(shape) :])
    )


@pytest.fixture
def small_blocks(monkeypatch):
    in_blocks_of(monkeypatch, (12, 16, 13))


@settings(max_examples=40)
@given(
    st.tuples(*[st.integers(1, 9)] * 3),
    st.tuples(*[st.integers(2, 7)] * 3),
    st.sampled_from([6, 18, 26]),
    st.sampled_from([0.08, 0.15, 0.3, 0.6, 1]),
    st.booleans(),
    st.integers(0, 99),
)
def test_it_equals_scipy_for_any_blocking(tmp_path_factory, shape, block, connectivity, share, by_runs, seed):
    folder, mask = tmp_path_factory.mktemp("any"), np.random.default_rng(seed).random(shape) < share
    with pytest.MonkeyPatch.context() as patch:
        in_blocks_of(patch, block)
        patch.setattr(keys, "_VOXELS_PER_RUN", 0 if by_runs else 1000)
        saved = components(opened(folder / "mask.zarr", mask), folder / "out.zarr", connectivity=connectivity)
    expected = labelled(mask, connectivity)
    assert np.array_equal(written(saved), expected)
    assert saved.count == expected.max()


def test_a_prediction_becomes_a_pyramid_in_the_same_place(tmp_path):
    data = blobs((5, 40, 600))
    source = opened(tmp_path / "p.zarr", data, scale=[12, 8, 4], chunks=50)
    shares = []
    result = omr.open_pyramid(components(source, tmp_path / "out.zarr", 128, progress=shares.append).path)
    assert (result.is_labels, len(result.levels), result.region) == (True, 3, source.region)
    assert np.array_equal(voxels(result), labelled(data >= 128))
    assert shares[-1] == pytest.approx(1, abs=0.05)
    assert [path.name for path in sorted(tmp_path.iterdir())] == ["out.zarr", "p.zarr"]


def test_small_objects_are_left_out_by_their_whole_volume(tmp_path, small_blocks):
    expected = labelled((data := blobs()) >= 128)
    sizes = np.bincount(expected.ravel())
    least = int(np.median(sizes))
    saved = components(opened(tmp_path / "p.zarr", data), tmp_path / "out.zarr", 128, min_volume=least * 0.01**3)
    assert np.array_equal(written(saved), labelled((sizes >= least)[expected] & (expected > 0)))
    assert saved.too_small == (sizes < least).sum() > 0


def test_a_region_at_a_level(tmp_path):
    data = blobs()
    levels = [((46, 62, 74), [5] * 3, [2.5] * 3), (data, [10] * 3, [5] * 3)]
    source = omr.open_pyramid(stores.write_pyramid(tmp_path / "p.zarr", levels))
    saved = components(source, tmp_path / "out.zarr", 127.5, region=omr.Region(x=(0.1, 0.3)), level=1)
    assert np.array_equal(written(saved), labelled(data[:, :, 10:30] >= 128))
    assert omr.open_pyramid(saved.path).region.x == pytest.approx((0.1, 0.3))


def test_ids_never_wrap(tmp_path):
    mask = np.zeros((2, 514, 514), np.uint8)
    mask[0, ::2, ::2] = 255
    saved = components(opened(tmp_path / "m.zarr", mask, chunks=256), tmp_path / "out.zarr")
    assert saved.count == 257**2 > 2**16
    assert np.array_equal(written(saved), labelled(mask))


def test_unknown_voxels_join_nothing_and_stay_unknown(tmp_path, small_blocks):
    mask = np.ones((5, 40, 8), np.uint8)
    mask[:, 14:33] = 255
    source = opened(tmp_path / "m.zarr", mask, extra=stores.class_attributes("mito"))
    result = omr.open_pyramid(components(source, tmp_path / "out.zarr").path)
    assert voxels(result)[2, :, 2].tolist() == [1] * 14 + [result.legend.unknown] * 19 + [2] * 7
    assert omr.measure(result).columns["voxels"].tolist() == [14 * 40, 7 * 40]


def test_planes_and_time_points(tmp_path, small_blocks):
    plane = blobs((40, 50)) >= 110
    saved = components(opened(tmp_path / "2d.zarr", plane), tmp_path / "2d-out.zarr", connectivity=4)
    assert np.array_equal(written(saved), ndimage.label(plane)[0])
    movie = np.stack([blobs() >= 128] * 2)
    structure = np.zeros((3,) * 4, bool)
    structure[1] = True
    saved = components(opened(tmp_path / "t.zarr", movie, axes="tzyx"), tmp_path / "t-out.zarr")
    assert np.array_equal(written(saved), ndimage.label(movie, structure)[0])


def test_an_axis_that_runs_backwards_is_saved_forwards(tmp_path):
    source = opened(tmp_path / "p.zarr", data := blobs(), scale=[10, -10, 10])
    assert np.array_equal(written(components(source, tmp_path / "out.zarr", 128)), labelled(data[:, ::-1] >= 128))


def test_voxels_that_were_painted_where_nothing_is_stored(tmp_path, small_blocks):
    empty = omr.open_pyramid(stores.write_pyramid(tmp_path / "e.zarr", [((30,) * 3, [10] * 3, [0] * 3)], extra=LABELS))
    with omr.edit(empty, tmp_path / "e.edits") as edits:
        edits.write((10, 10, 10), np.array([[[7, 7, 0, 9]]]))
        saved = components(edits.pyramid, tmp_path / "out.zarr")
    assert written(saved)[10, 10, 10:14].tolist() == [1, 1, 0, 2]


def test_without_a_threshold(tmp_path, small_blocks):
    data = blobs()
    saved = components(opened(tmp_path / "c.zarr/mito_pred", data), tmp_path / "a.zarr")
    assert np.array_equal(written(saved), labelled(data >= 128))
    assert "128 or more" in saved.notices[0]
    halves = np.repeat(np.array([1, 2], np.uint8), 12)[:, None, None] * np.ones((9, 9), np.uint8)
    for name, image in (("em", data), ("halves", halves)):
        with pytest.raises(omr.SourceError, match="Give a threshold"):
            components(opened(tmp_path / f"{name}.zarr", image), tmp_path / "b.zarr")
    assert not list(tmp_path.glob("*b.zarr*"))
    saved = components(opened(tmp_path / "f.zarr", np.full((4, 4, 4), np.nan, "f4")), tmp_path / "b.zarr", 0.5)
    assert (saved.count, saved.notices) == (0, ("f has no values of 0.5 or more here, at level s0.",))


def test_it_is_written_whole_or_not_at_all_and_never_over_a_source(tmp_path, small_blocks):
    source = opened(tmp_path / "p.zarr", blobs(), chunks=16)
    before = written(saved := components(source, tmp_path / "out.zarr", 128))
    with pytest.raises(omr.TargetExistsError):
        components(source, saved.path, 100)
    for target in ("p.zarr", "p.zarr/objects"):
        with pytest.raises(omr.TargetError, match="the source"):
            components(source, tmp_path / target, 100, overwrite=True)
    for share in (0.1, 0.52, 0.6):
        cancel = omr.Cancel()
        stop = lambda done, share=share, cancel=cancel: done > share and cancel.cancel()  # noqa: E731
        with pytest.raises(omr.CancelledError):
            components(source, saved.path, 100, overwrite=True, progress=stop, cancel=cancel)
    (tmp_path / "p.zarr/s0/1/1/1").write_bytes(b"broken")
    with pytest.raises(omr.ReadError):
        components(omr.open_pyramid(tmp_path / "p.zarr"), saved.path, 100, overwrite=True)
    assert np.array_equal(written(saved), before)
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("options", [{"connectivity": 8}, {"min_volume": -1}, {"threshold": np.nan}, {"level": 1}])
def test_bad_options(tmp_path, options):
    with pytest.raises(omr.OmeRegionsError):
        components(opened(tmp_path / "p.zarr", blobs() > 128), tmp_path / "out.zarr", **options)


def test_on_a_cluster(tmp_path, small_blocks):
    from distributed import Client

    source = opened(tmp_path / "p.zarr", data := blobs())
    with Client(n_workers=1, threads_per_worker=2, dashboard_address=None, host="127.0.0.1") as client:
        saved = components(source, tmp_path / "out.zarr", 110, scheduler=client)
    assert np.array_equal(written(saved), labelled(data >= 110))


def test_the_command(tmp_path, cli):
    stores.write_image(tmp_path / "p.zarr", data := blobs())
    expected = labelled(data >= 120, 6)
    code, out, _ = cli("components", tmp_path / "p.zarr", tmp_path / "o.tif", "--threshold", 120, "--connectivity", 6)
    assert (code, out) == (0, f"Wrote {expected.max()} objects to {tmp_path / 'o.tif'}.\n")
    assert np.array_equal(tifffile.imread(tmp_path / "o.tif"), expected)


@pytest.mark.parametrize("format", ["ome-zarr", "ome-zarr-0.4", "funlib", "ome-tiff"])
def test_blocks_that_are_empty_or_full(tmp_path, format):
    mask = np.zeros((4, 40, 3 * 2048 + 9), np.uint8)
    mask[:, :, 2048:] = 1
    mask[:, 7, -3] = 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "_SHARD_BYTES", 2 * 4 * 40 * 2048)
        saved = components(opened(tmp_path / "m.zarr", mask, chunks=512), tmp_path / "out", format=format)
    if format == "ome-tiff":
        assert np.array_equal(tifffile.imread(saved.path), mask)
        return
    result = omr.open_pyramid(saved.path)
    assert np.array_equal(voxels(result), mask)
    for level in range(1, len(result.levels)):
        assert (
            voxels(result, level)[0, 0, :-1].tolist()
            == mask[0, 0, 2 ** (level - 1) :: 2**level][: result.levels[level].shape[2] - 1].tolist()
        )
