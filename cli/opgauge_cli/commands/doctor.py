"""`opgauge doctor`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from opgauge.errors import OpgaugeError
from opgauge_cli.options import Json, Only, OnlyOption, Python

_REPORT = Path("opgauge-self-test.json")
_REACHING_THE_DEVICE = {"framework", "device", "options", "modes", "dtypes", "requirements", "flushes_subnormals"}


def doctor(
    as_json: Json = False,
    self_test: Annotated[
        bool, typer.Option("--self-test", help="Plant faults and slowdowns on a device, and show that they are caught.")
    ] = False,
    device: Annotated[str | None, typer.Option(help="The device to self-test.", show_default="cpu")] = None,
    framework: Annotated[
        str | None, typer.Option(help="Its backend.", show_default="the one named like the device, or torch")
    ] = None,
    suite: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A suite file to take the framework, device and options from.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For the self-test's report.", show_default=str(_REPORT))
    ] = None,
    only: OnlyOption = None,
    python: Python = None,
) -> None:
    """Measure this machine's noise, and say what would lower it; or prove opgauge on a device."""
    if self_test:
        _self_test(_target(device, framework, suite), output or _REPORT, only, as_json)
    elif device or framework or suite or output or only:
        raise OpgaugeError("--device, --framework, --suite, --output and --only go with --self-test")
    else:
        _diagnose(as_json)


def _diagnose(as_json: bool) -> None:
    from opgauge_cli.terminal import print_lines, progress_bar
    from opgauge_runner.timing.doctor import diagnose, diagnosis_lines

    with progress_bar() as progress:
        diagnosis = diagnose(progress)
    if as_json:
        typer.echo(diagnosis.model_dump_json())
    else:
        print_lines(diagnosis_lines(diagnosis))


def _target(device: str | None, framework: str | None, suite_file: Path | None) -> dict[str, Any]:
    from importlib.metadata import entry_points

    from opgauge.suite.reading import read_suite

    target: dict[str, Any] = {}
    if suite_file:
        suite = read_suite(suite_file).suite
        target = suite.model_dump(mode="json", include=_REACHING_THE_DEVICE, exclude_unset=True)
        target["latency"] = {"exclusive": suite.latency.exclusive}
    target |= {name: value for name, value in (("device", device), ("framework", framework)) if value}
    kind = target.get("device", "").partition(":")[0]
    return {"framework": kind if kind in entry_points(group="opgauge.backends").names else "torch"} | target


def _self_test(target: dict[str, Any], output: Path, only: Only | None, as_json: bool) -> None:
    from opgauge_cli.terminal import print_lines, progress_bar
    from opgauge_runner.self_test.checks import self_test, self_test_lines

    if output.is_dir() or not output.parent.is_dir():
        raise OpgaugeError(f"--output: cannot write {output}; give a file in a folder that exists")
    with progress_bar() as progress:
        result = self_test(target, progress, only)
    if as_json:
        typer.echo(result.model_dump_json())
    else:
        print_lines(self_test_lines(result))
    try:
        output.write_text(result.model_dump_json(indent=1), encoding="utf-8")
    except OSError as error:
        raise OpgaugeError(f"cannot write {output}: {error.strerror}") from None
    typer.echo(f"Wrote the report to {output}", err=True)
    raise typer.Exit(1 if result.verdict == "failed" else 0)
