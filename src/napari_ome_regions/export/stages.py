"""A job within a job."""

import threading

from napari_ome_regions.arrays.jobs import Job, Progress


def stage_of(job: Job, weight: float) -> Progress:
    """A callback whose way from 0 to 1 advances `job` by `weight`. A stage that starts again never sets it back."""
    shown, lock = 0.0, threading.Lock()

    def advance(share: float) -> None:
        nonlocal shown
        with lock:
            step, shown = max(0.0, share - shown), max(shown, share)
        job.advance(step * weight)

    return advance
