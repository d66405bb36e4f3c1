"""Jobs on a dask cluster whose workers are on this machine."""

import functools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import distributed
import numpy as np
import pytest
import stores

import napari_ome_regions as omr
from napari_ome_regions.arrays.jobs import Job
from napari_ome_regions.objects import measure

pytestmark = pytest.mark.filterwarnings("ignore")

BOXES = [(range(n, n + 1),) for n in range(200)]


def start(**options):
    defaults = {"n_workers": 1, "threads_per_worker": 3, "processes": False, "protocol": "tcp"}
    return distributed.LocalCluster(host="127.0.0.1", dashboard_address=None, silence_logs=50, **defaults | options)


@pytest.fixture(scope="module")
def cluster():
    with start() as running:
        yield running


def slow_to_stop(folder, box, options):
    """Box 0 is done once two others have begun. Those go on until they are told to stop, and a little longer."""
    if box[0].start == 0:
        while len(os.listdir(folder)) < 2:
            time.sleep(0.01)
        return
    (mark := folder / str(box[0].start)).touch()
    try:
        options.cancel.wait_for(threading.Event())
    finally:
        time.sleep(0.2)
        mark.unlink()


def fail_in_box_0(folder, box, options):
    slow_to_stop(folder, box, options)
    raise omr.ReadError("Box 0 failed.")


@pytest.mark.parametrize("where", ["here", "cluster"])
@pytest.mark.parametrize("trouble", [omr.CancelledError, KeyboardInterrupt, omr.ReadError])
def test_no_task_outlives_its_job(cluster, tmp_path, where, trouble):
    def progress(_):
        if trouble is KeyboardInterrupt:
            raise trouble
        job.cancel.cancel()

    job = Job(progress, scheduler=cluster.scheduler_address if where == "cluster" else None)
    work = functools.partial(fail_in_box_0 if trouble is omr.ReadError else slow_to_stop, tmp_path)
    with pytest.raises(trouble):
        job.map(work, BOXES[:3], 1)
    assert os.listdir(tmp_path) == []


def test_results_come_in_order_and_do_not_pile_up_on_the_cluster(cluster):
    held = []
    with distributed.Client(cluster, set_as_default=False) as client:
        job = Job(lambda _: (held.append(len(cluster.scheduler.tasks)), time.sleep(0.005)), scheduler=client)
        assert job.map(lambda box, _: box[0].start, BOXES, 1) == list(range(200))
        assert client.status == "running"
    assert max(held) < 60


def test_measuring_finds_objects_beside_unknown_voxels(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(measure, "_BLOCK_BYTES", 8**3)
    ids = np.zeros((8, 8, 24), "u1")
    ids[4, 4, 3], ids[4, 4, 15], ids[:, :, 16:] = 1, 2, 255
    path = stores.write_image(tmp_path / "a.zarr", ids, chunks=8)
    stores.write_group(path, stores.class_attributes("mito", instance=True))
    rows = omr.measure(omr.open_pyramid(path), scheduler=cluster.scheduler_address).rows()
    assert [(row["id"], row["touches_edge"]) for row in rows] == [(1, False), (2, True)]


def test_a_lost_scheduler_is_our_error_and_its_workers_stop(tmp_path):
    # Closing the cluster waits for its scheduler as long as connecting may take.
    with dask.config.set({"distributed.comm.timeouts.connect": "2s"}), start() as cluster:
        job = Job(lambda _: cluster.sync(cluster.scheduler.close), scheduler=cluster.scheduler_address)
        with pytest.raises(omr.SourceError, match="scheduler was lost"):
            job.map(functools.partial(slow_to_stop, tmp_path), BOXES[:3], 1)
        assert os.listdir(tmp_path) == []


def test_a_save_that_waits_for_workers_can_be_cancelled(tmp_path):
    image = omr.open_pyramid(stores.write_image(tmp_path / "a.zarr", stores.noise((4, 4, 4))))
    cancel = omr.Cancel()
    with start(n_workers=0) as cluster, ThreadPoolExecutor(1) as thread:
        saving = thread.submit(omr.save, image, tmp_path / "o.zarr", scheduler=cluster.scheduler_address, cancel=cancel)
        while not cluster.scheduler.tasks and not saving.done():
            time.sleep(0.01)
        cancel.cancel()
        with pytest.raises(omr.CancelledError):
            saving.result()
    assert os.listdir(tmp_path) == ["a.zarr"]
