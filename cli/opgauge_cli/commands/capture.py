"""`opgauge capture`."""

from typing import Annotated

import typer

from opgauge_cli.options import Python, Repo, SuiteOption


def capture(
    model: Annotated[
        str, typer.Argument(help="module:function, which returns (model, args, keywords); or a name under 'models'.")
    ],
    repo: Repo = ".",
    suite: SuiteOption = None,
    device: Annotated[str | None, typer.Option(help="Where to run it.", show_default="the suite's, or cpu")] = None,
    dtype: Annotated[str | None, typer.Option(help="Convert it to this dtype.", show_default="its own")] = None,
    python: Python = None,
) -> None:
    """Print a suite file with the ops, shapes, layouts and keywords that a model calls."""
    from opgauge_cli.terminal import progress_bar
    from opgauge_runner.capture.capturing import capture as capture_suite
    from opgauge_runner.job import Job

    with progress_bar() as progress:
        text = capture_suite(Job(".", None, repo, suite), model, device, dtype, progress)
    typer.echo(text, nl=False)
