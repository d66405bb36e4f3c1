"""The synthetic cell as shapes in µm, which can be drawn on any grid."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.errors import RegionError
from napari_ome_regions.formats.cellmap import CLASS_IDS
from napari_ome_regions.geometry.grid import Grid
from napari_ome_regions.geometry.region import Region

Field = NDArray[np.float32]
Point = tuple[float, float, float]

MEMBRANE = 0.022
_CISTERN = 0.075
_HOSTS = {1: 0.012, 2: 0.02, 5: 0.016, 9: 0.012, 14: 0.02, 17: 0.05, 23: 0.016}
"""The mitochondria that have a sheet of ER beside them, by their numbers, and its gap."""


@dataclass(frozen=True)
class Body:
    """An ellipsoid with a slightly wavy surface, turned by `angle` about z."""

    kind: str
    centre: Point
    radii: Point
    angle: float = 0.0
    bend: float = 0.0

    @property
    def region(self) -> Region:
        reach = 1.15 * max(self.radii[1:]) + abs(self.bend) * self.radii[2] ** 2
        z, y, x = self.centre
        return Region(
            (z - 1.15 * self.radii[0], z + 1.15 * self.radii[0]), (y - reach, y + reach), (x - reach, x + reach)
        )

    def depth(self, z: Field, y: Field, x: Field) -> tuple[Field, Field]:
        """About how far inside each point is, and its position along the long axis."""
        z, y, x = (at - np.float32(centre) for at, centre in zip((z, y, x), self.centre, strict=True))
        cos, sin = np.float32(np.cos(self.angle)), np.float32(np.sin(self.angle))
        along = cos * x + sin * y
        across = cos * y - sin * x + self.bend * along**2
        a, b, c = self.radii
        flat = (across / b) ** 2 + (along / c) ** 2
        wave = 1 + 0.035 * np.sin(5 * np.arctan2(across / b, along / c) + 1) * np.minimum(flat, 1)
        radius = np.sqrt((z / a) ** 2 + flat * wave**2)
        slope = np.sqrt((z / a**2) ** 2 + (across / b**2) ** 2 + (along / c**2) ** 2) + 1e-6
        return (1 - radius) * (radius + 1e-6) / slope, along


@dataclass(frozen=True, kw_only=True)
class Cistern(Body):
    """A sheet of ER that follows `host` at a `gap`, within a ball."""

    host: Body
    gap: float

    def depth(self, z: Field, y: Field, x: Field) -> tuple[Field, Field]:
        in_ball, along = super().depth(z, y, x)
        outside = -self.host.depth(z, y, x)[0] - np.float32(self.gap)
        return np.minimum(in_ball, np.minimum(outside, np.float32(_CISTERN) - outside)), along


CELL = Body("cell", (1.34, 3.35, 4.88), (1.9, 3.0, 4.55), 0.06)
NUCLEUS = Body("nuc", (1.34, 3.3, 3.55), (1.05, 1.4, 1.75), -0.3)
_BRIDGE = Body("", (1.37, 4.66, 4.92), (0.08, 0.08, 0.36), 1.86)


@functools.cache
def organelles() -> tuple[Body, ...]:
    """Seeded, and clear of each other and of the nucleus."""
    random = np.random.default_rng(7)
    bodies = [
        Body("mito", (1.34, 2.4, 6.5), (0.24, 0.25, 0.8), 0.5, 0.25),
        Body("mito", (1.34, 4.5, 6.7), (0.26, 0.27, 0.7), -0.6, -0.3),
        Body("ld", (1.34, 3.45, 7.9), (0.25, 0.25, 0.25)),
    ]
    for kind, count in (("mito", 34), ("er", 60), ("ld", 6), ("ves", 260)):
        for _ in range(count):
            for _ in range(60):
                z, y, x = random.uniform((0.2, 0.4, 0.4), (2.5, 6.3, 9.4)).tolist()
                size = random.uniform(0.8, 1.2)
                shape = {"mito": (0.2, 0.2, 0.55), "er": (0.3, 0.05, 0.6), "ld": (0.17,) * 3, "ves": (0.065,) * 3}[kind]
                around = np.arctan2(y - NUCLEUS.centre[1], x - NUCLEUS.centre[2]) + np.pi / 2
                radii = (size * shape[0], size * shape[1], size * shape[2])
                bend = -0.25 if kind in ("mito", "er") else 0
                body = Body(kind, (z, y, x), radii, around + random.normal(0, 0.3), bend)
                if _is_free(body, bodies):
                    bodies.append(body)
                    break
    mitochondria = [body for body in bodies if body.kind == "mito"]
    return (*bodies, *(_cistern(mitochondria[number - 1], gap) for number, gap in _HOSTS.items()))


def _cistern(host: Body, gap: float) -> Cistern:
    """On the side away from the nucleus."""
    (z, y, x), across = host.centre, host.radii[1] * np.array([np.cos(host.angle), -np.sin(host.angle)])
    across *= np.sign(across @ np.subtract((y, x), NUCLEUS.centre[1:]))
    return Cistern("er", (z, y + across[0], x + across[1]), (0.2, 0.3, 0.3), host=host, gap=gap)


def _is_free(body: Body, others: list[Body]) -> bool:
    steps = np.linspace(-1, 1, 5, dtype=np.float32) * body.radii[2]
    z, y, x = body.centre
    spine = np.full(5, z, np.float32), y + steps * np.sin(body.angle), x + steps * np.cos(body.angle)
    room = max(body.radii[:2]) * 0.7 + 0.05
    near = [other for other in others if abs(other.centre[2] - x) + abs(other.centre[1] - y) < 2.2]
    return bool(CELL.depth(*spine)[0].min() > room) and all(
        other.depth(*spine)[0].max() < -room for other in (NUCLEUS, *near)
    )


def _centres(grid: Grid, ranges: Sequence[range]) -> tuple[Field, ...]:
    return np.ix_(*(np.array([grid.centre(i, n) for n in r], np.float32) for i, r in enumerate(ranges)))


def draw(grid: Grid) -> tuple[NDArray[np.uint8], NDArray[np.uint16]]:
    """The CellMap class at each voxel centre of `grid`, and the number of the mitochondrion there."""
    classes = np.full(grid.shape, CLASS_IDS["ecs"], np.uint8)
    mitochondria = np.zeros(grid.shape, np.uint16)
    number = 0
    for body in (CELL, NUCLEUS, *organelles()):
        number += body.kind == "mito"
        try:
            ranges = grid.ranges(body.region)
        except RegionError:
            continue
        box = tuple(slice(r.start, r.stop) for r in ranges)
        z, y, x = _centres(grid, ranges)
        depth, along = body.depth(z, y, x)
        part, inside = classes[box], depth > 0
        if body.kind == "nuc":
            clumps = np.sin(7 * x + 2 * np.sin(5 * y)) * np.sin(8 * y + 2 * np.sin(4 * x)) * np.cos(6 * z)
            nucleolus = Body("", (1.34, 3.1, 3.9), (0.35, 0.38, 0.45)).depth(z, y, x)[0] > 0
            layers = {"ne_mem": inside, "ne_lum": depth > MEMBRANE, "ne_mem ": depth > 2.2 * MEMBRANE}
            layers["hchrom"] = depth > 3.2 * MEMBRANE
            layers["nucpl"] = (depth > 0.17 + 0.1 * clumps) & (clumps < 0.72)
            layers["nucleo"] = nucleolus
        else:
            skin, core = ("pm", "cyto") if body.kind == "cell" else (f"{body.kind}_mem", f"{body.kind}_lum")
            layers = {skin: inside, core: depth > MEMBRANE}
        if body.kind == "mito":
            layers[core] &= np.sin(48 * along + 2 * np.sin(9 * z + 7 * y)) < 0.62  # cristae
            mitochondria[box][inside] = number
        for name, mask in layers.items():
            np.copyto(part, CLASS_IDS[name.strip()], where=mask)
    return classes, mitochondria


def predict(grid: Grid) -> NDArray[np.uint16]:
    """The mitochondria as a network might find them, with three mistakes to practise on. All are at z = 1.34 µm."""
    ids = draw(grid)[1]
    z, y, x = _centres(grid, list(map(range, grid.shape)))
    last = int(ids.max())
    ids[(ids == 1) & (x > 6.5)] = last + 1  # a false split
    ids[(_BRIDGE.depth(z, y, x)[0] > 0) & (ids == 0) | (ids == 28)] = 21  # a false merge
    ids[organelles()[2].depth(z, y, x)[0] > 0] = last + 2  # a lipid droplet, as a false object
    return ids


def reticulum(classes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The ER, with a number for each connected sheet."""
    from scipy import ndimage

    mask = (classes == CLASS_IDS["er_mem"]) | (classes == CLASS_IDS["er_lum"])
    return np.asarray(ndimage.label(mask, np.ones((3, 3, 3)), np.uint8)[0])


def probabilities(inside: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """What a network might give for a mask: soft edges that pass 128 at its surface, and a few false specks."""
    soft = inside * np.uint8(240)
    random = np.random.default_rng(5)
    for z, y, x in random.integers(np.array(inside.shape) // 4, np.array(inside.shape) * 3 // 4, (12, 3)).tolist():
        soft[z : z + 3, y : y + 3, x : x + 3] = 240
    for axis in range(3):
        soft = (soft >> 1) + (np.roll(soft, 1, axis) >> 2) + (np.roll(soft, -1, axis) >> 2)
    return soft + np.uint8(8) * (soft > 0)


_GREYS = {"ecs": 222, "cyto": 165, "nucpl": 176, "hchrom": 108, "nucleo": 78, "mito_lum": 112, "ld_lum": 62}


def micrograph(classes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """What an electron microscope might make of the classes: dark membranes, grain and noise."""
    greys = np.zeros(256, np.int16)
    for name, value in CLASS_IDS.items():
        greys[value] = _GREYS.get(name, 196 if name.endswith("_lum") else 42)
    random = np.random.default_rng(11)
    image = np.empty_like(classes)
    for plane, section in zip(image, classes, strict=True):
        signal = greys[section] + random.integers(-34, 35, section.shape, np.int16) * (section != CLASS_IDS["ecs"])
        for axis in (0, 1):
            signal = (2 * signal + np.roll(signal, 1, axis) + np.roll(signal, -1, axis)) >> 2
        plane[...] = np.clip(signal + random.integers(-9, 10, section.shape, np.int16), 1, 255)
    return image
