"""A cut-out for each ground-truth crop."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Sequence

from napari_ome_regions.catalog.container import Container
from napari_ome_regions.errors import SourceError
from napari_ome_regions.export.cutouts.plan import Cutout
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.pyramids.placement import lies_on
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import natural_order


def crop_cutouts(
    container: Container,
    image: Pyramid,
    classes: Sequence[str] = (),
    region: Region | None = None,
    *,
    cancel: Cancel | None = None,
) -> list[Cutout]:
    """The crops of `image` that reach into `region`, each with all its classes as one label pyramid.

    With `classes`, it is the crops that annotate any of them, with a pyramid for each. What could not be searched is
    in `container.findings` afterwards.
    """
    entries = container.find(cancel=cancel)
    images = [image, *(entry.outline for entry in entries if entry.role == "images")]
    crops = [e for e in entries if e.kind == "crop" and lies_on(e.outline, image, region) and _is_of(e.outline, images)]
    if not crops:
        where = f" within {region}" if region and region.spans else ""
        raise SourceError(f"{container.source} has no ground-truth crop on {image.name}{where}.")
    annotated = {name.casefold(): name for crop in crops for name in crop.classes}
    for name in classes:
        if name.casefold() not in annotated:
            raise SourceError(f"No crop annotates {name}. The classes are {', '.join(sorted(annotated.values()))}.")
    cutouts = []
    for crop in sorted(crops, key=lambda entry: natural_order(entry.path)):
        own = {name.casefold(): name for name in crop.classes}
        names = list(dict.fromkeys(own[name.casefold()] for name in classes if name.casefold() in own))
        if names or not classes:
            paths = [posixpath.join(crop.path, name) for name in names] or [crop.path]
            labels = tuple(container.open(path, cancel=cancel) for path in paths)
            facts = {"crop": crop.path, "class": " ".join(names or crop.classes)}
            cutouts.append(Cutout(posixpath.basename(crop.path), crop.region, facts, labels))
    return cutouts


def _is_of(crop: Pyramid, images: Sequence[Pyramid]) -> bool:
    """Whether no image is nearer to it than the first. Another reconstruction's crops do not fit this one."""
    paths = [pyramid.address.path.split("/") if pyramid.address else [] for pyramid in (crop, *images)]
    shared = [len(os.path.commonprefix([paths[0], path])) for path in paths[1:]]
    return shared[0] == max(shared)
