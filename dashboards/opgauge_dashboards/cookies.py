"""The dashboard's cookies. No script can read them, and behind an HTTPS address they travel over HTTPS alone."""

from datetime import timedelta

from fastapi import Request, Response

from opgauge_dashboards import addresses

SESSION = "opgauge_pass"
SIGN_IN = "opgauge_sign_in"  # what must come back with the browser from the identity provider
NEW_SECRET = "opgauge_new_secret"  # from a form to the page that it redirects to, which shows it once


def give(response: Response, request: Request, name: str, value: str, lifetime: timedelta, *, page: str = "") -> None:
    """`page` is the only address that gets it back; by default all of the dashboard's do."""
    public_url = request.app.state.service.public_url or ""
    response.set_cookie(
        name,
        value,
        max_age=int(lifetime.total_seconds()),
        path=page or addresses.prefix.get() or "/",
        httponly=True,
        samesite="lax",  # not strict: a link in a review must open its run
        secure=request.url.scheme == "https" or public_url.startswith("https:"),
    )


def take_back(response: Response, request: Request, name: str, *, page: str = "") -> None:
    give(response, request, name, "", timedelta(0), page=page)
