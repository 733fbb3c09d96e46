"""Webhooks, what came of them, and the approval of forks."""

from collections.abc import Mapping
from typing import Literal

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool

from opgauge.api.findings import Approval, ForgeKind, WebhookDelivery
from opgauge.api.protocol import Page
from opgauge_service.api.access import ADMIN, READ, TheAddress, TheReader, TheService, TheWindow
from opgauge_service.errors import Forbidden, RequestError
from opgauge_service.forges import payloads
from opgauge_service.forges.signatures import verified_payload
from opgauge_service.service import Service
from opgauge_service.store import changes, deliveries, projects
from opgauge_service.store.models import now
from opgauge_service.webhooks import approvals, receiving

router = APIRouter(tags=["forges"])


@router.post("/hooks/{forge}/{project}")
async def receive_hook(
    forge: ForgeKind, project: str, request: Request, service: TheService, address: TheAddress
) -> WebhookDelivery:
    """Takes the forge's own payload. Needs no token: the signature is checked with the project's webhook secret."""
    return await run_in_threadpool(_receive, service, forge, project, request.headers, await request.body(), address)


@router.get("/deliveries", dependencies=[READ])
def list_deliveries(service: TheService, window: TheWindow, project: str | None = None) -> Page[WebhookDelivery]:
    with service.database.reading() as session:
        items, cursor = deliveries.newest(session, window, project=project)
    return Page(items=items, next=cursor)


@router.get("/approvals")
def list_approvals(
    service: TheService,
    reader: TheReader,
    window: TheWindow,
    project: str | None = None,
    state: Literal["waiting", "declined"] = "waiting",
) -> Page[Approval]:
    """The pull requests from forks that wait, or those that were declined and can still be approved."""
    with service.database.reading() as session:
        reader.check(reader.project(session, project) if project else None)
        items, cursor = changes.approvals(session, window, project=project, states=[state])
    return Page(items=items, next=cursor)


@router.post("/approvals/{approval_id:int}/approve", dependencies=[ADMIN])
def approve_fork(approval_id: int, service: TheService) -> Approval:
    with service.database.writing() as session:
        return approvals.decide(session, approval_id, approved=True)


@router.post("/approvals/{approval_id:int}/decline", dependencies=[ADMIN])
def decline_fork(approval_id: int, service: TheService) -> Approval:
    with service.database.writing() as session:
        return approvals.decide(session, approval_id, approved=False)


def _receive(
    service: Service, forge: ForgeKind, name: str, headers: Mapping[str, str], body: bytes, address: str
) -> WebhookDelivery:
    with service.database.reading() as session:
        project = projects.hooked_as(session, name)
    envelope = receiving.Envelope(forge, payloads.event_name(forge, headers), payloads.delivery_id(headers))
    try:
        if project.webhook_secret is None:
            raise Forbidden(f"the project {name!r} has no webhook_secret, so it takes no deliveries")
        payload = verified_payload(forge, headers, body, project.webhook_secret, now=now())
        event = payloads.read_event(forge, envelope.event, payload)
    except RequestError as refusal:
        with service.database.writing() as session:
            receiving.reject(session, project, envelope, str(refusal))
        raise
    with service.database.writing() as session:
        project = projects.hooked_as(session, name)
        row = receiving.receive(session, project, envelope, event, payload, service_url=address)
        return deliveries.describe(session, row)
