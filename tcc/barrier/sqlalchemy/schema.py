"""The barrier's tables. Services manage them with their own migrations, so the layout does not change."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, MetaData, String, Table, Text
from sqlalchemy.dialects import mysql

from tcc import sql
from tcc.barrier.tables import HORIZONS, KEY, ROWS


def define_tables(metadata: MetaData) -> tuple[Table, Table]:
    """Add the table of rows and the table of horizons to the metadata, unless it has them."""
    defined = {table.name: table for table in metadata.tables.values()}
    if ROWS in defined:  # By another participant of the same service.
        return defined[ROWS], defined[HORIZONS]
    text = Text().with_variant(mysql.MEDIUMTEXT(charset="utf8mb4"), *sql.MYSQL_DIALECTS)
    rows = Table(
        ROWS,
        metadata,
        *(Column(key, sql.ASCII_NAME, primary_key=True) for key in KEY),
        Column("participant", sql.ASCII_NAME, nullable=False),
        Column("state", String(16), nullable=False),
        Column("is_saga", Boolean, nullable=False),
        Column("started_ms", BigInteger, nullable=False),
        Column("payload_hash", String(64), nullable=False),
        Column("result", text),
        Column("children", text),
        Index("tcc_barrier_by_age", "participant", "started_ms"),
    )
    horizon = Table(
        HORIZONS,
        metadata,
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("started_ms", BigInteger, nullable=False),
    )
    return rows, horizon
