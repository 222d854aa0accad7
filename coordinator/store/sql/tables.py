"""The store's tables. A change here needs a migration in `migrations/versions`."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, text

from coordinator.store.causes import CAUSE_LENGTH
from coordinator.store.values import HOSTS_LENGTH, LANE_LENGTH, TAG_LENGTH, TAGS_LENGTH
from tcc.sql import Bytes, Name

metadata = MetaData()


_unsettled = text("owner IS NOT NULL")
# No other query says it in these words, so no planner mistakes one index of due times for the other.
IS_UNOWNED = text("length(owner) = 0")
_has_cause = text("cause IS NOT NULL")  # So healthy transactions cost their index nothing (on MySQL, one entry).

transactions = Table(
    "tcc_transactions",
    metadata,
    Column("id", Name(128), primary_key=True),
    Column("run", Name(32), nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("mode", Name(16), nullable=False),
    Column("created_at", Double, nullable=False),
    Column("state", Name(16), nullable=False),
    Column("stuck", Boolean, nullable=False),
    Column("owner", Name(32)),
    Column("lane", Name(LANE_LENGTH), nullable=False),
    Column("due_at", Double, nullable=False),
    Column("finished_at", Double),
    Column("hosts", Name(HOSTS_LENGTH), nullable=False),
    Column("cause", Name(CAUSE_LENGTH)),
    Column("record", Bytes, nullable=False),
    Column("tags", Name(TAGS_LENGTH), nullable=False, server_default=""),
    Index("tcc_transactions_by_state", "state", "created_at", "id"),
    Index(
        "tcc_transactions_due", "owner", "lane", "stuck", "due_at", sqlite_where=_unsettled, postgresql_where=_unsettled
    ),
    Index(
        "tcc_transactions_waiting",
        "due_at",
        "stuck",
        "lane",
        "owner",
        sqlite_where=IS_UNOWNED,
        postgresql_where=IS_UNOWNED,
    ),
    Index("tcc_transactions_stuck", "cause", "created_at", "id", sqlite_where=_has_cause, postgresql_where=_has_cause),
)

# One row for each tag of each transaction. See store.tags.
tags = Table(
    "tcc_tags",
    metadata,
    Column("tag", Name(TAG_LENGTH), primary_key=True),
    Column("created_at", Double, primary_key=True),
    Column("id", Name(128), primary_key=True),
    sqlite_with_rowid=False,
)

# What has outgrown a transaction's row. See store.records.
parts = Table(
    "tcc_parts",
    metadata,
    Column("run", Name(32), primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("data", Bytes, nullable=False),
)

nodes = Table(
    "tcc_nodes",
    metadata,
    Column("id", Name(32), primary_key=True),
    Column("name", Name(300), nullable=False),
    Column("started_at", Double, nullable=False),
    Column("seen_at", Double, nullable=False),
    Column("lost_at", Double, nullable=False, server_default="0"),
    Column("version", BigInteger, nullable=False, server_default="1"),
)

# One row for each lock that a transaction holds or waits for.
locks = Table(
    "tcc_locks",
    metadata,
    Column("run", Name(32), primary_key=True),
    Column("name", Name(128), primary_key=True),
    Column("transaction_id", Name(128), nullable=False),
    Column("since", Double, nullable=False),
    Column("held", Name(128)),  # The name again while it is held: the unique index admits one holder.
    Index("tcc_locks_queue", "name", "since", "run"),
    Index("tcc_locks_held", "held", unique=True),
)

# Changes of the stuck flag that are yet to be announced.
alerts = Table(
    "tcc_alerts",
    metadata,
    Column("run", Name(32), primary_key=True),
    Column("version", BigInteger, primary_key=True, autoincrement=False),
    Column("at", Double, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("data", Bytes, nullable=False),
    Index("tcc_alerts_by_time", "at"),
)

pauses = Table(
    "tcc_pauses",
    metadata,
    Column("host", Name(300), primary_key=True),
    Column("since", Double, nullable=False),
)

machines = Table(
    "tcc_machines",
    metadata,
    Column("name", Name(128), primary_key=True),
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("published_at", Double, nullable=False),
    Column("comment", Bytes, nullable=False),
    Column("content", Bytes, nullable=False),  # JSON: the definition and the services' addresses.
)

keys = Table(
    "tcc_keys",
    metadata,
    Column("name", Name(32), primary_key=True),
    Column("value", Name(64), nullable=False),
)

documents = Table(
    "tcc_documents",
    metadata,
    Column("kind", Name(32), primary_key=True),
    Column("name", Name(128), primary_key=True),
    Column("version", BigInteger, nullable=False),
    Column("data", Bytes, nullable=False),
)

statistics = Table(
    "tcc_statistics",
    metadata,
    Column("seconds", Integer, primary_key=True, autoincrement=False),  # The slice's length; 0 for all time.
    Column("start", BigInteger, primary_key=True, autoincrement=False),
    Column("data", Bytes, nullable=False),
)

sagas = Table(
    "tcc_sagas",
    metadata,
    Column("id", Name(128), primary_key=True),
    Column("state", Name(16), nullable=False),
    Column("started_at", Double, nullable=False),
    Column("deadline", Double, nullable=False),
    Column("finished_at", Double),
    Index("tcc_sagas_by_time", "started_at", "id"),
    Index("tcc_sagas_by_state", "state", "started_at", "id"),
)

saga_events = Table(
    "tcc_saga_events",
    metadata,
    Column("saga", Name(128), primary_key=True),
    Column("id", Name(128), primary_key=True),
    Column("topic", Name(128), nullable=False),
    Column("source", Name(128)),
    Column("cause", Name(128)),
    Column("published_at", Double, nullable=False),
)
