"""The runs that the service asks of itself."""

from collections.abc import Sequence
from typing import Literal

from sqlalchemy.orm import Session

from opgauge.api.findings import ChangeKind
from opgauge.api.jobs import BaseRule, JobOptions
from opgauge.api.protocol import NewRun, Priority
from opgauge_service.store import automation, runs, tasks
from opgauge_service.store.database import wake_on_commit
from opgauge_service.store.models import HardwareRow, ProjectRow, RunRow

Purpose = ChangeKind | Literal["bisection", "recheck", "repeat", "schedule", "backfill"]
_PRIORITIES: dict[Purpose, Priority] = {
    "pull_request": "pull_request",
    "merge_queue": "pull_request",
    "push": "push",
    "tag": "push",
    "repeat": "push",  # a status may wait for it
    "bisection": "bisection",
    "recheck": "bisection",
    "schedule": "schedule",
    "backfill": "schedule",
}


def launch(
    session: Session,
    project: ProjectRow,
    purpose: Purpose,
    *,
    head: str,
    base: str | None = None,
    base_rule: BaseRule = "given",
    other_bases: Sequence[str] = (),
    hardware: Sequence[str] = (),
    like: HardwareRow | None = None,
    cases: Sequence[str] | None = None,
    reproducers: bool = True,
    untrusted: bool = False,
    key: str | None = None,
) -> RunRow:
    """On machines `like` the one that gave an earlier report, else on `hardware`, else on the project's."""
    names = [] if like else list(hardware) or automation.settings_of(session, project.id).hardware
    options = JobOptions(
        base=base_rule, other_bases=list(other_bases), reproducers=reproducers, checks_all=purpose == "schedule"
    )
    wake_on_commit(session, tasks.TASK_DUE)  # the thread that starts tasks also starts the run's flow
    return runs.create(
        session,
        NewRun(project=project.name, head=head, base=base, hardware=names, priority=_PRIORITIES[purpose]),
        idempotency_key=key and f"{purpose}\n{key}",  # no header can hold a newline
        purpose=purpose,
        untrusted=untrusted,
        case_ids=cases,
        options=options,
        fingerprint=like.fingerprint if like else None,
    )
