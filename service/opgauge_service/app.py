"""The HTTP application."""

from importlib.metadata import version

import sqlalchemy as sa
from fastapi import FastAPI

from opgauge.protocol import API_PREFIX
from opgauge_service.api import hardware, problems, projects, runs, tokens, work
from opgauge_service.api.access import TheService
from opgauge_service.service import Service

__all__ = ["create_app"]


def create_app(service: Service) -> FastAPI:
    # FastAPI's own documentation pages load scripts from the internet.
    app = FastAPI(
        title="opgauge", version=version("opgauge"), docs_url=None, redoc_url=None, responses=problems.DOCUMENTED
    )
    app.state.service = service
    problems.answer_errors_with_problems(app)
    for resource in (projects, runs, hardware, tokens, work):
        app.include_router(resource.router, prefix=API_PREFIX)
    app.get("/healthz", tags=["operations"])(check_health)
    return app


def check_health(service: TheService) -> dict[str, str]:
    """Answers 200 while the database does. Needs no token."""
    with service.database.reading() as session:
        session.execute(sa.select(1))
    return {"status": "ok"}
