"""An S3 bucket: anonymous first, signed only once that is refused."""

from __future__ import annotations

import functools
import math
import re
import time
from dataclasses import replace
from typing import Any

from yarl import URL

from napari_ome_regions.errors import AccessDeniedError, SourceError
from napari_ome_regions.storage.address import Address
from napari_ome_regions.storage.loop import Shared
from napari_ome_regions.storage.stores.access import Access, names_aws
from napari_ome_regions.storage.stores.http import HttpStore
from napari_ome_regions.storage.stores.response import Response
from napari_ome_regions.storage.stores.threads import Threads

_REGION_IN_ERROR = re.compile(rb"<Region>([a-z0-9-]+)</Region>|The ([a-z0-9-]+-[0-9]+) location constraint")
_GOVCLOUD = re.compile(r"us-gov-[a-z]+-[0-9]+")
_EXPIRED = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired")
_READ = (200, 206, 304)
_GLOBAL_HOST = "s3.amazonaws.com"
_KEY_SECONDS = 5
"""How long keys are used before botocore is asked again. It renews them minutes before they expire."""


class S3Store(HttpStore):
    denied_hint = (
        "If the bucket is private, give an AWS profile or keys; if they were given, they may have expired. "
        "If its readers pay, set the storage option requester_pays."
    )

    def __init__(self, address: Address, access: Access) -> None:
        super().__init__(address)
        self._access = access
        self._endpoint = access.endpoint(address)
        profile = access.resolved(address)
        self._region, self._aws_host = profile.region, profile.aws_host or _GLOBAL_HOST
        self._signing = access.names_credentials
        if names_aws(address) and not self._endpoint:
            self._go_to_aws(is_profile_elsewhere=bool(profile.endpoint or profile.aws_host))
        self._public = self._signing_failed = False
        self._credentials: list[Any] = []
        self._keys: Any = None
        self._keys_until = -math.inf
        self._lookup: Shared[Any] = Shared()
        self._threads = Threads("credentials", 1)

    def _go_to_aws(self, *, is_profile_elsewhere: bool) -> None:
        govcloud = _GOVCLOUD.search(self.address.aws_host)
        self._aws_host = self.address.aws_host if govcloud else _GLOBAL_HOST
        if govcloud or is_profile_elsewhere:
            self._region = govcloud[0] if govcloud else self._access.region
            self.address = replace(self.address, shows_host=bool(self.address.aws_host))
        if is_profile_elsewhere and not (self._access.key or self._access.requester_pays):
            self._signing = False  # AWS would refuse even a public file to another service's keys

    @property
    def is_private(self) -> bool:
        return self._signing or "@" in (self._endpoint or "")

    def base(self) -> str:
        bucket, host = self.address.host, self._aws_host
        if self._endpoint:
            return f"{self._endpoint.rstrip('/')}/{bucket}"
        # AWS's certificate does not cover bucket names with dots.
        return f"https://{host}/{bucket}" if "." in bucket else f"https://{bucket}.{host}"

    async def request(
        self, key: str, limit: int, headers: dict[str, str] | None = None, query: dict[str, str] | None = None
    ) -> Response:
        send = functools.partial(self._send, key, limit, headers or {}, query)
        signing = self._signing
        # Some S3 servers answer 500, not 403, to a request that lacks a signature.
        response = await send(signing=signing, final=0 if signing or self._public else 500)
        self._public |= not signing and response.status in _READ
        refused = response.status in (401, 403, 500) and not signing and not (self._public and self._signing_failed)
        if refused and not self._access.anonymous and await self._find_credentials():
            signed = await send(signing=True)
            if signed.status in (*_READ, 404):
                self._signing, response = True, signed
            else:
                self._signing_failed = True
        if response.status == 500:
            response = await send(signing=False)
        if response.status == 400 and response.error_code in _EXPIRED:
            raise AccessDeniedError(f"Access denied to {self.name(key)}: the AWS session token has expired.")
        if response.status == 404 and response.error_code == "NoSuchBucket":
            server = URL(self._endpoint).host if self._endpoint else "AWS"
            raise SourceError(f"There is no bucket {self.address.host} at {server}. Check the name and the endpoint.")
        return response

    async def _send(
        self,
        key: str,
        limit: int,
        headers: dict[str, str],
        query: dict[str, str] | None,
        *,
        signing: bool,
        final: int = 0,
    ) -> Response:
        if signing and not await self._find_credentials():
            raise AccessDeniedError(f"Access denied to {self.name(key)}: no AWS credentials were found.")
        for _ in range(2):
            used = self.base(), self._region
            url = self.url(used[0], key, query)
            response = await self._client.get(
                url, self.name(key), limit, headers, self._sign if signing else None, final
            )
            if (region := _region_of(response)) is None:
                break
            misdirected = response.status in (301, 307, 400)
            self._region = region
            if misdirected:
                self._aws_host = re.sub(r".*(?=\.amazonaws\.)", f"s3.{region}", self._aws_host)
            if not misdirected or used == (self.base(), region):
                break
        return response

    async def _find_credentials(self) -> bool:
        if not self._credentials:
            self._credentials = [await self._lookup.get(None, lambda: self._threads.run(self._look_up))]
        return self._credentials[0] is not None

    def _look_up(self) -> Any:
        try:
            return self._access.credentials()
        except AccessDeniedError:
            if self._access.names_credentials:
                raise
            return None  # a broken profile that nobody asked for must not close public buckets

    def _renew_keys(self) -> None:
        """Blocks while botocore asks a token service, or runs a profile's `credential_process`."""
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            self._keys = self._credentials[0].get_frozen_credentials()
        except (BotoCoreError, ClientError, RuntimeError) as error:
            raise AccessDeniedError(f"Access denied: the AWS credentials could not be renewed ({error}).") from None
        self._keys_until = time.monotonic() + _KEY_SECONDS

    async def _sign(self, url: URL) -> dict[str, str]:
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest

        if time.monotonic() > self._keys_until:
            await self._lookup.get("keys", lambda: self._threads.run(self._renew_keys))
        request = AWSRequest(
            "GET", str(url), {"x-amz-request-payer": "requester"} if self._access.requester_pays else {}
        )
        S3SigV4Auth(self._keys, "s3", self._region or "us-east-1").add_auth(request)
        return dict(request.headers)


def _region_of(response: Response) -> str | None:
    """Where AWS says that the bucket is. Regions opened since 2019 answer 400, and may say so only in the body."""
    named = _REGION_IN_ERROR.search(response.body) if response.status == 400 else None
    region = response.headers.get("x-amz-bucket-region") or ((named[1] or named[2]).decode() if named else "")
    return region if re.fullmatch(r"[a-z0-9-]+", region) else None
