"""`opgauge backup` and `restore`."""

from pathlib import Path
from typing import Annotated

import typer

from opgauge_cli.options import DataFolder, data_folder


def backup(file: Annotated[Path, typer.Argument(help="The archive to write.")], data: DataFolder = None) -> None:
    """Copy a service's database into one file, also while it runs. The file holds the projects' secrets."""
    from opgauge_service.settings import read_settings
    from opgauge_service.store.backups import back_up

    counts = back_up(data_folder(data), read_settings(), file)
    typer.echo(f"Wrote {counts['runs']:,} runs with {counts['results']:,} results to {file}")


def restore(file: Annotated[Path, typer.Argument(help="What `backup` wrote.")], data: DataFolder = None) -> None:
    """Fill an empty database from a backup, which may be of SQLite or of PostgreSQL."""
    from opgauge_service.settings import read_settings
    from opgauge_service.store.backups import restore_from

    counts = restore_from(file, data_folder(data), read_settings())
    typer.echo(f"Restored {counts['runs']:,} runs with {counts['results']:,} results.")
