"""`opgauge init` and `schema`."""

from pathlib import Path
from typing import Annotated

import typer

from opgauge.errors import OpgaugeError


def init(
    repo: Annotated[Path, typer.Option(metavar="DIR", help="The repository to look at.")] = Path(),
    framework: Annotated[
        str | None, typer.Option(help="The kind of array that its kernels take.", show_default="what they import")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a suite file that is there.")] = False,
) -> None:
    """Write a first suite file, from the functions and tests in a repository."""
    from opgauge.reporting.text import Line
    from opgauge.suite.reading import SUITE_NAME, parse_suite
    from opgauge_cli.terminal import print_lines
    from opgauge_runner.init.proposal import propose
    from opgauge_runner.revisions.sources import locate

    if not repo.is_dir():
        raise OpgaugeError(f"{repo} is not a folder")
    root = locate(str(repo))
    path = root / SUITE_NAME
    if path.exists() and not force:
        raise OpgaugeError(f"{path} is there already; --force replaces it")
    proposal = propose(root, framework and parse_suite(f"framework: {framework!r}", "--framework").suite.framework)
    try:
        path.write_text(proposal.text, encoding="utf-8")
    except OSError as error:
        raise OpgaugeError(f"cannot write {path}: {error.strerror}") from None
    lines = [Line(f"Wrote {path}, for {proposal.framework}", "bold")]
    for match in proposal.matches:
        text = f"  {match.op:<14} {match.function.module}:{match.function.name}"
        lines.append(Line(f"{text}  (left out: {match.obstacle})", "dim") if match.obstacle else Line(text))
    if not proposal.matches:
        lines.append(Line("  No function has the name of a catalogue op; the file shows how to add your own."))
    if proposal.tests:
        lines.append(Line(f"  {'pytest':<14} {', '.join(proposal.tests)}"))
    print_lines([*lines, Line("Next: opgauge run")])


def schema() -> None:
    """Print the suite file's JSON Schema, for editors."""
    from opgauge.suite.schema import suite_schema

    typer.echo(suite_schema(), nl=False)
