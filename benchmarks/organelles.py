"""A synthetic piece of a cell: 512³ voxels of 8 nm, with 2,000 ellipsoids and one folded sheet that spans it all."""

import shutil
from pathlib import Path

import numpy as np

SIDE, VOXEL_NM, COUNT, CHUNK = 512, 8, 2000, 128


def ellipsoids():
    """Ids 1 to COUNT, turned at random, with half-axes of 5 to 16 voxels. No two touch."""
    random = np.random.default_rng(15)
    ids, placed = np.zeros((SIDE,) * 3, np.uint32), np.empty((0, 4))
    while len(placed) < COUNT:
        radii = random.uniform((5, 5, 8), (10, 10, 16))
        reach = radii.max() + 1
        centre = random.uniform(reach, SIDE - 1 - reach, 3)
        if (np.linalg.norm(placed[:, :3] - centre, axis=1) < placed[:, 3] + reach).any():
            continue
        placed = np.vstack([placed, [*centre, reach]])
        box = tuple(slice(int(at - reach), int(at + reach) + 1) for at in centre)
        turn = np.linalg.qr(random.normal(size=(3, 3)))[0]
        inside = (((np.moveaxis(np.mgrid[box], 0, -1) - centre) @ turn / radii) ** 2).sum(axis=-1) <= 1
        ids[box][inside] = len(placed)
    return ids


def sheet():
    """A gyroid about 4 voxels thick, as a mask. It goes on across the volume's faces."""
    z, y, x = np.ix_(*[np.arange(SIDE // 2, dtype=np.float32) * np.float32(4 * np.pi / SIDE)] * 3)
    period = np.abs(np.sin(x) * np.cos(y) + np.sin(y) * np.cos(z) + np.sin(z) * np.cos(x)) < 0.075
    return np.tile(period, (2, 2, 2))


def write_organelles(folder, repeats=1):
    """The path of a container, which is written unless it is there. `repeats` stacks copies along z, with new ids.

    `mito` holds the ellipsoids, `er` the sheet where they leave room, and `mito_pred` is 200 in them and else 20.
    Each is an OME-Zarr 0.4 group with the one level `s0`.
    """
    root = Path(folder, f"organelles-{repeats}.zarr")
    if (root / "done").exists():
        return root
    shutil.rmtree(root, ignore_errors=True)
    ids = ellipsoids()
    inside = ids != 0
    write_volume(root, "er", (sheet() & ~inside).view(np.uint8), repeats)
    write_volume(root, "mito_pred", np.where(inside, np.uint8(200), np.uint8(20)), repeats, labels=False)
    mito = write_volume(root, "mito", ids, repeats)
    for number in range(1, repeats):
        ids[inside] += COUNT
        mito[number * SIDE : (number + 1) * SIDE] = ids
    (root / "done").touch()
    return root


def write_volume(root, name, block, repeats=1, *, labels=True):
    """`block` stacked along z, in a group of `root`. Chunks that are all 0 are absent."""
    import zarr

    steps = [{"type": "scale", "scale": [VOXEL_NM] * 3}, {"type": "translation", "translation": [VOXEL_NM / 2] * 3}]
    multiscale = {
        "version": "0.4",
        "axes": [{"name": axis, "type": "space", "unit": "nanometer"} for axis in "zyx"],
        "datasets": [{"path": "s0", "coordinateTransformations": steps}],
    }
    attributes = {"multiscales": [multiscale], **({"image-label": {}} if labels else {})}
    group = zarr.open_group(root, mode="a", zarr_format=2).create_group(name, attributes=attributes, overwrite=True)
    array = group.create_array(
        "s0",
        shape=(repeats * len(block), *block.shape[1:]),
        dtype=block.dtype,
        chunks=(CHUNK,) * 3,
        fill_value=0,
        compressors={"id": "zstd", "level": 3},
        chunk_key_encoding={"name": "v2", "separator": "/"},
    )
    for number in range(repeats):
        array[number * len(block) : (number + 1) * len(block)] = block
    return array
