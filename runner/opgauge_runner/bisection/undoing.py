"""The commits that take back some of an earlier one's changes, where a fault is likeliest to have been mended."""

from collections.abc import Iterator
from pathlib import Path

from opgauge_runner.revisions.sources import git

_MOST = 6
_MOST_FILES = 200
_PATCH = ("--literal-pathspecs", "log", "--format=%x00%H", "--patch", "--unified=0", "--no-color", "--no-ext-diff",
          "--no-textconv", "--no-renames", "--first-parent", "-m")  # fmt: skip


def undoing(repository: Path, commit: str, end: str) -> list[str]:
    """Up to `end`, those that take back most."""
    names = git(
        repository, "log", "-1", "--format=", "--name-only", "--no-renames", "-z", "--first-parent", "-m", commit
    )
    files = [name for name in names.split("\0") if name][:_MOST_FILES]
    own = {line for _, lines in _changes(repository, ["-1", commit], files) for line in lines}
    opposite = {("-" if sign == "+" else "+", text) for sign, text in own}
    shared = {sha: len(lines & opposite) for sha, lines in _changes(repository, [f"{commit}..{end}"], files)}
    return sorted(filter(shared.get, shared), key=lambda sha: -shared[sha])[:_MOST]


def _changes(repository: Path, selection: list[str], files: list[str]) -> Iterator[tuple[str, set[tuple[str, str]]]]:
    """Each commit with the lines that it adds and removes. Those with no word in them are everywhere, and left out."""
    for entry in git(repository, *_PATCH, *selection, "--", *files).split("\0")[1:] if files else ():
        sha, *lines = entry.split("\n")
        changed = (line for line in lines if line.startswith(("+", "-")) and not line.startswith(("+++ ", "--- ")))
        yield sha, {(line[0], line[1:].strip()) for line in changed if any(map(str.isalnum, line))}
