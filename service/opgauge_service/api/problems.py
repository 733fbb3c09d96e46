"""Every error as an RFC 9457 problem object."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from opgauge.api.protocol import Problem
from opgauge.errors import OpgaugeError
from opgauge_service.errors import Invalid, RequestError
from opgauge_service.store.database import DatabaseAway, PoolExhausted, Unstorable

MEDIA_TYPE = "application/problem+json"
MAX_MISTAKES_NAMED = 5
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "default": {"description": "A problem object", "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}
}
# By how a pattern begins.
_PATTERNS = {
    "^[A-Za-z0-9]": "give a name, of letters, digits and . _ - : = @ +, that begins with a letter or a digit",
    "^https?://": "give an address that begins with http:// or https://, with no spaces",
    "^([0-9a-f]": "give a commit's whole hash, in lower case",
    r"^[^\x00-\x1f]": "give one line of text",
    r"^[^\x00]+": "give some text, with no NUL character",
    r"^[^\x00]*": "it may hold no NUL character",
    "^[!-~]": "give printable ASCII with no spaces",
}

log = logging.getLogger(__name__)


def answer_errors_with_problems(app: FastAPI) -> None:
    @app.exception_handler(OpgaugeError)
    async def refused(request: Request, error: OpgaugeError) -> Response:
        status = error.status if isinstance(error, RequestError) else Invalid.status
        return problem(status, str(error), {"WWW-Authenticate": "Bearer"} if status == 401 else None)

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        return problem(Invalid.status, "; ".join(map(_mistake, error.errors()[:MAX_MISTAKES_NAMED])))

    @app.exception_handler(HTTPException)
    async def misdirected(request: Request, error: HTTPException) -> Response:
        return problem(error.status_code, f"{request.method} {request.url.path}: {error.detail}", error.headers)

    @app.exception_handler(DatabaseAway)
    @app.exception_handler(PoolExhausted)
    async def database_away(request: Request, error: Exception) -> Response:
        log.warning("the database does not answer: %s", error)
        return problem(503, "the database does not answer", {"Retry-After": "5"})

    @app.exception_handler(Unstorable)
    @app.exception_handler(OverflowError)
    @app.exception_handler(UnicodeEncodeError)
    async def unstorable(request: Request, error: Exception) -> Response:
        return problem(Invalid.status, "a number is too large to store, or a text holds NUL or is not Unicode")

    @app.exception_handler(ClientDisconnect)
    async def broken_off(request: Request, error: Exception) -> Response:
        return problem(400, "the request was broken off")

    @app.exception_handler(Exception)
    async def broken(request: Request, error: Exception) -> Response:
        return problem(500, "the service failed; its log has the cause")


def _mistake(error: Mapping[str, Any]) -> str:
    """Names the place and the rule, never the value, which may be a secret."""
    if error["type"] == "json_invalid":
        return f"the body is not JSON: {error['ctx']['error']}"
    if tuple(error["loc"]) == ("body",):
        return "the body must be a JSON object, sent with `Content-Type: application/json`"
    return f"{'.'.join(str(part)[:100] for part in error['loc'][1:])}: {broken_rule(error)}"


def broken_rule(error: Mapping[str, Any]) -> str:
    """Of one of pydantic's errors. Its own message would quote a regular expression."""
    if error["type"] != "string_pattern_mismatch":
        return str(error["msg"]).removeprefix("Value error, ")
    pattern = error["ctx"]["pattern"]
    return next((words for start, words in _PATTERNS.items() if pattern.startswith(start)), "it is not in a valid form")


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    detail = detail.encode(errors="replace").decode()
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    return Response(body.model_dump_json(), status, headers, MEDIA_TYPE)
