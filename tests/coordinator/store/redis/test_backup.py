"""The manual's scripts back up a running store, and bring it back."""

import subprocess

import pytest

from coordinator.core.transitions import State
from coordinator.store.values import Saved
from tests.coordinator.store.driven import Driven
from tests.support.processes import ROOT
from tests.support.redis_servers import RedisCluster, RedisServer


def run(script, *arguments):
    subprocess.run([ROOT / "docs/examples/redis" / script, *map(str, arguments)], check=True, timeout=60)


@pytest.mark.parametrize(
    ("program", "is_cluster"),
    [
        ("redis-server", False),
        pytest.param("valkey-server", False, marks=pytest.mark.long),
        pytest.param("redis-server", True, marks=pytest.mark.long),
    ],
)
def test_a_backup_is_restored(start, opened, tmp_path, program, is_cluster):
    server = start(RedisCluster(replicas=1, program=program) if is_cluster else RedisServer(program=program))
    nodes, store = server.nodes if is_cluster else [server], opened(server.url)
    old = [f"old{n}" for n in range(10)]
    store.save([Driven(id).write() for id in old])

    for node in nodes:
        run("backup.sh", node.directory, tmp_path / str(node.port), "-h", "127.0.0.1", "-p", node.port)
    assert store.save([Driven("new").write()]) == [Saved.YES]
    for node in nodes:
        node.kill()
    for node in nodes:
        run("restore.sh", tmp_path / str(node.port), node.directory)
        node.start()
    if is_cluster:
        server.wait_until_ok()
        for primary in server.primaries():
            server.replicas_of(primary)[0].wait_in_step(primary)

    restored = opened(server.url)
    assert sorted(restored.find(State.RUNNING, None)) == old
    assert restored.save([Driven("new").write()]) == [Saved.YES]
    if not is_cluster:
        server.restart()
        assert len(restored.versions([*old, "new"])) == 11
