"""Projects: a repository, its suite, and the revisions that may be asked of it."""

import re
from pathlib import PurePosixPath
from typing import Any

import sqlalchemy as sa
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from sqlalchemy.orm import Session

from opgauge import protocol, revision_names
from opgauge_service.refusals import Conflict, Invalid, NotFound
from opgauge_service.store.database import upsert
from opgauge_service.store.models import ProjectRow


def create(session: Session, new: protocol.NewProject) -> ProjectRow:
    revision_names.check_repository(new.repository)
    suite_path, suite_text = _path_or_text(new.suite)
    values = new.model_dump(exclude={"suite", "packages"}) | {
        "suite_path": suite_path,
        "suite_text": suite_text,
        "packages": sorted({canonicalize_name(package) for package in new.packages}),
    }
    if not session.scalar(upsert(session, ProjectRow).values(values).on_conflict_do_nothing().returning(ProjectRow.id)):
        raise Conflict(f"a project named {new.name!r} exists already")
    return named(session, new.name)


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
        created_at=project.created_at,
    )


def check_revision(project: ProjectRow, revision: str) -> None:
    """A submitter chooses among what an administrator registered, never other code."""
    revision_names.check_revision(revision)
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


def _path_or_text(suite: str | dict[str, Any] | None) -> tuple[str | None, str | None]:
    if suite is None:
        return None, None
    if isinstance(suite, dict):
        # Not as JSON text: YAML would read its 1e-05 as a string.
        return None, yaml.safe_dump(suite, sort_keys=False)
    if "\n" in suite or ": " in suite or suite.lstrip().startswith("{"):
        return None, suite
    path = PurePosixPath(suite)
    if path.is_absolute() or ".." in path.parts or not path.parts or suite.startswith("-") or len(suite) > 1000:
        raise Invalid(f"suite: {suite[:100]!r} is not a path inside the repository; give one, or the suite itself")
    return str(path), None
