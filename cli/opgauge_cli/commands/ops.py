"""`opgauge ops`."""

import json

import typer

from opgauge_cli.options import Json


def ops(as_json: Json = False) -> None:
    """List the catalogue and the built-in suites."""
    from opgauge.reporting.catalogue import catalogue_lines, catalogue_listing
    from opgauge_cli.terminal import print_lines

    if as_json:
        typer.echo(json.dumps(catalogue_listing()))
    else:
        print_lines(catalogue_lines())
