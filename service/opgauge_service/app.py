"""The HTTP application."""

from importlib.metadata import version

from fastapi import FastAPI

from opgauge.api.protocol import API_PREFIX
from opgauge_service.api import (
    findings,
    hardware,
    history,
    imports,
    problems,
    projects,
    results,
    runs,
    tokens,
    webhooks,
    work,
)
from opgauge_service.api.limits import BodyLimits
from opgauge_service.api.monitoring import add_monitoring
from opgauge_service.scheduling.dispatcher import Dispatcher
from opgauge_service.service import Service

__all__ = ["create_app"]


def create_app(service: Service) -> FastAPI:
    # FastAPI's own documentation pages load scripts from the internet.
    app = FastAPI(
        title="opgauge", version=version("opgauge"), docs_url=None, redoc_url=None, responses=problems.DOCUMENTED
    )
    app.state.service, app.state.dispatcher = service, Dispatcher(service.database, service.lease)
    problems.answer_errors_with_problems(app)
    for resource in (projects, runs, results, hardware, tokens, work, webhooks, findings, history, imports):
        app.include_router(resource.router, prefix=API_PREFIX)
    app.add_middleware(BodyLimits)
    add_monitoring(app, service)
    return app
