"""The tables in each service's own database."""

from pathlib import Path

from sqlalchemy import URL, Column, Engine, Integer, MetaData, String, Table, create_engine

metadata = MetaData()

balances = Table(
    "balances",
    metadata,
    Column("item", String, primary_key=True),
    Column("available", Integer, nullable=False),
    Column("held", Integer, nullable=False, default=0),
    Column("used", Integer, nullable=False, default=0),
)

# Every change of a balance. It has no unique key, so that an effect that happened twice would show.
movements = Table(
    "movements",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("transaction_id", String, nullable=False),
    Column("resource", String, nullable=False),
    Column("operation", String, nullable=False),
)


def open_ledger(directory: Path, service: str) -> Engine:
    return create_engine(URL.create("sqlite", database=str(directory / f"{service}.db")))
