"""Templates to responses, and errors to pages."""

from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from pydantic import ValidationError

from opgauge.errors import OpgaugeError
from opgauge_dashboards import addresses
from opgauge_dashboards.templating import templates
from opgauge_service.errors import Invalid, RequestError, Unauthenticated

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


def sign_in_form(*, then: str, mistake: str | None = None, status: int = 401) -> Response:
    response = render("sign_in.html", status=status, then=then, mistake=mistake)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def explain(error: Exception) -> str:
    if not isinstance(error, ValidationError | RequestValidationError):
        return str(error)
    first = error.errors()[0]
    field = next((part for part in first["loc"] if part not in ("query", "path", "body")), "the form")
    return f"{field}: {first['msg']}"


def own_address(request: Request) -> str:
    return addresses.page(request.url.path) + (f"?{request.url.query}" if request.url.query else "")


class PageRoute(APIRoute):
    """Answers a refusal with a page, where the API would with a problem object."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_for_a_person(request: Request) -> Response:
            try:
                if any(
                    "\0" in value
                    for value in (*request.query_params.values(), *request.path_params.values())
                    if isinstance(value, str)
                ):
                    raise Invalid("the address holds a NUL character")
                return await handle(request)
            except Unauthenticated as refusal:
                # A form's own address is no page, so signing in leads back to the page that held it.
                form_page = urlsplit(request.headers.get("referer", "")).path
                then = own_address(request) if request.method == "GET" else form_page
                return sign_in_form(then=then, mistake=str(refusal))
            except (*INPUT_ERRORS, RequestValidationError) as error:
                status = error.status if isinstance(error, RequestError) else Invalid.status
                return render("error.html", status=status, title=HTTPStatus(status).phrase, detail=explain(error))

        return handle_for_a_person


def page_router(prefix: str = "") -> APIRouter:
    return APIRouter(prefix=prefix, route_class=PageRoute)
