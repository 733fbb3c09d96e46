"""A model's layers in one run."""

from fastapi import Response

from opgauge_dashboards import addresses
from opgauge_dashboards.auth import TheViewer
from opgauge_dashboards.model_view import model_views
from opgauge_dashboards.rendering import page_router
from opgauge_service.errors import NotFound
from opgauge_service.store import reports
from opgauge_service.store.models import CaseRow
from opgauge_service.store.views.results import hardware_name

router = page_router("/runs/{run_id:int}")


@router.get("/model")
def show_model(run_id: int, viewer: TheViewer, name: str, hardware: str = "") -> Response:
    with viewer.database.reading() as session:
        run = viewer.run(session, run_id)
        stored = reports.choose(session, run, hardware)
        hardware = hardware_name(run, stored)
        results = reports.select_cases(session, stored, CaseRow.op == name)
        models = [*model_views(results, lambda line: addresses.case(run_id, line.case, hardware), hardware)]
        if not models:
            raise NotFound(f"run {run_id} has no model {name[:200]!r}")
        report = reports.header(session, stored)
        return viewer.page(
            "model.html", project=run.project, run=run, report=report, hardware=hardware, name=name, models=models
        )
