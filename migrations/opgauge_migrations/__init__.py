"""The database's schema, step by step. The service applies the steps when it starts."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection

from opgauge.errors import OpgaugeError

__all__ = ["alembic_config", "upgrade"]


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config


def upgrade(connection: Connection, revision: str = "head") -> None:
    """Brings the schema up to date, inside the connection's transaction."""
    try:
        command.upgrade(alembic_config(connection), revision)
    except CommandError as error:
        raise OpgaugeError(f"the database is from a later release of opgauge; upgrade this one ({error})") from None
