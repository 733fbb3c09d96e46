"""Reading findings, and dealing with them."""

from typing import Annotated

from fastapi import APIRouter, Query

from opgauge.api.findings import Acceptance, BulkMuting, FindingDetail, FindingState, Muting, TrackedFinding
from opgauge.api.protocol import Page
from opgauge.records import Check
from opgauge_service.api.access import SUBMIT, TheReader, TheService, TheWindow
from opgauge_service.findings import triage
from opgauge_service.store import findings
from opgauge_service.store.models import MAX_ID, FindingRow, TokenRow
from opgauge_service.store.paging import by_id

router = APIRouter(prefix="/findings", tags=["findings"])

Submitter = Annotated[TokenRow, SUBMIT]


@router.get("")
def list_findings(
    service: TheService,
    reader: TheReader,
    window: TheWindow,
    project: str | None = None,
    state: FindingState | None = None,
    kind: Check | None = None,
    pull_request: Annotated[int | None, Query(ge=1, le=MAX_ID, description="By default the default branch.")] = None,
) -> Page[TrackedFinding]:
    with service.database.reading() as session:
        reader.check(reader.project(session, project) if project else None)
        items, cursor = findings.newest(
            session, window, project=project, state=state, kind=kind, pull_request=pull_request
        )
    return Page(items=items, next=cursor)


@router.get("/{finding_id:int}")
def get_finding(finding_id: int, service: TheService, reader: TheReader) -> FindingDetail:
    with service.database.reading() as session:
        found = by_id(session, FindingRow, finding_id)
        reader.check(found.project if found else None)
        return findings.detail(session, findings.get(session, finding_id))


@router.post("/{finding_id:int}/accept")
def accept_finding(finding_id: int, acceptance: Acceptance, service: TheService, token: Submitter) -> TrackedFinding:
    with service.database.writing() as session:
        return findings.describe(session, triage.accept(session, finding_id, acceptance.note, by=token.name))


@router.post("/{finding_id:int}/reopen")
def reopen_finding(finding_id: int, service: TheService, token: Submitter) -> TrackedFinding:
    with service.database.writing() as session:
        return findings.describe(session, triage.reopen(session, finding_id, by=token.name))


@router.post("/{finding_id:int}/mute")
def mute_finding(finding_id: int, muting: Muting, service: TheService, token: Submitter) -> TrackedFinding:
    with service.database.writing() as session:
        return findings.describe(session, triage.mute(session, finding_id, muting.until, by=token.name))


@router.post("/mute")
def mute_findings(muting: BulkMuting, service: TheService, token: Submitter) -> Page[TrackedFinding]:
    with service.database.writing() as session:
        return Page(
            items=[findings.describe(session, row) for row in triage.mute_all(session, muting, by=token.name)],
            next=None,
        )
