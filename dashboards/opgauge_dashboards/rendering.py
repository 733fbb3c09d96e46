"""Templates to responses."""

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import ValidationError

from opgauge.errors import OpgaugeError
from opgauge_dashboards import addresses
from opgauge_dashboards.resending import PageRoute
from opgauge_dashboards.templating import templates
from opgauge_service.api.problems import broken_rule
from opgauge_service.errors import Invalid, RequestError

# Plotly styles its charts inline, and draws a heat map as an image.
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
# What a person can set right by filling a form in again.
INPUT_ERRORS = (OpgaugeError, ValidationError)


def render(template: str, *, status: int = 200, **values: object) -> Response:
    return HTMLResponse(templates.get_template(template).render(values), status, HEADERS)


def redirect(address: str) -> Response:
    return RedirectResponse(address, 303, HEADERS)


def explain(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return f"{next(iter(first['loc']), 'the form')}: {broken_rule(first)}"


def status_of(error: Exception) -> int:
    return error.status if isinstance(error, RequestError) else Invalid.status


def own_address(request: Request) -> str:
    return addresses.page(request.url.path) + (f"?{request.url.query}" if request.url.query else "")


async def _refuse_nul(request: Request) -> None:
    if any("\0" in str(value) for value in (*request.query_params.values(), *request.path_params.values())):
        raise Invalid("the address holds a NUL character")


def page_router(prefix: str = "") -> APIRouter:
    return APIRouter(prefix=prefix, dependencies=[Depends(_refuse_nul)], route_class=PageRoute)
