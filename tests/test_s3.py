"""Against moto's S3 server on loopback, with and without authentication."""

import json
import os
import pickle
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import boto3
import numpy as np
import pytest
import stores
from server import free_port, wait_for

import napari_ome_regions as omr
from napari_ome_regions.catalog.sources import address_of
from napari_ome_regions.storage.address import parse_address
from napari_ome_regions.storage.stores import s3
from napari_ome_regions.storage.stores.access import Access
from napari_ome_regions.storage.stores.client import is_metadata_host
from napari_ome_regions.storage.stores.s3 import S3Store

DATA = stores.noise((20, 70, 70))
DATA[:, :32, :32] = 0
DUMMY = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy", "region_name": "us-east-1"}


def start_moto(tmp_path_factory, acl):
    folder = tmp_path_factory.mktemp("moto")
    stores.write_image(folder / "a.zarr/deep/em", DATA, version="0.5", shards=64)
    stores.write_image(folder / "b.zarr", DATA)
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    environment = {**os.environ, "MOTO_S3_DEFAULT_MAX_KEYS": "1"}  # so that every listing is paged
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wait_for(f"{url}/moto-api/")
    client = boto3.client("s3", endpoint_url=url, **DUMMY)
    client.create_bucket(Bucket="data", ACL=acl)
    for path, body in stores.listing_of(folder).items():
        client.put_object(Bucket="data", Key=path.relative_to(folder).as_posix(), Body=body, ACL=acl)
    return url, process


@pytest.fixture(scope="module")
def public(tmp_path_factory):
    url, process = start_moto(tmp_path_factory, "public-read")
    with process:
        yield url
        process.terminate()


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    url, process = start_moto(tmp_path_factory, "private")
    with process:
        iam = boto3.client("iam", endpoint_url=url, **DUMMY)
        iam.create_user(UserName="reader")
        policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "s3:*", "Resource": "*"}]}
        iam.put_user_policy(UserName="reader", PolicyName="read", PolicyDocument=json.dumps(policy))
        key = iam.create_access_key(UserName="reader")["AccessKey"]
        switch = urllib.request.Request(f"{url}/moto-api/reset-auth", b"0", {"Content-Type": "text/plain"})
        urllib.request.urlopen(switch).close()
        yield url, key["AccessKeyId"], key["SecretAccessKey"]
        process.terminate()


def pixels(source, **options):
    return np.asarray(omr.open_pyramid(source, storage_options=options).levels[0].data)


def test_a_public_bucket_needs_no_credentials_or_region(public, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", public)
    for source in ("s3://data/a.zarr", f"{public}/data/a.zarr", "https://data.s3.eu-west-1.amazonaws.com/b.zarr"):
        np.testing.assert_array_equal(pixels(source), DATA)
    assert [entry.path for entry in omr.open_container("s3://data").find()] == ["b.zarr", "a.zarr/deep/em"]
    with pytest.raises(omr.SourceError, match="no bucket"):
        pixels("s3://other/a.zarr")
    with pytest.raises(omr.SourceError, match="does not exist"):
        pixels("s3://data/c.zarr")


def test_a_bucket_that_refuses_anonymous_reads_is_access_denied(bucket):
    bucket.fault = lambda request: 403
    with pytest.raises(omr.AccessDeniedError, match="give an AWS profile or keys"):
        pixels("s3://janelia-cosem-datasets/jrc_hela-2")


def test_credentials_are_not_sent_to_a_public_bucket(bucket, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    pixels("s3://janelia-cosem-datasets/jrc_hela-2")
    assert not [request for request in bucket.log if "Authorization" in request.headers]


@pytest.mark.parametrize("way", ["variables", "profile variable", "profile option", "keys"])
def test_a_private_bucket_opens_with_credentials(private, tmp_path, monkeypatch, way):
    url, key, secret = private
    monkeypatch.setenv("AWS_ENDPOINT_URL", url)
    (tmp_path / "credentials").write_text(f"[lab]\naws_access_key_id={key}\naws_secret_access_key={secret}\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    variables = {
        "variables": {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret},
        "profile variable": {"AWS_PROFILE": "lab"},
    }
    for name, value in variables.get(way, {}).items():
        monkeypatch.setenv(name, value)
    options = {"profile option": {"profile": "lab"}, "keys": {"key": key, "secret": secret}}.get(way, {})
    image = omr.open_pyramid("s3://data/b.zarr", storage_options=options)
    np.testing.assert_array_equal(image.levels[0].data, DATA)
    np.testing.assert_array_equal(pixels("s3://data/a.zarr/deep/em", **options), DATA)
    assert secret.encode() not in pickle.dumps(image.levels[0].data)


def test_wrong_credentials_are_access_denied(private):
    url, key, _ = private
    for options in ({"key": "unknown", "secret": "wrong-secret"}, {"key": key, "secret": "wrong-secret"}):
        with pytest.raises(omr.AccessDeniedError, match="Access denied") as caught:
            pixels("s3://data/b.zarr", endpoint_url=url, **options)
        assert "wrong-secret" not in str(caught.value)


def test_instance_credentials_are_looked_for_only_on_request(monkeypatch):
    from botocore.credentials import InstanceMetadataProvider

    asked = []
    monkeypatch.setattr(InstanceMetadataProvider, "load", lambda self: asked.append(True))
    assert Access().credentials() is None
    assert not asked
    Access(instance_credentials=True).credentials()
    assert asked


def test_the_metadata_address_is_recognised():
    assert all(map(is_metadata_host, ["169.254.169.254", "fd00:ec2::254", "metadata.google.internal"]))
    assert not any(map(is_metadata_host, ["127.0.0.1", "example.org"]))


def test_the_hosts_that_stand_for_a_bucket(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")  # only names are made here; nothing is requested
    assert S3Store(parse_address("s3://plain/x"), Access()).base() == "https://plain.s3.amazonaws.com"
    assert S3Store(parse_address("s3://with.dots/x"), Access()).base() == "https://s3.amazonaws.com/with.dots"


@pytest.mark.parametrize(
    "elsewhere",
    [
        (301, {"x-amz-bucket-region": "eu-north-1"}, b""),
        (307, {"x-amz-bucket-region": "eu-north-1", "Location": "/elsewhere"}, b""),
        (400, {}, b"<Message>The eu-north-1 location constraint is incompatible</Message>"),
    ],
    ids=["301", "307", "400"],
)
def test_a_bucket_in_another_region_is_signed_for_there(tmp_path, serve, elsewhere):
    stores.write_image(tmp_path / "data/a.zarr", DATA)
    server = serve(tmp_path, listing="s3")
    server.fault = lambda request: None if "/eu-north-1/s3/" in request.headers["Authorization"] else elsewhere
    np.testing.assert_array_equal(
        pixels("s3://data/a.zarr", endpoint_url=server.url, key="dummy", secret="dummy"), DATA
    )


def test_an_unknown_option_is_named():
    with pytest.raises(omr.SourceError, match="'secrte'"):
        pixels("s3://data/a.zarr", secrte="x")


@pytest.fixture
def signed(tmp_path, serve, monkeypatch):
    """A bucket that wants a signature, and a place for an AWS config file."""
    stores.write_image(tmp_path / "data/a.zarr", DATA)
    server = serve(tmp_path, listing="s3")
    server.fault = lambda request: None if "Authorization" in request.headers else 403
    server.config = tmp_path / "config"
    monkeypatch.setenv("AWS_CONFIG_FILE", str(server.config))
    return server


def test_a_slow_renewal_of_credentials_holds_up_no_other_source(signed, monkeypatch):
    from botocore.credentials import Credentials

    image = omr.open_pyramid("s3://data/a.zarr", storage_options={"endpoint_url": signed.url, **DUMMY})
    freeze, entered, released = Credentials.get_frozen_credentials, threading.Event(), threading.Event()

    def slowly(credentials):
        entered.set()
        assert released.wait(20)
        return freeze(credentials)

    monkeypatch.setattr(Credentials, "get_frozen_credentials", slowly)
    monkeypatch.setattr(s3, "time", type("Later", (), {"monotonic": lambda: 1e12}))
    with ThreadPoolExecutor(1) as thread:
        read = thread.submit(np.asarray, image.levels[0].data)
        assert entered.wait(20)
        np.testing.assert_array_equal(pixels(signed.folder / "data/a.zarr"), DATA)
        released.set()
        np.testing.assert_array_equal(read.result(), DATA)


KEYS = "aws_access_key_id=dummy\naws_secret_access_key=dummy\nregion=fr-par\n"


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("[default]\n{keys}endpoint_url={url}", {}),
        ("[profile lab]\n{keys}endpoint_url={url}", {"profile": "lab"}),
        ("[default]\n{keys}services=mine\n[services mine]\ns3=\n  endpoint_url={url}", {}),
    ],
    ids=["default", "named", "services"],
)
def test_a_profile_gives_the_endpoint_and_the_region(signed, monkeypatch, config, options):
    signed.config.write_text(config.format(keys=KEYS, url=signed.url))
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert S3Store(parse_address("s3://data"), Access(**options)).base() == f"{signed.url}/data"  # before any request
    np.testing.assert_array_equal(pixels("s3://data/a.zarr", **options), DATA)
    assert all("/fr-par/s3/" in request.headers["Authorization"] for request in signed.chunks)


def test_a_region_that_is_not_named_like_those_of_aws_is_learnt(signed):
    elsewhere = 400, {}, b"<Error><Code>AuthorizationHeaderMalformed</Code><Region>fr-par</Region></Error>"
    signed.fault = lambda request: None if "/fr-par/s3/" in request.headers["Authorization"] else elsewhere
    np.testing.assert_array_equal(pixels("s3://data/a.zarr", endpoint_url=signed.url, **DUMMY), DATA)


@pytest.mark.parametrize("profile", ["endpoint_url=http://127.0.0.1:1\nregion=fr-par", "region=us-gov-west-1"])
@pytest.mark.parametrize("options", [{}, {"profile": "default"}])
@pytest.mark.parametrize(
    ("source", "bucket"),
    [
        ("https://data.s3.eu-west-1.amazonaws.com/a.zarr", "data"),
        ("https://s3.amazonaws.com/data/a.zarr", "data"),
        ("https://openorganelle.janelia.org/datasets/jrc_hela-2", "janelia-cosem-datasets"),
    ],
)
def test_a_profile_does_not_capture_what_is_at_aws(signed, monkeypatch, profile, options, source, bucket):
    signed.config.write_text(f"[default]\n{profile}")
    monkeypatch.delenv("AWS_ENDPOINT_URL")  # only names are made here; nothing is requested
    address, access = address_of(source), Access(**options)
    written = S3Store(address, access).name(address.path)
    for again in (address, pickle.loads(pickle.dumps(address)), address_of(written)):
        assert S3Store(again, access).base() == f"https://{bucket}.s3.amazonaws.com"
    monkeypatch.setenv("AWS_ENDPOINT_URL", signed.url)
    assert S3Store(address, access).base() == f"{signed.url}/{bucket}"


@pytest.mark.parametrize(
    ("source", "region", "host"),
    [
        ("s3://data", "eu-west-1", "s3.amazonaws.com"),
        ("s3://data", "us-gov-west-1", "s3.us-gov-west-1.amazonaws.com"),
        ("s3://data", "cn-north-1", "s3.cn-north-1.amazonaws.com.cn"),
        ("https://data.s3.us-gov-east-1.amazonaws.com", "eu-west-1", "s3.us-gov-east-1.amazonaws.com"),
    ],
)
def test_the_other_clouds_of_aws(signed, monkeypatch, source, region, host):
    signed.config.write_text(f"[default]\nregion={region}")
    monkeypatch.delenv("AWS_ENDPOINT_URL")  # only names are made here; nothing is requested
    assert S3Store(parse_address(source), Access()).base() == f"https://data.{host}"


def test_a_profile_is_resolved_without_the_metadata_address_or_a_scheme(signed, monkeypatch):
    from botocore.credentials import CredentialResolver
    from botocore.utils import IMDSRegionProvider

    asked = []
    monkeypatch.setattr(IMDSRegionProvider, "provide", lambda self: asked.append("region"))
    monkeypatch.setattr(CredentialResolver, "load_credentials", lambda self: asked.append("credentials"))
    signed.config.write_text("[default]\ndefaults_mode=auto\nendpoint_url=lab.invalid")
    monkeypatch.delenv("AWS_ENDPOINT_URL")  # only names are made here; nothing is requested
    assert S3Store(parse_address("s3://data"), Access()).base() == "https://lab.invalid/data"
    assert not asked


def test_a_missing_profile_is_an_error_only_if_it_was_asked_for(signed, monkeypatch):
    signed.config.write_text("[default]")
    signed.fault = lambda request: None
    monkeypatch.setenv("AWS_PROFILE", "gone")
    np.testing.assert_array_equal(pixels("s3://data/a.zarr", endpoint_url=signed.url), DATA)
    with pytest.raises(omr.AccessDeniedError, match="gone"):
        pixels("s3://data/a.zarr", endpoint_url=signed.url, profile="gone")


def test_the_requester_pays_only_on_request(signed):
    def check(request):
        agrees = request.headers.get("x-amz-request-payer") == "requester"
        return None if agrees and "x-amz-request-payer" in request.headers["Authorization"] else 403

    signed.fault = check
    with pytest.raises(omr.AccessDeniedError, match="requester_pays"):
        pixels("s3://data/a.zarr", endpoint_url=signed.url, **DUMMY)
    assert not [request for request in signed.log if "x-amz-request-payer" in request.headers]
    np.testing.assert_array_equal(
        pixels("s3://data/a.zarr", endpoint_url=signed.url, requester_pays=True, **DUMMY), DATA
    )
    assert pickle.loads(pickle.dumps(Access(requester_pays=True))).requester_pays
