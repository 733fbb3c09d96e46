"""Rows as Arrow tables, for exports and backups."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

_TYPES = {
    sa.Boolean: pa.bool_(),
    sa.Integer: pa.int64(),
    sa.Float: pa.float64(),
    sa.DateTime: pa.timestamp("us", "UTC"),
    sa.Date: pa.date32(),
    sa.LargeBinary: pa.large_binary(),
    sa.String: pa.string(),
    sa.JSON: pa.string(),
}


def arrow_schema(columns: Iterable[Any]) -> pa.Schema:
    def type_of(column: Any) -> pa.DataType:
        stored = column.type.impl if isinstance(column.type, sa.TypeDecorator) else column.type
        return next(arrow for kind, arrow in _TYPES.items() if isinstance(stored, kind))

    return pa.schema([(column.name, type_of(column)) for column in columns])


def arrow_table(rows: Sequence[Sequence[Any]], schema: pa.Schema) -> pa.Table:
    return pa.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()
