"""Facts about commits, read with git."""

import os
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from opgauge.api.jobs import Commit
from opgauge.errors import OpgaugeError
from opgauge.revision_names import check_revision
from opgauge_runner.revisions.sources import git

CLONE_WHOLE = "or clone it whole (fetch-depth: 0 in GitHub Actions, GIT_DEPTH: 0 in GitLab CI)"


def resolve(repository: Path, name: str) -> str | None:
    """The commit that a ref names, if the repository has it."""
    check_revision(name)
    try:
        target = git(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", name)
        return git(repository, "rev-parse", "--verify", "--quiet", f"{target}^{{commit}}")
    except OpgaugeError:
        return None


def require(repository: Path, name: str) -> str:
    if commit := resolve(repository, name):
        return commit
    git(repository, "rev-parse", "--git-dir")  # says so if it is no repository
    raise OpgaugeError(f"{name!r} is not a commit of {repository}{fetch_hint(repository, name)}")


def fetch_hint(repository: Path, name: str) -> str:
    """What would bring a missing commit into a shallow clone, as CI systems make them."""
    if not is_shallow(repository):
        return ""
    branch = name.removeprefix("refs/remotes/").removeprefix("origin/")
    if re.fullmatch(r"[0-9a-f]{40,64}", name):
        fetch = f"--depth=1 origin {name}"
    elif re.fullmatch(r"[0-9a-f]{4,}", name) or not re.fullmatch(r"[\w./+-]+", name):
        fetch = "--unshallow origin"
    elif branch != name:
        fetch = f"--depth=1 origin +refs/heads/{branch}:refs/remotes/origin/{branch}"
    elif re.match(r"v?\d+\.", name):
        fetch = f"--depth=1 origin tag {name}"
    else:
        fetch = f"--depth=1 origin {name}:{name}"
    return f". The clone is shallow: run 'git fetch {fetch}', {CLONE_WHOLE}"


def merge_base(repository: Path, one: str, other: str) -> str | None:
    try:
        return git(repository, "merge-base", one, other)
    except OpgaugeError:
        return None


def require_merge_base(repository: Path, one: str, other: str) -> str:
    if fork_point := merge_base(repository, require(repository, one), require(repository, other)):
        return fork_point
    hint = (
        f". The clone is shallow: run 'git fetch --unshallow origin', {CLONE_WHOLE}" if is_shallow(repository) else ""
    )
    raise OpgaugeError(f"{one!r} and {other!r} have no common ancestor in {repository}{hint}")


def is_shallow(repository: Path) -> bool:
    try:
        return git(repository, "rev-parse", "--is-shallow-repository") == "true"
    except OpgaugeError:
        return False


def default_tip(repository: Path, branch: str | None = None) -> str | None:
    """Where no branch is named: HEAD, but in a checkout, whose HEAD moves about, main or master."""
    usual = ["refs/heads/main", "refs/heads/master"]
    guesses = [*usual, "HEAD"] if (repository / ".git").exists() else ["HEAD", *usual]
    names = [f"refs/heads/{branch}", *guesses] if branch else guesses
    return next(filter(None, (resolve(repository, name) for name in names)), None)


def positions(repository: Path, branch: str | None = None) -> dict[str, int]:
    """The default branch's first-parent line, numbered from its root. A shallow clone has no root."""
    if is_shallow(repository) or not (tip := default_tip(repository, branch)):
        return {}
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


def has_uncommitted_changes(repository: Path) -> bool:
    with suppress(OpgaugeError):  # it has no working tree
        return bool(git(repository, "status", "--porcelain", "--untracked-files=no"))
    return False
