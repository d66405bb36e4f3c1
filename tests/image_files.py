"""Image files as their usual writers lay them out."""

import struct

import numpy as np
import tifffile
from PIL import Image

import napari_ome_regions as omr


def values(source, **options):
    pyramid = source if isinstance(source, omr.Pyramid) else omr.open_pyramid(source, **options)
    return np.asarray(pyramid.levels[0].data)


def codes(pyramid):
    return {finding.code for finding in pyramid.findings}


def fiji_tiff(path, data, *lines, pixel=0.008, **options):
    """Big-endian, with the calibration as lines of the description."""
    text = "\n".join(["ImageJ=1.54f", f"images={int(np.prod(data.shape[:-2]))}", *lines, ""])
    options = {"photometric": "minisblack", "resolution": (1 / pixel, 1 / pixel), "resolutionunit": 1} | options
    tifffile.imwrite(path, data, description=text, metadata=None, byteorder=">", **options)
    return path


def write_sections(folder, names, planes, **options):
    folder.mkdir(exist_ok=True)
    for name, plane in zip(names, planes, strict=False):
        if name.endswith(".tif"):
            tifffile.imwrite(folder / name, plane, **options)
        else:
            (plane if isinstance(plane, Image.Image) else Image.fromarray(plane)).save(folder / name, **options)
    return folder


def ome_xml(shape, planes, uuid="urn:uuid:0"):
    depth, height, width = shape
    return (
        f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{uuid}">'
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint8" SizeC="1" SizeT="1" '
        f'SizeX="{width}" SizeY="{height}" SizeZ="{depth}" PhysicalSizeX="0.008" PhysicalSizeY="0.008" '
        f'PhysicalSizeZ="0.05"><Channel ID="Channel:0:0" SamplesPerPixel="1"/>{planes}</Pixels></Image></OME>'
    )


def patch(path, offset, layout, *numbers):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(struct.pack(layout, *numbers))
    return path
