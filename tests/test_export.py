import errno
import os
import signal
import subprocess
import sys
import threading

import ngff_zarr
import numpy as np
import pytest
import stores
import tensorstore as ts
import tifffile
import yaozarrs
import zarr
from PIL import Image

import napari_ome_regions as omr
from napari_ome_regions.errors import NothingStoredError
from napari_ome_regions.export import arrays

REGION = omr.Region(z=(0.1, 0.52), y=(0.21, 0.8), x=(0.4, 1.0))
OPTIONS = ["--z", "0.1:0.52", "--y", "0.21:0.8", "--x", "0.4:1.0"]


def in_nm(shape, scale, translation):
    return stores.centres(shape, np.round(np.multiply(scale, 1000), 6), np.round(np.multiply(translation, 1000), 6))


@pytest.fixture
def plan(cell):
    labels = [omr.open_pyramid(cell / path) for path in (stores.NUCLEUS, f"{stores.CROPS}/crop1")]
    return omr.plan_crop(omr.open_pyramid(cell), REGION, 0, labels)


@pytest.mark.parametrize(("format", "driver"), [("ome-zarr", "zarr3"), ("ome-zarr-0.4", "zarr")])
def test_a_saved_region_is_valid_and_in_place_for_other_readers(plan, cell, tmp_path, monkeypatch, format, driver):
    monkeypatch.setattr(arrays, "_SHARD_BYTES", 64**3)
    path = omr.save(plan, tmp_path / "out.zarr", format=format).path
    yaozarrs.validate_zarr_store(path)
    images = ngff_zarr.from_ngff_zarr(str(path)).images
    assert len(images) == 3
    for number, image in enumerate(images):
        scale, first = ([values[axis] for axis in "zyx"] for values in (image.scale, image.translation))
        expected = stores.em_at(in_nm(image.data.shape, scale, first))
        np.testing.assert_array_equal(image.data, expected)
        np.testing.assert_array_equal(
            ts.open({"driver": driver, "kvstore": f"file://{path}/s{number}/"}).result().read().result(), expected
        )
        assert set(np.unique(zarr.open_array(path / f"labels/nuc/s{number}")[:]).tolist()) == {0, 2**40 + 5}
    assert (zarr.open_array(path / "s0").shards is not None) == (format == "ome-zarr")
    origin = zarr.open_group(path).attrs["napari_ome_regions"]
    assert (origin["source"], origin["level"], origin["region_um"]["y"]) == (str(cell / stores.EM), "s0", [0.21, 0.8])

    image, _, crop = omr.prepare(path).pyramids
    fit = omr.register(image, omr.open_pyramid(cell))
    assert (fit.offset, fit.pairs) == ((10, 26, 50), (0, 1, 2))
    assert (crop.legend.names[4], crop.legend.unknown, crop.legend.colours[4]) == (
        "mito_lum",
        255,
        plan.parts[2].legend.colours[4],
    )


def test_crop_like_a_ground_truth_crop_with_a_margin(cell, tmp_path, cli):
    crop = cell / stores.CROPS / "crop1"
    arguments = ["crop", cell, tmp_path / "out.zarr", "--like", crop, "--margin", "0.08", "--labels", crop / "mito"]
    code, out, _ = cli(*arguments, "--dry-run")
    assert (code, list(tmp_path.iterdir())) == (0, [])
    assert "46 × 81 × 81" in out
    assert "Download: at most" in out
    assert "Memory: 0.6 MB" in out
    assert cli(*arguments)[0] == 0
    image, labels = omr.prepare(tmp_path / "out.zarr").pyramids
    assert image.levels[0].translation == pytest.approx((0.1, 0.176, 0.376))  # EM voxel (10, 22, 47)
    assert np.unique(np.asarray(labels.levels[0].data)).tolist() == [0, 7, 255]
    # The labels that an image lists itself come along unless others are named.
    assert cli("crop", tmp_path / "out.zarr", tmp_path / "again.zarr", "--level", "1")[0] == 0
    assert [part.levels[0].scale[2] for part in omr.prepare(tmp_path / "again.zarr").pyramids] == [0.016, 0.016]


@pytest.mark.parametrize("target", ["out.zarr", "out.ome.tif", "funlib"])
def test_time_channels_and_any_axis_order_are_kept(tmp_path, target):
    data = stores.noise((2, 3, 12, 10, 8), "uint16")  # c, t, x, y, z
    omero = {"channels": [{"label": name, "color": "00FF00", "window": {"start": 1, "end": 99}} for name in ("a", "b")]}
    source = stores.write_pyramid(
        tmp_path / "a.zarr", [(data, [1, 5, 10, -10, 20], [0, 0, 0, 90, 0])], "ctxyz", extra={"omero": omero}
    )
    plan = omr.plan_crop(omr.open_pyramid(source), omr.Region(x=(0.015, 0.055)))
    path = omr.save(plan, tmp_path / target, format="funlib" if target == "funlib" else None).path
    expected = data[:, :, 2:6, ::-1].transpose(1, 0, 4, 3, 2)
    if target.endswith("tif"):
        np.testing.assert_array_equal(tifffile.imread(path), expected)
        return
    saved = omr.open_pyramid(path)
    assert saved.grid.axes == tuple("tczyx")
    np.testing.assert_array_equal(saved.levels[0].data, expected)
    assert saved.levels[0].scale + saved.levels[0].translation == pytest.approx(
        (5, 1, 0.02, 0.01, 0.01, 0, 0, 0, 0, 0.02)
    )
    if target != "funlib":
        yaozarrs.validate_zarr_store(path)
        assert [channel.name for channel in saved.channels] == ["a", "b"]


def test_a_rotated_region_reopens_rotated(tmp_path):
    from test_metadata import SHEAR, version_6, world_position, write

    image = omr.open_pyramid(write(tmp_path / "a.zarr", version_6({"type": "affine", "affine": SHEAR})))
    saved = omr.save(image, tmp_path / "out.zarr", allow_empty=True)
    assert "rotation" in saved.notices[0]
    np.testing.assert_allclose(world_position(omr.open_pyramid(saved.path), (4, 5, 7)), (19, 20.5, 15.2))


def test_ome_tiff_has_voxel_size_and_position(cell, tmp_path, cli):
    crop = cell / stores.CROPS / "crop1"
    assert cli("crop", cell, tmp_path / "out.ome.tif", *OPTIONS, "--level", "1", "--labels", crop)[0] == 0
    with tifffile.TiffFile(tmp_path / "out.ome.tif") as file:
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"][0]["Pixels"]
        image, labels = (series.asarray() for series in file.series)
    scale, first = [pixels[f"PhysicalSize{a}"] for a in "ZYX"], [pixels["Plane"][0][f"Position{a}"] for a in "ZYX"]
    assert scale + first == pytest.approx([0.02, 0.016, 0.016, 0.105, 0.212, 0.404])
    np.testing.assert_array_equal(image, stores.em_at(in_nm(image.shape, scale, first)))
    assert (labels.shape, np.unique(labels).tolist()) == (image.shape, [3, 4, 60, 255])


def test_ome_tiff_never_wraps_ids(plan, tmp_path):
    with pytest.raises(omr.TargetError, match=f"{2**40 + 5}.*32 bits"):
        omr.save(plan, tmp_path / "out.tif")
    assert not list(tmp_path.iterdir())
    ids = stores.noise((4, 5, 6), "uint64") + 2**31
    labels = omr.open_pyramid(stores.write_image(tmp_path / "l.zarr", ids), kind="labels")
    assert "Fiji" in omr.save(labels, tmp_path / "out.tif").notices[0]
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), ids)


def test_funlib_arrays(tmp_path, cli):
    data = stores.noise((2, 30, 40, 40))
    source = stores.write_pyramid(tmp_path / "a.zarr", [(data, [1, 5.24, 2.5, 4], [0, 0, 0, 0])], "czyx")
    ids = stores.write_pyramid(
        tmp_path / "l.zarr", [(np.full((15, 20, 20), 2**40, "uint64"), [10.48, 5, 8], [2.62, 1.25, 2])]
    )
    code, _, err = cli(
        "crop", source, tmp_path / "f.zarr", "--format", "funlib", "--z", "0.05:0.1", "--x", "0.03:1", "--labels", ids
    )
    assert code == 0
    assert "5.24 × 2.5 × 4 nm is written as 5 × 2 × 4 nm" in err
    raw, labels = (zarr.open_array(tmp_path / "f.zarr" / name, zarr_format=2) for name in ("raw", "labels/l"))
    np.testing.assert_array_equal(raw[:], data[:, 10:20, :, 8:])
    assert (labels.shape, raw.attrs["axis_names"], labels.attrs["axis_names"]) == (
        raw.shape[1:],
        ["c^", *"zyx"],
        list("zyx"),
    )
    for array in (raw, labels):
        assert [array.attrs[key] for key in ("voxel_size", "offset", "units")] == [[5, 2, 4], [50, 0, 32], ["nm"] * 3]
    assert "multiscales" not in zarr.open_group(tmp_path / "f.zarr").attrs
    # What a funlib tool predicts from it, two voxels further in, lands on it as well.
    made = zarr.create_array(tmp_path / "f.zarr/labels/predicted", shape=(4, 4, 4), dtype="u1", zarr_format=2)
    made.attrs.update(voxel_size=[5, 2, 4], offset=[60, 4, 40])
    for name, offset in (("raw", (10, 0, 8)), ("labels/l", (10, 0, 8)), ("labels/predicted", (12, 2, 10))):
        fit = omr.register(omr.open_pyramid(tmp_path / "f.zarr" / name), omr.open_pyramid(source))
        assert (fit.offset, fit.factors) == (offset, ((1, 1, 1),))
    assert "rounds to 0" in cli("crop", source, tmp_path / "g.zarr", "--format", "funlib", "--voxel-size", "0.4nm")[2]


@pytest.mark.parametrize("name", ["out.zarr", "out.ome.tif"])
def test_only_an_earlier_export_is_overwritten(cell, tmp_path, name):
    em = omr.open_pyramid(cell).crop(level=2)
    omr.save(em, tmp_path / name)
    with pytest.raises(omr.TargetError, match="exists"):
        omr.save(em, tmp_path / name)
    omr.save(em.crop(REGION), tmp_path / name, overwrite=True)
    if name == "out.zarr":
        assert omr.open_pyramid(tmp_path / name).levels[0].shape == (12, 20, 20)
        stores.write_outline(tmp_path / name / "labels/my-work")
    else:
        tifffile.imwrite(tmp_path / name, np.zeros((4, 4), "u1"))
    before = stores.listing_of(tmp_path)
    with pytest.raises(omr.TargetError, match="never overwritten"):
        omr.save(em, tmp_path / name, overwrite=True)
    assert stores.listing_of(tmp_path) == before


@pytest.mark.parametrize(
    "target", ["data/a.zarr", "data", "data/a.zarr/em/s0/new", "data/a.zarr/new.zarr", "link/new.zarr", "l.zarr"]
)
def test_a_target_in_or_around_a_source_is_always_refused(tmp_path, target):
    image = omr.open_pyramid(stores.write_image(tmp_path / "data/a.zarr/em", stores.noise((4, 4, 4))))
    labels = omr.open_pyramid(omr.save(image.as_kind("labels"), tmp_path / "l.zarr").path)
    if target.startswith("link"):
        try:
            (tmp_path / "link").symlink_to(tmp_path / "data/a.zarr", target_is_directory=True)
        except OSError:
            pytest.skip("links need privileges here")
    before, plan = stores.listing_of(tmp_path), omr.plan_crop(image, labels=[labels])
    for what in (plan, omr.load(plan)):
        with pytest.raises(omr.TargetError, match="inside the source"):
            omr.save(what, tmp_path / target, overwrite=True)
    assert stores.listing_of(tmp_path) == before


@pytest.mark.parametrize("trouble", [omr.CancelledError, omr.TargetError, KeyboardInterrupt])
def test_a_failure_leaves_no_half_store_and_harms_no_old_one(plan, tmp_path, monkeypatch, trouble):
    omr.save(plan.parts[0].crop(level=2), tmp_path / "out.zarr")
    before, cancel = stores.listing_of(tmp_path), omr.Cancel()

    def progress(share):
        if share > 0.05 and trouble is omr.CancelledError:
            cancel.cancel()
        elif share > 0.05:
            raise OSError(errno.ENOSPC, "No space left on device") if trouble is omr.TargetError else trouble

    with pytest.raises(trouble):
        omr.save(plan, tmp_path / "out.zarr", overwrite=True, progress=progress, cancel=cancel)
    assert stores.listing_of(tmp_path) == before
    assert [path.name for path in tmp_path.iterdir()] == ["out.zarr"]


@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interrupted_command_cleans_up(cell, tmp_path, serve, name):
    server, asked = serve(cell.parent), threading.Event()
    server.fault = lambda request: (asked.set() or "silent") if request.is_chunk else None
    code = "import signal, sys; signal.signal(2, signal.default_int_handler); "
    code += "from napari_ome_regions.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "crop", f"{server.url}/{cell.name}", tmp_path / "out.zarr"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as process:
        assert asked.wait(60)
        process.send_signal(getattr(signal, name))
        assert (process.stderr.read(), process.wait()) == ("ome-regions: Interrupted.\n", 130)
    assert not list(tmp_path.iterdir())


STACK = stores.noise((11, 301, 520), "uint16") * 500


@pytest.mark.parametrize(
    ("options", "given"),
    [
        (
            {"imagej": True, "resolution": (250, 250), "metadata": {"axes": "ZYX", "spacing": 0.04, "unit": "micron"}},
            [],
        ),
        (
            {
                "ome": True,
                "compression": "lzw",
                "metadata": {
                    "axes": "ZYX",
                    "PhysicalSizeZ": 0.04,
                    "PhysicalSizeY": 0.004,
                    "PhysicalSizeX": 4,
                    "PhysicalSizeXUnit": "nm",
                },
            },
            [],
        ),
        ({"byteorder": ">", "resolution": (72, 72), "metadata": None}, ["--voxel-size", "0.04", "0.004", "0.004"]),
    ],
    ids=["imagej", "ome", "plain"],
)
def test_converting_a_stack(tmp_path, cli, options, given):
    tifffile.imwrite(tmp_path / "stack.tif", STACK, **options)
    if given:
        assert "--voxel-size" in cli("convert", tmp_path / "stack.tif", tmp_path / "out.zarr")[2]
    assert cli("convert", tmp_path / "stack.tif", tmp_path / "out.zarr", *given)[0] == 0
    yaozarrs.validate_zarr_store(tmp_path / "out.zarr")
    fine, coarse, *_ = ngff_zarr.from_ngff_zarr(str(tmp_path / "out.zarr")).images
    np.testing.assert_array_equal(fine.data, STACK)
    assert (fine.scale, coarse.scale) == ({"z": 0.04, "y": 0.004, "x": 0.004}, {"z": 0.04, "y": 0.008, "x": 0.008})
    assert coarse.translation == pytest.approx({"z": 0, "y": 0.002, "x": 0.002})
    np.testing.assert_allclose(
        coarse.data[:, :150], STACK[:, :300].reshape(11, 150, 2, 260, 2).mean(axis=(2, 4)), atol=0.5
    )


@pytest.mark.parametrize("suffix", [".TIF", ".png"])
def test_converting_sections_of_labels_in_natural_order(tmp_path, suffix):
    (folder := tmp_path / "sections").mkdir()
    for number, section in enumerate(STACK):
        Image.fromarray(section).save(folder / f"z{number}{suffix}")
    for stray in ("notes.txt", f"._z0{suffix}"):
        (folder / stray).write_text("stray")
    labels = omr.open_pyramid(omr.convert(folder, tmp_path / "out.zarr", voxel_size=0.01, labels=True).path)
    assert labels.kind == "labels"
    np.testing.assert_array_equal(labels.levels[0].data, STACK)
    np.testing.assert_array_equal(labels.levels[1].data[:5, :150], STACK[1::2, 1::2, 1::2])
    Image.fromarray(STACK[0, :9]).save(folder / f"z11{suffix}")
    with pytest.raises(omr.SourceError, match=r"z11.* is 9 × 520"):
        omr.convert(folder, tmp_path / "bad.zarr", voxel_size=0.01)
    with pytest.raises(omr.TargetError, match="inside the source"):
        omr.convert(folder, folder / "out.zarr", voxel_size=0.01)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.zarr", "sections"]


@pytest.mark.filterwarnings("ignore")
def test_a_cluster_gives_identical_output_though_a_worker_is_killed(tmp_path, serve, monkeypatch, cli):
    import distributed

    from napari_ome_regions.objects import measure

    monkeypatch.setattr(arrays, "_SHARD_BYTES", 64**3)
    monkeypatch.setattr(sys.modules[measure.__name__], "_BLOCK_BYTES", 64**3)
    stores.write_image(tmp_path / "in/a.zarr", stores.noise((70, 200, 260)) // 20, extra={"image-label": {}})
    url = f"{serve(tmp_path / 'in', delay=0.02).url}/a.zarr"
    labels = omr.open_pyramid(url)
    expected = omr.save(labels, tmp_path / "here.zarr").path

    def relative(folder):
        return {path.relative_to(folder): data for path, data in stores.listing_of(folder).items()}

    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    ) as cluster:
        address = cluster.scheduler_address
        assert cli("crop", url, tmp_path / "there.zarr", "--scheduler", address)[0] == 0
        assert relative(tmp_path / "there.zarr") == relative(expected)
        killed = []

        def kill_half_way(share):
            if share > 0.4 and not killed:
                killed.append(next(iter(cluster.workers.values())).pid)
                os.kill(killed[0], getattr(signal, "SIGKILL", signal.SIGTERM))

        omr.save(labels, tmp_path / "killed.zarr", scheduler=address, progress=kill_half_way)
        assert killed.pop()
        assert relative(tmp_path / "killed.zarr") == relative(expected)
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2)
        assert omr.measure(labels, scheduler=address, progress=kill_half_way).to_csv() == omr.measure(labels).to_csv()
        assert killed


@pytest.mark.parametrize("format", ["ome-zarr", "ome-tiff", "funlib"])
def test_an_image_of_which_nothing_is_stored_is_refused_unless_asked_for(tmp_path, serve, format):
    stores.write_pyramid(
        tmp_path / "in/em", [((8, 8, 8), [10] * 3, [0] * 3), (stores.noise((4, 4, 4)), [20] * 3, [5] * 3)]
    )
    stores.write_image(tmp_path / "in/ids", stores.noise((8, 8, 8)), extra={"image-label": {}})
    server, target = serve(tmp_path / "in"), tmp_path / "out"
    image, labels = (omr.open_pyramid(f"{server.url}/{name}") for name in ("em", "ids"))
    plan, shares = omr.plan_crop(image, labels=[labels]), []
    with pytest.raises(NothingStoredError, match=r"/em in this region at level s0") as caught:
        omr.save(plan, target, format=format, progress=shares.append)
    assert "--" not in str(caught.value)
    assert max(shares) <= 0.5  # before the labels
    loaded = omr.load(plan)[0]
    with pytest.raises(NothingStoredError):
        omr.save(loaded, target, format=format)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]

    assert "No data is stored" in omr.save(plan, target, format=format, allow_empty=True).notices[0]
    for name, what in (("level", image.crop(level=1)), ("labels", image.as_kind("labels"))):
        assert not omr.save(what, tmp_path / name, format=format).notices
    assert not omr.save(loaded.with_data(stores.noise((8, 8, 8))), tmp_path / "filled", format=format).notices


def test_sections_that_change_while_they_are_converted_are_an_error(tmp_path):
    (folder := tmp_path / "sections").mkdir()
    for number, section in enumerate(STACK):
        tifffile.imwrite(folder / f"{number}.tif", section)

    def rewrite(_):
        os.utime(folder / "3.tif", ns=(0, 0))

    with pytest.raises(omr.ReadError, match="changed while it was read"):
        omr.convert(folder, tmp_path / "out.zarr", voxel_size=0.01, progress=rewrite)
    assert list(tmp_path.iterdir()) == [folder]
