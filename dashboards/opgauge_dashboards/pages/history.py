"""A case's or an op's error and time over commits."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from fastapi import Query, Response
from sqlalchemy.orm import Session

from opgauge.tracking import Finding, Point, Series
from opgauge_dashboards.charts.history import Measure, commits_in_order, hardware_names, history_chart
from opgauge_dashboards.queries.history import findings_of, known_cases, op_errors, touching
from opgauge_dashboards.rendering import page_router
from opgauge_dashboards.visits import TheVisit
from opgauge_service.store.models import ProjectRow
from opgauge_service.store.paging import Window
from opgauge_service.tracking import findings, history

_TIMED_CASES_DRAWN = 5
_CASES_OFFERED = 1000

router = page_router()


class Plot(NamedTuple):
    title: str
    series: list[Series]
    measure: Measure
    findings: list[Finding]


@router.get("/projects/{name}/history")
def show_history(
    name: str,
    visit: TheVisit,
    op: str = "",
    dtype: str = "",
    case: str = "",
    commits: Annotated[int, Query(ge=1, le=3000)] = 100,
) -> Response:
    with visit.database.reading() as session:
        project = visit.project(session, name)
        if not (op or case):
            return visit.page("history_index.html", project=project, **_index(session, project))
        op = case.partition("/")[0] or op
        known, found = known_cases(session, project, op=op), findings_of(session, project, op)
        dtypes = [each for each, _ in Counter(each.dtype for each in known).most_common()]
        if case:
            dtype = next((each.dtype for each in known if each.case == case), "")
        elif dtype not in dtypes:
            dtype = "float32" if "float32" in dtypes else next(iter(dtypes), "")
        known = [each for each in known if each.dtype == dtype]
        found = touching(found, [case] if case else [each.case for each in known])
        if case:
            series = history.series(session, project, case, limit=commits)
            plots = [Plot("Error", series, "max_error", found), Plot("Time", series, "seconds", found)]
        else:
            scored = [each for each in known if not each.timed][:1]
            plots = [
                Plot("Error of the worst case", op_errors(session, project, each, limit=commits), "max_error", found)
                for each in scored
            ]
            # Those with a finding first.
            timed = sorted((each.case for each in known if each.timed), key=lambda each: not touching(found, [each]))
            for each in timed[:_TIMED_CASES_DRAWN]:
                series = history.series(session, project, each, limit=commits)
                plots.append(Plot(f"Time of {each}", series, "seconds", touching(found, [each])))
        drawn = [(plot, chart) for plot in plots if (chart := history_chart(*plot))]
        return visit.page(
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


def _index(session: Session, project: ProjectRow) -> dict[str, Any]:
    ops: dict[str, Counter[str]] = defaultdict(Counter)
    for each in known_cases(session, project):
        ops[each.op][each.dtype] += 1
    open_findings, _ = findings.newest(session, Window(limit=500), project=project.name, state="open")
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
                notes[shift.commit].append(f"change point: {shift.ratio:.2f}×")
    return {"rows": commits_in_order(every)[::-1], "columns": columns, "notes": notes, "machines": len(names)}
