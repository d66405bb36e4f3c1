"""An S3 bucket: anonymous first, signed only once that is refused."""

from __future__ import annotations

import asyncio
import functools
import os
import re
from typing import Any

from yarl import URL

from napari_ome_regions.errors import AccessDeniedError, SourceError
from napari_ome_regions.storage.address import Address
from napari_ome_regions.storage.loop import Shared
from napari_ome_regions.storage.stores.access import Access
from napari_ome_regions.storage.stores.client import Response
from napari_ome_regions.storage.stores.http import HttpStore
from napari_ome_regions.storage.stores.store import Listing

_REGION_IN_ERROR = re.compile(rb"(?:<Region>|The )([a-z]+(?:-[a-z]+)+-[0-9]+)(?:</Region>| location constraint)")
_EXPIRED = re.compile(rb"<Code>(ExpiredToken|InvalidToken|TokenRefreshRequired)</Code>")


class S3Store(HttpStore):
    denied_hint = "If the bucket is private, give an AWS profile or keys; if they were given, they may have expired."

    def __init__(self, address: Address, access: Access) -> None:
        super().__init__(address)
        self._access = access
        self._endpoint = access.endpoint()
        self._region = access.region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        self._redirected = False
        self._signing = access.names_credentials
        self._public = self._signing_failed = False
        self._credentials: list[Any] = []
        self._lookup: Shared[Any] = Shared()

    def base(self) -> str:
        bucket = self.address.host
        if self._endpoint:
            return f"{self._endpoint.rstrip('/')}/{bucket}"
        host = f"s3.{self._region}.amazonaws.com" if self._redirected else "s3.amazonaws.com"
        # AWS's certificate does not cover bucket names with dots.
        return f"https://{host}/{bucket}" if "." in bucket else f"https://{bucket}.{host}"

    async def request(
        self, key: str, limit: int, headers: dict[str, str] | None = None, query: dict[str, str] | None = None
    ) -> Response:
        send = functools.partial(self._send, key, limit, headers or {}, query)
        signing = self._signing
        # Some S3 servers answer 500, not 403, to a request that lacks a signature.
        response = await send(signing=signing, final=0 if signing or self._public else 500)
        self._public |= not signing and response.status in (200, 206)
        refused = response.status in (401, 403, 500) and not signing and not (self._public and self._signing_failed)
        if refused and not self._access.anonymous and await self._find_credentials():
            signed = await send(signing=True)
            if signed.status in (200, 206, 404):
                self._signing, response = True, signed
            else:
                self._signing_failed = True
        if response.status == 500:
            response = await send(signing=False)
        if response.status == 400 and _EXPIRED.search(response.body):
            raise AccessDeniedError(f"Access denied to {self.name(key)}: the AWS session token has expired.")
        if response.status == 404 and b"<Code>NoSuchBucket</Code>" in response.body:
            server = URL(self._endpoint).host if self._endpoint else "AWS"
            raise SourceError(f"There is no bucket {self.address.host} at {server}. Check the name and the endpoint.")
        return response

    async def list(self, folder: str) -> Listing | None:
        return await self.list_bucket("", folder)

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
            self._region, self._redirected = region, self._redirected or misdirected
            if not misdirected or used == (self.base(), region):
                break
        return response

    async def _find_credentials(self) -> bool:
        if not self._credentials:
            self._credentials = [await self._lookup.get(None, lambda: asyncio.to_thread(self._look_up))]
        return self._credentials[0] is not None

    def _look_up(self) -> Any:
        try:
            return self._access.credentials()
        except AccessDeniedError:
            if self._access.names_credentials:
                raise
            return None  # a broken profile that nobody asked for must not close public buckets

    def _sign(self, url: URL, headers: dict[str, str]) -> dict[str, str]:
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            credentials = self._credentials[0].get_frozen_credentials()
        except (BotoCoreError, ClientError) as error:
            raise AccessDeniedError(f"Access denied: the AWS credentials could not be renewed ({error}).") from None
        request = AWSRequest("GET", str(url))
        S3SigV4Auth(credentials, "s3", self._region or "us-east-1").add_auth(request)
        return dict(request.headers)


def _region_of(response: Response) -> str | None:
    """Where AWS says that the bucket is. Regions opened since 2019 answer 400, and may say so only in the body."""
    named = _REGION_IN_ERROR.search(response.body) if response.status == 400 else None
    region = response.headers.get("x-amz-bucket-region") or (named[1].decode() if named else "")
    return region if re.fullmatch(r"[a-z0-9-]+", region) else None
