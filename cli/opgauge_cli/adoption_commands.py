"""The commands that bring in what a project already has."""

import typer


def register(app: typer.Typer) -> None:
    pass
