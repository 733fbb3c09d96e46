"""The commands that look along a history."""

import typer


def register(app: typer.Typer) -> None:
    pass
