"""`opgauge matrix`."""

from typing import Annotated

import typer

from opgauge_cli.options import Budget, Json, OnlyOption, Pattern, Python, Repo, SuiteOption

_SEVERAL = "Repeat it, or separate names by commas."


def matrix(
    revision: Annotated[str, typer.Argument(help="A git ref, '.' for the working tree, or pip:REQUIREMENT.")] = ".",
    framework: Annotated[list[str] | None, typer.Option(help=_SEVERAL, show_default="the suite's")] = None,
    device: Annotated[list[str] | None, typer.Option(help=_SEVERAL, show_default="the suite's")] = None,
    mode: Annotated[list[str] | None, typer.Option(help=_SEVERAL, show_default="the suite's")] = None,
    repo: Repo = ".",
    suite: SuiteOption = None,
    only: OnlyOption = None,
    pattern: Pattern = None,
    as_json: Json = False,
    budget: Budget = None,
    python: Python = None,
) -> None:
    """Tabulate support, error and speed on several frameworks, devices or modes.

    With none named: the suite's device against the CPU, and compiled against eager.
    """
    from opgauge.reporting.matrix import matrix_lines
    from opgauge_cli.terminal import print_lines, progress_bar
    from opgauge_runner.job import Job
    from opgauge_runner.targets import measure_matrix

    job = Job(revision, None, repo, suite, checks=(only.value,) if only else None, pattern=pattern, budget=budget)
    with progress_bar() as progress:
        result = measure_matrix(job, _names(framework), _names(device), _names(mode), progress)
    if as_json:
        typer.echo(result.model_dump_json())
    else:
        print_lines(matrix_lines(result))
    raise typer.Exit({"passed": 0, "failed": 1, "error": 2}[result.verdict])


def _names(given: list[str] | None) -> list[str]:
    return ",".join(given or ()).lower().replace(",", " ").split()
