"""What forges have sent, and what became of it."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api import findings as bodies
from opgauge.api.findings import ChangeStatus
from opgauge_service.store import projects
from opgauge_service.store.models import ChangeRow, DeliveryRow, TaskRow
from opgauge_service.store.paging import Window, page_of

# Anyone can send one, so they must not fill the disk.
_REJECTED_KEPT = 20


def trim_rejected(session: Session, project_id: int) -> None:
    rejected = sa.select(DeliveryRow.id).filter_by(project_id=project_id, outcome="rejected")
    older = rejected.order_by(DeliveryRow.id.desc()).offset(_REJECTED_KEPT)
    session.execute(sa.delete(DeliveryRow).where(DeliveryRow.id.in_(older)))


def newest(session: Session, window: Window, *, project: str | None) -> tuple[list[bodies.WebhookDelivery], str | None]:
    where = [DeliveryRow.project_id == projects.named(session, project).id] if project else []
    rows, cursor = page_of(session, DeliveryRow, window, *where)
    return [describe(session, row) for row in rows], cursor


def describe(session: Session, row: DeliveryRow) -> bodies.WebhookDelivery:
    change, problem = row.change, None
    if change and change.unanswered:
        task = session.get(TaskRow, (row.project_id, "answer"))
        problem = task.problem if task else None
    return bodies.WebhookDelivery(
        id=row.id,
        project=row.project.name,
        forge=row.forge,
        event=row.event,
        delivery_id=row.delivery_id,
        received_at=row.received_at,
        outcome=row.outcome,
        detail=row.detail,
        run=change.run_id if change else None,
        approval=change.id if change and change.state in ("waiting", "declined") else None,
        state=_status_of(change) if change else None,
        status_posted=change.status_posted if change else None,
        answer_problem=problem or (change.problem if change else None),
    )


def _status_of(change: ChangeRow) -> ChangeStatus:
    if change.state != "approved":
        return change.state
    assert change.run
    status = change.run.status
    return "judged" if status == "finished" else "error" if status == "failed" else status
