"""Neuroglancer links as OpenOrganelle's site writes them, and synthetic stores for them. Nothing here uses our code."""

import json
from urllib.parse import quote, unquote

import numpy as np
import stores

VIEWER = "https://neuroglancer-demo.appspot.com/#!"
NANOMETRES = {axis: [1e-9, "m"] for axis in "xyz"}
SHAPE = (6, 10, 14)
NUMBERED = np.arange(1, 1 + np.prod(SHAPE), dtype="uint16").reshape(SHAPE)


def link(layers, **state):
    return VIEWER + quote(json.dumps({"dimensions": NANOMETRES, "layers": layers, **state}))


def state_of(url):
    return json.loads(unquote(url.partition("#!")[2]))


def url_safe(value):
    if isinstance(value, dict):
        return "{" + "_".join(f"{url_safe(k)}:{url_safe(v)}" for k, v in value.items() if v is not None) + "}"
    if isinstance(value, list):
        return "[" + "_".join(map(url_safe, value)) + "]"
    swap = str.maketrans("'\"", "\"'")
    return json.dumps(value.translate(swap)).translate(swap) if isinstance(value, str) else json.dumps(value)


def site_transform(scale, translate):
    """From a catalogue's voxel size and origin, which are in nm along z, y and x."""
    matrix = np.column_stack([np.diag(np.sign(scale[::-1])), translate[::-1]])
    sizes = {axis: [abs(size), "nm"] for axis, size in zip("xyz", scale[::-1], strict=True)}
    return {"matrix": matrix.tolist(), "outputDimensions": NANOMETRES, "inputDimensions": sizes}


def site_layer(source):
    transform = site_transform(source["transform"]["scale"], source["transform"]["translate"])
    url = f"{source['format']}://{source['url']}"
    layer = {
        "name": source["name"],
        "source": {"url": url, "transform": transform, "CoordinateSpaceTransform": transform},
    }
    if source["sampleType"] != "scalar":
        return {"type": "segmentation", **layer}
    display = source["displaySettings"]
    limits = display["contrastLimits"]
    ends = [limits["start"], limits["end"]][:: -1 if display["invertLUT"] else 1]
    shader = (
        f"#uicontrol invlerp normalized(range={ends}, window={[limits['min'], limits['max']]})\n"
        f'#uicontrol vec3 color color(default="{display["color"]}")\nvoid main(){{emitRGB(color * normalized());}}'
    )
    return {"type": "image", **layer, "opacity": 0.75, "blend": "additive", "shader": shader}


def site_link(sources, view):
    state = {
        "dimensions": NANOMETRES,
        "position": view["position"],
        "layers": [site_layer(source) for source in sources],
        "layout": "4panel",
        "crossSectionScale": view["scale"] or 50,
        "crossSectionOrientation": view["orientation"],
    }
    return VIEWER + quote(url_safe(state), safe=":/?@&=+$#")


def catalogue_views(samples):
    """Each view of the 2023 catalogue with its sources. A few views name one that their dataset does not have."""
    for path in sorted((samples / "openorganelle/catalogue-2023").glob("*/manifest.json")):
        dataset = json.loads(path.read_text(encoding="utf-8"))
        for view in dataset["views"]:
            yield view, [dataset["sources"][name] for name in view["sources"] if name in dataset["sources"]]


def write_n5_array(path, data, **attributes):
    """In one block."""
    shape = list(data.shape[::-1])
    document = {"dimensions": shape, "blockSize": shape, "dataType": data.dtype.name, "compression": {"type": "raw"}}
    stores.write_json(path / "attributes.json", document | attributes)
    block = path.joinpath(*"0" * data.ndim)
    block.parent.mkdir(parents=True, exist_ok=True)
    header = np.array([0, data.ndim], ">u2").tobytes() + np.array(shape, ">u4").tobytes()
    block.write_bytes(header + data.astype(data.dtype.newbyteorder(">")).tobytes())


def write_cosem(path, scale, translate, for_viewers=True):
    """Two levels of NUMBERED in N5, with the attributes that OpenOrganelle's have."""
    size = {"dimensions": np.abs(scale)[::-1].tolist(), "unit": "nm"}
    group = {"axes": list("xyz"), "units": ["nm"] * 3, "pixelResolution": size, "scales": [[1, 1, 1], [2, 2, 2]]}
    stores.write_json(path / "attributes.json", group if for_viewers else {})
    for n, (_, sizes, first) in enumerate(stores.level_grids(SHAPE, scale, translate, 2)):
        transform = {"axes": list("zyx"), "scale": sizes, "translate": first, "units": ["nm"] * 3}
        write_n5_array(path / f"s{n}", NUMBERED[:: 2**n, :: 2**n, :: 2**n], transform=transform)
    return path


def write_ome(path, scale=(10, 8, 4), translation=(100, 80, 40), **options):
    grids = stores.level_grids(SHAPE, scale, translation, 2)
    levels = [(NUMBERED[:: 2**n, :: 2**n, :: 2**n], *grid[1:]) for n, grid in enumerate(grids)]
    return stores.write_pyramid(path, levels, **options)


def centre(pyramid, index):
    """Of a voxel of level 0, in nm along z, y and x, by the rule that the manual gives."""
    level, at = pyramid.levels[0], [pyramid.grid.axes.index(axis) for axis in "zyx"]
    point = np.take(level.translation, at) + np.take(level.scale, at) * index
    return 1000 * (np.array(pyramid.affine or np.eye(4)) @ [*point, 1])[:3]
