"""Synthetic labels to correct, and a plain numpy model of correcting them."""

import numpy as np
import stores

import napari_ome_regions as omr

LABELS = {"image-label": {}}


def voxels(pyramid, level=0):
    return np.asarray(pyramid.levels[level].data)


def at_centres(fine, scale, grid):
    """What a level with this (shape, scale, translation) holds if it is sampled from `fine`, which begins at 0."""
    picks = [
        np.clip(np.floor((start + size * np.arange(count)) / step + 0.5 + 1e-6).astype(int), 0, limit - 1)
        for count, size, start, step, limit in zip(*grid, scale, fine.shape, strict=True)
    ]
    return fine[np.ix_(*picks)]


def grids_of(shape, scale=(10, 10, 10), style="up", count=3):
    if style != "fractional":
        return stores.level_grids(shape, scale, (0, 0, 0), count, style)
    return [
        (tuple(int(n / ratio) for n in shape), [s * ratio for s in scale], [s * (ratio - 1) / 2 for s in scale])
        for ratio in (1, 1.5, 3.7)
    ]


def write_labels(path, data, scale=(10, 10, 10), style="up", count=3, **options):
    """`scale` is in nm."""
    grids = grids_of(data.shape, scale, style, count)
    stores.write_pyramid(path, [(at_centres(data, scale, grid), *grid[1:]) for grid in grids], extra=LABELS, **options)
    return omr.open_pyramid(path)


def patches(shape=(21, 37, 43), dtype="uint16", seed=0):
    """Cubes of five voxels with the ids 0 to 11."""
    coarse = np.random.default_rng(seed).integers(0, 12, [-(-n // 5) for n in shape])
    return coarse[np.ix_(*(np.arange(n) // 5 for n in shape))].astype(dtype)


def random_action(random, shape):
    """The name and arguments of a method of Edits."""
    kind = random.choice(["write", "write", "merge", "delete", "undo", "redo"], p=[0.2, 0.2, 0.2, 0.1, 0.2, 0.1])
    if kind == "write":
        size = [int(random.integers(1, n // 2)) for n in shape]
        start = [int(random.integers(0, n - s + 1)) for n, s in zip(shape, size, strict=True)]
        block = random.integers(0, 14, size) if random.random() < 0.5 else np.full(size, random.integers(0, 14))
        return "write", (start, block, random.random(size) < 0.5 if random.random() < 0.3 else None)
    count = {"merge": random.integers(2, 4), "delete": random.integers(1, 3)}.get(kind)
    return str(kind), () if count is None else (random.choice(np.arange(1, 14), count, replace=False).tolist(),)


class Model:
    def __init__(self, data):
        self.done, self.undone = [data.astype(np.uint64)], []

    @property
    def now(self):
        return self.done[-1]

    def _next(self):
        self.undone = []
        self.done.append(self.now.copy())
        return self.now

    def write(self, start, block, mask=None):
        part = self._next()[tuple(slice(at, at + n) for at, n in zip(start, block.shape, strict=True))]
        np.copyto(part, block, "unsafe", where=True if mask is None else mask)

    def merge(self, ids):
        self._next()[np.isin(self.now, ids)] = ids[0]

    def delete(self, ids):
        self._next()[np.isin(self.now, ids)] = 0

    def undo(self):
        if len(self.done) > 1:
            self.undone.append(self.done.pop())

    def redo(self):
        if self.undone:
            self.done.append(self.undone.pop())
