"""Brings a forge up to date. What it should show is worked out anew each time, so a late try posts nothing stale."""

import hashlib
import hmac
from contextlib import closing
from datetime import datetime, timedelta

import sqlalchemy as sa

from opgauge_service.forges.apis import APIS, ForgeApi, Status
from opgauge_service.forges.calls import CallFailed, Unavailable
from opgauge_service.store.database import Database, upsert
from opgauge_service.store.models import ChangeRow, CommentRow, ProjectRow, now
from opgauge_service.webhooks import wording

# A refusal is most often a token that has run out or a fault of the forge, so it is tried for about a week.
_MOST_REFUSALS = 180
_LONGEST_PAUSE_SECONDS = 3600
_MARKER_BYTES = 100


def post_statuses(database: Database, project_id: int, service_url: str) -> datetime | None:
    """When to come back. Raises Unavailable while the forge is."""
    unanswered = (ChangeRow.project_id == project_id, ChangeRow.unanswered > 0)
    with database.reading() as session:
        project = session.get_one(ProjectRow, project_id)
        due = sa.select(ChangeRow.id).where(*unanswered, ChangeRow.retry_at.is_(None) | (ChangeRow.retry_at <= now()))
        change_ids = session.scalars(due.order_by(ChangeRow.id)).all()
    forge = project.forge
    if forge is None or forge["kind"] not in APIS:
        with database.writing() as session:
            session.execute(sa.update(ChangeRow).where(*unanswered).values(unanswered=0))
        return None
    with closing(APIS[forge["kind"]](forge["api_url"], forge["repository"], forge["token"])) as api:
        for change_id in change_ids:
            _answer(database, api, project, change_id, service_url)
    with database.reading() as session:
        return session.scalar(sa.select(sa.func.min(ChangeRow.retry_at)).where(*unanswered))


def _answer(database: Database, api: ForgeApi, project: ProjectRow, change_id: int, service_url: str) -> None:
    with database.reading() as session:
        change = session.get_one(ChangeRow, change_id)
        status, comment = wording.report_on(
            session, change, service_url, most_bytes=api.most_comment_bytes - _MARKER_BYTES
        )
        later = sa.select(ChangeRow).filter_by(project_id=project.id, head=change.head).where(ChangeRow.id > change.id)
        outdated = any(wording.context_of(each) == status.context for each in session.scalars(later).all())
    refusals = []
    for what in ("status", "comment"):
        try:
            if what == "status" and not outdated:
                _post_status(database, api, change, status)
            elif what == "comment" and comment:
                _post_comment(database, api, project, change, comment)
        except Unavailable:
            raise
        except CallFailed as failure:
            refusals.append(f"the forge refused the {what}: {failure}")
    with database.writing() as session:
        row = session.get_one(ChangeRow, change_id, with_for_update=True)
        row.problem, row.refusals = "; ".join(refusals) or None, row.refusals + 1 if refusals else 0
        if 0 < row.refusals < _MOST_REFUSALS:
            row.retry_at = now() + timedelta(seconds=min(2 ** min(row.refusals, 20), _LONGEST_PAUSE_SECONDS))
        else:
            row.unanswered, row.retry_at = row.unanswered - change.unanswered, None


def _post_status(database: Database, api: ForgeApi, change: ChangeRow, status: Status) -> None:
    posted = f"{status.state}: {''.join(filter(str.isprintable, status.description[:300]))}"
    if posted == change.status_posted:
        return
    api.post_status(change.head, status, project=change.source_project, ref=change.source_branch)
    with database.writing() as session:
        session.execute(sa.update(ChangeRow).filter_by(id=change.id).values(status_posted=posted))


def _post_comment(database: Database, api: ForgeApi, project: ProjectRow, change: ChangeRow, text: str) -> None:
    subject = f"pull request {change.pull_request}" if change.pull_request else f"push {change.head}"
    digest = hashlib.sha256(text.encode()).hexdigest()
    with database.reading() as session:
        known = session.get(CommentRow, (project.id, subject))
    if known and known.digest == digest:
        return
    number = change.pull_request or api.merged_by(change.head)
    thread = api.pull_request_thread(number) if number else api.commit_thread(change.head)
    if thread is None:
        return
    # Signed, or anyone could plant a comment for the service to take as its own.
    signature = hmac.digest((project.webhook_secret or "").encode(), f"{project.name} {subject}".encode(), "sha256")
    path = api.put_comment(thread, f"<!-- opgauge {signature.hex()[:24]} -->", text, known.path if known else None)
    with database.writing() as session:
        values = {"path": path, "digest": digest}
        insert = upsert(session, CommentRow).values(project_id=project.id, subject=subject, **values)
        session.execute(insert.on_conflict_do_update(index_elements=["project_id", "subject"], set_=values))
