"""CellMap's ground-truth crops: their classes, and the global ids that `all` uses.

The ids, and which classes contain which, are those of the CellMap Segmentation Challenge (HHMI Janelia).
"""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Sequence
from typing import Any

from napari_ome_regions.formats.display import Colour, Legend
from napari_ome_regions.formats.fields import Attributes, Fields, as_list, optional_integer

UNKNOWN = 255
MAX_CLASSES = 1000

_IN_ID_ORDER = """
    ecs pm mito_mem mito_lum mito_ribo golgi_mem golgi_lum ves_mem ves_lum endo_mem endo_lum lyso_mem lyso_lum
    ld_mem ld_lum er_mem er_lum eres_mem eres_lum ne_mem ne_lum np_out np_in hchrom nhchrom echrom nechrom nucpl
    nucleo mt_out cent cent_dapp cent_sdapp ribo cyto mt_in nuc vim glyco golgi ves endo lyso ld rbc eres
    perox_mem perox_lum perox mito er ne np chrom mt isg_mem isg_lum isg_ins isg cell actin tbar bm er_mem_all
    ne_mem_all cent_all chloroplast_mem chloroplast_lum chloroplast_sg chloroplast vacuole_mem vacuole_lum vacuole
    plasmodesmata yolk_mem yolk_lum yolk
"""
CLASS_NAMES = dict(enumerate(_IN_ID_ORDER.split(), 1))
CLASS_IDS = {name: value for value, name in CLASS_NAMES.items()}
CLASS_IDS |= {n.replace("chloroplast", "chlor").replace("vacuole", "vac"): v for n, v in CLASS_IDS.items()}
CLASS_IDS["pd"] = CLASS_IDS["plasmodesmata"]

# How many basic classes a class covers, where it is not just the classes named `<class>_<part>`.
_BREADTH = {
    "cell": 45,
    "nuc": 10,
    "er": 8,
    "ne": 4,
    "chrom": 4,
    "er_mem_all": 3,
    "ne_mem_all": 3,
    "cent_all": 3,
}
_BREADTH |= {"cent": 1}


def breadth(name: str, among: Sequence[str]) -> int:
    """How many basic classes `name` covers. A class covers only classes of smaller breadth."""
    name = CLASS_NAMES.get(CLASS_IDS.get(name, 0), name)
    parts = {other for other in (*CLASS_NAMES.values(), *among) if other.startswith(name + "_")}
    return _BREADTH.get(name, max(2, len(parts)) if parts else 1)


def _palette() -> list[Colour]:
    """Colours that show on grey, from a coarse RGB lattice. Stepping through it by 47 puts neighbouring ids,
    such as a membrane and its lumen, far apart."""
    lattice = itertools.product((30, 86, 142, 198, 254), repeat=3)
    vivid = [
        (red, green, blue, 255) for red, green, blue in lattice if max(red, green, blue) - min(red, green, blue) > 100
    ]
    return [vivid[n * 47 % len(vivid)] for n in range(len(vivid))]


_PALETTE = _palette()
FILLERS: dict[str, Colour] = {
    "ecs": (142, 198, 198, 255),
    "cyto": (198, 198, 142, 255),
    "nucpl": (142, 142, 198, 255),
    "cell": (198, 142, 142, 255),
}
"""The classes that fill the space between organelles. They are pale, so that all others stand out from them."""


def class_colour(name: str) -> Colour:
    """The same colour for a class in every crop. Classes outside the table share the colours that it leaves."""
    spare = len(_PALETTE) - len(CLASS_NAMES) - 1
    return FILLERS.get(name) or _PALETTE[CLASS_IDS.get(name) or -1 - zlib.crc32(name.encode(errors="replace")) % spare]


def ground_truth_classes(attributes: Attributes) -> list[str] | None:
    """The classes that a crop group annotates, or None if the group is not a crop."""
    names = Fields().get(attributes, "cellmap", "annotation", "class_names")
    if names is None:
        return None
    return list(dict.fromkeys(name for name in as_list(names) if isinstance(name, str) and name != "all"))[:MAX_CLASSES]


def ground_truth_legend(classes: Sequence[str], *, every_class: bool) -> Legend:
    """Classes outside the table take ids from 256, in the crop's order. `all` may hold any class of the table."""
    extra = [name for name in classes if name not in CLASS_IDS]
    names = {CLASS_IDS.get(name) or 256 + extra.index(name): name for name in classes}
    if every_class:
        names = CLASS_NAMES | {value: name for value, name in names.items() if value < 256}
    return Legend(names, {value: class_colour(name) for value, name in names.items()}, UNKNOWN, classes=tuple(classes))


def count_of(level: Attributes, kind: str) -> int | None:
    """How many voxels of a level are `absent` or `unknown`, where it says."""
    return optional_integer(Fields().get(level, "cellmap", "annotation", "complement_counts", kind))


def class_legend(group: Attributes, levels: Sequence[Attributes]) -> Legend | None:
    """The meaning of a single class's values, or None if the pyramid is not a class. Any level may state it."""
    fields = Fields()

    def stated(*path: str) -> Any:
        values = (fields.get(holder, "cellmap", "annotation", *path) for holder in (group, *levels))
        return next((value for value in values if value is not None), None)

    if not isinstance(name := stated("class_name"), str | int | float):
        return None
    name, encoding = str(name), stated("annotation_type", "encoding")
    unknown = optional_integer(stated("annotation_type", "encoding", "unknown"))
    if "instance" in str(stated("annotation_type", "type")):
        # Instances are numbered straight through the value that stands for unknown; only the count tells.
        counts = (count_of(holder, "unknown") for holder in (*levels, group))
        is_id = next((count for count in counts if count is not None), None) == 0
        return Legend(unknown=None if is_id else unknown, class_name=name)
    present = optional_integer(fields.get(encoding, "present")) or 1
    return Legend({present: name}, {present: class_colour(name)}, unknown, name)
