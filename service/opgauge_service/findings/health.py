"""How a project's default branch stands."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api.findings import CommitFacts, Health
from opgauge_service.store import commits, findings
from opgauge_service.store.models import ChangeRow, FindingRow, ProjectRow, RunRow, TaskRow

_TASKS = {"answer": "The forge", "announce": "The outgoing webhook", "follow": "Findings", "schedule": "The schedule"}


def health_of(session: Session, project: ProjectRow) -> Health:
    live = sa.select(FindingRow).filter_by(project_id=project.id, pull_request=None).where(FindingRow.state != "fixed")
    states = ["muted" if row.state == "open" and findings.is_muted(row) else row.state for row in session.scalars(live)]
    commit, run_id = commits.newest_judged(session, project.id) or (None, None)
    return Health(
        project=project.name,
        state="regressed"
        if "open" in states
        else "error"
        if _is_broken(session, project)
        else "healthy"
        if commit
        else "unknown",
        commit=CommitFacts.model_validate(commit) if commit else None,
        run=run_id,
        open=states.count("open"),
        muted=states.count("muted"),
        accepted=states.count("accepted"),
        awaiting_approval=session.scalar(
            sa.select(sa.func.count(ChangeRow.id)).filter_by(project_id=project.id, state="waiting")
        )
        or 0,
        problems=_problems(session, project),
    )


def _is_broken(session: Session, project: ProjectRow) -> bool:
    """Whether the latest push to it could not be judged."""
    pushed = (
        ChangeRow.project_id == project.id,
        ChangeRow.kind == "push",
        ChangeRow.branch == ChangeRow.default_branch,
    )
    ended = sa.select(RunRow.status).join(ChangeRow).where(*pushed, RunRow.status.in_(("finished", "failed")))
    return session.scalar(ended.order_by(ChangeRow.id.desc()).limit(1)) == "failed"


def _problems(session: Session, project: ProjectRow) -> list[str]:
    held = session.scalars(sa.select(TaskRow).where(TaskRow.project_id == project.id, TaskRow.problem.is_not(None)))
    problems = [f"{_TASKS[task.kind]}: {task.problem}" for task in held]
    refused = sa.select(ChangeRow.problem).where(ChangeRow.project_id == project.id, ChangeRow.unanswered > 0)
    if problem := session.scalar(refused.where(ChangeRow.problem.is_not(None)).order_by(ChangeRow.id.desc()).limit(1)):
        problems.append(problem[0].upper() + problem[1:])
    scheduled = sa.select(RunRow).filter_by(project_id=project.id, purpose="schedule").order_by(RunRow.id.desc())
    if (run := session.scalar(scheduled.limit(1))) and run.status == "failed":
        problems.append(f"The schedule: run {run.id} failed: {(run.message or '').partition(chr(10))[0]}")
    return problems
