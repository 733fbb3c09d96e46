"""A case's metrics along the default branch, for each kind of hardware."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from sqlalchemy.orm import Session

from opgauge.api.findings import CaseHistory, ChangePoint, Mark, Point
from opgauge.metrics import METRICS
from opgauge.records import CaseResult, Score
from opgauge_service.history.change_points import find_shifts
from opgauge_service.store import automation
from opgauge_service.store.history import Stretch
from opgauge_service.store.models import ProjectRow, SoftwareRow
from opgauge_service.store.result_rows import from_row
from opgauge_service.store.views.hardware import machines_of
from opgauge_service.store.views.history import KnownCase, in_order, known_cases, worst_errors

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
) -> list[CaseHistory]:
    """Over the newest `limit` commits that were measured. `hardware` is a fingerprint."""
    op, slash, rest = case.partition("/")
    names = [name + slash + rest for name in automation.names_of(session, project.id, op)]
    by_hardware: dict[int, dict[str, _Sample]] = defaultdict(dict)
    for sample in _samples(Stretch(session, project.id, limit), [] if "\0" in case else names):
        by_hardware[sample.hardware_id][sample.point.commit] = sample
    return [
        _series(session, case, machine.fingerprint, name, samples)
        for machine, name in machines_of(session, project.id).items()
        if hardware in (None, machine.fingerprint) and (samples := by_hardware[machine.id])
    ]


def case_names(session: Session, project: ProjectRow, *, containing: str = "", limit: int = 200) -> list[str]:
    return sorted({each.case for each in known_cases(session, project) if containing in each.case})[:limit]


def _samples(stretch: Stretch, cases: Sequence[str]) -> Iterator[_Sample]:
    """One of the measurements of each commit on each kind of hardware, and among equals the latest."""
    rows = stretch.results_of(cases)
    known = stretch.facts(row[side] for row in rows for side in ("base_commit", "head_commit"))
    chosen: dict[tuple[int, str], tuple[Any, ...]] = {}
    for row in rows:
        result = from_row(row)
        for side in ("base", "head"):
            if (commit := row[f"{side}_commit"]) in known and (figures := _figures(result, side)):
                # A base stands in only for a commit that was never a head, and no pass hides a failure.
                # Change points rest on the times that were taken alone, so no pair takes the place of one.
                alone = row["base_commit"] is None and "seconds" in figures
                rank = side == "head", "fault" in figures, figures.get("within_tolerance") is False, alone
                place = row["hardware_id"], commit
                if place not in chosen or rank >= chosen[place][0]:
                    chosen[place] = rank, side, row, commit, figures
    for _, side, row, commit, figures in chosen.values():
        imported = row["purpose"] == "import"
        point = Point(
            **known[commit],
            run=row["run_id"],
            op=row["op"],
            worker=row["worker"],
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
        yield _Sample(point, row["name"], row["hardware_id"], method, row[f"{side}_software_id"])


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


def _series(session: Session, case: str, fingerprint: str, hardware: str, by_commit: dict[str, _Sample]) -> CaseHistory:
    samples = [by_commit[point.commit] for point in in_order(sample.point for sample in by_commit.values())]
    return CaseHistory(
        case=case,
        fingerprint=fingerprint,
        hardware=hardware,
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
            last, first = points[index - 1 : index + 1]
            since = None if last.position and last.position + 1 == first.position else last.commit
            yield ChangePoint(commit=first.commit, since=since, before=before, after=after, ratio=after / before)


def op_errors(session: Session, project: ProjectRow, sample: KnownCase, *, limit: int) -> list[CaseHistory]:
    """The largest error among all cases of the sample's op and dtype. The marks are the sample's."""
    marks = {each.fingerprint: each.marks for each in series(session, project, sample.case, limit=limit)}
    worst = worst_errors(session, project, sample, limit=limit)
    return [each.model_copy(update={"marks": marks.get(each.fingerprint, [])}) for each in worst]
