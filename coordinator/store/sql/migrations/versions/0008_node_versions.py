"""A heartbeat is written by compare-and-set, and says when the store last lost writes."""

from coordinator.store.sql.migrations import add_missing_columns
from coordinator.store.sql.tables import nodes

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    add_missing_columns(nodes)
