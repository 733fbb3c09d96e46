"""The dashboard: pages rendered on the server, with nothing from the internet."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fastapi import FastAPI

__all__ = ["add_dashboard"]


def add_dashboard(app: "FastAPI") -> None:
    # Here, so that writing a report as a file does not import the service.
    from fastapi.staticfiles import StaticFiles

    from opgauge_dashboards.pages import ROUTERS

    for router in ROUTERS:
        app.include_router(router, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[(__name__, "static")]))
