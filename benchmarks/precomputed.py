"""A remote jump in synthetic precomputed volumes, against tensorstore: `python benchmarks/precomputed.py`.

A jump reads one 1024² plane, in chunks of 64³, of which no chunk and no index has been seen. Connections are warm,
and each reader has read a coarse scale of four chunks, as a viewer has when it opens a volume.
The readers take turns, and each jump has an address of its own, so that our disk cache only costs time.
The volume is two chunks deep. As in real ones, a plane then takes only a part of a shard.
"""

import argparse
import asyncio
import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import link
import numpy as np

SHAPE = (64, 1024, 1024)
SHARDS = {
    "@type": "neuroglancer_uint64_sharded_v1",
    "hash": "identity",
    "preshift_bits": 6,
    "minishard_bits": 6,
    "shard_bits": 0,
    "minishard_index_encoding": "gzip",
}
HASHED = SHARDS | {"hash": "murmurhash3_x86_128", "preshift_bits": 0, "minishard_bits": 4, "shard_bits": 2}
SEGMENTS = {"encoding": "compressed_segmentation", "compressed_segmentation_block_size": [8, 8, 8]}
CASES = {
    "raw": {"encoding": "raw"},
    "raw-sharded": {"encoding": "raw", "sharding": SHARDS | {"data_encoding": "gzip"}},
    "jpeg": {"encoding": "jpeg"},
    "jpeg-sharded": {"encoding": "jpeg", "sharding": SHARDS},
    "png": {"encoding": "png", "png_level": 1},
    "segments": SEGMENTS,
    "segments-sharded": SEGMENTS | {"sharding": SHARDS | {"data_encoding": "gzip"}},
    "segments-hashed": SEGMENTS | {"sharding": HASHED | {"data_encoding": "gzip"}},
    "segments-sparse": SEGMENTS,
}


@functools.cache
def image():
    return (np.random.default_rng(0).standard_normal(SHAPE, np.float32) * 20 + 128).clip(1, 255).astype("uint8")


def segments(is_sparse):
    """Wavy cells about 40 voxels across, with ids of 63 bits. A sparse volume has them in a quarter of its chunks."""
    z, y, x = (np.arange(n, dtype=np.float32) for n in SHAPE)
    rows = ((y[:, None] + 12 * np.sin(x / 23) + 12) // 40).astype(int)
    columns = ((x + 12 * np.sin(y[:, None] / 19) + 12) // 40).astype(int)
    ids = np.random.default_rng(0).integers(1, 2**63, (4, 28, 28), "uint64")
    cells = np.stack([np.roll(ids[int(at) // 40][rows, columns], int(at) // 2, axis=1) for at in z])
    if is_sparse:
        cells[:, 256:] = 0
    return cells


def write(folder, name):
    import tensorstore as ts

    data = segments("sparse" in name) if name.startswith("segments") else image()
    data = np.concatenate([data, data]) if "sharding" in CASES[name] else data
    for factor in (1, 8):
        spec = {
            "driver": "neuroglancer_precomputed",
            "kvstore": f"file://{folder}/{name}/",
            "context": {"file_io_sync": False},
            "multiscale_metadata": {"type": "image", "data_type": data.dtype.name, "num_channels": 1},
            "scale_metadata": {
                "size": [SHAPE[2] // factor, SHAPE[1] // factor, 128],
                "resolution": [8 * factor, 8 * factor, 8],
                "chunk_size": [64, 64, 64],
                **CASES[name],
            },
        }
        ts.open(spec, create=True).result()[:, :, : len(data), 0].write(data[:, ::factor, ::factor].T).result()


def canvas(url):
    """The read that the viewer makes, which takes only as much of a raw chunk as the plane needs."""
    import napari_ome_regions as omr
    from napari_ome_regions.arrays.reading import ReadOptions
    from napari_ome_regions.storage.chunks.claims import Urgency

    levels = [level.voxels for level in omr.open_pyramid(url).levels]
    return lambda n, z: levels[n].read([range(z, z + 1), *levels[n].whole[1:]], ReadOptions(Urgency.VISIBLE))[0]


def script(url):
    import napari_ome_regions as omr

    levels = [level.data for level in omr.open_pyramid(url).levels]
    return lambda n, z: np.asarray(levels[n][z])


def tensorstore(url):
    """Hand-tuned: 128 requests at once, and a cache that it never checks."""
    import tensorstore as ts

    context = {"cache_pool": {"total_bytes_limit": 2 * 10**9}, "http_request_concurrency": {"limit": 128}}
    spec = {"driver": "neuroglancer_precomputed", "kvstore": f"{url}/", "recheck_cached_data": False}
    levels = [ts.open(spec | {"scale_index": n}, context=ts.Context(context)).result() for n in (0, 1)]
    return lambda n, z: levels[n][:, :, z, 0].read(order="F").result().T


def jumps(folder, url, name, runs):
    seconds = {canvas: [], script: [], tensorstore: []}
    for run, z in enumerate([0, *np.linspace(0, 63, 2 * runs + 1)[1::2].astype(int).tolist()]):
        planes = []
        for reader, times in seconds.items():
            (alias := folder / f"{name}-{run}-{reader.__name__}").symlink_to(name)
            read = reader(f"{url}/{alias.name}")
            read(1, 32)
            time.sleep(0.2)
            start = time.perf_counter()
            planes.append(read(0, z))
            times.append(time.perf_counter() - start)
        assert all(np.array_equal(plane, planes[-1]) for plane in planes)
    medians = {reader.__name__: round(statistics.median(times[1:]), 3) for reader, times in seconds.items()}
    return {"case": name, **medians, "ratio": round(medians["canvas"] / medians["tensorstore"], 2)}


class RememberingLink(link.Link):
    """A shard is too large to read again for each of its ranges."""

    def content(self, path):
        if (key := (os.path.realpath(self.folder / path.strip("/")), path.endswith("/"))) not in self.pool:
            body = super().content(path)
            self.pool[key] = None if body is None else memoryview(body)
        return self.pool[key]


async def serve(folder, delay, rate):
    server = await asyncio.start_server(RememberingLink(folder, delay, rate).serve, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


@contextlib.contextmanager
def serving(folder):
    command = [sys.executable, __file__, *sys.argv[1:], "--serve", folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--delay", type=float, default=0.1, help="seconds for each request")
    parser.add_argument("--rate", type=float, default=1e8, help="bits per second")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        asyncio.run(serve(options.serve, options.delay, options.rate))
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch, serving(scratch) as base:
        os.environ["OME_REGIONS_CACHE_DIR"] = f"{scratch}/cache"
        for case in options.cases:
            write(scratch, case)
            print(json.dumps(jumps(Path(scratch), base, case, options.runs)), flush=True)
