"""A project's settings for what happens by itself."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import httpx
import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api.findings import Automation
from opgauge_service.errors import Invalid
from opgauge_service.store import projects, tasks
from opgauge_service.store.database import upsert
from opgauge_service.store.models import AutomationRow, FindingRow, ProjectRow, now

_HIDDEN = "/***"


def settings_of(session: Session, project_id: int) -> Automation:
    row = session.get(AutomationRow, project_id)
    return Automation.model_validate(row.settings) if row else Automation()


def locked(session: Session, project_id: int) -> AutomationRow:
    """The project's row. Whoever holds it is alone in changing the project's changes and findings."""
    session.execute(upsert(session, AutomationRow).values(project_id=project_id, settings={}).on_conflict_do_nothing())
    return session.get_one(AutomationRow, project_id, with_for_update=True, populate_existing=True)


def update(session: Session, project: ProjectRow, changes: Automation, *, service_url: str) -> Automation:
    given = changes.model_dump(mode="json", include=changes.model_fields_set)
    if changes.notify_url and changes.notify_url.endswith(_HIDDEN):
        del given["notify_url"]  # as it was read
    elif changes.notify_url:
        _origin(changes.notify_url)
    if schedule := changes.schedule:
        for revision in filter(None, (schedule.anchor, schedule.branch)):
            projects.check_revision(project, revision)
    row = locked(session, project.id)
    if given.get("notify_url") and not row.settings.get("notify_url"):
        # What was found before there was anyone to tell is no news.
        earlier = sa.update(FindingRow).filter_by(project_id=project.id, announced_at=None, muted_until=None)
        session.execute(earlier.values(announced_at=now()))
    if "notify_url" in given:
        tasks.release(session, project.id, "announce")
    if "schedule" in given and given["schedule"] != row.settings.get("schedule"):
        row.scheduled_at = None
        tasks.request(session, project.id, "schedule")
    row.settings, row.service_url = row.settings | given, service_url
    return Automation.model_validate(row.settings)


def shown(settings: Automation) -> Automation:
    """A chat's address is its secret."""
    return settings.model_copy(update={"notify_url": settings.notify_url and _origin(settings.notify_url) + _HIDDEN})


def allows(patterns: Sequence[str], name: str) -> bool:
    matching = [pattern for pattern in patterns if fnmatchcase(name, pattern.removeprefix("!"))]
    if not matching:
        return bool(patterns) and all(pattern.startswith("!") for pattern in patterns)
    return not matching[-1].startswith("!")


def _origin(address: str) -> str:
    try:
        url = httpx.URL(address)
        if url.host:
            return f"{url.scheme}://{url.netloc.decode()}"
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise Invalid("notify_url: give an address such as https://hooks.slack.com/services/…")


def names_of(session: Session, project_id: int, op: str) -> set[str]:
    """All that the op has been called."""
    renames = settings_of(session, project_id).renames
    names = {op}
    while more := {name for pair in renames.items() if names.intersection(pair) for name in pair} - names:
        names |= more
    return names


def present_names(session: Session, project_id: int) -> dict[str, str]:
    """What each op that was renamed is called now."""
    renames = settings_of(session, project_id).renames
    names = {old: names_of(session, project_id, old) for old in renames}
    return {old: min(each - renames.keys() or each) for old, each in names.items()}
