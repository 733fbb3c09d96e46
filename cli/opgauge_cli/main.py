"""The `opgauge` command."""

import gc
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Annotated

import typer

from opgauge.errors import OpgaugeError
from opgauge.names import harmless
from opgauge_cli.commands import (
    audit,
    backups,
    bisect,
    capture,
    check,
    demo,
    doctor,
    findings,
    forges,
    hardware,
    matrix,
    ops,
    projects,
    repro,
    results,
    run,
    runs,
    serve,
    suite,
    tokens,
    worker,
)

__all__ = ["main"]

# In the order of the help: what needs no service comes first.
COMMANDS: dict[str, Callable[..., None]] = {
    "check": check.check,
    "init": suite.init,
    "run": run.run,
    "compare": run.compare,
    "repro": repro.repro,
    "bisect": bisect.bisect,
    "capture": capture.capture,
    "audit": audit.audit,
    "matrix": matrix.matrix,
    "doctor": doctor.doctor,
    "ops": ops.ops,
    "schema": suite.schema,
    "demo": demo.demo,
    "serve": serve.serve,
    "worker": worker.worker,
    "submit": runs.submit,
    "backfill": runs.backfill,
    "connect": forges.connect_forge,
    "automate": projects.automate,
    "approve": forges.approve,
    "import": results.import_results,
    "export": results.export,
    "backup": backups.backup,
    "restore": backups.restore,
}
GROUPS = (projects.group, runs.group, findings.group, hardware.group, tokens.group)

# Plain help, since Rich's gives every flag a type, as if it took a value.
app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 120},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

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


for name, command in COMMANDS.items():
    app.command(name, short_help=(command.__doc__ or "").partition("\n")[0])(command)
for group in GROUPS:
    app.add_typer(group, short_help=group.info.help)


def _head_start() -> AbstractContextManager[None]:
    """A comparison's framework is imported while opgauge imports the rest of itself."""
    if sys.argv[1:2] not in (["compare"], ["run"], ["check"]) or "--help" in sys.argv:
        return nullcontext()
    from opgauge_runner.probe_client.parent_processes import spares

    return spares.started_early([os.path.realpath("."), sys.argv[1], sys.executable])


def main() -> None:
    # References are small, and BLAS threads that spin after one would disturb a timing.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A run holds tens of thousands of small records, which the default would walk again and again.
    gc.set_threshold(50_000)
    try:
        if os.name != "posix":
            raise OpgaugeError("it runs on Linux and macOS; on Windows, use WSL")
        with _head_start():
            app(prog_name="opgauge")
    except OpgaugeError as error:
        typer.echo(f"opgauge: {harmless(str(error))}", err=True)
        sys.exit(2)
    except OSError as error:  # such as a full disk
        typer.echo(f"opgauge: {harmless(str(error))}", err=True)
        sys.exit(2)
    except Exception:
        # Python's own status would be 1, which here means a regression.
        typer.echo(harmless(traceback.format_exc()), err=True, nl=False)
        sys.exit(2)
    finally:
        gc.freeze()  # or the interpreter's end would walk through all that SciPy and pydantic have made
