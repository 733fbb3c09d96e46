"""`opgauge import`: sends result files to a service, which reads them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import quote

import typer

from opgauge.api.connection import Connection, Refused, given
from opgauge.api.imports import MAX_FILE_BYTES, Imported
from opgauge.errors import OpgaugeError
from opgauge.reporting.text import Line
from opgauge.units import counted
from opgauge_cli.remote import service_token
from opgauge_cli.terminal import print_lines
from opgauge_runner.revisions import graph
from opgauge_runner.revisions.sources import git

_ASV_INDEXES = ("benchmarks.json", "machine.json")
_SKIPPED_NAMED = 5


class _Importer(Connection):
    def send(self, file: Path, project: str, **facts: str | None) -> Imported:
        try:
            with file.open("rb") as opened:
                content = opened.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise _BadFile(f"cannot be read: {error.strerror}") from None
        if len(content) > MAX_FILE_BYTES:
            raise _BadFile(f"a result file may be at most {MAX_FILE_BYTES >> 20} MiB")
        path, headers = f"/projects/{quote(project, safe='')}/imports", {"Content-Type": "application/json"}
        try:
            return self._ask(Imported, "POST", path, content=content, params=given(facts), headers=headers)
        except Refused as refusal:
            raise _BadFile(refusal) if refusal.status == 422 else refusal from None


class _BadFile(OpgaugeError):
    """It does not keep the other files from being stored."""


def import_files(
    paths: Sequence[Path], url: str, project: str, commit: str | None, machine: str | None, *, as_json: bool
) -> None:
    files = [file for path in paths for file in _files_in(path)]
    token = service_token()
    facts = _facts_of(commit) if commit else {}
    refused = 0
    with _Importer(url, token) as importer:
        for file in files:
            try:
                imported = importer.send(file, project, machine=machine, **facts)
                # Only the service reads the file, so where its commit lies can be told only now.
                if not commit and len(found := _facts_of(imported.commit)) > 1:
                    placed = importer.send(file, project, machine=machine, **found)
                    imported = placed.model_copy(update={"created": imported.created})
            except _BadFile as error:
                typer.echo(f"opgauge: {file}: {error}", err=True)
                refused += 1
                continue
            if as_json:
                typer.echo(imported.model_dump_json())
            else:
                print_lines(_lines(file, imported))
    if refused:
        raise typer.Exit(2)


def _files_in(path: Path) -> list[Path]:
    files = sorted(file for file in path.rglob("*.json") if file.name not in _ASV_INDEXES) if path.is_dir() else [path]
    if not files:
        raise OpgaugeError(f"there is no result file below {path}")
    return files


def _facts_of(name: str) -> dict[str, str | None]:
    """Its full hash and what orders it, if the repository here has it. Rebased commits share one date."""
    here = Path()
    if (sha := graph.resolve(here, name.strip())) is None:
        return {"commit": name}
    (commit,) = graph.read_commits(here, "--max-count=1", sha)
    facts: dict[str, str | None] = {"commit": sha, "date": commit.committed_at.isoformat(), "subject": commit.subject}
    if graph.is_shallow(here):
        return facts
    line = _default_line(here.resolve())
    return facts | ({"position": str(line[sha])} if sha in line else {"side_branch": "true"})


@cache
def _default_line(repository: Path) -> dict[str, int]:
    """The places of the default branch's commits. Its local and its remote copy may each be ahead."""
    named = ""
    with suppress(OpgaugeError):
        named = git(repository, "symbolic-ref", "--quiet", "refs/remotes/origin/HEAD").removeprefix(
            "refs/remotes/origin/"
        )
    for branch in filter(None, (named, "main", "master")):
        refs = (f"refs/heads/{branch}", f"refs/remotes/origin/{branch}")
        if tips := [tip for ref in refs if (tip := graph.resolve(repository, ref))]:
            break
    else:
        tips = ["HEAD"]
    lines = (git(repository, "rev-list", "--first-parent", "--reverse", tip, "--").split() for tip in tips)
    return {sha: place for line in lines for place, sha in enumerate(line, start=1)}


def _lines(file: Path, imported: Imported) -> Iterator[Line]:
    what = f"{counted(len(imported.seconds), 'timing')} of {imported.commit[:8]} on {imported.machine}"
    yield Line(f"{file}: {'stored' if imported.created else 'already stored:'} {what}: {imported.run.url}")
    yield from (Line(f"  {remark}") for remark in imported.remarks)
    for name, reason in list(imported.skipped.items())[:_SKIPPED_NAMED]:
        yield Line(f"  left out {name}: {reason}", "dim")
    if len(imported.skipped) > _SKIPPED_NAMED:
        yield Line(f"  and {len(imported.skipped) - _SKIPPED_NAMED:,} more; --json has them all", "dim")
