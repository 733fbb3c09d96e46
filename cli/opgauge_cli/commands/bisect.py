"""`opgauge bisect`."""

from typing import Annotated

import typer

from opgauge.errors import OpgaugeError
from opgauge_cli.options import Budget, Json, OnlyOption, Pattern, Python, Repo, Seed, SuiteOption


def bisect(
    good: Annotated[str, typer.Argument(help="A commit from before the regressions.")],
    bad: Annotated[str, typer.Argument(help="A later commit that has them.")],
    repo: Repo = ".",
    suite: SuiteOption = None,
    only: OnlyOption = None,
    pattern: Pattern = None,
    as_json: Json = False,
    seed: Seed = 0,
    budget: Budget = None,
    max_builds: Annotated[
        int | None,
        typer.Option(min=2, help="Build no more commits than this, both ends among them.", show_default="30"),
    ] = None,
    python: Python = None,
) -> None:
    """Name the first bad commit of each regression."""
    from opgauge.api.jobs import DEFAULT_BUILDS
    from opgauge_cli.terminal import print_lines, progress_bar
    from opgauge_runner.bisection import bisect as searching
    from opgauge_runner.job import Job

    job = Job(bad, good, repo, suite, checks=(only.value,) if only else None, pattern=pattern, seed=seed, budget=budget)
    try:
        with progress_bar() as progress:
            result = searching.bisect(job, max_builds or DEFAULT_BUILDS, progress)
    except OpgaugeError as error:
        if as_json:  # a script that reads the result gets one whatever happened
            reason = str(error).encode(errors="replace").decode()
            typer.echo(searching.Bisection(verdict="error", reason=reason).model_dump_json())
        raise
    if as_json:
        typer.echo(result.model_dump_json())
    else:
        print_lines(searching.bisection_lines(result))
    raise typer.Exit(1 if result.verdict == "regressed" else 0)
