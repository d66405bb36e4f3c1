"""Synthetic stores, written with zarr-python and defined by formulas. Nothing here uses the package under test."""

import json
import math
import zipfile
from pathlib import Path

import numpy as np
import zarr

EM = "recon-1/em/fibsem-uint8"
NUCLEUS = "recon-1/labels/inference/segmentations/nuc"
CROPS = "recon-1/labels/groundtruth"

EM_SHAPE, EM_VOXEL = (67, 131, 163), (10.0, 8.0, 8.0)
BALL_CENTRE, BALL_RADIUS = (330.0, 500.0, 700.0), 200.0
"""In nm: the bright ball in the EM, which the labels mark."""


def centres(shape, scale, translation):
    return np.ix_(*(t + s * np.arange(n) for n, s, t in zip(shape, scale, translation, strict=True)))


def ball(points, centre=BALL_CENTRE, radius=BALL_RADIUS):
    return sum((axis - at) ** 2 for axis, at in zip(points, centre, strict=True)) <= radius**2


def em_at(points):
    return np.where(ball(points), 200, 60).astype(np.uint8)


def noise(shape, dtype="uint8", seed=0):
    return np.random.default_rng(seed).integers(1, 120, shape).astype(dtype)


def level_grids(shape, scale, translation, count, style="up"):
    """(shape, scale, translation) per level: averaged and rounding `up` or `down`, `strided`, or `cropped` by level."""
    grids = []
    for level in range(count):
        factor = 2**level
        sizes = [max(1, n // factor) if style == "down" else math.ceil(n / factor) for n in shape]
        shift = {"strided": 0, "cropped": (factor - 1) / 2 - 0.75 * factor * bool(level)}.get(style, (factor - 1) / 2)
        sizes = [n + (style == "cropped" and level > 0) for n in sizes]
        grids.append(
            (
                tuple(sizes),
                [s * factor for s in scale],
                [t + s * shift for t, s in zip(translation, scale, strict=True)],
            )
        )
    return grids


def axes_of(names, unit="nanometer"):
    kinds = {"t": {"type": "time", "unit": "second"}, "c": {"type": "channel"}}
    return [{"name": name, **kinds.get(name, {"type": "space", **({"unit": unit} if unit else {})})} for name in names]


def dataset(path, scale, translation):
    steps = [{"type": "scale", "scale": list(scale)}, {"type": "translation", "translation": list(translation)}]
    return {"path": path, "coordinateTransformations": steps}


def write_group(path, attributes=None, version="0.4"):
    """The group, and any missing ones between it and the `.zarr` above it."""
    path = Path(path)
    for folder in (path, *path.parents):
        if any(part.lower().endswith(".zarr") for part in folder.parts) or folder == path:
            zarr.open_group(folder, mode="a", zarr_format=2 if version == "0.4" else 3)
    group = zarr.open_group(path, mode="a")
    if attributes:
        group.attrs.update(attributes if version == "0.4" else {"ome": {"version": version, **attributes}})
    return group


def write_pyramid(
    path, levels, axes="zyx", unit="nanometer", version="0.4", extra=None, chunks=32, shards=None, **options
):
    """`levels` holds (array or shape, scale, translation). A shape gives a uint8 array without chunks."""
    datasets = [dataset(f"s{n}", scale, translation) for n, (_, scale, translation) in enumerate(levels)]
    multiscale = {"axes": axes_of(axes, unit), "datasets": datasets, **({"version": "0.4"} if version == "0.4" else {})}
    group = write_group(path, {"multiscales": [multiscale], **(extra or {})}, version)
    if version == "0.4":
        options.setdefault("chunk_key_encoding", {"name": "v2", "separator": "/"})
    for n, (data, _, _) in enumerate(levels):
        content = {"shape": data, "dtype": "uint8"} if isinstance(data, tuple) else {"data": data}
        group.create_array(
            f"s{n}",
            chunks=tuple(chunks if axis in "zyx" else 1 for axis in axes),
            shards=shards and tuple(shards if axis in "zyx" else 1 for axis in axes),
            **{"fill_value": 0, **content, **options},
        )
    return Path(path)


def write_formula(path, formula, shape, scale, translation=(0, 0, 0), count=3, style="up", **options):
    grids = level_grids(shape, scale, translation, count, style)
    return write_pyramid(path, [(formula(centres(*grid)), *grid[1:]) for grid in grids], **options)


def write_image(path, data, scale=None, **options):
    """One level with 10 nm voxels, unless told otherwise."""
    options.setdefault("axes", "tczyx"[-data.ndim :])
    scale = scale or [10 if axis in "zyx" else 1 for axis in options["axes"]]
    return write_pyramid(path, [(data, scale, [0] * data.ndim)], **options)


def class_attributes(name, instance=False):
    encoding = {"absent": 0, "unknown": 255, **({} if instance else {"present": 1})}
    kind = "instance_segmentation" if instance else "semantic_segmentation"
    return {"cellmap": {"annotation": {"class_name": name, "annotation_type": {"type": kind, "encoding": encoding}}}}


def crop_attributes(names):
    return {"cellmap": {"annotation": {"class_names": list(names)}}}


CROP1 = (60, 120, 120), (5.0, 4.0, 4.0), (177.5, 258.0, 458.0)
"""Twice as fine as the EM. Its lower edges are at 175, 256 and 456 nm: along y and x, half way through a voxel."""
CROP2 = (20, 40, 40), (5.0, 4.0, 4.0), (497.5, 798.0, 158.0)


def crop1_classes(points):
    """A mitochondrion (instance 7) with a membrane, in a cell; the last slices are unknown."""
    whole, lumen = ball(points), ball(points, radius=150)
    unknown = np.broadcast_to(points[0] > 450, whole.shape)
    masks = {"cell": np.ones_like(whole), "mito": whole * 7, "mito_mem": whole & ~lumen, "mito_lum": lumen}
    return {name: np.where(unknown, 255, mask).astype(np.uint8) for name, mask in masks.items()}


def write_cell(path):
    write_formula(path / EM, em_at, EM_SHAPE, EM_VOXEL)
    write_formula(path / NUCLEUS, lambda p: ball(p) * np.uint64(2**40 + 5), (17, 33, 41), (40, 32, 32), (15, 12, 12), 2)
    names = list(crop1_classes(centres(*CROP1)))
    write_group(path / CROPS / "crop1", crop_attributes(names))
    for name in names:
        attributes = class_attributes(name, instance=name == "mito")
        write_formula(path / CROPS / "crop1" / name, lambda p, n=name: crop1_classes(p)[n], *CROP1, 2, extra=attributes)
    write_group(path / CROPS / "crop2", crop_attributes(["ecs", "cyto"]))

    def merged(points):
        return (np.where(points[2] < 236, 1, 35) + 0 * points[0] + 0 * points[1]).astype(np.uint8)

    write_formula(path / CROPS / "crop2/all", merged, *CROP2, 2)
    for name, value in (("ecs", 1), ("cyto", 35)):
        write_formula(
            path / CROPS / "crop2" / name,
            lambda p, v=value: (merged(p) == v).astype("u1"),
            *CROP2,
            2,
            extra=class_attributes(name),
        )
    return path


def write_json(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(content), encoding="utf-8")


def edit_json(path, change):
    content = json.loads(Path(path).read_text(encoding="utf-8"))
    change(content)
    write_json(path, content)


def array_document(shape, dtype="|u1", chunks=None):
    return {
        "zarr_format": 2,
        "shape": list(shape),
        "chunks": list(chunks or [min(64, n) for n in shape]),
        "dtype": dtype,
        "fill_value": 0,
        "order": "C",
        "filters": None,
        "compressor": None,
    }


def write_outline(path, shape=(8, 8, 8), scale=(4, 4, 4), translation=(0, 0, 0), extra=None, count=1):
    """A pyramid without chunks, as plain JSON, which is quick enough to write by the thousand."""
    grids = level_grids(shape, scale, translation, count)
    datasets = [dataset(f"s{n}", *grid[1:]) for n, grid in enumerate(grids)]
    multiscale = {"version": "0.4", "axes": axes_of("zyx"), "datasets": datasets}
    write_json(path / ".zgroup", {"zarr_format": 2})
    write_json(path / ".zattrs", {"multiscales": [multiscale], **(extra or {})})
    for n, grid in enumerate(grids):
        write_json(path / f"s{n}/.zarray", array_document(grid[0]))
    return path


def write_many_crops(path, crops, classes):
    write_outline(path / EM, (6368, 1600, 12000), (5.24, 4, 4), count=6)
    for folder in ("", "recon-1", "recon-1/em", "recon-1/labels", CROPS):
        write_json(path / folder / ".zgroup", {"zarr_format": 2})
    names = [f"class{n}" for n in range(classes)]
    for n in range(crops):
        write_json(path / CROPS / f"crop{n}/.zattrs", crop_attributes(names))
        for name in names:
            write_outline(
                path / CROPS / f"crop{n}" / name, translation=(100, 100, 40 * n), extra=class_attributes(name)
            )
    return path


def write_plate(path):
    """384 wells, of which the last is missing. Level 1 of each holds the well's number."""
    rows, columns = "ABCDEFGHIJKLMNOP", [str(n) for n in range(1, 25)]
    wells = [
        {"path": f"{r}/{c}", "rowIndex": i, "columnIndex": j} for i, r in enumerate(rows) for j, c in enumerate(columns)
    ]
    plate = {"rows": [{"name": r} for r in rows], "columns": [{"name": c} for c in columns], "wells": wells}
    write_json(path / ".zattrs", {"plate": plate})
    datasets = [dataset("0", (1, 1, 1), (0, 0, 0)), dataset("1", (1, 2, 2), (0, 0.5, 0.5))]
    for number, well in enumerate(wells[:-1], 1):
        field = path / well["path"] / "f"
        write_json(field.parent / ".zattrs", {"well": {"images": [{"path": "f"}]}})
        write_json(
            field / ".zattrs", {"multiscales": [{"version": "0.4", "axes": axes_of("cyx"), "datasets": datasets}]}
        )
        for name, shape in (("0", (2, 8, 6)), ("1", (2, 4, 3))):
            write_json(field / name / ".zarray", array_document(shape, "<u2"))
        (field / "1/0.0.0").write_bytes(np.full((2, 4, 3), number, "<u2").tobytes())


SPARSE = noise((32, 96, 96))
SPARSE[:, :32, :32] = 0


def write_each_layout(root):
    """SPARSE as zarr v2, sharded v3, N5 and a zip."""
    import tensorstore as ts

    write_image(root / "a.zarr", SPARSE)
    write_image(root / "b.zarr", SPARSE, version="0.5", shards=64)
    spec = {"driver": "n5", "kvstore": {"driver": "file", "path": str(root / "c.n5")}}
    spec["metadata"] = {
        "blockSize": [32] * 3,
        "compression": {"type": "gzip"},
        "resolution": [10] * 3,
        "units": ["nm"] * 3,
    }
    ts.open(spec, create=True, dtype="uint8", shape=SPARSE.shape[::-1]).result().write(SPARSE.T).result()
    with zipfile.ZipFile(root / "d.zarr.zip", "w") as archive:
        for path in (root / "a.zarr").rglob("*"):
            archive.write(path, path.relative_to(root / "a.zarr"))
    return root


def listing_of(folder):
    """Every file below a folder with its bytes, to show that nothing there has changed."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
