"""Serving under the path of the public address, whether the proxy in front passes that path on or strips it."""

from urllib.parse import unquote, urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from opgauge_dashboards import addresses


class PathPrefix:
    def __init__(self, app: ASGIApp, public_url: str) -> None:
        self._app, self._prefix = app, urlsplit(public_url).path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            addresses.prefix.set(self._prefix)  # each request is a task, with a context of its own
            # With a slash at its end, the router would redirect to the address that the proxy used.
            path = scope["path"].rstrip("/") + "/"
            scope["path"] = "/" + path.removeprefix(unquote(self._prefix) + "/").strip("/")
        await self._app(scope, receive, send)
