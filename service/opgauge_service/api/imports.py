"""Storing another tool's result file in a project's history."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from opgauge.api.imports import Imported
from opgauge_service.api.access import SUBMIT, TheAddress, TheService
from opgauge_service.errors import Invalid
from opgauge_service.importers.reading import read_results
from opgauge_service.importers.reports import commit_of, key_of, report_of
from opgauge_service.importers.results import Moment
from opgauge_service.store import imports, projects, runs
from opgauge_service.store.imports import Place

router = APIRouter(tags=["history"])

_BODY = {"requestBody": {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}}


async def _content(request: Request) -> bytes:
    return await request.body()


@router.post(
    "/projects/{project}/imports",
    status_code=201,
    dependencies=[SUBMIT],
    responses={200: {"model": Imported, "description": "These results were stored before."}},
    openapi_extra=_BODY,
)
def import_results(
    project: str,
    content: Annotated[bytes, Depends(_content)],
    service: TheService,
    address: TheAddress,
    response: Response,
    commit: Annotated[str | None, Query(description="The commit's hash. By default the file's.")] = None,
    machine: Annotated[str | None, Query(max_length=200, description="By default the file's.")] = None,
    date: Annotated[Moment | None, Query(description="The commit's, which orders it in the history.")] = None,
    position: Annotated[
        int | None, Query(ge=1, lt=2**31, description="How many first parents lead to it; a better order than dates.")
    ] = None,
    side_branch: Annotated[bool, Query(description="The commit is not on the default branch.")] = False,
    subject: Annotated[str | None, Query(max_length=300, pattern=r"^[^\x00]*$", description="The commit's.")] = None,
) -> Imported:
    """The body is a result file of pytest-benchmark, Google Benchmark or asv, as that tool wrote it."""
    results = read_results(content)
    if not results.seconds:
        reasons = "".join(f"; {name}: {why}" for name, why in list(results.skipped.items())[:3])
        raise Invalid(f"the file holds no timing{reasons}")
    name = machine or results.machine
    with service.database.writing() as session:
        owner = projects.named(session, project)
        sha = imports.full_hash(session, owner.id, commit_of(commit, results))
        report = report_of(results, sha, name, named=bool(machine))
        remarks = imports.place(
            session, owner.id, sha, Place(date, position, side_branch, subject), file_date=results.date
        )
        assert report.hardware
        run, created = imports.store(session, owner, report, partial(key_of, results, report.hardware.fingerprint))
        remarks += imports.overlaps(session, run)
        described = runs.describe(session, run, service_url=address)
    response.status_code = 201 if created else 200
    return Imported(
        run=described,
        created=created,
        tool=results.tool,
        commit=sha,
        machine=name,
        seconds=results.seconds,
        skipped=results.skipped,
        remarks=[*results.remarks, *remarks],
    )
