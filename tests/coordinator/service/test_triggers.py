"""An event that waits to start a machine."""

import pytest
from sqlalchemy import create_engine

from coordinator import Coordinator
from coordinator.store.interface import StoreError
from tcc.events import failed_messages
from tests.support.events import Service
from tests.support.processes import wait_until


@pytest.mark.parametrize("is_redis", [False, True])
def test_it_is_encrypted_like_a_transaction(tmp_path, request, is_redis):
    database, broker = f"sqlite:///{tmp_path}/store.db", f"sqlite:///{tmp_path}/broker.db"
    settings = {"broker": broker, "triggers": "order.*=greet", "encryption_key": "a key of sixteen or more"}
    store = request.getfixturevalue("redis_alone").new_database() if is_redis else database
    settings |= {"triggers_database": database} if is_redis else {}
    definition = {"Name": "greet", "StartState": "end", "States": {"end": {"Type": "Succeed"}}}
    with Coordinator(store, **settings) as coordinator, Service(f"sqlite:///{tmp_path}/own.db", broker) as service:
        coordinator.list()
        service.send("order.placed", {"name": "Zebediah"}, id="m1")
        wait_until(lambda: failed_messages.list_failed(create_engine(database)))  # No such machine is published yet.
        assert not any(b"Zebediah" in path.read_bytes() for path in tmp_path.glob("store.db*") if path.is_file())

        coordinator.publish(definition, {})

        wait_until(lambda: coordinator.list(state="committed"))
        assert coordinator.get("greet:m1").machine["context"]["name"] == "Zebediah"


@pytest.mark.parametrize(
    ("url", "cause"),
    [("sqlite://", "would lose events"), ("sqlite:///{}/missing/inbox.db", "unable to open"), ("nonsense", "URL")],
)
def test_a_database_that_cannot_keep_it_is_refused(redis_alone, tmp_path, url, cause):
    settings = {"broker": f"sqlite:///{tmp_path}/broker.db", "triggers": "order.*=greet"}
    with (
        pytest.raises(StoreError, match=f"triggers_database.*{cause}"),
        Coordinator(redis_alone.new_database(), triggers_database=url.format(tmp_path), **settings) as coordinator,
    ):
        coordinator.list()


def test_a_sql_store_keeps_it_itself(tmp_path):
    with (
        pytest.raises(StoreError, match="is for a Redis store"),
        Coordinator(f"sqlite:///{tmp_path}/store.db", triggers_database=f"sqlite:///{tmp_path}/other.db") as local,
    ):
        local.list()
