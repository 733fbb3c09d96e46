"""Requests to a forge or a chat, and what their failures mean."""

import math
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from typing import Any

import httpx

from opgauge.api.connection import tls_context

_TIMEOUT = httpx.Timeout(20, connect=10)
_LIMITED_SECONDS = 60  # what GitHub asks for where it names no time
_LONGEST_WAIT_SECONDS = 2 * 3600


class CallFailed(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Unavailable(CallFailed):
    """Down, or limiting requests, so no other request is worth making for now."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait  # seconds, where the server named them


def open_client(url: str, headers: dict[str, str] | None = None) -> httpx.Client:
    try:
        host = httpx.URL(url).host
    except httpx.InvalidURL as error:
        raise CallFailed(f"its address is not valid: {error}") from None
    return httpx.Client(
        headers={"User-Agent": f"opgauge/{version('opgauge')}", **(headers or {})},
        timeout=_TIMEOUT,
        verify=tls_context(),
        trust_env=host not in ("localhost", "127.0.0.1", "::1"),  # a proxy cannot reach this machine's loopback
    )


def call(client: httpx.Client, method: str, url: str, **options: Any) -> httpx.Response:
    """Errors never quote the address, which for a chat is the secret."""
    try:
        response = client.request(method, url, **options)
    except (httpx.RequestError, UnicodeError) as error:
        raise Unavailable(f"no answer ({type(error).__name__})") from None
    if response.is_success:
        return response
    status = response.status_code
    said = "".join(filter(str.isprintable, " ".join(response.text[:300].split())))
    message = f"HTTP {status}: {'it has moved; register its new address' if response.is_redirect else said}"
    exhausted = response.headers.get("X-RateLimit-Remaining", response.headers.get("RateLimit-Remaining")) == "0"
    limited = exhausted or "Retry-After" in response.headers or "rate limit" in said.lower()
    if status == 429 or (status == 403 and limited):
        raise Unavailable(message, _asked_wait(response.headers, exhausted=exhausted) or _LIMITED_SECONDS)
    # A plain 500 may be about this request alone, as Gitea's is for a commit that is gone, so it holds up no other.
    # GitLab answers 409 to a concurrent update.
    if status > 501 or status in (408, 409) or (status == 500 and "Retry-After" in response.headers):
        raise Unavailable(message, _asked_wait(response.headers, exhausted=False))
    raise CallFailed(message, status)


def _asked_wait(headers: httpx.Headers, *, exhausted: bool) -> float:
    after, reset = headers.get("Retry-After"), headers.get("X-RateLimit-Reset", headers.get("RateLimit-Reset"))
    seconds = math.nan
    with suppress(ValueError):
        if after:
            seconds = float(after) if after[0].isdigit() else parsedate_to_datetime(after).timestamp() - time.time()
        elif exhausted and reset:
            seconds = float(reset) - time.time()
    return 0 if math.isnan(seconds) else min(max(seconds, 1), _LONGEST_WAIT_SECONDS)
