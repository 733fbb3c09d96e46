"""The service's HTTP API, from Python."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from opgauge import protocol
from opgauge.errors import OpgaugeError
from opgauge.records import Check, Report

__all__ = ["Client", "Refused", "Unreachable"]

# How long `wait` bears with a service that is down, as during an upgrade.
OUTAGE_SECONDS = 300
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


class Client:
    def __init__(self, url: str, token: str) -> None:
        if not re.fullmatch(r"[!-~]+", token):
            raise OpgaugeError("a token is printable ASCII with no spaces; check OPGAUGE_TOKEN")
        address = _service_address(url)
        self.url = str(address.copy_with(userinfo=b""))
        self._http = httpx.Client(
            base_url=self.url + protocol.API_PREFIX,
            headers={"Authorization": f"Bearer {token}", protocol.PROTOCOL_HEADER: str(protocol.PROTOCOL_VERSION)},
            timeout=TIMEOUT,
            # A proxy from the environment cannot reach this machine's loopback.
            trust_env=address.host not in ("localhost", "127.0.0.1", "::1"),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def create_project(
        self,
        name: str,
        repository: str,
        *,
        suite: str | Mapping[str, Any] | None = None,
        packages: Sequence[str] = (),
    ) -> protocol.Project:
        body = {"name": name, "repository": repository, "suite": suite, "packages": list(packages)}
        return self._ask(protocol.Project, "POST", "/projects", json=body)

    def projects(self) -> Iterator[protocol.Project]:
        return self._list(protocol.Page[protocol.Project], "/projects")

    def submit(
        self,
        project: str,
        head: str,
        base: str | None = None,
        *,
        hardware: str | None = None,
        checks: Sequence[Check] | None = None,
        idempotency_key: str | None = None,
    ) -> protocol.Run:
        body = {"project": project, "head": head, "base": base, "hardware": hardware, "checks": checks}
        headers = _given({"Idempotency-Key": idempotency_key})
        return self._ask(protocol.Run, "POST", "/runs", json=body, headers=headers)

    def run(self, run_id: int, *, wait: float = 0) -> protocol.Run:
        """The run as it is now, or as soon as it ends within `wait` seconds."""
        return self._ask(protocol.Run, "GET", f"/runs/{run_id}", params={"wait": wait})

    def runs(self, project: str | None = None) -> Iterator[protocol.Run]:
        return self._list(protocol.Page[protocol.Run], "/runs", project=project)

    def wait(self, run_id: int, *, timeout: float | None = None) -> protocol.Run:
        """The run once it has ended. Outlasts a restart of the service."""
        started = last_answer = time.monotonic()
        while True:
            left = float("inf") if timeout is None else max(0, started + timeout - time.monotonic())
            try:
                run = self.run(run_id, wait=min(left, protocol.MAX_WAIT_SECONDS))
            except Unreachable:
                if left == 0 or time.monotonic() - last_answer > OUTAGE_SECONDS:
                    raise
                time.sleep(min(left, 1))
                continue
            if run.status not in protocol.OPEN_STATUSES:
                return run
            if left == 0:
                raise OpgaugeError(f"run {run_id} is still {run.status} after {timeout:g} s: {run.url}")
            last_answer = time.monotonic()

    def cancel(self, run_id: int) -> protocol.Run:
        return self._ask(protocol.Run, "POST", f"/runs/{run_id}/cancel")

    def report(self, run_id: int, *, hardware: str | None = None) -> Report:
        return self._ask(Report, "GET", f"/runs/{run_id}/report", params=_given({"hardware": hardware}))

    def evidence(self, run_id: int, case: str, *, hardware: str | None = None) -> dict[str, Any]:
        parameters = _given({"case": case, "hardware": hardware})
        return dict(self._request("GET", f"/runs/{run_id}/evidence", params=parameters).json())

    def hardware(self) -> Iterator[protocol.Worker]:
        return self._list(protocol.Page[protocol.Worker], "/hardware")

    def create_token(self, name: str, scopes: Sequence[protocol.Scope]) -> protocol.IssuedToken:
        return self._ask(protocol.IssuedToken, "POST", "/tokens", json={"name": name, "scopes": list(scopes)})

    def tokens(self) -> Iterator[protocol.Token]:
        return self._list(protocol.Page[protocol.Token], "/tokens")

    def revoke_token(self, token_id: int) -> None:
        self._request("DELETE", f"/tokens/{token_id}")

    def register(self, registration: protocol.Registration) -> None:
        self._post("/workers", registration)

    def claim(self, worker: str, *, wait: float = 0) -> protocol.Assignment | None:
        response = self._request("POST", f"/workers/{quote(worker, safe='')}/claim", params={"wait": wait})
        return None if response.status_code == 204 else self._parse(protocol.Assignment, response)

    def heartbeat(self, job: protocol.Assignment, progress: protocol.JobProgress | None = None) -> None:
        beat = protocol.Heartbeat(lease=job.lease, progress=progress)
        self._post(f"/jobs/{job.job}/heartbeat", beat, timeout=10)

    def deliver(self, job: protocol.Assignment, report: Report, evidence: Mapping[str, dict[str, Any]]) -> None:
        self._post(f"/jobs/{job.job}/result", protocol.Delivery(lease=job.lease, report=report, evidence=evidence))

    def release(self, job: protocol.Assignment) -> None:
        self._post(f"/jobs/{job.job}/release", protocol.Holding(lease=job.lease), timeout=3)

    def _list(self, page: type[protocol.Page[Model]], path: str, **filters: str | None) -> Iterator[Model]:
        cursor = None
        while True:
            reply = self._ask(page, "GET", path, params=_given({**filters, "cursor": cursor}))
            yield from reply.items
            if (cursor := reply.next) is None:
                return

    def _post(self, path: str, body: BaseModel, **options: Any) -> None:
        headers = {"Content-Type": "application/json"}
        self._request("POST", path, content=body.model_dump_json(), headers=headers, **options)

    def _ask(self, reply: type[Model], method: str, path: str, **options: Any) -> Model:
        return self._parse(reply, self._request(method, path, **options))

    def _parse(self, reply: type[Model], response: httpx.Response) -> Model:
        try:
            return reply.model_validate_json(response.content)
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            raise OpgaugeError(f"{self.url} does not answer like an opgauge service: {cause}") from None

    def _request(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            response = self._http.request(method, path, **options)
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


def _service_address(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url.rstrip("/"))
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host:
        raise OpgaugeError(f"{url!r} is not a service's address; give one such as http://127.0.0.1:8000")
    return address


def _given(values: Mapping[str, str | None]) -> dict[str, str]:
    return {key: value for key, value in values.items() if value is not None}
