"""`opgauge init` and `schema`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opgauge.errors import OpgaugeError
from opgauge_cli.options import Budget, Python

if TYPE_CHECKING:
    from opgauge.reporting.text import Line
    from opgauge_runner.init.proposal import Proposal

_LONGEST_REASON = 110


def init(
    repo: Annotated[Path, typer.Option(metavar="DIR", help="The repository to look at.")] = Path(),
    framework: Annotated[
        str | None, typer.Option(help="The kind of array that its kernels take.", show_default="what they import")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a suite file that is there.")] = False,
    device: Annotated[
        str | None, typer.Option(help="Where the kernels run, such as cuda.", show_default="what this machine has")
    ] = None,
    no_run: Annotated[bool, typer.Option("--no-run", help="Only read: install, build and call nothing.")] = False,
    budget: Budget = None,
    python: Python = None,
) -> None:
    """Write a first suite file from a repository's functions and tests, and try it."""
    from opgauge.reporting.text import Line
    from opgauge.suite.reading import SUITE_NAME, parse_suite
    from opgauge_cli.terminal import print_lines, progress_bar
    from opgauge_runner.init.proposal import propose
    from opgauge_runner.init.suite_text import inline, suite_text
    from opgauge_runner.init.trial import try_out
    from opgauge_runner.revisions.sources import locate

    if not repo.is_dir():
        raise OpgaugeError(f"{repo} is not a folder")
    root = locate(str(repo))
    path = root / SUITE_NAME
    if path.exists() and not force:
        raise OpgaugeError(f"{path} is there already; --force replaces it")
    given = parse_suite(inline({"framework": framework or "numpy", "device": device}), "the options").suite
    failure = None
    with progress_bar() as progress:
        progress("Reading the repository", 0, 0)
        proposal = propose(root, framework and given.framework, device and given.device)
        try:
            if not no_run:
                try_out(proposal, progress, budget)
        except OpgaugeError as error:
            failure = error
    try:
        path.write_text(suite_text(proposal), encoding="utf-8")
    except OSError as error:
        raise OpgaugeError(f"cannot write {path}: {error.strerror}") from None
    print_lines([Line(f"Wrote {path}, for {proposal.framework} on {proposal.device}", "bold"), *_lines(proposal)])
    if failure:
        raise OpgaugeError(f"the suite does not run yet. {failure}")
    print_lines([Line("Nothing was run. " * no_run + _next_step(proposal))])


def _lines(proposal: "Proposal") -> "Iterator[Line]":
    from opgauge.reporting.text import Line
    from opgauge.units import counted

    width = max([len("pytest"), *(len(each.name) for each in proposal.kernels if len(each.name) < 20)])
    for kernel in proposal.kept:
        twin = "itself in float64" if kernel.is_own_baseline else kernel.baseline
        remark = f": {kernel.remark}" if kernel.remark else ""
        against = twin or f"the catalogue's {kernel.op}"
        yield Line(f"  {kernel.name:<{width}}  {kernel.function.path} against {against}{remark}")
    if proposal.tests and not proposal.tests_obstacle:
        yield Line(f"  {'pytest':<{width}}  {counted(len(proposal.tests), 'file')} of tests")
    left_out = [(each.name, each.function.path, each.obstacle) for each in proposal.kernels if each.obstacle]
    left_out += [("pytest", "the tests", proposal.tests_obstacle)] if proposal.tests_obstacle else []
    left_out += [("pytest", name, why) for name, why in proposal.tests_left_out.items()]
    yield from [Line("Left out, and written as comments:")] * bool(left_out)
    for name, what, why in left_out:
        yield Line(f"  {name:<{width}}  {what}: {' '.join(why.split())[:_LONGEST_REASON]}", "dim")
    if alone := set().union(*proposal.launched.values()) - {each.function.path for each in proposal.kept}:
        yield Line(f"No baseline takes the arguments of {counted(len(alone), 'kernel')}; their tests check them.")
    if proposal.unwatched:
        yield Line(f"The time was up with {counted(proposal.unwatched, 'test')} still to watch; see --budget.")
    if proposal.other_devices:
        yield Line(f"Left out {counted(proposal.other_devices, 'kernel')} for other devices; see --device.", "dim")
    if proposal.interprets:
        yield Line("There is no GPU here, so Triton's interpreter runs the kernels, and nothing is timed.")


def _next_step(proposal: "Proposal") -> str:
    if proposal.kept and all(each.is_own_baseline for each in proposal.kept):
        return "Next: change a kernel, and run 'opgauge compare HEAD .'"
    if proposal.kept or (proposal.tests and not proposal.tests_obstacle):
        return "Next: opgauge run"
    return "It checks none of this repository's code yet. Next: add a kernel, as the file shows."


def schema() -> None:
    """Print the suite file's JSON Schema, for editors."""
    from opgauge.suite.schema import suite_schema

    typer.echo(suite_schema(), nl=False)
