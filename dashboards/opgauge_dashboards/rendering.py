"""Templates to responses, and errors to pages."""

from collections.abc import Callable, Coroutine
from datetime import datetime
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, PackageLoader, StrictUndefined

from opgauge import units
from opgauge_service.refusals import Invalid, Refusal, Unauthenticated

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def _short(revision: str) -> str:
    is_commit = len(revision) in (40, 64) and set(revision) <= set("0123456789abcdef")
    return revision[:10] if is_commit else revision


def _moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"


_templates = Environment(
    loader=PackageLoader("opgauge_dashboards"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "seconds": units.format_seconds,
    "ulp": units.format_ulp,
    "counted": units.counted,
    "grouped": "{:,}".format,
    "short": _short,
    "moment": _moment,
}


def render(template: str, *, status: int = 200, **values: object) -> Response:
    return HTMLResponse(_templates.get_template(template).render(values), status, HEADERS)


def sign_in_form(*, then: str, mistake: str | None = None, status: int = 401) -> Response:
    response = render("sign_in.html", status=status, then=then, mistake=mistake)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


class PageRoute(APIRoute):
    """Answers a refusal with a page, where the API would with a problem object."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_for_a_person(request: Request) -> Response:
            try:
                return await handle(request)
            except Unauthenticated as refusal:
                asked_for = request.url.path + (f"?{request.url.query}" if request.url.query else "")
                return sign_in_form(then=asked_for, mistake=str(refusal))
            except Refusal as refusal:
                status, detail = refusal.status, str(refusal)
            except RequestValidationError as error:
                status, detail = Invalid.status, "{loc[1]}: {msg}".format_map(error.errors()[0])
            return render("error.html", status=status, title=HTTPStatus(status).phrase, detail=detail)

        return handle_for_a_person
