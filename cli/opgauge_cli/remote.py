"""What the commands that talk to a service share."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import typer

from opgauge.errors import OpgaugeError

if TYPE_CHECKING:
    from pydantic import BaseModel

    from opgauge.client import Client


def connect(url: str) -> "Client":
    from opgauge.client import Client

    return Client(url, service_token())


def service_token() -> str:
    if not (token := os.environ.get("OPGAUGE_TOKEN", "").strip()):
        raise OpgaugeError("set OPGAUGE_TOKEN to a token of the service; `opgauge serve` prints the first one")
    return token


def print_log(client: "Client", run: int, *, follow: bool, err: bool) -> None:
    job = None
    for piece in client.log(run, follow=follow):
        if job not in (None, piece.job):
            typer.echo(f"--- job {piece.job}", err=err)
        job = piece.job
        # A build's output must not steer the terminal.
        typer.echo(re.sub(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", piece.text), nl=False, err=err)


def print_table(items: "Iterable[BaseModel]", columns: Sequence[str], *, as_json: bool) -> None:
    """A column is a field, or a path to one."""
    from functools import reduce

    from opgauge.reporting.text import Line
    from opgauge_cli.terminal import print_lines

    if as_json:
        typer.echo(f"[{','.join(item.model_dump_json() for item in items)}]")
        return
    rows = [[column.rpartition(".")[2].upper() for column in columns]]
    for item in items:
        values = (reduce(lambda owner, name: owner and getattr(owner, name), each.split("."), item) for each in columns)
        rows.append([_cell(value) for value in values])
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    print_lines(Line("  ".join(map(str.ljust, row, widths)).rstrip(), "") for row in rows)


def _cell(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value)) or "-"
    return "-" if value is None else f"{value:%Y-%m-%d %H:%M}" if hasattr(value, "astimezone") else str(value)
