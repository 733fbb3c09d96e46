"""What the store tells of a run, inside the transaction that changes it."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api.jobs import Artifacts
from opgauge_service.store.database import upsert
from opgauge_service.store.models import RunRow
from opgauge_service.tracking import chores, commits
from opgauge_service.tracking.models import AnnexRow, ChangeRow, EndedRunRow


def annex_arrived(session: Session, run_id: int, annex: Artifacts) -> None:
    run = session.get_one(RunRow, run_id)
    shas = [commit.sha for commit in annex.commits]
    session.execute(
        upsert(session, AnnexRow).values(run_id=run_id, commits=shas, reproducers={}).on_conflict_do_nothing()
    )
    stored = session.get_one(AnnexRow, run_id, with_for_update=True)
    stored.reproducers = stored.reproducers | annex.reproducers  # each shard brings its own
    if not run.untrusted:
        commits.store(session, run.project_id, [*annex.commits, *filter(None, [annex.base])])
    if annex.base and session.scalar(sa.select(ChangeRow.id).filter_by(run_id=run_id)):
        run.base = annex.base.sha  # the worker chose it


def run_ended(session: Session, run_id: int) -> None:
    session.add(EndedRunRow(run_id=run_id))
    chores.request(session, session.get_one(RunRow, run_id).project_id, "follow")
