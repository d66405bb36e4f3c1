"""Runs the benchmarks, and prints their tables as Markdown."""

import argparse
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from link import serving
from volumes import VOLUMES

HERE = Path(__file__).parent
STEPS = ["open", "jump and zoom", "jump", "scroll, mean", "scroll, worst step", "pan"]
RATE, SLOW_RATE = 1e9 / 8, 1e8 / 8


def child(script, *arguments, cache=None):
    """A fresh process with default settings and, unless it is given one, an empty cache on disk."""
    command = [sys.executable, HERE / script, *map(str, arguments)]
    with tempfile.TemporaryDirectory() as home:
        places = {
            "NAPARI_CONFIG": f"{home}/napari.yaml",
            "XDG_STATE_HOME": home,
            "OME_REGIONS_CACHE_DIR": cache or home,
        }
        places["PYTHONDONTWRITEBYTECODE"] = ""  # users do not compile every module on every start
        result = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **places})
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stderr}")
    return json.loads(result.stdout.splitlines()[-1])


def medians(runs, script, *cases):
    """For each case, a list of arguments. They take turns, so that all meet the same machine."""
    results = zip(*([child(script, *arguments) for arguments in cases] for _ in range(runs)), strict=True)
    return [{name: statistics.median(run[name] for run in case) for name in case[0]} for case in results]


def median_of(runs, script, *arguments):
    return medians(runs, script, arguments)[0]


def shown(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.{int(seconds < 0.02)}f} ms"


def table(*headings):
    print(f"\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def headline(folder, *_):
    """By hand, over 100 ms and 100 Mbit/s."""
    columns = []
    for volume in ("chunks128", "hela"):
        with serving(folder, 0.1, SLOW_RATE * 8) as url, tempfile.TemporaryDirectory() as cache:
            first = child("hand.py", url, folder, volume, cache=cache)
            again = child("hand.py", url, folder, volume, "--wander", cache=cache)
        alone = child("hand.py", url, folder, volume, "--alone")
        whole, share = first["whole chunks"] / SLOW_RATE, again["bytes"] / first["bytes"]
        columns.append(
            {
                "Longest freeze, on jumps": shown(first["freeze on a jump"]),
                "The same on the first jump": shown(first["first text"]),
                "Longest freeze, on drags, keys and the wheel": shown(again["freeze"]),
                "The same with a stalled server": shown(again["freeze when stalled"]),
                "The same in napari alone, with nothing to read": shown(alone["freeze"]),
                "Longest freeze while the hand rests": shown(max(first["freeze at rest"], again["freeze at rest"])),
                "A coarse picture of the new place, at worst": shown(first["picture"]),
                "Jump until sharp, mean over depths": f"{shown(first['sharp'])} ({first['sharp'] / whole:.2f})",
                "Whole chunks need on the link": shown(whole),
                "The same views after a restart": f"{shown(again['sharp'])}, {share:.2%} of the bytes",
            }
        )
    table("100 ms, 100 Mbit/s", "128³ chunks", "64³ chunks")
    for title in columns[0]:
        row(title, *(column[title] for column in columns))


def against_baseline(runs, cases):
    table("Ours, and the baseline's time over ours", *STEPS)
    results = {}
    for title, *arguments in cases:
        ours, baseline = medians(runs, "browse.py", ["ours", *arguments], ["baseline", *arguments])
        row(title, *(f"{shown(ours[step])}, {baseline[step] / ours[step]:.2f}x" for step in STEPS))
        results[title] = ours
    return results


def fast(folder, url, runs):
    """By code, over 50 ms and 1 Gbit/s, and from a local disk."""
    ours = against_baseline(runs, [("remote", url, "hela"), ("local", folder, "hela")])
    for where, base in (("remote", url), ("local", folder)):
        other = child("browse.py", "napari-ome-zarr", base, "hela")
        row(f"{where}, napari-ome-zarr's time over ours", *(f"{other[s] / ours[where][s]:.3g}x" for s in STEPS))


def labels(_, url, runs):
    against_baseline(
        runs,
        [
            ("EM alone", url, "hela"),
            ("EM and three dense label layers", url, "hela", "mask0", "mask1", "mask2"),
            ("uint64 labels, ids up to 50,000", url, "small-ids"),
            ("uint64 labels, ids up to 2⁶³", url, "ids"),
        ],
    )


def wide(_, url, __):
    against_baseline(
        1,
        [
            ("128³ chunks", url, "chunks128"),
            ("sharded v3", url, "sharded"),
            ("5D, two channels", url, "light"),
            ("rolled axes", url, "hela", "--rolled"),
            ("49645 × 21451 × 23601, 15 levels", url, "liver"),
        ],
    )


def soak(folder, url, _):
    table(
        "Ten minutes of browsing", "cache limit", "peak memory", "napari with the image open", "growth over the limit"
    )
    result = child("browse.py", "ours", url, "hela", "--minutes", 10)
    limit, peak, start = (result[name] for name in ("cache limit", "peak memory", "memory at open"))
    row("remote", *(f"{size / 1e9:.2f} GB" for size in (limit, peak, start)), f"{(peak - start) / limit - 1:+.0%}")


def bulk(folder, url, runs):
    def run(case, base=folder, times=runs):
        return median_of(times, "bulk.py", case, base, folder)

    table("Job", "ours", "Compared with", "Result")
    needed = None
    for title, case in (
        ("`np.asarray`, 1 GB", "asarray"),
        ("The dock's Load, 1 GB", "dock_load"),
        ("Save, 1 GB and its levels", "save"),
    ):
        result = run(case, url, 1)
        needed = _pyramid_bytes(folder) if case == "save" else needed or result["bytes"]
        row(
            f"{title}, remote",
            shown(result["seconds"]),
            f"the link, {shown(needed / RATE)}",
            f"{needed / RATE / result['seconds']:.0%} of its rate",
        )
    for title, case, name, rival, base in (
        ("`np.asarray`, 1 GB, local", "asarray", "tensorstore", "tensorstore", folder),
        ("The dock's Load, 1 GB, local", "dock_load", "tensorstore", "tensorstore", folder),
        ("dask `mean` of a 1.9 GB level, local", "dask_mean", "`da.from_zarr`", "from_zarr_mean", folder),
        ("Save, 1 GB and its levels, local", "save", "ngff-zarr", "save_with_ngff_zarr", folder),
        ("Measure 2,000 ids in 512³", "measure", "`regionprops_table`", "regionprops", folder),
    ):
        ours, theirs = run(case, base)["seconds"], run(rival, base)["seconds"]
        row(title, shown(ours), f"{name}, {shown(theirs)}", f"{theirs / ours:.2f}x")
    result = run("save_20_gigabytes", times=1)
    row("Save, 20 GB, local", shown(result["seconds"]), "", f"peak memory {result['peak'] / 1e6:.0f} MB")


def _pyramid_bytes(folder):
    """The stored size of the chunks under the 1 GB region, at all levels, each counted once."""
    from bulk import GIGABYTE

    chunk = statistics.mean(path.stat().st_size for path in Path(folder, "hela.zarr/pool").iterdir())
    return chunk * sum(
        math.prod((s.stop - 1) // 2**n // 64 - s.start // 2**n // 64 + 1 for s in GIGABYTE) for n in range(6)
    )


def metadata(folder, url, runs):
    sys.path.append(str(HERE.parent / "tests"))
    import stores

    root = Path(folder, "containers")
    if not root.exists():
        for crops, classes in ((42, 40), (420, 4)):
            stores.write_many_crops(root / f"crops{crops}.zarr", crops, classes)
        for count in (1000, 10_000):
            for n in range(count):
                stores.write_outline(root / f"groups{count}.zarr/g{n}")
        stores.write_plate(root / "plate.zarr")
    table("Metadata", "time", "requests")
    for title, case, source in (
        ("Open the EM among 42 crops of 40 classes, remote", "prepare", f"{url}/containers/crops42.zarr"),
        ("Index those crops, remote", "find", f"{url}/containers/crops42.zarr"),
        ("Index 420 crops, remote", "find", f"{url}/containers/crops420.zarr"),
        ("Open a plate of 384 wells, remote", "prepare", f"{url}/containers/plate.zarr"),
        ("Index 1,000 sibling images, local", "find", root / "groups1000.zarr"),
        ("Index 10,000 sibling images, local", "find", root / "groups10000.zarr"),
    ):
        result = median_of(runs, "bulk.py", case, source, folder)
        row(title, shown(result["seconds"]), result.get("requests", ""))
    for command in ("ls", "info"):
        for where, base in (("local", folder), ("remote", url)):
            start = time.perf_counter()
            program = shutil.which("ome-regions", path=Path(sys.executable).parent)
            subprocess.run([program, command, f"{base}/hela.zarr"], check=True, capture_output=True)
            row(f"`ome-regions {command}`, {where}, whole process", shown(time.perf_counter() - start), "")


PARTS = {part.__name__: part for part in (headline, fast, labels, wide, bulk, metadata, soak)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    parser.add_argument(
        "--data", default=Path(tempfile.gettempdir(), "ome-regions-benchmarks"), help="kept between runs"
    )
    parser.add_argument("--runs", type=int, default=3, help="of the quick cases, whose median is given")
    options = parser.parse_args()
    for volume in VOLUMES.values():
        volume.write(options.data)
    with serving(options.data) as address:
        for name in options.parts or PARTS:
            PARTS[name](options.data, address, options.runs)
