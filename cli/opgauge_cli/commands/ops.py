"""`opgauge ops`."""

import json
from typing import Annotated

import typer

from opgauge_cli.options import Json


def ops(
    name: Annotated[str | None, typer.Argument(help="An op of the catalogue.")] = None, as_json: Json = False
) -> None:
    """List the catalogue and the built-in suites, or give one op's formula, arguments and keywords."""
    from opgauge.reporting.catalogue import catalogue_lines, catalogue_listing, op_lines, op_listing
    from opgauge_cli.terminal import print_lines

    if as_json:
        typer.echo(json.dumps(op_listing(name) if name else catalogue_listing()))
    else:
        print_lines(op_lines(name) if name else catalogue_lines())
