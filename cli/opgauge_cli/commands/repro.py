"""`opgauge repro`."""

from pathlib import Path
from typing import Annotated

import typer

from opgauge.errors import OpgaugeError
from opgauge_cli.options import Python


def repro(
    report: Annotated[Path, typer.Argument(help="A report, as --json prints it.")],
    case: Annotated[str, typer.Argument(help="A case's id, or an op's name for the first case of its finding.")],
    repo: Annotated[
        str | None, typer.Option(metavar="DIR", help="The repository.", show_default="the report's")
    ] = None,
    python: Python = None,
) -> None:
    """Print a stand-alone script with the smallest input that shows a fault, or one that times a slowdown."""
    from pydantic import ValidationError

    from opgauge.records import Report
    from opgauge_cli.terminal import progress_bar
    from opgauge_runner.repro.reproduce import reproduce

    try:
        loaded = Report.model_validate_json(report.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise OpgaugeError(f"cannot read the report {report}: {error.strerror}") from None
    except (ValidationError, UnicodeDecodeError):
        raise OpgaugeError(
            f"{report} is not a report; save one with 'opgauge compare --json BASE HEAD > FILE'"
        ) from None
    with progress_bar() as progress:
        script = reproduce(loaded, case, repo, progress)
    typer.echo(script, nl=False)
