"""A case's or an op's metrics over commits."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, NamedTuple

from fastapi import Query, Response
from sqlalchemy.orm import Session

from opgauge.api.findings import CaseHistory, Point
from opgauge.metrics import ERROR, LEADING, METRICS, TIME, MetricDefinition
from opgauge_dashboards.auth import TheViewer
from opgauge_dashboards.charts.history import commits_in_order, figure_text, history_chart, shift_place, shows_fault
from opgauge_dashboards.rendering import page_router
from opgauge_dashboards.wording import times
from opgauge_service.history import series as history
from opgauge_service.store import automation
from opgauge_service.store.models import ProjectRow
from opgauge_service.store.paging import Window
from opgauge_service.store.views.findings import ListedFinding, page_in
from opgauge_service.store.views.history import KnownCase, findings_of, known_cases, op_of, touching

_LEADS_DRAWN = 2
_TIMED_CASES_DRAWN = 12
_CASES_OFFERED = 1000

router = page_router()


class Plot(NamedTuple):
    title: str
    series: list[CaseHistory]
    metric: MetricDefinition
    findings: list[ListedFinding]


@router.get("/projects/{name}/history")
def show_history(
    name: str,
    viewer: TheViewer,
    op: str = "",
    dtype: str = "",
    case: str = "",
    commits: Annotated[int, Query(ge=1, le=3000)] = 100,
) -> Response:
    with viewer.database.reading() as session:
        project = viewer.project(session, name)
        if not (op or case):
            return viewer.page("history_index.html", project=project, **_index(session, project))
        op = (case and op_of(session, case)) or op
        known, found = known_cases(session, project, op=op), findings_of(session, project, op)
        dtypes = [each for each, _ in Counter(each.dtype for each in known).most_common()]
        if case:
            dtype = next((each.dtype for each in known if each.case == case), "")
        elif dtype not in dtypes:
            troubled = {case for finding in found if finding.state == "open" for case in finding.cases}
            preferred = [*(each.dtype for each in known if each.case in troubled), "float32", *dtypes]
            dtype = next((each for each in preferred if each in dtypes), "")
        known = [each for each in known if each.dtype == dtype]
        found = touching(found, [case] if case else [each.case for each in known])
        if case:
            series = history.series(session, project, case, limit=commits)
            plots = [Plot(metric.title, series, metric, found) for metric in METRICS]
        else:
            plots = list(_op_plots(session, project, known, found, commits))
        drawn = [(plot, chart) for plot in plots if (chart := history_chart(*plot))]
        return viewer.page(
            "history.html",
            project=project,
            op=op,
            dtype=dtype,
            dtypes=dtypes,
            case=case,
            cases=[each.case for each in sorted(known, key=lambda each: not each.timed)[:_CASES_OFFERED]],
            window=commits,
            charts=[chart for _, chart in drawn],
            findings=found,
            undrawn=0 if case else max(0, sum(each.timed for each in known) - _TIMED_CASES_DRAWN),
            **_table([plot for plot, _ in drawn]),
        )


def _op_plots(
    session: Session, project: ProjectRow, known: Sequence[KnownCase], found: list[ListedFinding], commits: int
) -> Iterator[Plot]:
    """The worst case may have an old fault that hides a new one, so a finding's leading case is drawn too."""
    if sample := next((each for each in known if not each.timed), None):
        worst = history.op_errors(session, project, sample, limit=commits)
        yield Plot("Error of the worst case", worst, ERROR, found)
    leads = dict.fromkeys(case for finding in found if finding.kind == "accuracy" for case in finding.cases[:1])
    timed = sorted((each.case for each in known if each.timed), key=lambda case: not touching(found, [case]))
    for check, cases in (("accuracy", list(leads)[:_LEADS_DRAWN]), ("latency", timed[:_TIMED_CASES_DRAWN])):
        for case in cases:
            series = history.series(session, project, case, limit=commits)
            for metric in METRICS:
                if metric.check == check and (metric in LEADING.values() or _is_worth_a_chart(metric, series)):
                    yield Plot(f"{metric.title} of {case}", series, metric, touching(found, [case]))


def _is_worth_a_chart(metric: MetricDefinition, series: Sequence[CaseHistory]) -> bool:
    """On an op's page a cost is drawn only if it has changed, and a gain always. A case's own page has them all."""
    lines = ([value for point in each.points if (value := getattr(point, metric.key)) is not None] for each in series)
    return any(not metric.higher_is_worse or metric.is_worse(max(values), min(values)) for values in lines if values)


def _index(session: Session, project: ProjectRow) -> dict[str, Any]:
    ops: dict[str, Counter[str]] = defaultdict(Counter)
    for each in known_cases(session, project):
        ops[each.op][each.dtype] += 1
    present = {old: new for old, new in automation.present_names(session, project.id).items() if new in ops}
    open_findings, _ = page_in(session, project.id, "open", Window(limit=500))
    return {
        "ops": {op: ops[op] for op in sorted(ops) if present.get(op, op) == op},
        "open": Counter(present.get(each.op, each.op) for each in open_findings),
    }


def _table(plots: Sequence[Plot]) -> dict[str, Any]:
    """The first chart of each metric as rows, newest first, for the keyboard and for exact figures."""
    firsts = [plot for metric in METRICS for plot in [each for each in plots if each.metric is metric][:1]]
    every = [each for plot in firsts for each in plot.series]
    columns: list[tuple[MetricDefinition, str, dict[str, Point]]] = []
    notes = defaultdict(list)
    for _, series, metric, _ in firsts:
        for each in series:
            points = {point.commit: point for point in each.points if figure_text(point, metric)}
            columns += [(metric, each.hardware, points)] if points else []
            for mark in each.marks:
                notes[mark.commit].append(mark.text)
            for shift in each.change_points if metric is TIME else ():
                notes[shift.commit].append(f"Change point {shift_place(shift)}: {times(shift.ratio)} the time before")
    titles = " · ".join(plot.title for plot in firsts)
    return {
        "rows": commits_in_order(every)[::-1],
        "columns": columns,
        "notes": notes,
        "machines": len({each.fingerprint for each in every}),
        "titles": titles,
        "figure_text": figure_text,
        "shows_fault": shows_fault,
    }
