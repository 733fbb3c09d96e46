"""The dashboard: pages rendered on the server, with nothing from the internet."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fastapi import FastAPI

__all__ = ["add_dashboard"]


def add_dashboard(app: "FastAPI") -> None:
    # Here, so that writing a report as a file does not import the service.
    from fastapi.staticfiles import StaticFiles

    from opgauge_dashboards.oidc import Provider
    from opgauge_dashboards.pages import ROUTERS, errors
    from opgauge_dashboards.proxy import PathPrefix

    app.state.provider = Provider(app.state.service.settings)
    for router in ROUTERS:
        app.include_router(router, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[(__name__, "static")]))
    errors.answer_with_pages(app)
    if public_url := app.state.service.public_url:
        app.add_middleware(PathPrefix, public_url=public_url)
