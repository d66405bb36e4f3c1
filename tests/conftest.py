import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

# Before napari or botocore is imported: no test reads or writes the user's settings, or leaves the machine.
_HOME = tempfile.TemporaryDirectory(prefix="ome-regions-tests-")
for _name in [
    name
    for name in os.environ
    if name.upper().endswith("_PROXY") or name.startswith(("AWS_", "NAPARI_", "OME_REGIONS_CACHE"))
]:
    del os.environ[_name]
os.environ.update(
    NAPARI_CONFIG=f"{_HOME.name}/napari/settings.yaml",
    XDG_STATE_HOME=f"{_HOME.name}/state",
    XDG_DATA_HOME=f"{_HOME.name}/data",
    XDG_CACHE_HOME=f"{_HOME.name}/cache",
    AWS_CONFIG_FILE=f"{_HOME.name}/aws-config",
    AWS_SHARED_CREDENTIALS_FILE=f"{_HOME.name}/aws-credentials",
    AWS_EC2_METADATA_DISABLED="true",
)

from hypothesis import HealthCheck, settings  # noqa: E402
from server import Server, free_port  # noqa: E402

os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{free_port()}"
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _fresh_state(tmp_path_factory, monkeypatch):
    import platformdirs

    import napari_ome_regions as omr

    state = tmp_path_factory.mktemp("state")
    monkeypatch.setattr(platformdirs, "user_state_path", lambda name: state)
    monkeypatch.setattr(platformdirs, "user_data_path", lambda name: state / "data")
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: Path(_HOME.name, "cache", name))
    monkeypatch.setenv("OME_REGIONS_CACHE_DIR", str(state / "chunks"))
    yield
    omr.set_cache_bytes(None)
    omr.set_disk_cache_bytes(None)


@pytest.fixture(scope="session")
def samples():
    """Files written by other tools. They are not part of this project."""
    folder = Path(os.environ.get("OME_REGIONS_SAMPLES", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the sample files are absent")
    return folder


@pytest.fixture
def serve():
    servers = []

    def start(folder, **options):
        servers.append(Server(folder, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def impatient(monkeypatch):
    """The same retry rules on a shorter clock."""
    from napari_ome_regions.storage.stores import client

    monkeypatch.setattr(client, "STALL_SECONDS", 0.4)
    monkeypatch.setattr(client, "RETRY_SECONDS", 0.8)


@pytest.fixture(scope="session")
def cell(tmp_path_factory):
    """A small synthetic container in OpenOrganelle's layout, inside a folder that stands for the bucket."""
    import stores

    return stores.write_cell(
        tmp_path_factory.mktemp("s3") / "janelia-cosem-datasets" / "jrc_hela-2" / "jrc_hela-2.zarr"
    )


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    import stores

    return stores.write_each_layout(tmp_path_factory.mktemp("layouts") / "bucket")


@pytest.fixture
def bucket(cell, serve, monkeypatch):
    server = serve(cell.parents[2], listing="s3")
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    return server


@pytest.fixture
def cli(capsys):
    from napari_ome_regions.cli.main import main

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        return (code, *capsys.readouterr())

    return run


@pytest.fixture
def python():
    def run(code, *arguments, **environment):
        command = [sys.executable, "-c", code, *map(str, arguments)]
        env = {name: value for name, value in {**os.environ, **environment}.items() if value is not None}
        return subprocess.run(command, capture_output=True, text=True, env=env, timeout=150)

    return run


@pytest.fixture
def viewer(make_napari_viewer, qtbot):
    """A real window. Each test has its own: software GL has crashed after many layers came and went in one."""
    import npe2

    npe2.PluginManager.instance().discover()
    window = make_napari_viewer(show=True)
    window.window.resize(1300, 800)
    qtbot.wait(30)
    return window
