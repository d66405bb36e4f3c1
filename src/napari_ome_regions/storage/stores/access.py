"""`storage_options`: how to reach a private bucket."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from napari_ome_regions.errors import AccessDeniedError, SourceError

_OTHER_NAMES = {
    "anon": "anonymous",
    "skip_signature": "anonymous",
    "endpoint": "endpoint_url",
    "region_name": "region",
    "access_key_id": "key",
    "secret_access_key": "secret",
    "session_token": "token",
}


@dataclass(frozen=True)
class Access:
    """Keys are left out of its repr and of its pickle, so a cluster's workers use their own."""

    endpoint_url: str | None = None
    region: str | None = None
    profile: str | None = None
    anonymous: bool = False
    instance_credentials: bool = False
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
        )

    @property
    def names_credentials(self) -> bool:
        return not self.anonymous and bool(self.key or self.profile or self.instance_credentials)

    def endpoint(self) -> str | None:
        """The server that stands in for AWS: from the options, the environment or the chosen profile."""
        url = self.endpoint_url or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        if not url and (profile := self.profile or os.environ.get("AWS_PROFILE")):
            import botocore.session

            url = botocore.session.Session().full_config["profiles"].get(profile, {}).get("endpoint_url")
        return url and (url if "://" in url else f"https://{url}")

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
