"""`opgauge doctor`."""

import typer

from opgauge_cli.options import Json, Python


def doctor(as_json: Json = False, python: Python = None) -> None:
    """Measure this machine's noise, and say what would lower it."""
    from opgauge_cli.terminal import print_lines, progress_bar
    from opgauge_runner.timing.doctor import diagnose, diagnosis_lines

    with progress_bar() as progress:
        diagnosis = diagnose(progress)
    if as_json:
        typer.echo(diagnosis.model_dump_json())
    else:
        print_lines(diagnosis_lines(diagnosis))
