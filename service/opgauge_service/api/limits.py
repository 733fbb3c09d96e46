"""Refuses a body that is too large, by its declared length or else as soon as it has outgrown the limit."""

import re

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from opgauge.api.protocol import API_PREFIX
from opgauge.api.worker_protocol import MAX_BUILD_BYTES
from opgauge_service.api.problems import problem

MIB = 1 << 20
MAX_BODY_BYTES = 2 * MIB
LARGER_BODIES = {
    r"/hooks/.*": 25 * MIB,  # the most that a forge sends
    r".*/imports?(/.*)?": 64 * MIB,
    r"/jobs/\d+/result": 256 * MIB,
    r"/jobs/\d+/builds/.*": MAX_BUILD_BYTES,
}


class BodyLimits:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        larger = (size for route, size in LARGER_BODIES.items() if re.fullmatch(API_PREFIX + route, scope["path"]))
        limit = next(larger, MAX_BODY_BYTES)
        refusal = f"the body may be at most {limit // MIB} MiB"
        if int(Headers(scope=scope).get("content-length", 0)) > limit:
            return await problem(413, refusal)(scope, receive, send)
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > limit:
                raise HTTPException(413, refusal)
            return message

        return await self._app(scope, counted, send)
