"""Stored meshes of precomputed labels. They are balls, and the voxels hold a box, so each shows where it came from."""

import json
import math
import struct

import DracoPy
import numpy as np
import pytest
import tensorstore as ts
import trimesh
from gui import dock, open_in, settle
from precomputed import change_info, compress, sharding, write
from test_objects_dock import click_at, rows

import napari_ome_regions as omr
from napari_ome_regions.viewer import open_workspace, save_workspace

WIDE, UNMESHED = 2**63 + 12, 9
MIDDLE, RADIUS = np.array([400.0, 250, 520]), 100
"""x, y, z in nm."""
BOX, ORIGIN, SHIFT, STRETCH = np.array([40.0, 60, 50]), np.array([3.0, 4, 5]), np.array([7.0, 8, 9]), 2
KINDS = ["legacy", "legacy-gzip", "draco", "draco-sharded"]


def ball(subdivisions):
    sphere = trimesh.creation.icosphere(subdivisions, RADIUS)
    return sphere.vertices + MIDDLE, sphere.faces


def halves(vertices, faces):
    for part in np.array_split(faces, 2):
        used, numbers = np.unique(part, return_inverse=True)
        yield vertices[used], numbers.reshape(-1, 3)


def write_legacy(folder):
    names = []
    for number, (vertices, faces) in enumerate(halves(*ball(4))):
        names.append(f"{WIDE}:0:{number}")
        content = struct.pack("<I", len(vertices)) + vertices.astype("<f4").tobytes() + faces.astype("<u4").tobytes()
        (folder / names[-1]).write_bytes(content)
    (folder / f"{WIDE}:0").write_text(json.dumps({"fragments": names}))


def draco_object():
    """A manifest and its data, with three levels of detail. Each has two fragments in one box, and an empty one."""
    place, tables, data, shifts = np.array([1, 2, 3]), b"", b"", []
    for lod, subdivisions in enumerate((4, 3, 1)):
        vertices, faces = ball(subdivisions)
        own, size = (vertices - SHIFT) / STRETCH, 3 * BOX * 2**lod
        shifts.append(own.min(axis=0) - 1 - ORIGIN - place * size)
        steps = np.round((own - own.min(axis=0) + 1) / size * 65535)
        options = {"quantization_bits": 16, "quantization_range": 65535, "quantization_origin": [0, 0, 0]}
        fragments = [*(DracoPy.encode(*half, **options) for half in halves(steps, faces)), b""]
        tables += np.array([*np.repeat(place, 3), *map(len, fragments)], "<u4").tobytes()
        data += b"".join(fragments)
    head = struct.pack("<6fI3f9f3I", *3 * BOX, *ORIGIN, 3, 1, 2, 4, *np.ravel(shifts), 3, 3, 3)
    return head + tables, data


def write_draco(folder, is_sharded):
    transform = np.column_stack([STRETCH * np.eye(3), SHIFT]).ravel().tolist()
    info = {"@type": "neuroglancer_multilod_draco", "vertex_quantization_bits": 16, "transform": transform}
    manifest, data = draco_object()
    if not is_sharded:
        (folder / f"{WIDE}.index").write_bytes(manifest)
        (folder / str(WIDE)).write_bytes(data)
    else:  # tensorstore lays values out by their keys, so the data of the key before lies before the manifest
        info["sharding"] = sharding(True, "gzip", preshift=3)
        spec = {"driver": "neuroglancer_uint64_sharded", "base": f"file://{folder}/", "metadata": info["sharding"]}
        shards = ts.KvStore.open(spec).result()
        shards[(WIDE - 1).to_bytes(8)], shards[WIDE.to_bytes(8)] = data, manifest
    (folder / "info").write_text(json.dumps(info))


def write_cells(path, kind):
    ids = np.zeros((32, 48, 64), "uint64")
    ids[12:20, 10:20, 20:40], ids[2:5, 2:5, 2:5] = WIDE, UNMESHED
    options = {"offset": (10, 10, 10), "resolution": (10, 10, 20), "chunk": (32, 32, 16), "kind": "segmentation"}
    write(path, ids, "compressed_segmentation", **options)
    change_info(path, mesh="mesh")
    (path / "mesh").mkdir()
    if kind.startswith("draco"):
        write_draco(path / "mesh", kind == "draco-sharded")
    else:
        write_legacy(path / "mesh")
    if kind == "legacy-gzip":
        compress((path / "mesh").iterdir())
    return omr.open_pyramid(path)


def is_ball(mesh, middle=MIDDLE[::-1] / 1000, radius=RADIUS / 1000):
    return np.allclose(np.linalg.norm(mesh.vertices - middle, axis=1), radius, rtol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_mesh_is_closed_and_in_its_place_and_takes_no_voxels(tmp_path, serve, kind):
    write_cells(tmp_path / "cells", kind)
    server = serve(tmp_path)
    labels = omr.open_pyramid(f"{server.url}/cells")
    mesh = omr.mesh(labels, [WIDE])[WIDE]
    assert (mesh.level, len(mesh.faces)) == ("stored", 20 * 4**4)
    assert is_ball(mesh)
    assert trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).is_watertight
    assert mesh.volume == mesh.counted_volume == pytest.approx(4 / 3 * math.pi * 0.1**3, rel=0.01)
    assert not [request for request in server.log if "10_10_20" in request.path]
    both = omr.mesh(labels, [UNMESHED, WIDE])
    assert [(value, item.level) for value, item in both.items()] == [(UNMESHED, "10_10_20"), (WIDE, "stored")]
    assert is_ball(omr.mesh(labels, point=MIDDLE[::-1] / 1000)[WIDE])


def test_the_budget_chooses_a_level_of_detail_or_thins_the_only_one(tmp_path):
    draco, legacy = (write_cells(tmp_path / kind, kind) for kind in ("draco", "legacy"))
    assert [len(omr.mesh(draco, [WIDE], triangles=most)[WIDE].faces) for most in (100, 2000)] == [80, 1280]
    thin = omr.mesh(legacy, [WIDE], triangles=1000)[WIDE]
    assert 400 < len(thin.faces) <= 1000
    assert thin.volume == pytest.approx(4 / 3 * math.pi * 0.1**3, rel=0.05)


def test_it_follows_labels_that_are_scaled_mirrored_or_turned(tmp_path):
    labels = write_cells(tmp_path, "legacy")
    z, y, x = MIDDLE[::-1] / 1000
    assert is_ball(omr.mesh(labels.with_voxel_size((0.04, 0.02, 0.02)), [WIDE])[WIDE], (2 * z, 2 * y, 2 * x), 0.2)
    turn = ((1, 0, 0, 1), (0, 0, -1, 0), (0, 1, 0, 0), (0, 0, 0, 1))
    moved = omr.mesh(labels.moved((0.02, -0.01, 0.01), (0.21, -0.105, 0.105), turn), [WIDE])[WIDE]
    assert is_ball(moved, (z + 1, -x, -y))
    assert moved.volume > 0


def test_labels_that_are_edited_or_cut_get_meshes_of_their_voxels(tmp_path):
    labels = write_cells(tmp_path / "cells", "draco")
    assigned = omr.open_pyramid(tmp_path / "cells")
    assigned.levels[0].data[0, 0, 0] = 5
    with omr.edit(labels, tmp_path / "a.edits") as edits:
        edits.write((12, 10, 20), np.zeros((4, 10, 20), "uint64"))
        assert omr.mesh(edits.pyramid, [WIDE])[WIDE].counted_volume == pytest.approx(800 * 2e-6)
    assert omr.mesh(labels, [WIDE], region=omr.Region(x=(0.4, 0.6)))[WIDE].counted_volume == pytest.approx(800 * 2e-6)
    for source, options in [(assigned, {}), (labels, {"level": 0}), (labels, {"stored": False})]:
        assert omr.mesh(source, [WIDE], **options)[WIDE].counted_volume == pytest.approx(1600 * 2e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_or_missing_part_is_an_error(tmp_path, kind):
    labels = write_cells(tmp_path, kind)
    file = max((tmp_path / "mesh").iterdir(), key=lambda file: file.stat().st_size)
    file.write_bytes(file.read_bytes()[:-5])
    with pytest.raises(omr.CorruptDataError, match="damaged"):
        omr.mesh(labels, [WIDE])
    if kind != "draco-sharded":
        file.unlink()
        with pytest.raises(omr.CorruptDataError, match="missing"):
            omr.mesh(labels, [WIDE])


def test_a_fragment_cannot_lie_outside_the_folder(tmp_path):
    labels = write_cells(tmp_path, "legacy")
    (tmp_path / f"mesh/{WIDE}:0").write_text('{"fragments": ["../../secret"]}')
    with pytest.raises(omr.MetadataError, match="outside"):
        omr.mesh(labels, [WIDE])


def test_a_click_shows_the_stored_mesh_and_a_workspace_keeps_it(qtbot, viewer, tmp_path):
    write_cells(tmp_path / "cells", "draco-sharded")
    open_in(qtbot, viewer, str(tmp_path / "cells"))
    viewer.window.remove_dock_widget("all")
    viewer.dims.set_point(0, MIDDLE[2] / 1000)
    objects = dock(viewer, "Objects")
    viewer.reset_view()
    settle(qtbot, viewer)
    click_at(qtbot, viewer, objects, MIDDLE[::-1] / 1000)
    assert float(rows(objects)[0][1].split()[0]) == pytest.approx(4 / 3 * math.pi * 0.1**3, rel=0.01)
    (surface,) = [layer for layer in viewer.layers if str(WIDE) in layer.name]
    assert len(surface.data[1]) == 20 * 4**4
    save_workspace(viewer, tmp_path / "a.regions.json")
    viewer.layers.clear()
    open_workspace(viewer, tmp_path / "a.regions.json")
    settle(qtbot, viewer)
    assert len(viewer.layers[surface.name].data[1]) == 20 * 4**4
