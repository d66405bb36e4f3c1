"""Synthetic stores laid out as Fiji, Paintera, BigDataViewer and webKnossos write them. Without our package."""

import gzip
import struct

import numpy as np
import stores
import zarr


def n5_group(path, **attributes):
    stores.write_json(path / "attributes.json", attributes)
    return path


def n5_array(path, data, *, block=None, **attributes):
    """One block, which holds `data` unless its bytes are given."""
    size = list(data.shape[::-1])
    array = {"dimensions": size, "blockSize": size, "dataType": data.dtype.name, "compression": {"type": "gzip"}}
    n5_group(path, **array | attributes)
    file = path.joinpath(*"0" * data.ndim)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(
        block or n5_header(data.shape) + gzip.compress(data.astype(data.dtype.newbyteorder(">")).tobytes())
    )
    return path


def n5_header(shape, mode=0):
    return struct.pack(f">HH{len(shape)}I", mode, len(shape), *shape[::-1])


def zarr_group(path, **attributes):
    stores.write_json(path / ".zgroup", {"zarr_format": 2})
    stores.write_json(path / ".zattrs", attributes)
    return path


def zarr_array(path, data, **attributes):
    zarr.create_array(path, data=data, zarr_format=2, attributes=attributes)
    return path


CONTAINERS = {"n5": (n5_group, n5_array), "zarr": (zarr_group, zarr_array)}


def multiscales(axes, scales, **more):
    """Without translations. `scales` is by the levels' paths."""
    datasets = [
        {"path": path, "coordinateTransformations": [{"type": "scale", "scale": list(scale)}]}
        for path, scale in scales.items()
    ]
    return [{"version": "0.4", "axes": stores.axes_of(axes), "datasets": datasets, **more}]


def multiset_bytes(voxels, commonest=()):
    """`voxels` holds a {id: count} each. Equal lists are stored once."""
    lists, offsets, known = b"", [], {}
    for counts in voxels:
        entries = b"".join(struct.pack("<QI", *entry) for entry in sorted(counts.items()))
        if entries not in known:
            known[entries] = len(lists)
            lists += struct.pack("<I", len(counts)) + entries
        offsets.append(known[entries])
    return struct.pack(f">I{len(commonest)}Q{len(offsets)}I", len(commonest), *commonest, *offsets) + lists


def multiset_array(path, shape, content, **attributes):
    block = n5_header(shape, 1) + struct.pack(">I", len(content)) + gzip.compress(content)
    return n5_array(path, np.zeros(shape, "uint8"), block=block, isLabelMultiset=True, **attributes)


def bdv_xml(views, container="a.n5", size="0.01 0.01 0.025", unit="micrometer"):
    """`views` has each setup's affines, as 3 × 4 matrices with x first, of which the last is applied first."""
    setups = "".join(
        f"<ViewSetup><id>{n}</id><voxelSize><unit>{unit}</unit><size>{size}</size></voxelSize></ViewSetup>"
        for n in range(len(views))
    )
    registrations = "".join(
        f'<ViewRegistration timepoint="0" setup="{n}">'
        + "".join(
            f'<ViewTransform type="affine"><affine>{" ".join(map(str, np.ravel(matrix)))}</affine></ViewTransform>'
            for matrix in affines
        )
        + "</ViewRegistration>"
        for n, affines in enumerate(views)
    )
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<SpimData version="0.2"><SequenceDescription>'
        f'<ImageLoader format="bdv.n5"><n5 type="relative">{container}</n5></ImageLoader>'
        f"<ViewSetups>{setups}</ViewSetups></SequenceDescription>"
        f"<ViewRegistrations>{registrations}</ViewRegistrations></SpimData>"
    )


def bdv_n5(path, count=1):
    n5_group(path, n5="2.0.0")
    for n in range(count):
        n5_group(path / f"setup{n}", downsamplingFactors=[[1, 1, 1], [4, 4, 1]], dataType="uint8")
        n5_group(path / f"setup{n}/timepoint0", multiScale=True)
        n5_array(path / f"setup{n}/timepoint0/s0", stores.noise((4, 5, 6)))
        n5_array(path / f"setup{n}/timepoint0/s1", stores.noise((4, 2, 2)))
    return path


MAGS = {"1": (1, 1, 1), "2-2-1": (2, 2, 1), "4-4-2": (4, 4, 2)}


def webknossos_properties(top_left=(0, 0, 0), size=(600, 40, 12), **layer):
    box = dict(zip(("width", "height", "depth"), size, strict=True), topLeft=list(top_left))
    mags = [{"mag": list(mag), "path": f"./color/{name}"} for name, mag in MAGS.items()]
    layer = {"name": "color", "category": "color", "boundingBox": box, "dataFormat": "zarr3", "mags": mags} | layer
    return {"scale": {"factor": [10, 10, 30], "unit": "nanometer"}, "dataLayers": [layer]}


def webknossos(root, top_left=(0, 0, 0), size=(600, 40, 12), **layer):
    """Each mag is padded in its own way, the finest least. A voxel holds 1 + the z at mag 1 at which it begins."""
    scales = {name: (1, 10 * x, 10 * y, 30 * z) for name, (x, y, z) in MAGS.items()}
    stores.write_group(root, version="0.5")
    stores.write_group(root / "color", {"multiscales": multiscales("cxyz", scales)}, "0.5")
    for (name, mag), shape in zip(MAGS.items(), [(1024, 64, 32), (1024, 1024, 16), (256, 256, 256)], strict=True):
        array = zarr.create_array(root / "color" / name, shape=(1, *shape), chunks=(1, 512, 64, 32), dtype="uint8")
        x, y, z = (range(a // f, -(-(a + n) // f)) for a, n, f in zip(top_left, size, mag, strict=True))
        values = np.broadcast_to(1 + mag[2] * np.array(z), (len(x), len(y), len(z)))
        array[0, x.start : x.stop, y.start : y.stop, z.start : z.stop] = values
    stores.write_json(root / "datasource-properties.json", webknossos_properties(top_left, size, **layer))
    return root / "color"


def along(pyramid, what, axes="zyx", level=0):
    values = dict(zip(pyramid.grid.axes, getattr(pyramid.levels[level], what), strict=True))
    return tuple(values[axis] for axis in axes)
