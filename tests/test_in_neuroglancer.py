"""Links opened in Neuroglancer itself, in a headless Chromium that can reach nothing but the loopback server.

To run them, set NEUROGLANCER_CLIENT to the folder `neuroglancer/static/client` of the `neuroglancer` package.
"""

import json
import mimetypes
import os
import queue
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
import stores
from linked import NANOMETRES, NUMBERED, SHAPE, catalogue_views, link, site_link, write_cosem
from test_link_opening import TRANSFORMS, layer, write_transformed
from test_link_sharing import AT, CASES, VOXEL, write_refused, write_sources
from test_precomputed_links import near_corners, shared_precomputed

import napari_ome_regions as omr
from napari_ome_regions.catalog.sharing import SharedLayer, link_to
from napari_ome_regions.formats.places import Place, View

CLIENT, BROWSER = os.environ.get("NEUROGLANCER_CLIENT"), shutil.which("chromium")
pytestmark = pytest.mark.skipif(not (CLIENT and BROWSER), reason="needs Chromium and NEUROGLANCER_CLIENT")

PAGE = """<!doctype html><iframe width=400 height=300 src="/v/0/index.html#!{}"></iframe><script type=module>
const pause = () => new Promise(done => setTimeout(done, 20));
const until = async test => { for (let n = 0; n < 500 && !test(); n++) await pause(); };
const frame = frames[0];
while (!frame.viewer) await pause();
const viewer = frame.viewer;
for (const [url, wantsValue] of await (await fetch("/links")).json()) {
  viewer.state.reset();
  frame.location.hash = url.slice(url.indexOf("#"));
  await until(() => viewer.layerManager.managedLayers.length);
  const layers = {};
  for (const {name, layer} of viewer.layerManager.managedLayers) {
    await until(() => layer.dataSources[0].loadState);
    const {error, transform} = layer.dataSources[0].loadState;
    if (error) { layers[name] = {error: error.message}; continue; }
    const valueAt = () => layer.renderLayers.find(item => item.multiscaleSource)?.getValueAt(viewer.position.value);
    if (wantsValue && !layer.localAnnotations) await until(() => viewer.isReady() && valueAt() != null);
    const {outputSpace: {names, scales, bounds}, rank, transform: matrix} = transform.value;
    const nanometres = (steps, axis) => steps[names.indexOf(axis)] * scales[names.indexOf(axis)] * 1e9;
    layers[name] = {
      value: Number(valueAt()),
      points: [...(layer.localAnnotations ?? [])].map(
        ({point, description}) => [description, ...[..."zyx"].map(axis => nanometres(point, axis))]),
      box: [bounds.lowerBounds, bounds.upperBounds].map(steps => [..."zyx"].map(axis => nanometres(steps, axis))),
      signs: [..."zyx"].map(axis => Math.sign(matrix[names.indexOf(axis) * (rank + 2)])),
      range: layer.shaderControlState?.state.get("normalized")?.trackable.value.range?.map(Number),
    };
  }
  const {globalDimensionNames: names, displayDimensionIndices: shown} = viewer.displayDimensionRenderInfo.value;
  await fetch("/seen?" + encodeURIComponent(JSON.stringify({layers, shown: [...shown].map(n => names[n])})));
}
</script>"""


@pytest.fixture
def web(tmp_path, serve):
    (tmp_path / "data").mkdir()
    return serve(tmp_path / "data", listing="s3")


@pytest.fixture
def show(web, tmp_path):
    """What Neuroglancer makes of each link."""

    def run(links, values=True):
        seen = queue.Queue()

        def answer(request):
            if request.path.startswith("/v/0/"):
                file = Path(CLIENT, request.path.removeprefix("/v/0/"))
                return 200, {"Content-Type": mimetypes.guess_type(file)[0]}, file.read_bytes()
            if request.path == "/seen":
                seen.put(json.loads(unquote(request.query)))
            body = {"/page": PAGE, "/links": json.dumps([(url, values) for url in links]), "/seen": "ok"}
            return (200, {"Content-Type": "text/html"}, body[request.path].encode()) if request.path in body else None

        web.fault = answer
        flags = [
            *("--headless", "--no-first-run", "--disable-quic", "--disable-background-networking", "--disable-sync"),
            *("--disable-component-update", "--use-angle=swiftshader", "--enable-unsafe-swiftshader"),
            *("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
            f"--user-data-dir={tmp_path / 'profile'}",
        ]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            flags.append("--no-sandbox")
        home = {name: str(tmp_path) for name in ("HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME")}
        with subprocess.Popen([BROWSER, *flags, f"{web.url}/page"], env=os.environ | home) as browser:
            try:
                return [seen.get(timeout=120) for _ in links]
            finally:
                browser.terminate()

    return run


def test_places_are_annotations_at_their_positions(web, show):
    image = omr.open_pyramid(
        f"{web.url}/{stores.write_image(web.folder / 'a.zarr', stores.noise((8, 8, 8)), [20, 5, 10]).name}"
    )
    place = Place("synapse", View({"z": 0.06, "y": 0.015, "x": 0.05}), "a note")
    (seen,) = show([link_to([SharedLayer(image, "a")], place.view.position, 0.001, places=[place])[0]])
    ((description, *nanometres),) = seen["layers"]["places"]["points"]
    assert (description, nanometres) == ("synapse\na note", pytest.approx([60, 15, 50]))
    assert seen["layers"]["a"]["value"] == stores.noise((8, 8, 8))[3, 3, 5]


def test_copied_links_show_the_right_voxel(web, show):
    write_sources(web.folder)
    links = []
    for path, change, expected, _ in CASES.values():
        shared = SharedLayer(change(omr.open_pyramid(f"{web.url}/{path}")), "a")
        # Near two opposite corners of the voxel, so that a shift by a fraction of it shows.
        steps = np.array(shared.pyramid.affine or np.eye(4))[:3, :3] @ shared.pyramid.grid.scale[-3:]
        for side in (-0.45, 0.45):
            position = dict(zip("zyx", (np.divide(expected, 1000) + side * steps).tolist(), strict=True))
            links.append(link_to([shared], position, 0.001)[0])
    seen = iter(show(links))
    found = {case: [next(seen)["layers"].get("a", {"error": "no layer"}) for _ in range(2)] for case in CASES}
    found = {case: [item.get("error") or item["value"] for item in both] for case, both in found.items()}
    level = {case: 2 if "level" in case and case not in ("absent level", "levels apart") else 1 for case in CASES}
    assert found == {case: [NUMBERED[tuple(VOXEL * level[case])]] * 2 for case in CASES}


def test_contrast_plane_and_another_s3_server(web, show):
    write_sources(web.folder / "bucket")
    options = {"endpoint_url": web.url, "anon": True}
    layers = [
        SharedLayer(omr.open_pyramid(f"s3://bucket/{path}", storage_options=options), path, contrast=(2.6, 70))
        for path in ("ome.zarr", "a.n5/cosem", "packed.zip/ome.zarr")
    ]
    (seen,) = show([link_to(layers, AT, 0.001, ("z", "y"))[0]])
    assert [(item["value"], item["range"]) for item in seen["layers"].values()] == [(NUMBERED[1, 2, 3], [3, 70])] * 3
    assert seen["shown"] == ["y", "z", "x"]


def test_what_is_said_to_be_refused_is(web, show):
    write_sources(web.folder)
    # The filtered array and the misplaced level give wrong pictures, not errors.
    paths = [f"{name}.zarr" for name in write_refused(web.folder) if name != "delta"]
    paths += [path for path, _, _, loss in CASES.values() if loss and path not in ("a.n5/apart", "time.zarr")]
    links = [
        link([layer(f"{web.url}/{path}/|{'n5' if '.n5' in path else 'zarr'}:")], title=str(n))
        for n, path in enumerate(paths)
    ]
    assert [
        path for path, seen in zip(paths, show(links, False), strict=True) if "error" not in seen["layers"]["a"]
    ] == []


def test_transforms_land_where_the_tests_of_opening_expect(web, show):
    write_transformed(web.folder)
    links = []
    for case, (source, transform, expected) in TRANSFORMS.items():
        # Neuroglancer forgets a position that lacks one of a layer's dimensions.
        added = {"t": [1, "s"]} if "sourceRank" in transform else {}
        view = {"dimensions": NANOMETRES | added, "position": [*expected[::-1], *[0.5] * len(added)]}
        links.append(link([layer(source.format(web.url), transform)], crossSectionScale=0.5, title=case, **view))
    found = {case: seen["layers"]["a"].get("value") for case, seen in zip(TRANSFORMS, show(links), strict=True)}
    assert found == dict.fromkeys(TRANSFORMS, NUMBERED[1, 2, 3])


def test_the_catalogue_lands_where_the_tests_of_opening_expect(samples, web, show):
    links, expected = [], []
    for number, (view, sources) in enumerate(catalogue_views(samples)):
        sources = [source for source in sources if source["format"] == "n5"]
        for source in sources:
            write_cosem(web.folder / source["url"][5:], source["transform"]["scale"], source["transform"]["translate"])
        if sources:
            moved = [source | {"url": source["url"].replace("s3://", f"s3+{web.url}/")} for source in sources]
            links.append(site_link(moved, view | {"scale": 50 + number}))
            expected.append(sources)
    for sources, seen in zip(expected, show(links, False), strict=True):
        for source in sources:
            scale, edge = (np.array(source["transform"][key]) for key in ("scale", "translate"))
            box = np.sort([edge, edge + scale * SHAPE], axis=0)
            np.testing.assert_allclose(seen["layers"][source["name"]]["box"], box, atol=1e-3)
            assert seen["layers"][source["name"]]["signs"] == np.sign(scale).tolist()


def test_copied_precomputed_links_show_the_right_voxel(web, show):
    shared = shared_precomputed(web)
    links = [
        link_to([SharedLayer(pyramid, "a")], position, 0.001)[0]
        for pyramid, _ in shared.values()
        for position in near_corners(pyramid)
    ]
    seen = iter(item["layers"]["a"] for item in show(links))
    found = {case: [item.get("error") or item["value"] for item in (next(seen), next(seen))] for case in shared}
    # Neuroglancer reads the finest level wherever the layer shows a coarser one.
    assert found.pop("level") == [NUMBERED[2, 4, 6], NUMBERED[3, 5, 7]]
    assert found == {case: [value] * 2 for case, (_, value) in shared.items() if case != "level"}
