"""What a worker sends beside a report: the commits that it covers, and reproducers."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api.jobs import Artifacts
from opgauge_service.store import commits
from opgauge_service.store.database import upsert
from opgauge_service.store.models import ArtifactsRow, ChangeRow, RunRow


def keep(session: Session, run_id: int, artifacts: Artifacts) -> None:
    run = session.get_one(RunRow, run_id)
    shas = [commit.sha for commit in artifacts.commits]
    session.execute(
        upsert(session, ArtifactsRow).values(run_id=run_id, commits=shas, reproducers={}).on_conflict_do_nothing()
    )
    stored = session.get_one(ArtifactsRow, run_id, with_for_update=True)
    stored.reproducers = stored.reproducers | artifacts.reproducers  # each shard brings its own
    if not run.untrusted:
        commits.store(session, run.project_id, [*artifacts.commits, *filter(None, [artifacts.base])])
    if artifacts.base and session.scalar(sa.select(ChangeRow.id).filter_by(run_id=run_id)):
        run.base = artifacts.base.sha  # the worker chose it
