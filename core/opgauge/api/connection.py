"""Requests to a service, and its refusals as exceptions."""

import os
import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import cache
from typing import IO, Any, Self, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from opgauge.api import protocol
from opgauge.api.worker_protocol import PROTOCOL_HEADER, PROTOCOL_VERSION
from opgauge.errors import OpgaugeError

TIMEOUT = httpx.Timeout(120, connect=10)
GATEWAY_ERRORS = (502, 503, 504)

Model = TypeVar("Model", bound=BaseModel)


class Unreachable(OpgaugeError):
    """The service gave no answer. The same request may succeed later."""


class Refused(OpgaugeError):
    """The service answered with an error."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(f"{detail} (HTTP {status})")
        self.status = status


class Connection:
    def __init__(self, url: str, token: str | None = None) -> None:
        """With no token, only public projects can be read."""
        if token is not None and not re.fullmatch(r"[!-~]+", token):
            raise OpgaugeError("a token is printable ASCII with no spaces; check OPGAUGE_TOKEN")
        address = _service_address(url)
        self.url = str(address.copy_with(userinfo=b""))
        self._http = httpx.Client(
            base_url=self.url + protocol.API_PREFIX,
            headers=given({"Authorization": token and f"Bearer {token}", PROTOCOL_HEADER: str(PROTOCOL_VERSION)}),
            timeout=TIMEOUT,
            verify=tls_context(),
            # A proxy from the environment cannot reach this machine's loopback.
            trust_env=address.host not in ("localhost", "127.0.0.1", "::1"),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def _list(self, page: type[protocol.Page[Model]], path: str, **filters: str | None) -> Iterator[Model]:
        cursor = None
        while True:
            reply = self._ask(page, "GET", path, params=given({**filters, "cursor": cursor}))
            yield from reply.items
            if (cursor := reply.next) is None:
                return

    def _post(self, path: str, body: BaseModel, **options: Any) -> httpx.Response:
        headers = {"Content-Type": "application/json"}
        return self._request("POST", path, content=body.model_dump_json(), headers=headers, **options)

    def _download(self, path: str, file: IO[bytes], **options: Any) -> None:
        with closing(self._request("GET", path, stream=True, **options)) as response:
            try:
                file.writelines(response.iter_bytes())
            except httpx.TransportError as error:
                raise Unreachable(f"the service at {self.url} broke off a download: {error}") from None

    def _ask(self, reply: type[Model], method: str, path: str, **options: Any) -> Model:
        return self._parse(reply, self._request(method, path, **options))

    def _parse(self, reply: type[Model], response: httpx.Response) -> Model:
        try:
            return reply.model_validate_json(response.content)
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            raise OpgaugeError(f"{self.url} does not answer like an opgauge service: {cause}") from None

    def _request(self, method: str, path: str, *, stream: bool = False, **options: Any) -> httpx.Response:
        try:
            response = self._http.send(self._http.build_request(method, path, **options), stream=stream)
            if not response.is_success:
                response.read()
        except httpx.TransportError as error:
            raise Unreachable(f"cannot reach the service at {self.url}: {error or type(error).__name__}") from None
        if response.is_success:
            return response
        try:
            detail = protocol.Problem.model_validate_json(response.content).detail
        except ValidationError:
            detail = f"{self.url} answered {response.reason_phrase!r}"
        if response.status_code in GATEWAY_ERRORS:
            raise Unreachable(f"the service is unavailable: {detail}")
        raise Refused(response.status_code, detail)


def tls_context() -> ssl.SSLContext:
    """It honours SSL_CERT_FILE, on loopback too. Reading the certificates costs more than many requests."""
    return _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _tls_context(*settings: str | None) -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _service_address(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url.rstrip("/"))
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host:
        raise OpgaugeError(f"{url!r} is not a service's address; give one such as http://127.0.0.1:8000")
    return address


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
