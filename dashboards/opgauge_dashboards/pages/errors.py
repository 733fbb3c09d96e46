"""Outside the API, an error is answered with a page that says what its problem object would."""

from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.routing import Route

from opgauge.api.protocol import Problem
from opgauge.errors import OpgaugeError
from opgauge_dashboards import addresses
from opgauge_dashboards.auth import sign_in_form, viewer_of
from opgauge_dashboards.pages import ROUTERS
from opgauge_dashboards.rendering import own_address, redirect, render

_TITLES = {403: "Not allowed", 404: "Not found", 409: "It was not done", 413: "Too large"}


def answer_with_pages(app: FastAPI) -> None:
    for kind, handler in list(app.exception_handlers.items()):
        app.add_exception_handler(kind, _with_page(handler))


def _with_page(handler: Any) -> Any:
    async def handle(request: Request, error: Exception) -> Response:
        response: Response = await handler(request, error)
        if request.scope["path"].startswith(("/api/", "/healthz", "/metrics")):
            return response
        page = await run_in_threadpool(_page, request, Problem.model_validate_json(bytes(response.body)))
        page.headers.update(
            {name: response.headers[name] for name in ("allow", "retry-after") if name in response.headers}
        )
        return page

    return handle


def _page(request: Request, problem: Problem) -> Response:
    if problem.status == 401:
        # A form's own address is no page, so signing in leads back to the page that held it.
        then = own_address(request) if request.method == "GET" else urlsplit(request.headers.get("referer", "")).path
        return sign_in_form(request, then=then, mistake=problem.detail)
    if problem.status == 405 and request.method == "GET":  # the address that a refused form leaves in the browser
        return redirect(addresses.page(_page_above(request.scope["path"])))
    viewer = None
    if problem.status < 500:  # past that, the database may be what failed
        with suppress(OpgaugeError):
            viewer = viewer_of(request)
    title = _TITLES.get(problem.status, "That will not do" if problem.status < 500 else "The service failed")
    return render("error.html", status=problem.status, title=title, detail=problem.detail[:500], viewer=viewer)


def _page_above(path: str) -> str:
    routes = (route for router in ROUTERS for route in router.routes)
    pages = [route.path_regex for route in routes if isinstance(route, Route) and "GET" in (route.methods or ())]
    above = map(str, PurePosixPath(path).parents)
    return next((parent for parent in above if any(page.match(parent) for page in pages)), "/")
