"""Centre lines from a wave that runs through each object from one of its far ends.

The wave's path is divided into bands about as long as the object is thick. What hangs together within a band is a
joint, and the line runs through the joints' centres. Unlike thinning, this needs no cubic voxels and no bounding box,
and a line is no staircase.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.objects.lattice import Integers
from napari_ome_regions.objects.shape import Floats
from napari_ome_regions.objects.skeletons.pieces import Graph, distinct, groups_of
from napari_ome_regions.objects.tally import Tally, merged

_END_RADII = 0.45
"""How far a line stops short of where the wave ends. It suits ends between flat and round."""
_DETOUR = 1.5
"""How much further than the wave a line can run. Where a wide wave splits, as on a sheet, its centre jumps aside."""
_SHORTEST_BRANCH = 1.0
"""In bands. Anything shorter is a bump."""


class _Joints(NamedTuple):
    """In the order of their bands."""

    parts: Integers
    """The number of the connected part that each lies in."""
    centres: Floats
    depths: Floats
    """How far the wave runs within each, in bands from its start."""
    bands: Integers
    links: Integers
    """From the earlier joint to the later."""
    parents: Integers
    """The largest of the earlier joints that it touches. The first of a part is its own."""


def centre_lines(graph: Graph, voxel: Floats, radii: Floats, widths: Floats) -> Tally:
    """Each object's `high_length` and `branches`. `radii` and the `widths` of bands are by row of the table.

    The pieces of an object are in the order of their keys, which settles every tie.
    """
    # By whole columns: a matrix product may round differently for another number of rows.
    centres = sum((graph.sums[:, [axis]] / graph.voxels[:, None]) * voxel[:, axis] for axis in range(3))
    centres = np.asarray(centres)
    parts = groups_of(len(centres), graph.links)
    paths = _paths(centres, graph.links)
    distances = _distances(paths, np.unique(parts, return_index=True)[1])
    distances = _distances(paths, _greatest(parts, distances))
    ends = _greatest(parts, distances)
    owners, spans = graph.owners[ends], distances[ends]
    counts = np.maximum(1, np.rint(spans / widths[owners]))
    depths = distances * np.divide(counts, spans, out=np.zeros(len(spans)), where=spans > 0)[parts]
    joints = _joints(graph, centres, parts, depths, np.minimum(depths, counts[parts] - 1).astype(np.int64))
    numbers = np.arange(len(joints.parts))
    is_first = joints.parents == numbers
    advances = (joints.bands - joints.bands[joints.parents]) * (spans / counts)[joints.parts]
    tree = _paths(joints.centres, np.stack([joints.parents, numbers])[:, ~is_first], _DETOUR * advances[~is_first])
    along = _distances(tree, numbers[is_first])
    # The centres of the first and last joints lie half a band within the ends.
    lengths = along[_greatest(joints.parts, along)] + spans / counts - 2 * _END_RADII * radii[owners]
    return merged([{"id": owners, "high_length": np.maximum(lengths, 0), "branches": _branches(joints)}])


def _paths(centres: Floats, links: Integers, longest: Floats | float = np.inf) -> Any:
    from scipy.sparse import csr_array

    steps = centres[links[0]] - centres[links[1]]
    lengths = np.sqrt(steps[:, 0] ** 2 + steps[:, 1] ** 2 + steps[:, 2] ** 2)
    ends = links.astype(np.int32)
    # A length of 0 would be no link.
    return csr_array((np.maximum(np.minimum(lengths, longest), 1e-12), (ends[0], ends[1])), (len(centres),) * 2)


def _distances(paths: Any, starts: Integers) -> Floats:
    from scipy.sparse.csgraph import dijkstra

    return np.asarray(dijkstra(paths, directed=False, indices=starts, min_only=True))


def _greatest(groups: Integers, values: NDArray[Any]) -> Integers:
    """For each group that occurs, in order: the first place at which it has its greatest value."""
    best = np.full(groups.max(initial=-1) + 1, -np.inf)
    np.maximum.at(best, groups, values.astype(float))
    places = np.flatnonzero(values == best[groups])
    return places[np.unique(groups[places], return_index=True)[1]]


def _joints(graph: Graph, centres: Floats, parts: Integers, depths: Floats, bands: Integers) -> _Joints:
    is_within = bands[graph.links[0]] == bands[graph.links[1]]
    groups = groups_of(len(bands), graph.links[:, is_within])
    firsts = np.unique(groups, return_index=True)[1]
    order = np.lexsort([firsts, bands[firsts]])
    numbers, firsts = np.argsort(order)[groups], firsts[order]
    sizes = np.bincount(numbers, graph.voxels)
    middles = np.stack([np.bincount(numbers, along * graph.voxels) / sizes for along in centres.T], axis=1)
    links, parents = distinct(numbers[graph.links[:, ~is_within]]), np.arange(len(firsts))
    largest = _greatest(links[1], sizes[links[0]])
    parents[links[1, largest]] = links[0, largest]
    return _Joints(parts[firsts], middles, depths[_greatest(numbers, depths)], bands[firsts], links, parents)


def _branches(joints: _Joints) -> Integers:
    """For each part, the stretches of its line between ends and forks."""
    parents, count = joints.parents.tolist(), len(joints.parents)
    # A line goes on into the child through which the wave gets furthest. Each other child begins a branch or a bump.
    reach, heirs = joints.depths.tolist(), [-1] * count
    for joint in reversed(range(count)):
        parent = parents[joint]
        if parent != joint and (heirs[parent] < 0 or reach[joint] >= reach[parent]):
            heirs[parent], reach[parent] = joint, max(reach[joint], reach[parent])
    is_long = (np.array(reach) - joints.bands >= _SHORTEST_BRANCH).tolist()
    on_line = [True] * count
    for joint, parent in enumerate(parents):
        on_line[joint] = parent == joint or (on_line[parent] and (heirs[parent] == joint or is_long[joint]))
    kept, (earlier, later) = np.array(on_line), joints.links
    is_kept = kept[earlier] & kept[later]
    tree = joints.links[:, is_kept & (joints.parents[later] == earlier)]
    # Where two waves meet, one of them stops short of the joint that closes their loop.
    closing = joints.links[:, is_kept & (np.array(heirs)[earlier] < 0)]
    closing = closing[:, np.unique(closing[0], return_index=True)[1]]
    links = np.concatenate([tree, closing], axis=1)
    degrees = np.bincount(links.reshape(-1), minlength=count)
    ends = np.bincount(joints.parts, np.where(degrees == 2, 0, degrees)).astype(np.int64)
    # Forks in neighbouring joints are one.
    doubled = links[0, (degrees[links] > 2).all(axis=0)]
    return np.asarray(np.maximum(1, ends // 2 - np.bincount(joints.parts[doubled], minlength=len(ends))))
