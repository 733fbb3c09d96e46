"""The dashboard's cookies. No script can read them, and behind an HTTPS address they travel over HTTPS alone."""

import hashlib
from datetime import timedelta

from fastapi import Request, Response

from opgauge_dashboards import addresses
from opgauge_service.api.access import address_of

SESSION = "pass"
SIGN_IN = "sign_in"  # what must come back with the browser from the identity provider
NEW_SECRET = "new_secret"  # from a form to the page that it redirects to, which shows it once


def read(request: Request, kind: str) -> str:
    return request.cookies.get(_name(request, kind), "")


def give(response: Response, request: Request, kind: str, value: str, lifetime: timedelta) -> None:
    public_url = request.app.state.service.public_url or ""
    response.set_cookie(
        _name(request, kind),
        value,
        max_age=int(lifetime.total_seconds()),
        path=addresses.prefix.get() or "/",
        httponly=True,
        samesite="lax",  # not strict: a link in a review must open its run
        secure=request.url.scheme == "https" or public_url.startswith("https:"),
    )


def take_back(response: Response, request: Request, kind: str) -> None:
    give(response, request, kind, "", timedelta(0))


def _name(request: Request, kind: str) -> str:
    """A browser shares its cookies between a host's ports, so each service has names of its own."""
    address = address_of(request, request.app.state.service)
    return f"opgauge_{hashlib.sha256(address.encode()).hexdigest()[:8]}_{kind}"
