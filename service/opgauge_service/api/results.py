"""A project's results as a file."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from opgauge_service.api.access import TheReader, TheService
from opgauge_service.errors import NotFound
from opgauge_service.store import export

router = APIRouter(tags=["runs"])

Text = Annotated[str | None, Query(pattern=r"^[^\x00]*$")]
FORMATS = {"csv": (export.as_csv, "text/csv"), "parquet": (export.as_parquet, "application/vnd.apache.parquet")}


@router.get("/results", response_class=StreamingResponse)
def export_results(
    project: str,
    reader: TheReader,
    service: TheService,
    format: Literal["csv", "parquet"] = "csv",
    run: int | None = None,
    op: Text = None,
    case: Text = None,
) -> Response:
    """A row for each result of the project's ended runs, oldest first."""
    with service.database.reading() as session:
        project_id = reader.project(session, project).id
        if run is not None and reader.run(session, run).project_id != project_id:
            raise NotFound(f"run {run} is not of the project {project!r}")
    encode, media_type = FORMATS[format]
    content = encode(export.batches(service.database, project_id, run=run, op=op, case=case))
    headers = {"Content-Disposition": f'attachment; filename="{project}.{format}"'}
    return StreamingResponse(content, headers=headers, media_type=media_type)
