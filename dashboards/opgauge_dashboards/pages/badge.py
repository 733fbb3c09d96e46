"""A project's state as an image for its README."""

from fastapi import Response

from opgauge.units import counted
from opgauge_dashboards.auth import TheViewer
from opgauge_dashboards.rendering import HEADERS, page_router
from opgauge_dashboards.templating import templates
from opgauge_service.errors import Unauthenticated
from opgauge_service.findings import health

_COLOURS = {"healthy": "#1a7f37", "regressed": "#c62828", "error": "#8a5a00"}
_GREY = "#646b76"

router = page_router()


@router.get("/projects/{name}/badge.svg")
def show_badge(name: str, viewer: TheViewer) -> Response:
    """A private project and one that does not exist get the same image, which says why it says no more."""
    with viewer.database.reading() as session:
        try:
            found = health.health_of(session, viewer.project(session, name))
            state, text = (
                found.state,
                counted(found.open, "regression") if found.open and found.state == "regressed" else found.state,
            )
        except Unauthenticated:
            state, text = "unknown", "private"
    image = templates.get_template("badge.svg").render(text=text, colour=_COLOURS.get(state, _GREY))
    return Response(image, headers=HEADERS, media_type="image/svg+xml")
