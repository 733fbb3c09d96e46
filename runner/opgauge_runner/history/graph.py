"""Facts about commits, read with git."""

import os
from datetime import UTC, datetime
from pathlib import Path

from opgauge.errands import Commit
from opgauge.errors import OpgaugeError
from opgauge.revision_names import check_revision
from opgauge_runner.revisions.sources import git


def resolve(repository: Path, name: str) -> str | None:
    """The commit that a ref names, if the repository has it."""
    check_revision(name)
    try:
        target = git(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", name)
        return git(repository, "rev-parse", "--verify", "--quiet", f"{target}^{{commit}}")
    except OpgaugeError:
        return None


def merge_base(repository: Path, one: str, other: str) -> str | None:
    try:
        return git(repository, "merge-base", one, other)
    except OpgaugeError:
        return None


def is_shallow(repository: Path) -> bool:
    return git(repository, "rev-parse", "--is-shallow-repository") == "true"


def positions(repository: Path, tip: str) -> dict[str, int]:
    """The tip's first-parent line, numbered from its root."""
    line = git(repository, "rev-list", "--first-parent", "--reverse", tip, "--").split()
    return {sha: number for number, sha in enumerate(line, start=1)}


def read_commits(repository: Path, *selection: str, placed: dict[str, int] | None = None) -> list[Commit]:
    """What `git rev-list` selects, children before their parents."""
    fields = "--format=%H%x00%P%x00%ct%x00%an%x00%s"
    listed = git(repository, "rev-list", "--topo-order", "--encoding=UTF-8", fields, *selection, "--")
    rows = (line.split("\0") for line in os.fsencode(listed).decode(errors="replace").split("\n") if "\0" in line)
    return [
        Commit(
            sha=sha,
            parents=parents.split(),
            subject=subject[:300],
            author=author[:300],
            committed_at=datetime.fromtimestamp(min(int(seconds or 0), 2**35), UTC),
            position=(placed or {}).get(sha),
        )
        for sha, parents, seconds, author, subject in rows
    ]
