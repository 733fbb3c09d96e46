"""The `opgauge` command."""

import gc
import os
import sys
import traceback
from importlib.metadata import version
from typing import Annotated

import typer

from opgauge.errors import OpgaugeError
from opgauge_cli import adoption_commands, demo, history_commands, local_commands, matrix_command, service_commands

__all__ = ["main"]

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"opgauge {version('opgauge')}")
        raise typer.Exit


@app.callback()
def _options(
    show_version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Finds accuracy and latency regressions in tensor kernels.

    Exit status: 0 passed, 1 regressed or out of tolerance, 2 could not judge.
    """


for module in (local_commands, matrix_command, history_commands, adoption_commands, demo, service_commands):
    module.register(app)


def main() -> None:
    # References are small, and BLAS threads that spin after one would disturb a timing.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A run holds tens of thousands of small records, which the default would walk again and again.
    gc.set_threshold(50_000)
    try:
        app(prog_name="opgauge")
    except OpgaugeError as error:
        typer.echo(f"opgauge: {error}", err=True)
        sys.exit(2)
    except Exception:
        # Python's own status would be 1, which here means a regression.
        traceback.print_exc()
        sys.exit(2)
