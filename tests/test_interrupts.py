"""However a save ends, it leaves the whole export or nothing."""

import functools
import os
import platform
import shutil
import signal
import stat
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import stores

import napari_ome_regions as omr
from napari_ome_regions.export.scratch import Scratch

posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals or modes")

START = """
import os, pathlib, shutil, signal, sys, time
import napari_ome_regions as omr
from napari_ome_regions.cli.main import main
signal.signal(signal.SIGINT, signal.default_int_handler)
if hasattr(signal, "SIGHUP"):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
source, target = sys.argv[1:3]
def save(**options):
    omr.save(omr.open_pyramid(source), target, overwrite=True, **options)
"""

SIGNAL_AGAIN_AND_AGAIN = """
number = getattr(signal, sys.argv[3])
def signalling(call):
    def signalled(*arguments, **options):
        signal.raise_signal(number)
        return call(*arguments, **options)
    return signalled
from napari_ome_regions.export.scratch import Scratch
def publish(self, publish=signalling(Scratch.publish)):
    os.rmdir = signalling(os.rmdir)
    publish(self)
Scratch.publish = publish
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return omr.open_pyramid(stores.write_image(tmp_path_factory.mktemp("in") / "a.zarr", stores.noise((6, 7, 8))))


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
@pytest.mark.parametrize("caller", ["command", "script"])
def test_signals_that_go_on_during_the_cleaning_up_leave_nothing(image, tmp_path, python, name, caller):
    call = "save()" if caller == "script" else "sys.argv[1:] = ['crop', source, target]; sys.exit(main())"
    result = python(START + SIGNAL_AGAIN_AND_AGAIN + call, image.source, tmp_path / "out.zarr", name)
    if caller == "command":
        assert (result.returncode, result.stderr) == (130, "ome-regions: Interrupted.\n")
    else:
        assert result.returncode == -getattr(signal, name)
    assert os.listdir(tmp_path) == []


@posix
def test_a_programs_own_signal_handling_stays_as_it_is(image, tmp_path):
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)  # as under nohup
    try:
        before = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
        assert omr.save(
            image, tmp_path / "out.zarr", progress=lambda _: os.kill(os.getpid(), signal.SIGHUP)
        ).path.exists()
        assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)] == before
    finally:
        signal.signal(signal.SIGHUP, previous)


def test_ctrl_c_while_a_cancelled_save_is_cleaned_up_leaves_nothing(image, tmp_path, monkeypatch):
    cancel, interrupts, rmtree = omr.Cancel(), [KeyboardInterrupt] * 3, shutil.rmtree

    def interrupted(path, **options):
        if interrupts and Path(path).name == "new":
            raise interrupts.pop()
        rmtree(path, **options)

    monkeypatch.setattr(shutil, "rmtree", interrupted)
    with pytest.raises(KeyboardInterrupt):
        omr.save(image, tmp_path / "out.zarr", cancel=cancel, progress=lambda _: cancel.cancel())
    assert (os.listdir(tmp_path), interrupts) == ([], [])


def test_the_next_save_clears_what_a_killed_one_left_but_not_what_a_running_one_writes(image, tmp_path):
    target = tmp_path / "out.zarr"
    code = START + "save(progress=lambda _: (print(flush=True), time.sleep(100)))"
    with subprocess.Popen([sys.executable, "-c", code, image.source, target], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            (scratch,) = tmp_path.iterdir()
            written = sorted(scratch.rglob("*"))
            omr.save(image, target)
            assert sorted(scratch.rglob("*")) == written
        finally:
            process.kill()
    omr.save(image, tmp_path / "out")
    omr.save(image, target, overwrite=True, dry_run=True)
    assert scratch.exists()
    omr.save(image, target, overwrite=True)
    assert sorted(os.listdir(tmp_path)) == ["out", "out.zarr"]


def test_two_saves_to_one_target_in_one_process_leave_each_other_alone(image, tmp_path):
    target, once = tmp_path / "out.zarr", threading.Lock()
    omr.save(image, target, overwrite=True, progress=lambda _: once.acquire(False) and omr.save(image, target))
    np.testing.assert_array_equal(omr.open_pyramid(target).levels[0].data, stores.noise((6, 7, 8)))
    assert os.listdir(tmp_path) == ["out.zarr"]


def test_an_export_that_a_killed_save_had_moved_aside_is_put_back(image, tmp_path, python):
    target = omr.save(image.crop(omr.Region(z=(0, 0.02))), tmp_path / "out.zarr").path
    before = stores.listing_of(tmp_path)
    code = "replace = pathlib.Path.replace\n"
    code += "pathlib.Path.replace = lambda a, b: os._exit(9) if a.name == 'new' else replace(a, b)\nsave()"
    assert (python(START + code, image.source, target).returncode, target.exists()) == (9, False)
    with pytest.raises(omr.TargetError, match="exists"):
        omr.save(image, target)
    assert (stores.listing_of(tmp_path), os.listdir(tmp_path)) == (before, ["out.zarr"])


def leftover(target, host, *folders):
    scratch = Scratch(target).folder
    for name in folders:
        (scratch / name).mkdir(parents=True)
        (scratch / name / "data").write_text(name)
    if host:
        (scratch / "lock").touch()
        (scratch / "host").write_bytes(host.encode())
    return scratch


def test_an_export_that_cannot_be_put_back_is_kept_and_one_that_was_replaced_is_not(image, tmp_path):
    target = omr.save(image, tmp_path / "out.zarr").path
    only_copy, replaced = leftover(target, platform.node(), "old", "new"), leftover(target, platform.node(), "old")
    omr.save(image, target, overwrite=True)
    assert ((only_copy / "old/data").read_text(), replaced.exists()) == ("old", False)


@pytest.mark.parametrize("host", ["another machine", None])
@pytest.mark.parametrize("name", ["out.zarr", "é" * 120], ids=["short", "long"])
def test_where_a_lock_cannot_tell_a_leftover_is_cleared_after_a_day(image, tmp_path, host, name):
    scratch = leftover(tmp_path / name, host, "new")
    for fresh, stays in ((["new/data"], True), ([], False)):
        for item in (scratch, *scratch.rglob("*")):
            if item.relative_to(scratch).as_posix() not in fresh:
                os.utime(item, (time.time() - 25 * 3600,) * 2)
        omr.save(image, tmp_path / name, overwrite=True)
        assert scratch.exists() == stays


@posix
def test_an_export_is_made_in_a_folder_with_ordinary_permissions(image, tmp_path):
    """On Windows it inherits those of that folder, and keeps them when it is renamed."""
    modes = set()

    def look(_):
        modes.update(stat.S_IMODE(item.stat().st_mode) for item in tmp_path.glob(".*.partial"))

    path = omr.save(image, tmp_path / "out.zarr", progress=look).path
    (tmp_path / "plain").mkdir()
    assert modes == {stat.S_IMODE(path.stat().st_mode)} == {stat.S_IMODE((tmp_path / "plain").stat().st_mode)}


@pytest.mark.parametrize("job", ["0.5", "tiff", "measure"])
def test_a_source_replaced_during_a_job_is_an_error(tmp_path, job):
    old, new = (stores.write_image(tmp_path / f"{n}.zarr", np.full((40, 40, 40), n, "u1")) for n in (1, 2))
    source, once = omr.open_pyramid(old), threading.Lock()

    def swap(_):
        if once.acquire(blocking=False):
            old.rename(tmp_path / "gone")
            new.rename(old)

    run = omr.measure if job == "measure" else functools.partial(omr.save, target=tmp_path / "out", format=job)
    with pytest.raises(omr.ReadError, match="changed while it was read"):
        run(source, progress=swap)
    assert sorted(os.listdir(tmp_path)) == ["1.zarr", "gone"]
