"""`opgauge import` and `export`."""

from pathlib import Path
from typing import Annotated

import typer

from opgauge.errors import OpgaugeError
from opgauge_cli.options import ServiceUrl
from opgauge_cli.remote import connect


def import_results(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Of pytest-benchmark, Google Benchmark or asv.")
    ],
    url: ServiceUrl,
    project: Annotated[str, typer.Option(help="A project registered with the service.")],
    commit: Annotated[
        str | None, typer.Option(metavar="SHA", help="The commit that was measured.", show_default="the file's")
    ] = None,
    machine: Annotated[
        str | None, typer.Option(help="The name of the series' hardware.", show_default="the file's")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print what was stored, one line of JSON a file.")] = False,
) -> None:
    """Store another tool's results in a project's history. A folder stands for the result files below it."""
    from opgauge_cli.importing import import_files

    import_files(files, url, project, commit, machine, as_json=as_json)


def export(
    file: Annotated[Path, typer.Argument(help="Its name ends in .csv or .parquet.")],
    url: ServiceUrl,
    project: Annotated[str, typer.Option()],
    run: Annotated[int | None, typer.Option(help="This run only.")] = None,
    op: Annotated[str | None, typer.Option(help="This op only.")] = None,
    case: Annotated[str | None, typer.Option(help="This case only.")] = None,
) -> None:
    """Write a project's results to a file, a row for each."""
    from opgauge.files import replacing

    if (suffix := file.suffix.lower()) not in (".csv", ".parquet"):
        raise OpgaugeError(f"{file} must end in .csv or .parquet")
    with connect(url) as client, replacing(file) as output:
        client.export(output, project, format="csv" if suffix == ".csv" else "parquet", run=run, op=op, case=case)
