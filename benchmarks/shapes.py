"""Measuring synthetic organelles: `python benchmarks/shapes.py [--peer PYTHON] [--only PART]`.

The peer is cellmap-analyze 0.8, in the environment that benchmarks/contacts.py describes. Each case is a fresh process
on one core, which reads from disk and writes a CSV. Times leave out the imports.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from organelles import SIDE, write_organelles, write_volume


def ours(root, name, job, out):
    import scipy.sparse.csgraph
    import scipy.spatial  # noqa: F401

    import napari_ome_regions as omr

    measure, open_pyramid = omr.measure, omr.open_pyramid

    def run():
        options = {} if job == "size" else {"shape": True, "skeleton": job == "skeleton"}
        if job in ("image", "mask"):
            options[job] = open_pyramid(f"{root}/{'mito_pred' if job == 'image' else 'er'}")
        measure(open_pyramid(f"{root}/{name}"), **options).save_csv(f"{out}/table.csv")

    return run


def peer(root, name, job, out):
    from cellmap_analyze.analyze.measure import Measure

    logging.disable(logging.INFO)
    return lambda: Measure(f"{root}/{name}/s0", out, num_workers=1).get_measurements()


def time_case(who, root, name, job):
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as out:
        os.environ["XDG_STATE_HOME"] = out  # for the receipt of the table
        run = {"ours": ours, "peer": peer}[who](root, name, job, out)
        before = time.process_time()
        run()
        seconds, peak = time.process_time() - before, peak_megabytes()
        rows = sum(len(path.read_text().splitlines()) - 1 for path in Path(out).rglob("*.csv"))
    print(f"| {who} | {Path(root).stem}/{name} | {job} | {rows} | {seconds:.2f} | {peak} |", flush=True)


def peak_megabytes():
    """Linux's `ru_maxrss` would be at least that of the parent, which may have written the volumes."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) // 1024 for line in lines if line.startswith("VmHWM")), "")


def write_plain(folder):
    """Volumes of ten times the size in which every chunk is absent, or stored with one id."""
    root = Path(folder, "plain.zarr")
    if not (root / "done").exists():
        write_volume(root, "absent", np.broadcast_to(np.uint32(0), (SIDE,) * 3), 10)
        write_volume(root, "uniform", np.broadcast_to(np.uint32(1), (SIDE,) * 3), 10)
        (root / "done").touch()
    return root


def cases(part, folder):
    if part == "peer":
        root = write_organelles(folder)
        return [(who, root, name, "shape") for name in ("mito", "er") for who in ("peer", "ours")]
    if part == "plain":
        return [("ours", write_plain(folder), name, "shape") for name in ("absent", "uniform")]
    roots = [write_organelles(folder, repeats) for repeats in (1, 10)]
    jobs = [("mito", "size"), ("mito", "image"), ("mito", "mask")]
    jobs = jobs if part == "others" else [(name, part) for name in ("mito", "er")]
    return [("ours", root, name, job) for name, job in jobs for root in roots]


def main():
    parts = ["peer", "shape", "skeleton", "others", "plain"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", metavar="PYTHON", help="the peer's interpreter")
    parser.add_argument("--folder", default=Path(tempfile.gettempdir(), "ome-regions-organelles"))
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    options = parser.parse_args()
    print("| Who | Labels | Job | Rows | CPU s | Peak MB |\n|---|---|---|---|---|---|", flush=True)
    for part in options.only:
        for who, *case in cases(part, options.folder):
            if python := options.peer if who == "peer" else sys.executable:
                subprocess.run([python, __file__, "--case", who, *map(str, case)], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--case"]:
        time_case(*sys.argv[2:])
    else:
        main()
