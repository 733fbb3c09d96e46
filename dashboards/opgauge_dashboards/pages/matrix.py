"""Ops by dtype, for each hardware and backend."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from fastapi import Response
from sqlalchemy.orm import Session

from opgauge_dashboards.auth import TheViewer, Viewer
from opgauge_dashboards.rendering import page_router
from opgauge_service.findings.health import health_of
from opgauge_service.store.models import ProjectRow
from opgauge_service.store.views.matrix import grid_of

_KINDS = ("float64", "float32", "float16", "bfloat16", "float", "complex", "int", "uint", "")

router = page_router()


@router.get("/matrix")
def show_all_projects(viewer: TheViewer) -> Response:
    with viewer.database.reading() as session:
        if not (projects := viewer.projects(session)):
            viewer.check(None)
        return _page(viewer, session, projects, project=None)


@router.get("/projects/{name}/matrix")
def show_project(name: str, viewer: TheViewer) -> Response:
    with viewer.database.reading() as session:
        project = viewer.project(session, name)
        return _page(viewer, session, [project], project=project)


def _page(viewer: Viewer, session: Session, projects: Sequence[ProjectRow], *, project: ProjectRow | None) -> Response:
    given = {name: viewer.request.query_params.get(name, "").strip() for name in ("q", "show", "target", "against")}
    targets, cells = grid_of(session, projects, against=given["against"])
    shown = [target for target in targets if given["target"] in ("", target.name)]
    states = {
        place: {by_target[each.name].state for each in shown if each.name in by_target}
        for place, by_target in cells.items()
    }
    wanted = {"failing": {"failed", "fallback"}, "unsupported": {"unsupported", "unjudged"}}.get(given["show"])
    ops = {
        op
        for (op, _), seen in states.items()
        if given["q"].lower() in op.lower() and (seen & wanted if wanted else seen)
    }
    measured: dict[str, set[str]] = defaultdict(set)
    for (op, _), by_target in cells.items():
        measured[op] |= set(by_target)
    return viewer.page(
        "matrix.html",
        project=project,
        given=given,
        targets=targets,
        shown=shown,
        brief=_differences([target.name for target in shown]),
        cells=cells,
        measured=measured,
        failing={op: dtype for (op, dtype), seen in states.items() if "failed" in seen},
        health={each.name: health_of(session, each) for each in projects},
        ops=sorted(ops),
        dtypes=sorted({dtype for (op, dtype), seen in states.items() if op in ops and seen}, key=_dtype_order),
        counts={
            each.name: Counter(row[each.name].state for row in cells.values() if each.name in row) for each in targets
        },
    )


def _differences(names: Sequence[str]) -> dict[str, str]:
    """Each name less the words that all of them have."""
    words = {name: re.split(r"[,:]? ", name) for name in names}
    own = {
        name: [word for word in each if not all(word in other for other in words.values())]
        for name, each in words.items()
    }
    return {name: " ".join(each) or "eager" for name, each in own.items()}


def _dtype_order(dtype: str) -> tuple[int, int, str]:
    return next(place for place, kind in enumerate(_KINDS) if dtype.startswith(kind)), len(dtype), dtype
