"""What a worker sends beside a report: the commits that it covers, and reproducers."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api.jobs import Artifacts, JobOptions
from opgauge_service.store import commits
from opgauge_service.store.database import upsert
from opgauge_service.store.models import ArtifactsRow, JobRow, RunRow


def keep(session: Session, job: JobRow, artifacts: Artifacts) -> None:
    run_id, run = job.run_id, session.get_one(RunRow, job.run_id)
    shas = [commit.sha for commit in artifacts.commits]
    session.execute(
        upsert(session, ArtifactsRow).values(run_id=run_id, commits=shas, reproducers={}).on_conflict_do_nothing()
    )
    stored = session.get_one(ArtifactsRow, run_id, with_for_update=True)
    stored.reproducers = stored.reproducers | artifacts.reproducers  # each shard brings its own
    stored.base_failed |= artifacts.base_failed
    if not run.untrusted:
        commits.store(session, run.project_id, artifacts, job.claimed_at or job.offered_at)
    if artifacts.base and JobOptions.model_validate(run.options or {}).base != "given":
        run.base = artifacts.base.sha  # the worker chose it


def reproducers(session: Session, run_id: int) -> dict[str, str]:
    return session.scalar(sa.select(ArtifactsRow.reproducers).filter_by(run_id=run_id)) or {}


def base_failed(session: Session, run_id: int) -> bool:
    return bool(session.scalar(sa.select(ArtifactsRow.base_failed).filter_by(run_id=run_id)))
