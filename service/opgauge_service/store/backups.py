"""A backup is a zip with a Parquet file for each table, so it restores into either database.

Flows are not in it. A run that was open gets a new flow, which finds its jobs as they were.
"""

import json
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.errors import OpgaugeError
from opgauge.files import replacing
from opgauge_migrations import upgrade
from opgauge_service.settings import Settings
from opgauge_service.store import runs
from opgauge_service.store.arrow import arrow_schema, arrow_table
from opgauge_service.store.database import DATABASE_FILE, Database, database_url, holding_folder, insert_many
from opgauge_service.store.models import RunRow, used_ids

MANIFEST = "opgauge-backup.json"
LEFT_OUT = ("alembic_version", "replicas", "passes", "form_answers", "builds", "build_pieces")
ROWS_AT_ONCE = 20_000
BLOBS_AT_ONCE = 200


def back_up(data: Path, settings: Settings, file: Path) -> Counter[str]:
    """The number of rows of each table."""
    if settings.database_url is None and not (data / DATABASE_FILE).exists():
        raise OpgaugeError(f"{data} holds no database; give the service's --data, or set OPGAUGE_DATABASE_URL")
    counts: Counter[str] = Counter()
    with _opened(data, settings) as database, database.engine.connect() as connection:
        if database.is_shared:  # one moment for all tables, as SQLite gives by itself
            connection.execution_options(isolation_level="REPEATABLE READ")
        if not sa.inspect(connection).has_table("alembic_version"):
            raise OpgaugeError(f"{database.engine.url} holds no tables of opgauge")
        schema = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
        with replacing(file, mode=0o600) as output, zipfile.ZipFile(output, "w") as archive:
            for table in _tables(connection):
                with archive.open(f"{table.name}.parquet", "w", force_zip64=True) as entry:
                    counts[table.name] = _dump(connection, table, entry)
            archive.writestr(MANIFEST, json.dumps({"schema": schema, "rows": counts}))
    return counts


def restore_from(file: Path, data: Path, settings: Settings) -> Counter[str]:
    try:
        with zipfile.ZipFile(file) as archive, holding_folder(data), _opened(data, settings) as database:
            manifest = json.loads(archive.read(MANIFEST))
            if damaged := archive.testzip():
                raise OpgaugeError(f"{file} is damaged in {damaged}")
            with database.writing() as session:  # all or nothing
                if sa.inspect(session.connection()).get_table_names():
                    raise OpgaugeError(f"{database.engine.url} is not empty; restore into a new folder or database")
                upgrade(session.connection(), manifest["schema"])
                for table in _tables(session.connection()):
                    with archive.open(f"{table.name}.parquet") as entry:
                        _load(session, table, entry)
                upgrade(session.connection())
                if database.is_shared:
                    _advance_sequences(session)
                for run in session.scalars(sa.select(RunRow).where(runs.is_open())):
                    run.flow, run.flow_began = runs.new_flow_id(), False
    except (zipfile.BadZipFile, KeyError, pa.ArrowInvalid) as error:
        raise OpgaugeError(f"{file} is not a whole backup of opgauge: {error}") from None
    except OSError as error:
        raise OpgaugeError(f"cannot read {file}: {error.strerror}") from None
    return Counter(manifest["rows"])


@contextmanager
def _opened(data: Path, settings: Settings) -> Iterator[Database]:
    database = Database(database_url(settings.database_url, file=data.absolute() / DATABASE_FILE))
    try:
        yield database
    except sa.exc.DBAPIError as error:
        raise OpgaugeError(f"the database {database.engine.url} failed: {error.orig}") from None
    finally:
        database.engine.dispose()


def _tables(connection: sa.Connection) -> list[sa.Table]:
    """As the database has them, which for an old backup is not as the models do. Each comes after those it needs."""
    metadata = sa.MetaData()
    metadata.reflect(connection)
    return [table for table in metadata.sorted_tables if table.name not in LEFT_OUT]


def _dump(connection: sa.Connection, table: sa.Table, entry: Any) -> int:
    columns = [sa.cast(column, sa.Text) if isinstance(column.type, sa.JSON) else column for column in table.c]
    at_once = BLOBS_AT_ONCE if any(isinstance(column.type, sa.LargeBinary) for column in table.c) else ROWS_AT_ONCE
    query = sa.select(*columns).order_by(*table.primary_key).execution_options(yield_per=at_once)
    schema, count = arrow_schema(table.c), 0
    with pq.ParquetWriter(entry, schema, compression="zstd") as writer:
        for rows in connection.execute(query).partitions():
            writer.write_table(arrow_table(rows, schema))
            count += len(rows)
    return count


def _load(session: Session, table: sa.Table, entry: Any) -> None:
    is_sqlite = session.get_bind().dialect.name == "sqlite"
    dump = pq.ParquetFile(entry)
    for group in map(dump.read_row_group, range(dump.num_row_groups)):
        columns = [column.to_pylist() for column in group.columns]
        for index, field in enumerate(group.schema):
            if is_sqlite and pa.types.is_timestamp(field.type):
                columns[index] = [moment and _as_sqlite_text(moment) for moment in columns[index]]
        insert_many(session, table, group.column_names, list(zip(*columns, strict=True)))


def _advance_sequences(session: Session) -> None:
    """Past every id that was ever used, those of removed projects too."""
    for table in _tables(session.connection()):
        if (key := table.autoincrement_column) is not None:
            removed = sa.select(used_ids.c.highest).filter_by(table_name=table.name).scalar_subquery()
            highest = sa.func.nullif(sa.func.greatest(sa.func.max(key), removed), 0)
            session.execute(sa.select(sa.func.setval(sa.func.pg_get_serial_sequence(table.name, key.name), highest)))


def _as_sqlite_text(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S.%f}"
