"""Projects: a repository, its suite, and the revisions that may be asked of it."""

import re
from pathlib import PurePosixPath
from typing import Any

import sqlalchemy as sa
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from sqlalchemy.orm import Session

from opgauge import revision_names
from opgauge.api import protocol
from opgauge.errors import OpgaugeError
from opgauge_service.errors import Conflict, Invalid, NotFound
from opgauge_service.store import tasks
from opgauge_service.store.database import upsert
from opgauge_service.store.models import ChangeRow, ProjectRow, now


def create(session: Session, new: protocol.NewProject) -> ProjectRow:
    _checked_repository(new.repository)
    suite_path, suite_text = _checked_suite(new.suite)
    values = new.model_dump(exclude={"suite", "packages"}) | {
        "suite_path": suite_path,
        "suite_text": suite_text,
        "packages": _canonical(new.packages),
    }
    if not session.scalar(upsert(session, ProjectRow).values(values).on_conflict_do_nothing().returning(ProjectRow.id)):
        raise Conflict(f"a project named {new.name!r} exists already")
    return named(session, new.name)


def change(session: Session, name: str, changes: protocol.ProjectChange) -> ProjectRow:
    project, given = named(session, name), changes.model_fields_set
    if changes.repository is not None:
        repository = _checked_repository(changes.repository, stored=project.repository)
        if _identity(repository) != _identity(project.repository):
            project.repository_changed_at = now()
        project.repository = repository
    if changes.packages is not None:
        project.packages = _canonical(changes.packages)
    if changes.public is not None:
        project.public = changes.public
    if "suite" in given:
        project.suite_path, project.suite_text = _checked_suite(changes.suite)
    if "webhook_secret" in given:
        project.webhook_secret = changes.webhook_secret
    if "forge" in given:
        project.forge = changes.forge.model_dump() if changes.forge else None
        tasks.request_statuses(session, project.id, ChangeRow.unanswered > 0)
        tasks.release(session, project.id, "answer")
    if changes.name not in (None, name):
        _rename(session, project, changes.name or name)
    return project


def _rename(session: Session, project: ProjectRow, name: str) -> None:
    if session.scalar(sa.select(ProjectRow.id).filter_by(name=name)):
        raise Conflict(f"a project named {name!r} exists already")
    project.name, project.former_names = name, [*(project.former_names or ()), project.name]


def _identity(repository: str) -> str:
    """The same for all the ways to write one repository's address: by any protocol, with or without a login or .git."""
    if remote := re.fullmatch(r"(?:[\w+]+://(?:[^/]*@)?([^/]+)/|(?:[^/]*@)?([^/:]+):/*)(.*?)(?:\.git)?/*", repository):
        return f"{(remote[1] or remote[2]).lower()}:{remote[3]}"
    return repository.rstrip("/").removesuffix("/.git")


def hooked_as(session: Session, name: str) -> ProjectRow:
    """A forge that still has a renamed project's old address must not go unheard."""
    try:
        return named(session, name)
    except NotFound:
        renamed = sa.select(ProjectRow).where(ProjectRow.former_names.is_not(None)).order_by(ProjectRow.id.desc())
        if project := next(
            (each for each in session.scalars(renamed).all() if name in (each.former_names or ())), None
        ):
            return project
        raise


def any_public(session: Session) -> bool:
    return session.scalar(sa.select(ProjectRow.id).where(ProjectRow.public).limit(1)) is not None


def named(session: Session, name: str) -> ProjectRow:
    project = session.scalar(sa.select(ProjectRow).where(ProjectRow.name == name)) if name.isprintable() else None
    if project is None:
        raise NotFound(f"there is no project named {name[:100]!r}")
    return project


def describe(project: ProjectRow) -> protocol.Project:
    return protocol.Project(
        name=project.name,
        repository=protocol.without_credentials(project.repository),
        suite=project.suite_text or project.suite_path,
        packages=project.packages,
        has_webhook_secret=project.webhook_secret is not None,
        forge=protocol.Forge.model_validate(project.forge) if project.forge else None,
        public=project.public,
        created_at=project.created_at,
    )


def check_revision(project: ProjectRow, revision: str) -> None:
    """A submitter chooses among what an administrator registered, never other code."""
    try:
        revision_names.check_revision(revision)
    except OpgaugeError:
        if revision.startswith(revision_names.PIP_PREFIX):
            raise
        # Its own message offers '.', which is refused below.
        raise Invalid(f"{revision[:100]!r} is not a revision: give a commit, a branch or a tag") from None
    if revision == revision_names.WORKING_TREE:
        raise Invalid("'.' is a working tree, which a worker cannot see; commit it and give the commit")
    for requirement in revision_names.pip_requirements(revision) or ():
        if revision_names.is_wheel_path(requirement) or re.search(r"[/\\]", requirement):
            raise Invalid(f"{requirement!r} is a path; over HTTP a pip: revision names packages only")
        if canonicalize_name(package := Requirement(requirement).name) not in project.packages:
            listed = ", ".join(project.packages) or "none"
            raise Invalid(
                f"{package!r} is not among the `packages` of the project {project.name!r} (it lists {listed})"
            )


def _checked_repository(address: str, *, stored: str = "") -> str:
    """An address is shown with `***@` for its credentials. Sent back so, it keeps them, but only for the same host."""
    if masked := re.match(r"([\w+]+://)\*\*\*@([^/\s]*)", address):
        kept = re.match(r"([\w+]+://)[^/\s]+@([^/\s]*)", stored)
        if not (kept and kept.groups() == masked.groups()):
            raise Invalid("repository: *** stands for the credentials of another host; write them out, or drop `***@`")
        address = kept[0] + address[masked.end() :]
    revision_names.check_repository(address)
    return address


def _canonical(packages: list[str]) -> list[str]:
    return sorted({canonicalize_name(package) for package in packages})


def _checked_suite(suite: str | dict[str, Any] | None) -> tuple[str | None, str | None]:
    path, text = _path_or_text(suite)
    if text is not None:
        from opgauge.suite.reading import parse_suite  # it brings NumPy and SciPy, which few services need

        try:
            parse_suite(text, "suite")
        except OpgaugeError as error:
            # A vendor's framework is installed on its workers alone.
            if mistakes := [line for line in str(error).splitlines() if ": unknown framework " not in line]:
                raise Invalid("; ".join(mistakes)) from None
    return path, text


def _path_or_text(suite: str | dict[str, Any] | None) -> tuple[str | None, str | None]:
    if suite is None:
        return None, None
    if isinstance(suite, dict):
        try:
            return None, yaml.safe_dump(suite, sort_keys=False)
        except RecursionError:
            raise Invalid("suite: it nests too deep") from None
    if "\n" in suite or ": " in suite or suite.lstrip().startswith("{"):
        return None, suite
    path = PurePosixPath(suite)
    if path.is_absolute() or ".." in path.parts or not path.parts or suite.startswith("-") or len(suite) > 1000:
        raise Invalid(f"suite: {suite[:100]!r} is not a path inside the repository; give one, or the suite itself")
    return str(path), None
