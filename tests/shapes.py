"""Synthetic solids whose measures follow from formulas. Lengths are in nm."""

import numpy as np
import stores

import napari_ome_regions as omr


def points(shape, scale=(10, 10, 10)):
    """Each voxel's centre, from the middle of the volume and a little aside."""
    axes = [(np.arange(n) - n / 2 + 0.31 * k) * size for k, (n, size) in enumerate(zip(shape, scale, strict=True), 1)]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)


def turn(seed, dimensions=3):
    return np.linalg.qr(np.random.default_rng(seed).normal(size=(dimensions, dimensions)))[0]


def near_segment(at, start, end, radius):
    start, along = np.asarray(start, float), np.subtract(end, start)
    share = np.clip((at - start) @ along / (along @ along), 0, 1)
    return np.linalg.norm(at - start - share[..., None] * along, axis=-1) <= radius


def arc(at, bend, angle, radius, *, round_ends):
    """A tube around an arc of radius `bend`, in the plane of the last two axes."""
    z, y, x = np.moveaxis(at, -1, 0)
    tube = (np.hypot(np.hypot(y, x) - bend, z) <= radius) & (np.abs(np.arctan2(y, x)) <= angle / 2)
    ends = np.sqrt(z**2 + (np.abs(y) - bend * np.sin(angle / 2)) ** 2 + (x - bend * np.cos(angle / 2)) ** 2)
    return tube | (ends <= radius) if round_ends else tube


def opened(path, data, scale=None, *, unknown=False, **options):
    data = data.astype("u1") if data.dtype == bool else data
    path = stores.write_image(path, data, scale and list(scale), **options)
    if unknown:
        stores.write_group(path, stores.class_attributes("mito", instance=True))
    return omr.open_pyramid(path)


def blobs(shape, seed=0, dtype="u1"):
    """Ids 1 to 5 in winding patches that touch each other, with unknown ones (255) among them."""
    from scipy import ndimage

    fields = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(8, *shape)), [0, *[2] * len(shape)])
    return np.array([0, 0, 1, 2, 3, 4, 5, 255], dtype)[fields.argmax(axis=0)]
