"""Revision 0007 gives their tags to the transactions that still have work to do."""

from sqlalchemy import update

from coordinator.core.events import Reply
from coordinator.store import claims
from coordinator.store.sql.schema import VERSION_TABLE, migrate
from coordinator.store.sql.tables import transactions
from tcc.protocol import Outcome
from tests.coordinator.store.driven import DONE, Driven


def test_the_migration_can_be_cut_short_and_run_again(database):
    stuck, damaged = Driven("stuck", payload=b'"%b"' % (b"x" * 5000)), Driven("damaged")
    for reply in (None, DONE, Reply(Outcome.REFUSED, 409)):
        database.save([stuck.write(reply)])
    database.save([damaged.write()])
    claims.quarantine(database, "damaged", 1000.0, 1060.0)
    expected = database.count_tags("cause:"), [row.tags for row in database.rows(["stuck", "damaged"])]
    with database.writing() as connection:
        connection.execute(update(transactions).where(transactions.c.id == "damaged").values(record=b"{"))
        connection.exec_driver_sql("DROP TABLE tcc_tags")
        connection.exec_driver_sql("ALTER TABLE tcc_transactions DROP COLUMN tags")

    for _ in range(2):
        with database.writing() as connection:
            connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '0006'")
        migrate(database)

        assert (database.count_tags("cause:"), [row.tags for row in database.rows(["stuck", "damaged"])]) == expected
    assert len(expected[0]) == 2
