"""`storage_options`: how to reach a private bucket."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from napari_ome_regions.errors import AccessDeniedError, SourceError
from napari_ome_regions.storage.address import Address
from napari_ome_regions.storage.stores.profiles import Profile, resolve_profile

_OTHER_NAMES = {
    "anon": "anonymous",
    "skip_signature": "anonymous",
    "endpoint": "endpoint_url",
    "region_name": "region",
    "access_key_id": "key",
    "secret_access_key": "secret",
    "session_token": "token",
    "request_payer": "requester_pays",
}
_AT_AWS = ("janelia-cosem-datasets",)
"""OpenOrganelle's bucket, which its pages and links name as s3://."""


@dataclass(frozen=True)
class Access:
    """Keys are left out of its repr and of its pickle, so a cluster's workers use their own."""

    endpoint_url: str | None = None
    region: str | None = None
    profile: str | None = None
    anonymous: bool = False
    instance_credentials: bool = False
    requester_pays: bool = False
    key: str | None = field(default=None, repr=False)
    secret: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)

    @classmethod
    def from_options(cls, options: Mapping[str, Any] | None) -> Access:
        """Accepts the spellings of s3fs, boto3 and obstore."""
        given = dict(options or {})
        given |= given.pop("client_kwargs", {})
        names = {name: name.lower().removeprefix("aws_") for name in given}
        values = {_OTHER_NAMES.get(names[name], names[name]): value for name, value in given.items() if value}
        known = [item.name for item in fields(cls)]
        if unknown := values.keys() - known:
            raise SourceError(f"Unknown storage option {min(unknown)!r}. The options are {', '.join(known)}.")
        if ("key" in values) != ("secret" in values):
            raise SourceError("An access key and its secret must be given together.")
        return cls(**values)

    def __reduce__(self) -> tuple[type[Access], tuple[object, ...]]:
        return Access, (
            self.endpoint_url,
            self.region,
            self.profile,
            self.anonymous,
            self.instance_credentials,
            self.requester_pays,
        )

    @property
    def names_credentials(self) -> bool:
        return not self.anonymous and bool(self.key or self.profile or self.instance_credentials or self.requester_pays)

    def endpoint(self, address: Address | None = None) -> str | None:
        """The server that stands in for AWS: from the options or the environment, or for `address` from the profile."""
        url = self.endpoint_url or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        if not url and address and not names_aws(address):
            url = self.resolved(address).endpoint
        return url and (url if "://" in url else f"https://{url}")

    def resolved(self, address: Address) -> Profile:
        if address.host in _AT_AWS and not self.names_credentials:
            return Profile()  # nothing in a profile bears on it, and botocore is slow to load
        region = self.region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        return resolve_profile(self.profile, region)

    def credentials(self) -> Any:
        """botocore's credentials from the standard places, or None. Blocks."""
        import botocore.session
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            session = botocore.session.Session(profile=self.profile)
            if self.key:
                session.set_credentials(self.key, self.secret, self.token)
            elif not self.instance_credentials:
                session.get_component("credential_provider").remove("iam-role")
            credentials = session.get_credentials()
            if credentials is not None:
                credentials.get_frozen_credentials()
        except (BotoCoreError, ClientError) as error:
            raise AccessDeniedError(f"Access denied: the AWS credentials could not be loaded ({error}).") from None
        return credentials


def names_aws(address: Address) -> bool:
    """Whether an address means AWS itself, wherever a profile may lead."""
    return bool(address.aws_host) or address.host in _AT_AWS
