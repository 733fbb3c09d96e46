"""Storing another tool's result file in a project's history."""

import hashlib
import json
import re
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from opgauge.api.imports import Imported
from opgauge.records import CaseResult, Hardware, Latency, Report, Revision, Timing
from opgauge_service.api.access import SUBMIT, TheAddress, TheService
from opgauge_service.errors import Invalid
from opgauge_service.importers.reading import read_results
from opgauge_service.importers.results import Moment, Results, family_of
from opgauge_service.store import imports, projects, runs

router = APIRouter(tags=["history"])

_SHA = r"[0-9a-fA-F]{4,64}"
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
) -> Imported:
    """The body is a result file of pytest-benchmark, Google Benchmark or asv, as that tool wrote it."""
    results = read_results(content)
    if not results.seconds:
        reasons = "".join(f"; {name}: {why}" for name, why in list(results.skipped.items())[:3])
        raise Invalid(f"the file holds no timing{reasons}")
    sha, name = _commit(commit, results), machine or results.machine
    report = _report(results, sha, name, named=bool(machine))
    # Of what was read, so that the same results saved in another way are still the same.
    key = _digest([sha, report.hardware and report.hardware.fingerprint, results.seconds])
    with service.database.writing() as session:
        owner = projects.named(session, project)
        when = date or results.date
        run, created = imports.store(session, owner, report, key=key, committed_at=when, position=position)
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
    )


def _commit(given: str | None, results: Results) -> str:
    own = results.commit or ""
    sha = own if own.lower().startswith((given or "").strip().lower()) else (given or "").strip()
    if not sha:
        raise Invalid("the file does not name its commit, so give one")
    if not re.fullmatch(_SHA, sha):
        raise Invalid(f"{sha[:100]!r} is not the hash of a commit")
    return sha.lower()


def _report(results: Results, sha: str, machine: str, *, named: bool) -> Report:
    if not all(text.isprintable() for text in (machine, *results.software, *results.software.values())):
        raise Invalid("the names of the machine and its software must be printable text")
    fingerprint = f"imported-{_digest([machine, None if named else results.cores])[:16]}"
    cases = [
        CaseResult(
            id=name, op=family_of(name), dtype="", latency=Latency(verdict="measured", head=Timing(seconds=time))
        )
        for name, time in results.seconds.items()
    ]
    return Report(
        verdict="passed",
        notes=[f"Imported from {results.tool}."],
        head=Revision(name=sha, commit=sha, software=results.software),
        hardware=Hardware(fingerprint=fingerprint, cpu=machine, cores=results.cores or 0),
        cases=cases,
    )


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
