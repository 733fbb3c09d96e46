"""A case's metrics along the default branch, for each kind of hardware."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from sqlalchemy.orm import Session

from opgauge.api.findings import ChangePoint, Mark, Point, Series
from opgauge.metrics import METRICS
from opgauge.records import CaseResult, Score
from opgauge_service.history.change_points import find_shifts
from opgauge_service.store import automation, history
from opgauge_service.store.models import (
    HardwareRow,
    ProjectRow,
    SoftwareRow,
)
from opgauge_service.store.result_rows import from_row
from opgauge_service.store.views.hardware import name_of
from opgauge_service.store.views.history import KnownCase, known_cases, worst_errors

DEFAULT_COMMITS = 300
_PACKAGES_NAMED = 6


class _Sample(NamedTuple):
    point: Point
    case: str
    hardware_id: int
    method: str
    software_id: int | None = None


def series(
    session: Session, project: ProjectRow, case: str, *, hardware: str | None = None, limit: int = DEFAULT_COMMITS
) -> list[Series]:
    """Over the newest `limit` commits that were measured. `hardware` is a fingerprint."""
    op, slash, rest = case.partition("/")
    names = [name + slash + rest for name in automation.names_of(session, project.id, op)]
    cases = {} if "\0" in case else history.cases_named(session, names)
    by_hardware: dict[int, list[_Sample]] = defaultdict(list)
    for sample in _samples(session, project, cases, limit):
        by_hardware[sample.hardware_id].append(sample)
    machines = (session.get_one(HardwareRow, hardware_id) for hardware_id in sorted(by_hardware))
    return [
        _series(session, case, machine, _in_order(by_hardware[machine.id]))
        for machine in machines
        if hardware in (None, machine.fingerprint)
    ]


def case_names(session: Session, project: ProjectRow, *, containing: str = "", limit: int = 200) -> list[str]:
    return sorted({each.case for each in known_cases(session, project) if containing in each.case})[:limit]


def _samples(session: Session, project: ProjectRow, cases: dict[int, str], limit: int) -> Iterator[_Sample]:
    rows, known = history.results_of(session, project, cases, limit)
    chosen: dict[tuple[int, str], tuple[Any, ...]] = {}
    for row in rows:
        result = from_row({**row, "name": "", "op": "", "dtype": ""})
        for side in ("base", "head"):
            if (commit := known.get(row[f"{side}_commit"])) and (figures := _figures(result, side)):
                # A base stands in only for a commit that was never a head, and no pass hides a failure.
                rank = side == "head", "fault" in figures, figures.get("within_tolerance") is False
                place = row["hardware_id"], commit.sha
                if place not in chosen or rank >= chosen[place][0]:
                    chosen[place] = rank, side, row, commit, figures
    for _, side, row, commit, figures in chosen.values():
        imported = row["purpose"] == "import"
        point = Point(
            commit=commit.sha,
            position=commit.position or commit.claimed_position,
            subject=commit.subject,
            committed_at=commit.committed_at,
            run=row["run_id"],
            imported=imported,
            paired=row["base_commit"] is not None,
            ratio=row["ratio"] if side == "head" else None,
            verdict=(row["latency_verdict"] or row["accuracy_verdict"]) if side == "head" else None,
            **figures,
        )
        method = "imported" if imported else f"method {row['method']}"
        if version := imported and (row["rest"] or {}).get("latency", {}).get("head", {}).get("details", {}).get(
            "version"
        ):
            method += f", version {version[:12]}"  # of the benchmark, whose times then start anew
        yield _Sample(point, cases[row["case_id"]], row["hardware_id"], method, row[f"{side}_software_id"])


def _figures(result: CaseResult, side: str) -> dict[str, Any]:
    """The fields of a point that one side of a result gives."""
    fields: dict[str, Any] = {}
    score: Score | None = getattr(result.accuracy, side, None)
    unjudged = result.accuracy is not None and result.accuracy.verdict == "unjudged"
    for metric in METRICS:
        if (figures := metric.read(result)) and (value := getattr(figures, side)) is not None:
            if value == math.inf and score:
                fields["fault"] = score.symptom or score.fault or "a wrong kind of value"
            elif not (unjudged and metric.check == "accuracy"):
                fields[metric.key] = value
                if figures.interval:
                    fields.setdefault("intervals", {})[metric.key] = figures.interval
    if score and ("fault" in fields or not unjudged):
        fields |= {
            "within_tolerance": score.within_tolerance,
            "rms_error": None if "fault" in fields else score.rms_error,
        }
    return fields


def _in_order(samples: list[_Sample]) -> list[_Sample]:
    if all(sample.point.position for sample in samples):
        return sorted(samples, key=lambda sample: sample.point.position or 0)
    return sorted(samples, key=lambda sample: (sample.point.committed_at, sample.point.position or 0))


def _series(session: Session, case: str, machine: HardwareRow, samples: Sequence[_Sample]) -> Series:
    return Series(
        case=case,
        fingerprint=machine.fingerprint,
        hardware=name_of(machine),
        points=[sample.point for sample in samples],
        marks=[mark for before, after in pairwise(samples) for mark in _marks(session, before, after)],
        change_points=list(_change_points(samples)),
    )


def _marks(session: Session, before: _Sample, after: _Sample) -> Iterator[Mark]:
    commit = after.point.commit
    if before.method != after.method:
        yield Mark(commit=commit, kind="method", text=f"{before.method} → {after.method}")
    if before.case != after.case:
        yield Mark(
            commit=commit, kind="rename", text=" → ".join(each.case.partition("/")[0] for each in (before, after))
        )
    if before.software_id and after.software_id and before.software_id != after.software_id:
        old, new = (session.get_one(SoftwareRow, each.software_id).versions for each in (before, after))
        names = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
        changes = [f"{name} {old.get(name, 'absent')} → {new.get(name, 'absent')}" for name in names[:_PACKAGES_NAMED]]
        yield Mark(commit=commit, kind="software", text=", ".join(changes) + ", …" * (len(names) > _PACKAGES_NAMED))


def _change_points(samples: Sequence[_Sample]) -> Iterator[ChangePoint]:
    """A pair has its own verdict, and a change of method is never a regression."""
    unpaired = (sample for sample in samples if not sample.point.paired and (sample.point.seconds or 0) > 0)
    for _, stretch in groupby(unpaired, key=lambda sample: sample.method):
        points = [sample.point for sample in stretch]
        for index, before, after in find_shifts([point.seconds or 0 for point in points]):
            yield ChangePoint(commit=points[index].commit, before=before, after=after, ratio=after / before)


def op_errors(session: Session, project: ProjectRow, sample: KnownCase, *, limit: int) -> list[Series]:
    """The largest error among all cases of the sample's op and dtype. The marks are the sample's."""
    marks = {each.fingerprint: each.marks for each in series(session, project, sample.case, limit=limit)}
    worst = worst_errors(session, project, sample, limit=limit)
    return [each.model_copy(update={"marks": marks.get(each.fingerprint, [])}) for each in worst]
