"""The HTTP application."""

from importlib.metadata import version

from fastapi import FastAPI

from opgauge.api.protocol import API_PREFIX
from opgauge_service.api import hardware, problems, projects, results, runs, tokens, work
from opgauge_service.dispatcher import Dispatcher
from opgauge_service.importers import routes as importing
from opgauge_service.limits import BodyLimits
from opgauge_service.monitoring import add_monitoring
from opgauge_service.service import Service
from opgauge_service.tracking import routes as tracking

__all__ = ["create_app"]


def create_app(service: Service) -> FastAPI:
    # FastAPI's own documentation pages load scripts from the internet.
    app = FastAPI(
        title="opgauge", version=version("opgauge"), docs_url=None, redoc_url=None, responses=problems.DOCUMENTED
    )
    app.state.service, app.state.dispatcher = service, Dispatcher(service)
    problems.answer_errors_with_problems(app)
    for resource in (projects, runs, results, hardware, tokens, work, tracking, importing):
        app.include_router(resource.router, prefix=API_PREFIX)
    app.add_middleware(BodyLimits)
    add_monitoring(app, service)
    return app
