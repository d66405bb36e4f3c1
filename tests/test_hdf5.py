import json
import os
import zlib

import h5py
import hdf5plugin
import numpy as np
import pytest
import stores
from hypothesis import given, settings
from hypothesis import strategies as st
from image_files import codes, values

import napari_ome_regions as omr
from napari_ome_regions.catalog.files import hdf5_chunks

DATA = stores.noise((6, 20, 30))


def write(path, name="raw", data=DATA, attributes=None, **options):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "a") as file:
        file.create_dataset(name, data=data, **options).attrs.update(attributes or {})
    return path


@settings(max_examples=60)
@given(
    dtype=st.sampled_from(["u1", ">i2", "<u8", ">f4", "?"]),
    chunks=st.none() | st.tuples(st.integers(2, 6), st.integers(5, 20), st.integers(7, 30)),
    compression=st.sampled_from([None, "gzip", "lzf"]),
    shuffle=st.booleans(),
    fletcher32=st.booleans(),
)
def test_every_layout_reads_as_it_was_written(tmp_path_factory, dtype, **options):
    path = write(tmp_path_factory.mktemp("h") / "a.h5", data=DATA.astype(dtype), **options)
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(hdf5_chunks, "_BAND_BYTES", 100)
        np.testing.assert_array_equal(values(path), DATA.astype(dtype))


def test_cremi(tmp_path):
    size = {"resolution": (40.0, 4.0, 4.0)}
    path = write(tmp_path / "sample.hdf", "volumes/raw", DATA, size, compression="gzip")
    ids = DATA[2:4, 5:, 10:].astype("u8") << 40
    write(path, "volumes/labels/neuron_ids", ids, size | {"offset": (80.0, 20.0, 40.0)})
    write(path, "annotations/locations", np.ones((50, 3)))
    write(path, "annotations/types", ["presynaptic_site"] * 50)
    container = omr.open_container(path)
    found = [(entry.path, entry.kind) for entry in container.find()]
    assert (found, container.findings) == ([("volumes/raw", "image"), ("volumes/labels/neuron_ids", "labels")], ())
    image, labels = omr.prepare(path / "volumes/labels/neuron_ids").pyramids
    assert image.grid.scale == (0.04, 0.004, 0.004)
    np.testing.assert_array_equal(values(image.crop(labels.region)), ids >> 40)
    np.testing.assert_array_equal(values(labels), ids)


def test_ilastik_fiji_and_named_dimensions(tmp_path):
    tags = json.dumps({"axes": [{"key": key, "typeFlags": 2, "resolution": 0} for key in "xyzc"]})
    path = write(tmp_path / "a.h5", "exported_data", np.stack([DATA] * 2, -1), {"axistags": tags})
    write(path, "t0/channel0", DATA, {"element_size_um": np.array([0.05, 0.004, 0.004], "f4")})
    with h5py.File(write(path, "named"), "a") as file:
        for dimension, label in zip(file["named"].dims, "cyx", strict=True):
            dimension.label = label
    assert omr.open_pyramid(path / "exported_data").grid.axes == tuple("xyzc")
    assert omr.open_pyramid(path / "t0/channel0").grid.scale == (0.05, 0.004, 0.004)
    assert omr.open_pyramid(path / "named").grid.axes == tuple("cyx")


def test_bigdataviewer_in_partitions(tmp_path):
    data = DATA.astype("u2") * 257
    path = write(tmp_path / "a.h5", "s03/resolutions", [[1.0, 1, 1], [2, 2, 1]])
    write(path, "s03/subdivisions", [[16, 16, 4]] * 2)
    for level, cells in enumerate([data, data[:, ::2, ::2]]):
        write(tmp_path / "a-00.h5", name := f"t00007/s03/{level}/cells", cells.view("i2"), chunks=True)
        with h5py.File(path, "a") as file:
            file[name] = h5py.ExternalLink("a-00.h5", name)
    assert not omr.open_pyramid(path).has_units
    (tmp_path / "a.xml").write_text(
        '<SpimData><SequenceDescription><ImageLoader format="bdv.hdf5"><hdf5 type="relative">a.h5</hdf5></ImageLoader>'
        "<ViewSetups><ViewSetup><id>3</id><voxelSize><unit>micrometer</unit><size>0.01 0.01 0.05</size></voxelSize>"
        '</ViewSetup></ViewSetups></SequenceDescription><ViewRegistrations><ViewRegistration timepoint="7" setup="3">'
        "<ViewTransform><affine>0.01 0 0 3 0 0.01 0 2 0 0 0.05 1</affine></ViewTransform></ViewRegistration>"
        "</ViewRegistrations></SpimData>"
    )
    image = omr.open_pyramid(path)
    assert (image.source, codes(image)) == (str(path / "t00007/s03"), set())
    np.testing.assert_allclose(
        [image.levels[1].scale, image.levels[1].translation], [(0.05, 0.02, 0.02), (1, 2.005, 3.005)]
    )
    np.testing.assert_array_equal(values(image), data)


def test_chunks_that_were_never_written_hold_the_fill_value(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("raw", DATA.shape, "u1", chunks=(2, 8, 8), fillvalue=7, compression="gzip")[:2] = DATA[:2]
    np.testing.assert_array_equal(values(tmp_path / "a.h5"), np.where(np.arange(6)[:, None, None] < 2, DATA, 7))


def test_filters_from_plugins_are_read_in_a_new_process(tmp_path, python):
    path = write(tmp_path / "a.h5", **hdf5plugin.Blosc("zstd"), data=DATA // 99)
    code = (
        "import sys, napari_ome_regions as omr; print(omr.open_pyramid(sys.argv[1]).levels[0].voxels.read_all().sum())"
    )
    assert python(code, path).stdout.strip() == str((DATA // 99).sum())


def test_a_missing_filter_a_bomb_and_a_cut_are_errors(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        for name, compression in (("filter", 40000), ("bomb", "gzip")):
            options = {"chunks": DATA.shape, "compression": compression, "allow_unknown_filter": True}
            file.create_dataset(name, DATA.shape, "u1", **options).id.write_direct_chunk(
                (0, 0, 0), zlib.compress(bytes(10**7))
            )
        file.create_dataset("endless", (2**40, 9, 9), "u1", chunks=(1, 9, 9))
    with pytest.raises(omr.SourceError, match="filter 40000"):
        omr.open_pyramid(path / "filter")
    with pytest.raises(omr.CorruptDataError):
        values(path / "bomb")
    with pytest.raises(omr.TooLargeError):
        omr.open_pyramid(path / "endless")
    os.truncate(path, path.stat().st_size - 9)
    with pytest.raises(omr.SourceError, match="truncated"):
        omr.open_pyramid(path)


def virtual(path, *sources):
    layout = h5py.VirtualLayout((len(sources), *DATA.shape), "u1")
    for number, source in enumerate(sources):
        layout[number] = h5py.VirtualSource(*source, shape=DATA.shape)
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset("virtual", layout)
    return path / "virtual"


@pytest.mark.parametrize("way", ["link", "soft", "storage", "virtual", "virtual link"])
@pytest.mark.parametrize("relative", [False, True])
def test_nothing_leads_out_of_the_folder(tmp_path, way, relative):
    secret = "../secret.h5" if relative else str(tmp_path / "secret.h5")
    write(tmp_path / "secret.h5")
    with h5py.File(path := write(tmp_path / "in/a.h5"), "a") as file:
        file["link"], file["group"] = h5py.ExternalLink(secret, "raw"), h5py.ExternalLink(secret, "/")
        file["soft"] = h5py.SoftLink("/group/raw")
        file.create_dataset("storage", (9, 9), "u1", external=[(secret, 0, 81)])
    source = virtual(path, (secret, "raw") if way == "virtual" else (".", "soft")) if "virtual" in way else path / way
    with pytest.raises(omr.SourceError, match=r"own folder|another file"):
        omr.open_pyramid(source)
    assert [entry.path for entry in omr.open_container(path).find()] == ["raw"]


def test_a_virtual_dataset_needs_all_its_parts(tmp_path):
    part = write(tmp_path / "part.h5", data=DATA // 2)
    source = virtual(write(tmp_path / "a.h5"), (".", "raw"), ("part.h5", "raw"))
    np.testing.assert_array_equal(values(source), [DATA, DATA // 2])
    opened = omr.open_pyramid(source)
    part.unlink()
    with pytest.raises(omr.ReadError, match=r"part\.h5"):
        values(opened)
    for make in (lambda: None, lambda: write(part, "other"), lambda: write(part, "raw", DATA[:3])):
        make()
        with pytest.raises(omr.SourceError, match=r"part\.h5|a\.h5"):
            values(source)


def test_links_in_circles_end(tmp_path):
    with h5py.File(path := write(tmp_path / "a.h5", "g/raw"), "a") as file:
        file["g/up"], file["g/same"], file["round"] = file["/"], h5py.SoftLink("/g"), h5py.SoftLink("/round")
    container = omr.open_container(path)
    assert [entry.path for entry in container.find()] == ["g/raw"]
    assert "circle" in container.findings[0].message
