"""The tables of the engine. A change here needs a migration in `migrations/versions`."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, text

from tcc.sql import Bytes, Name

NOBODY = ""  # The owner of a transaction that waits in the store.
WOKEN = 0.0  # The due time of a transaction whose waiting calls should be made now.
NEVER = 1e12
LANE_LENGTH = 700
HOSTS_LENGTH = 700
CAUSE_LENGTH = 400

metadata = MetaData()


def name_cause(host: str, operation: str | None, error: str) -> str:
    """The `cause` of a stuck transaction, in a form that every database takes."""
    return f"{host} {operation} {error}".replace("\0", "").encode()[:CAUSE_LENGTH].decode(errors="ignore")


_unsettled = text("owner IS NOT NULL")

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
    Column("owner", Name(32)),  # A node with calls in flight, NOBODY, or NULL once there is nothing left to do.
    Column("lane", Name(LANE_LENGTH), nullable=False),  # See engine.lanes.
    Column("due_at", Double, nullable=False),
    Column("finished_at", Double),
    Column("hosts", Name(HOSTS_LENGTH), nullable=False),  # Its participants, each between spaces.
    Column("cause", Name(CAUSE_LENGTH)),  # While stuck. See `name_cause`.
    Column("record", Bytes, nullable=False),
    Index("tcc_transactions_by_state", "state", "created_at", "id"),
    Index(
        "tcc_transactions_due", "owner", "lane", "stuck", "due_at", sqlite_where=_unsettled, postgresql_where=_unsettled
    ),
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
