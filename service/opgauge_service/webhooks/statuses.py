"""Brings a forge up to date. What it should show is worked out anew each time, so a late try posts nothing stale."""

import hashlib
import hmac
from contextlib import closing
from datetime import datetime, timedelta

from opgauge_service.forges.apis import APIS, ForgeApi, Origin, Status, TooEarly
from opgauge_service.forges.calls import CallFailed, Unavailable
from opgauge_service.store import changes
from opgauge_service.store.database import Database
from opgauge_service.store.models import ChangeRow, CommentRow, ProjectRow, now
from opgauge_service.webhooks import wording

# A refusal is most often a token that has run out or a fault of the forge, so it is tried for about a week.
_MOST_REFUSALS = 180
_LONGEST_PAUSE_SECONDS = 3600
_MARKER_BYTES = 100
_PIPELINE_COMES_WITHIN = timedelta(minutes=2)  # of a push, on GitLab


def post_statuses(database: Database, project_id: int, service_url: str) -> datetime | None:
    """When to come back. Raises Unavailable while the forge is."""
    with database.reading() as session:
        project = session.get_one(ProjectRow, project_id)
        due = [
            each.id for each in changes.unanswered(session, project_id) if not each.retry_at or each.retry_at <= now()
        ]
    forge = project.forge
    if forge is None or forge["kind"] not in APIS:
        with database.writing() as session:
            for change in changes.unanswered(session, project_id):
                change.unanswered = 0
        return None
    with closing(APIS[forge["kind"]](forge["api_url"], forge["repository"], forge["token"])) as api:
        for change_id in due:
            _post(database, api, project, change_id, service_url)
    with database.reading() as session:
        return min(filter(None, (change.retry_at for change in changes.unanswered(session, project_id))), default=None)


def _post(database: Database, api: ForgeApi, project: ProjectRow, change_id: int, service_url: str) -> None:
    with database.reading() as session:
        change = session.get_one(ChangeRow, change_id)
        status, comment = wording.report_on(
            session, change, service_url, most_bytes=api.most_comment_bytes - _MARKER_BYTES
        )
        later = [each for each in changes.at_commit(session, project.id, change.head) if each.id > change.id]
        taken = {context for each in later for context in wording.contexts_of(each)}
        # After a rename it goes on under its old name too, or that status would be pending for ever.
        contexts = [context for context in wording.contexts_of(change) if context not in taken]
    refusals, early = [], False
    for what in ("status", "comment"):
        try:
            if what == "status":
                _post_status(database, api, change, status, contexts)
            elif comment:
                _post_comment(database, api, project, change, comment)
        except TooEarly:
            early = True
        except Unavailable:
            raise
        except CallFailed as failure:
            refusals.append(f"the forge refused the {what}: {failure}")
    with database.writing() as session:
        row = session.get_one(ChangeRow, change_id, with_for_update=True)
        row.problem, row.refusals = "; ".join(refusals) or None, row.refusals + 1 if refusals or early else 0
        if not 0 < row.refusals < _MOST_REFUSALS:
            row.unanswered, row.retry_at = row.unanswered - change.unanswered, None
        elif row.unanswered == change.unanswered:  # else there is news, which is worth a try at once
            row.retry_at = now() + timedelta(seconds=min(2 ** min(row.refusals, 20), _LONGEST_PAUSE_SECONDS))


def _post_status(database: Database, api: ForgeApi, change: ChangeRow, status: Status, contexts: list[str]) -> None:
    posted = f"{status.state}: {''.join(filter(str.isprintable, status.description[:300]))}"
    if posted == change.status_posted:
        return
    origin = Origin(
        change.source_project,
        change.branch if change.kind == "tag" else change.source_branch,
        change.pull_request,
        aside=change.kind == "push" and wording.is_aside(change),
        pipeline=change.pipeline,
        fresh=now() - change.created_at < _PIPELINE_COMES_WITHIN,
    )
    if taken := [
        context for context in contexts if api.post_status(change.head, status._replace(context=context), origin)
    ]:
        with database.writing() as session:
            row = session.get_one(ChangeRow, change.id, with_for_update=True)
            # A pipeline that came meanwhile has yet to get it.
            row.status_posted, row.contexts = posted if row.pipeline == change.pipeline else None, taken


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
        session.merge(CommentRow(project_id=project.id, subject=subject, path=path, digest=digest))
