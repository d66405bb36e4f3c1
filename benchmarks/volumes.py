"""Synthetic volumes of real size. Their chunks are hard links into a small pool, so they take little room."""

import functools
import itertools
import json
import math
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

POOL = 97


@dataclass(frozen=True)
class Volume:
    name: str
    shape: tuple = (6368, 1600, 12000)
    chunk: tuple = (64, 64, 64)
    levels: int = 6
    shard: int = 0
    """Chunks along each side of a shard."""
    dtype: str = "uint8"
    labels: int = 0
    """The largest id, for labels."""
    sparse: bool = False
    """Whether only a fifth of the chunks hold objects. The others are stored all the same."""
    linked: bool = True
    """False where there are too many chunks to link: then only the server, which knows the pool, can serve them."""

    @property
    def axes(self):
        return "tczyx"[-len(self.shape) :]

    @property
    def file_shape(self):
        return tuple(size * (self.shard or 1) for size in self.chunk)

    @property
    def pool_size(self):
        return 5 if self.shard else POOL

    def factors(self, level):
        flat = len(self.shape) == 5  # light microscopy is downsampled in y and x only
        return [2**level if axis in ("yx" if flat else "zyx") else 1 for axis in self.axes]

    def level_shape(self, level):
        return tuple(math.ceil(size / factor) for size, factor in zip(self.shape, self.factors(level), strict=True))

    def pool_number(self, level, file):
        return (
            level + sum(i * weight for i, weight in zip(file[::-1], (1, 17, 43, 59, 71), strict=False))
        ) % self.pool_size

    def pool_block(self, number):
        return _block(self, number)

    def value(self, level, voxel):
        file, inner = zip(*map(divmod, voxel, self.file_shape), strict=True)
        return self.pool_block(self.pool_number(level, file))[inner]

    def write(self, folder):
        import zarr  # here, so that no reader finds it imported already

        root = Path(folder, f"{self.name}.zarr")
        if (root / "done").exists():
            return root
        shutil.rmtree(root, ignore_errors=True)
        options = {"chunks": self.chunk, "dtype": self.dtype, "fill_value": 0, "zarr_format": 3 if self.shard else 2}
        if self.shard:
            options["shards"] = self.file_shape
        else:
            options |= {
                "compressors": {"id": "zstd", "level": 3},
                "chunk_key_encoding": {"name": "v2", "separator": "/"},
            }
        options["config"] = {"write_empty_chunks": True}
        prefix = ["c"] if self.shard else []
        (root / "pool").mkdir(parents=True)
        for number in range(self.pool_size):
            zarr.create_array(root / "scratch", shape=self.file_shape, overwrite=True, **options)[...] = (
                self.pool_block(number)
            )
            root.joinpath("scratch", *prefix, *"0" * len(self.shape)).rename(root / f"pool/{number}")
        shutil.rmtree(root / "scratch")
        zarr.open_group(root, mode="a", zarr_format=options["zarr_format"]).attrs.update(self._attributes())
        for level in range(self.levels):
            shape = self.level_shape(level)
            names = {"dimension_names": list(self.axes)} if self.shard else {}
            zarr.create_array(root / f"s{level}", shape=shape, **options, **names)
            counts = [math.ceil(size / step) for size, step in zip(shape, self.file_shape, strict=True)]
            for row in itertools.product(*map(range, counts[:-1])) if self.linked else ():
                (path := root.joinpath(f"s{level}", *prefix, *map(str, row))).mkdir(parents=True)
                for x in range(counts[-1]):
                    os.link(f"{root}/pool/{self.pool_number(level, (*row, x))}", f"{path}/{x}")
        (root / "done").write_text(json.dumps(self.shape))
        return root

    def _attributes(self):
        voxel = [{"z": 5.24, "y": 4, "x": 4}.get(axis, 1) for axis in self.axes]
        kinds = {"t": {"type": "time", "unit": "second"}, "c": {"type": "channel"}}
        datasets = [
            {
                "path": f"s{level}",
                "coordinateTransformations": [
                    {"type": "scale", "scale": np.multiply(voxel, self.factors(level)).tolist()},
                    {"type": "translation", "translation": (np.subtract(self.factors(level), 1) / 2 * voxel).tolist()},
                ],
            }
            for level in range(self.levels)
        ]
        axes = [{"name": axis, **kinds.get(axis, {"type": "space", "unit": "nanometer"})} for axis in self.axes]
        multiscale = {"name": self.name, "axes": axes, "datasets": datasets}
        extra = {"image-label": {}} if self.labels else {}
        if self.shard:
            return {"ome": {"version": "0.5", "multiscales": [multiscale], **extra}}
        return {"multiscales": [{**multiscale, "version": "0.4"}], **extra}


@functools.cache
def _block(volume, number):
    random = np.random.default_rng(number)
    if volume.labels:  # boxes of 16³ voxels, a third of them objects
        ids = random.integers(1, volume.labels, [size // 16 for size in volume.file_shape], volume.dtype)
        ids[random.random(ids.shape) > (0 if volume.sparse and number % 5 else 1 / 3)] = 0
        return np.kron(ids, np.ones((16,) * ids.ndim, volume.dtype))
    return (random.standard_normal(volume.file_shape, np.float32) * 20 + 128).clip(1, 255).astype(volume.dtype)


VOLUMES = {
    volume.name: volume
    for volume in (
        Volume("hela"),
        Volume("chunks128", chunk=(128,) * 3),
        Volume("sharded", shard=4),
        Volume("ids", dtype="uint64", labels=2**63 - 1, linked=False),
        Volume("small-ids", dtype="uint64", labels=50_000, linked=False),
        *(Volume(f"mask{n}", labels=127, linked=False) for n in range(3)),
        *(Volume(f"sparse{n}", labels=127, sparse=True, linked=False) for n in range(3)),
        Volume(
            "light", shape=(20, 2, 200, 4096, 4096), chunk=(1, 1, 1, 512, 512), levels=4, dtype="uint16", linked=False
        ),
        Volume("liver", shape=(49645, 21451, 23601), levels=15, linked=False),
    )
}
