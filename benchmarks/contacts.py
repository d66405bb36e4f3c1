"""Components and contacts on synthetic organelles: `python benchmarks/contacts.py [--peer PYTHON] [--only PART]`.

The peer is cellmap-analyze 0.8. It needs Python 3.12, so it gets an environment of its own, whose interpreter `--peer`
names: install it with `--no-deps`, and then its requirements but for `mwatershed`. Each case is a fresh process on one
core, which reads from disk and writes its result there. Times leave out the imports.
"""

import argparse
import json
import logging
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from organelles import SIDE, write_organelles, write_volume


def ours(job, root, out, first, second=None):
    import scipy.ndimage
    import scipy.sparse.csgraph
    import scipy.spatial  # noqa: F401
    import zarr  # noqa: F401

    import napari_ome_regions as omr

    components, contacts = omr.components, omr.contacts
    yield
    source = omr.open_pyramid(f"{root}/{first}")
    if job == "components":
        yield job, components(source, f"{out}/objects.zarr", None if source.is_labels else 128).count
        return
    table = contacts(source, omr.open_pyramid(f"{root}/{second}"), 0.03, sites=job == "contacts")
    table.save_csv(f"{out}/contacts.csv")
    if job == "contacts":
        table.save_sites(f"{out}/sites.zarr")
    yield job, len(table)


def peer(job, root, out, first, second=None):
    from cellmap_analyze.analyze.measure import Measure
    from cellmap_analyze.process.connected_components import ConnectedComponents
    from cellmap_analyze.process.contact_sites import ContactSites

    logging.disable(logging.INFO)
    first, second, target = f"{root}/{first}/s0", f"{root}/{second}/s0", f"{out}/out.zarr/result"
    yield
    if job == "components":
        options = {"intensity_threshold_minimum": 128, "connectivity": 3, "num_workers": 1}
        ConnectedComponents(target, first, **options).get_connected_components()
        yield job, None
        return
    ContactSites(first, second, target, contact_distance_nm=30, num_workers=1).get_contact_sites()
    yield job, None
    Measure(f"{target}/s0", out, num_workers=1, organelle_1_path=first, organelle_2_path=second).get_measurements()
    yield "measuring them", sum(len(path.read_text().splitlines()) - 1 for path in Path(out).rglob("*.csv"))


def run_case(who, *arguments):
    """`ours` and `peer` yield once after their imports, and then after each step."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as out:
        os.environ["XDG_STATE_HOME"] = out  # for the receipt of a table
        job, root, *names = arguments
        steps = {"ours": ours, "peer": peer}[who](job, root, out, *names)
        next(steps)
        start, busy = time.perf_counter(), time.process_time()
        for step, count in steps:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10)
            times = {"cpu": round(time.process_time() - busy, 2), "seconds": round(time.perf_counter() - start, 2)}
            print(json.dumps({"who": who, "step": step, "of": names, **times, "peak MB": peak, "count": count}))
            start, busy = time.perf_counter(), time.process_time()


def write_blank(folder):
    """Ten times the size, with nothing but absent chunks, and with stored chunks of one value."""
    root = Path(folder, "blank.zarr")
    if not (root / "done").exists():
        for name, value in (("absent", 0), ("uniform", 1)):
            write_volume(root, name, np.broadcast_to(np.uint8(value), (SIDE,) * 3), 10)
        (root / "done").touch()
    return root


def aside(function, *arguments):
    """In another process, as each case would inherit this one's peak of memory."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", metavar="PYTHON")
    parser.add_argument("--folder", default=Path(tempfile.gettempdir(), "ome-regions-organelles"))
    parser.add_argument("--only", choices=["peer", "growth", "blank"])
    parser.add_argument("--case", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ["TQDM_DISABLE"] = "1"  # the peer's progress bars
    if options.case:
        return run_case(*options.case)

    def case(job, root, *names, python=None):
        who = "peer" if python else "ours"
        subprocess.run([python or sys.executable, __file__, "--case", who, job, str(root), *names], check=True)

    if options.only in (None, "peer"):
        root = aside(write_organelles, options.folder)
        for job, *names in (("components", "mito_pred"), ("contacts", "mito", "er")):
            case(job, root, *names)
            if options.peer:
                case(job, root, *names, python=options.peer)
    for repeats in (1, 10) if options.only in (None, "growth") else ():
        root = aside(write_organelles, options.folder, repeats)
        print(f"{repeats} × {SIDE}³ voxels", flush=True)
        for name in ("mito_pred", "er"):  # the ER is one object that spans it all
            case("components", root, name)
        case("contacts", root, "mito", "er")
        case("table", root, "er", "mito")
    if options.only in (None, "blank"):
        root = aside(write_blank, options.folder)
        for name in ("absent", "uniform"):
            case("components", root, name)
            case("table", root, name, "absent")


if __name__ == "__main__":
    main()
