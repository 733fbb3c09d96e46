"""The arguments and options that several commands share."""

import math
import os
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from opgauge.errors import OpgaugeError
from opgauge.units import parse_duration


class Only(StrEnum):
    accuracy = "accuracy"
    latency = "latency"


def _duration(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def _search(text: str) -> float:
    return 0 if text.strip().lower() in ("off", "false", "0", "0s") else _duration(text)


def _speedup(text: str) -> float:
    with suppress(ValueError):
        if 0 < (ratio := float(text.strip().rstrip("x×"))) < math.inf:
            return ratio
    raise typer.BadParameter("give a ratio above 0, such as 1.2")


def sizes_of(texts: list[str] | None) -> dict[str, object]:
    """From each NAME=1,128,4096, or NAME={multiple_of: 8}."""
    import yaml

    found: dict[str, object] = {}
    for text in texts or ():
        name, _, value = (part.strip() for part in text.partition("="))
        try:
            found[name] = (
                yaml.safe_load(value) if value.startswith("{") else [int(each) for each in value.strip("[]").split(",")]
            )
        except (ValueError, yaml.YAMLError):
            raise OpgaugeError(
                f"--size takes an axis's name and its lengths, as in rows=1,128,4096, not {text!r}"
            ) from None
    return found


def use_python(given: str | None) -> str | None:
    """The runner reads the variable, and so do the processes that this one starts."""
    if given:  # a bare name is looked for on PATH
        os.environ["OPGAUGE_PYTHON"] = (
            str(Path(given).expanduser().absolute()) if os.path.lexists(given) or "/" in given else given
        )
    return given


REVISION_HELP = "A git ref, '.' for the working tree, or pip:REQUIREMENT."
Repo = Annotated[str, typer.Option(metavar="DIR", help="The repository under test.")]
SuiteOption = Annotated[Path | None, typer.Option(help="The suite file.", show_default="each revision's opgauge.yaml")]
OnlyOption = Annotated[Only | None, typer.Option(help="Make one kind of check only.")]
Pattern = Annotated[
    str | None, typer.Option("-k", metavar="PATTERN", help="Only cases whose id holds this; * is any text.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Watch = Annotated[bool, typer.Option("--watch", help="Answer again whenever a file of the working tree is saved.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31, help="Draws other inputs for the same cases.")]
Budget = Annotated[
    float | None,
    typer.Option(parser=_duration, metavar="TIME", help="Stop measuring after this long, such as 90s or 5m."),
]
SearchOption = Annotated[
    float | None,
    typer.Option(
        parser=_search, metavar="TIME", help="The most to search each kernel for, or 'off'.", show_default="30s"
    ),
]
MinSpeedup = Annotated[
    float | None,
    typer.Option(
        parser=_speedup, metavar="RATIO", help="Fail unless the geometric mean of the speed-ups is shown to reach this."
    ),
]
SizeOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME=LENGTHS", help="Lengths for a named axis, as in rows=1,128,4096.")
]
Python = Annotated[
    str | None,
    typer.Option(
        envvar="OPGAUGE_PYTHON",
        metavar="PATH",
        callback=use_python,
        help="The Python that has the framework.",
        show_default="opgauge's own",
    ),
]
EvidenceOption = Annotated[
    Path | None, typer.Option(help="Write timing samples and worst elements here, as gzipped JSON.")
]
MarkdownOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report here, as Markdown.")]
JunitOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report here, as JUnit XML.")]
CsvOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the table here, as CSV.")]
HtmlOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report here, as a page with charts.")]
ServiceUrl = Annotated[
    str, typer.Option(envvar="OPGAUGE_URL", help="The service's address, such as http://127.0.0.1:8000.")
]
DataFolder = Annotated[
    Path | None, typer.Option(help="The service's folder, with its database.", show_default="the user's data folder")
]
Project = Annotated[str, typer.Option(help="The project's name.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print a JSON list.")]


def data_folder(given: Path | None) -> Path:
    from platformdirs import user_data_path

    return given or user_data_path("opgauge")
