"""Where an AWS profile and a region lead, as botocore resolves it."""

from __future__ import annotations

import contextlib
import functools
import os
from typing import NamedTuple
from urllib.parse import urlsplit

from napari_ome_regions.errors import AccessDeniedError

_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}


class Profile(NamedTuple):
    endpoint: str | None = None
    """A server that stands in for AWS."""
    region: str | None = None
    aws_host: str | None = None
    """The S3 host of a region that the global host does not lead to, as in GovCloud and China."""


def resolve_profile(name: str | None, region: str | None) -> Profile:
    """The profile of that name, or else the one that the environment chooses. Contacts nothing."""
    stamps = []
    for variable, default in _FILES.items():
        with contextlib.suppress(OSError):
            stamps.append(os.stat(os.path.expanduser(os.environ.get(variable, default))).st_mtime_ns)
    if not stamps and not region:  # spares most users the time that botocore takes to load
        return Profile()
    variables = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    return _resolve(name, region, (*stamps, variables))


@functools.lru_cache(16)
def _resolve(name: str | None, region: str | None, _settings: object) -> Profile:
    import botocore.session
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError

    # Neither credentials nor the "auto" mode are wanted here: both may ask the cloud metadata address.
    config = Config(signature_version=botocore.UNSIGNED, defaults_mode="legacy", region_name=region)
    try:
        session = botocore.session.Session(profile=name)
        aws = session.create_client("s3", config=config.merge(Config(ignore_configured_endpoint_urls=True))).meta
        try:
            endpoint = session.create_client("s3", config=config).meta.endpoint_url
        except ValueError:  # botocore wants a scheme, and without one the bucket must not be looked for at AWS
            endpoint = session.get_scoped_config().get("endpoint_url")
    except BotoCoreError as error:
        if name:
            raise AccessDeniedError(f"Access denied: the AWS profile could not be loaded ({error}).") from None
        return Profile(region=region)  # a broken profile that nobody asked for must not close public buckets
    return Profile(
        None if endpoint == aws.endpoint_url else endpoint,
        None if aws.region_name == "aws-global" else aws.region_name,
        None if aws.partition == "aws" else urlsplit(aws.endpoint_url).netloc,
    )
