"""`mesh`."""

from __future__ import annotations

import argparse

from napari_ome_regions.cli.common import progress_bar, remark, say
from napari_ome_regions.cli.options import Commands, add_index, add_region, add_voxel_size, labels_from, region_from
from napari_ome_regions.export.target import source_paths
from napari_ome_regions.objects.meshes.files import ID_FIELD, check_mesh_target, save_meshes
from napari_ome_regions.objects.meshes.mesh import TRIANGLES, mesh


def _point(text: str) -> tuple[float, float, float]:
    try:
        z, y, x = map(float, text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not Z,Y,X, three numbers in µm such as 1.3,2.4,6.5") from None
    return z, y, x


def add_command(commands: Commands) -> None:
    command = commands.add_parser("mesh", help="save the surfaces of objects as OBJ, STL or PLY")
    command.add_argument("source", metavar="LABELS")
    command.add_argument("out", metavar="OUT", help=f".obj, .stl or .ply; {ID_FIELD} in it makes a file for each id")
    which = command.add_mutually_exclusive_group()
    which.add_argument("--id", type=int, action="append", metavar="N", help="repeatable (default: all objects)")
    which.add_argument("--point", type=_point, metavar="Z,Y,X", help="the object at this place, in µm")
    command.add_argument("--level", metavar="N", help="by number or name (default: the finest within --triangles)")
    command.add_argument("--triangles", type=int, metavar="N", help=f"the most for one object (default: {TRIANGLES})")
    add_index(command)
    command.add_argument("--no-smooth", action="store_true", help="keep the steps of the voxels")
    command.add_argument("--overwrite", action="store_true", help="replace a file that exists")
    add_region(command)
    add_voxel_size(command)
    command.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    region, labels = region_from(options), labels_from(options)
    sources = source_paths([labels])
    for name in {options.out.replace(ID_FIELD, str(value)) for value in options.id or [ID_FIELD]}:
        check_mesh_target(name, sources, overwrite=options.overwrite)
    with progress_bar() as progress:
        meshes = mesh(
            labels,
            options.id,
            options.level,
            region=region,
            point=options.point,
            index=dict(options.index),
            triangles=options.triangles,
            smooth=not options.no_smooth,
            progress=progress,
        ).values()
    paths = save_meshes(meshes, options.out, overwrite=options.overwrite)
    levels = ", ".join(sorted({item.level for item in meshes}))
    count = sum(len(item.faces) for item in meshes)
    remark([f"{len(meshes)} {'object' if len(meshes) == 1 else 'objects'} at level {levels}, in {count} triangles."])
    remark(f"Id {item.id} may go on at a finer level. Raise --triangles." for item in meshes if item.may_go_on)
    say(f"Wrote {path}" for path in paths)
