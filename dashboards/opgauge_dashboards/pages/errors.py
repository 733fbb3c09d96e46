"""Outside the API, an error is answered with a page that says what its problem object would."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool

from opgauge.api.protocol import Problem
from opgauge.errors import OpgaugeError
from opgauge_dashboards.auth import sign_in_form, viewer_of
from opgauge_dashboards.rendering import own_address, render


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
    viewer = None
    if problem.status < 500:  # past that, the database may be what failed
        with suppress(OpgaugeError):
            viewer = viewer_of(request)
    return render("error.html", status=problem.status, title=problem.title, detail=problem.detail[:500], viewer=viewer)
