"""The dashboard: pages rendered on the server, with no scripts and nothing from the internet."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from opgauge_dashboards import run_pages, sign_in

__all__ = ["add_dashboard"]


def add_dashboard(app: FastAPI) -> None:
    app.include_router(sign_in.router, include_in_schema=False)
    app.include_router(run_pages.router, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[(__name__, "static")]))
