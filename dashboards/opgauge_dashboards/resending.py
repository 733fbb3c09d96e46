"""Makes every form safe to send twice: a second submission gets the first one's answer.

Each form carries a random key, made with its page. A form that did something is answered with a redirect, which is
kept. One that was refused changed nothing, and is simply dealt with again.
"""

import asyncio
import base64
import hashlib
import json
import time
from collections.abc import Callable, Coroutine
from typing import Any

from cryptography.fernet import Fernet
from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute

from opgauge_dashboards import cookies
from opgauge_service.errors import Conflict
from opgauge_service.store import form_answers
from opgauge_service.store.database import Database
from opgauge_service.store.models import FormAnswerRow, now

_LONGEST_WAIT_SECONDS = 55  # within what a proxy allows
_PAUSE_SECONDS = 0.05

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


class PageRoute(APIRoute):
    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()

        async def handle_once(request: Request) -> Response:
            if request.method != "POST" or "once" not in (form := await request.form(max_files=0)):
                return await handle(request)
            sender = cookies.read(request, cookies.SESSION), request.headers.get("authorization")
            submission = _Submission(request.app.state.service.database, (sender, request.url.path, form.multi_items()))
            if earlier := await submission.earlier_answer():
                return earlier
            response = None
            try:
                return (response := await handle(request))
            finally:
                await run_in_threadpool(submission.settle, response)

        return handle_once


class _Submission:
    """An answer may hold a new token, so it is encrypted with what only its sender has."""

    def __init__(self, database: Database, content: object) -> None:
        secret = hashlib.sha256(repr(content).encode()).digest()
        self._database, self._digest = database, hashlib.sha256(secret).hexdigest()
        self._cipher = Fernet(base64.urlsafe_b64encode(secret))

    async def earlier_answer(self) -> Response | None:
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        while earlier := await run_in_threadpool(self._earlier):
            if earlier.answer:
                response = Response(status_code=303)
                headers = json.loads(self._cipher.decrypt(earlier.answer))
                response.raw_headers = [(name.encode(), value.encode("latin-1")) for name, value in headers]
                return response
            if time.monotonic() > deadline:
                raise Conflict("this form was sent before and has no answer yet; open its page to see what came of it")
            await asyncio.sleep(_PAUSE_SECONDS)
        return None

    def settle(self, response: Response | None) -> None:
        answer = None
        if response and response.status_code == 303:
            answer = self._cipher.encrypt(json.dumps(response.headers.items()).encode())
        with self._database.writing() as session:
            form_answers.settle(session, self._digest, answer)

    def _earlier(self) -> FormAnswerRow | None:
        with self._database.writing() as session:
            return form_answers.earlier(session, self._digest, now=now())
