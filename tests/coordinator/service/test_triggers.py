"""An event that waits to start a machine."""

from sqlalchemy import create_engine

from coordinator import Coordinator
from tcc.events import failed_messages
from tests.support.events import Service
from tests.support.processes import wait_until


def test_it_is_encrypted_like_a_transaction(tmp_path):
    database, broker = f"sqlite:///{tmp_path}/store.db", f"sqlite:///{tmp_path}/broker.db"
    settings = {"broker": broker, "triggers": "order.*=greet", "encryption_key": "a key of sixteen or more"}
    definition = {"Name": "greet", "StartState": "end", "States": {"end": {"Type": "Succeed"}}}
    with Coordinator(database, **settings) as coordinator, Service(f"sqlite:///{tmp_path}/own.db", broker) as service:
        coordinator.list()
        service.send("order.placed", {"name": "Zebediah"}, id="m1")
        wait_until(lambda: failed_messages.list_failed(create_engine(database)))  # No such machine is published yet.
        assert not any(b"Zebediah" in path.read_bytes() for path in tmp_path.glob("store.db*") if path.is_file())

        coordinator.publish(definition, {})

        wait_until(lambda: coordinator.list(state="committed"))
        assert coordinator.get("greet:m1").machine["context"]["name"] == "Zebediah"
