"""A case's or an op's error and time over commits."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, NamedTuple

from fastapi import Query, Response
from sqlalchemy.orm import Session

from opgauge.api.findings import Point, Series
from opgauge_dashboards.auth import TheViewer
from opgauge_dashboards.charts.history import Measure, commits_in_order, hardware_names, history_chart
from opgauge_dashboards.rendering import page_router
from opgauge_dashboards.wording import times
from opgauge_service.history import series as history
from opgauge_service.store.models import ProjectRow
from opgauge_service.store.paging import Window
from opgauge_service.store.views.findings import ListedFinding, page_in
from opgauge_service.store.views.history import KnownCase, findings_of, known_cases, op_of, touching

_LEADS_DRAWN = 2
_TIMED_CASES_DRAWN = 6
_CASES_OFFERED = 1000

router = page_router()


class Plot(NamedTuple):
    title: str
    series: list[Series]
    measure: Measure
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
            plots = [Plot("Error", series, "max_error", found), Plot("Time", series, "seconds", found)]
        else:
            plots = list(_op_plots(session, project, known, found, commits))
        drawn = [(plot, chart) for plot in plots if (chart := history_chart(*plot, op=op))]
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
            **_table([plot for plot, _ in drawn]),
        )


def _op_plots(
    session: Session, project: ProjectRow, known: Sequence[KnownCase], found: list[ListedFinding], commits: int
) -> Iterator[Plot]:
    """The worst case may have an old fault that hides a new one, so a finding's leading case is drawn too."""
    if sample := next((each for each in known if not each.timed), None):
        yield Plot(
            "Error of the worst case", history.op_errors(session, project, sample, limit=commits), "max_error", found
        )
    leads = dict.fromkeys(case for finding in found if finding.kind == "accuracy" for case in finding.cases[:1])
    timed = sorted((each.case for each in known if each.timed), key=lambda case: not touching(found, [case]))
    drawn: list[tuple[str, Measure, list[str]]] = [
        ("Error", "max_error", list(leads)[:_LEADS_DRAWN]),
        ("Time", "seconds", timed[:_TIMED_CASES_DRAWN]),
    ]
    for title, measure, cases in drawn:
        for case in cases:
            series = history.series(session, project, case, limit=commits)
            yield Plot(f"{title} of {case}", series, measure, touching(found, [case]))


def _index(session: Session, project: ProjectRow) -> dict[str, Any]:
    ops: dict[str, Counter[str]] = defaultdict(Counter)
    for each in known_cases(session, project):
        ops[each.op][each.dtype] += 1
    open_findings, _ = page_in(session, project.id, "open", Window(limit=500))
    return {"ops": dict(sorted(ops.items())), "open": Counter(each.op for each in open_findings)}


def _table(plots: Sequence[Plot]) -> dict[str, Any]:
    """The first chart of each measure as rows, newest first, for the keyboard and for exact figures."""
    firsts = {plot.measure: plot for plot in reversed(plots)}
    every = [each for plot in firsts.values() for each in plot.series]
    names = hardware_names(every)
    columns: list[tuple[Measure, str, dict[str, Point]]] = []
    notes = defaultdict(list)
    for measure, plot in sorted(firsts.items()):
        for each in plot.series:
            points = {point.commit: point for point in each.points if getattr(point, measure) is not None}
            columns += [(measure, names[each.fingerprint], points)] if points else []
            for mark in each.marks:
                notes[mark.commit].append(mark.text)
            for shift in each.change_points if measure == "seconds" else ():
                notes[shift.commit].append(f"Change point: {times(shift.ratio)} the time before")
    titles = " · ".join(plot.title for _, plot in sorted(firsts.items()))
    return {
        "rows": commits_in_order(every)[::-1],
        "columns": columns,
        "notes": notes,
        "machines": len(names),
        "titles": titles,
    }
