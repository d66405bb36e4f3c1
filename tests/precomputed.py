"""Synthetic precomputed volumes, written by tensorstore."""

import gzip
import json

import numpy as np
import tensorstore as ts


def sharding(hashed=False, index="raw", data="raw", preshift=1, minishard=2, shard=2):
    return {
        "@type": "neuroglancer_uint64_sharded_v1",
        "hash": "murmurhash3_x86_128" if hashed else "identity",
        "preshift_bits": preshift,
        "minishard_bits": minishard,
        "shard_bits": shard,
        "minishard_index_encoding": index,
        "data_encoding": data,
    }


def write(
    path, data, encoding="raw", *, chunk=(16, 8, 4), offset=(0, 0, 0), resolution=(4, 5, 40), kind="image", **scale
):
    """One scale from voxels in (c,) z, y, x. Options are in x, y, z. Returns what tensorstore reads back."""
    volume = data.T if data.ndim == 4 else data.T[..., None]
    if encoding == "compressed_segmentation":
        scale.setdefault("compressed_segmentation_block_size", [8, 4, 2])
    spec = {
        "driver": "neuroglancer_precomputed",
        "kvstore": {"driver": "file", "path": str(path)},
        "context": {"file_io_sync": False},
        "multiscale_metadata": {"type": kind, "data_type": data.dtype.name, "num_channels": volume.shape[3]},
        "scale_metadata": {
            "size": volume.shape[:3],
            "encoding": encoding,
            "chunk_size": chunk,
            "resolution": resolution,
            "voxel_offset": offset,
            **{name: value for name, value in scale.items() if value is not None},
        },
    }
    store = ts.open(spec, create=True).result()
    store.write(volume).result()
    return store.read().result().T.reshape(data.shape)


def change_info(path, **changes):
    info = json.loads((path / "info").read_text()) | changes
    (path / "info").write_text(json.dumps(info))
    return info


def compress(files, suffix=".gz", pack=gzip.compress):
    """As CloudVolume stores files on a drive."""
    for file in list(files):
        data = pack(file.read_bytes())
        file.unlink()
        file.with_name(file.name + suffix).write_bytes(data)


def segments(shape, dtype="uint64", count=9, seed=0):
    """Boxes of 3³ voxels, with ids that need the whole type."""
    random = np.random.default_rng(seed)
    ids = random.integers(1, np.iinfo(dtype).max, count, dtype)
    boxes = random.choice(ids, [-(-length // 3) for length in shape])
    return boxes[np.ix_(*(np.arange(length) // 3 for length in shape))]


def noise(shape, dtype="uint8", seed=0):
    return np.random.default_rng(seed).integers(1, 127, shape).astype(dtype)
