"""One server: what is refused, what is waited for, and what happens when it is full or has lost its data."""

import asyncio
import signal

import pytest
import requests

from coordinator.store.interface import StoreError, StoreUnavailable
from coordinator.store.opening import location_of
from coordinator.store.values import Saved
from tests.coordinator.store.driven import DONE, Driven
from tests.support.api import ending, post, tcc
from tests.support.certificates import certify
from tests.support.ports import free_port
from tests.support.processes import wait_until
from tests.support.redis_servers import RedisServer

HIDDEN_CONFIG = ("--rename-command", "CONFIG", "")


def save_from_the_loop(store, writes):
    async def run():
        attached = store.attach()
        try:
            return await attached.save(writes)
        finally:
            await attached.close()

    return asyncio.run(run())


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"appendonly": "no"}, "set appendonly yes on it"),
        ({"appendfsync": "no"}, "set appendfsync always on it"),
        ({"appendfsync": "no", "program": "valkey-server"}, "set appendfsync always on it"),
        ({"maxmemory": "1gb", "maxmemory_policy": "allkeys-lru"}, "set maxmemory-policy noeviction on it"),
    ],
)
def test_a_server_that_can_forget_is_refused_unless_the_url_says_so(start, opened, settings, remedy):
    server = start(RedisServer(**settings))

    with pytest.raises(StoreError, match=f"{remedy}.*durability=off"):
        opened(server.url, allow_lost_commits=True)

    assert server.ask("DBSIZE") == 0
    assert not opened(f"{server.url}?durability=off").is_durable


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (("--appendfsync", "everysec"), "appendfsync always"),
        (("--no-appendfsync-on-rewrite", "yes"), "no-appendfsync-on-rewrite no"),
        (HIDDEN_CONFIG, "allow CONFIG GET"),
    ],
)
def test_without_waitaof_the_settings_must_prove_durability(start, opened, arguments, remedy):
    server = start(RedisServer(*arguments, "--rename-command", "WAITAOF", "", program="valkey-server"))

    with pytest.raises(StoreError, match=remedy):
        opened(server.url)


def test_a_server_that_hides_its_settings_is_asked_about_each_write(start, opened):
    server = start(RedisServer(*HIDDEN_CONFIG, program="valkey-server"))
    store = opened(server.url)

    def waits():
        return int(server.info("commandstats")["cmdstat_waitaof"].split(",")[0].removeprefix("calls="))

    before = waits()
    assert save_from_the_loop(store, [Driven("t").write()]) == [Saved.YES]
    assert store.is_durable
    assert waits() > before


@pytest.mark.long
def test_a_hidden_server_that_syncs_each_second_works_and_one_that_never_syncs_does_not(start, opened):
    slow, never = (
        start(RedisServer(*HIDDEN_CONFIG, program="valkey-server", appendfsync=how)) for how in ("everysec", "no")
    )

    assert opened(slow.url).save([Driven("t").write()]) == [Saved.YES]
    with pytest.raises(StoreError, match="set appendfsync always"):
        opened(never.url)


def test_a_server_that_comes_back_with_worse_settings_gets_no_writes(start, opened):
    server = start(RedisServer())
    store = opened(server.url)
    assert store.save([Driven("kept").write()]) == [Saved.YES]
    restarts = store.restarts

    server.restart()
    assert (store.versions(["kept"]), store.restarts) == ({"kept": 1}, restarts + 1)
    server.command += ["--appendfsync", "no"]
    server.restart()

    [result] = store.save([Driven("t").write()])
    assert isinstance(result, StoreUnavailable)
    assert "appendfsync always" in str(result)
    server.ask("CONFIG", "SET", "appendfsync", "always")
    assert store.versions(["t", "kept"]) == {"kept": 1}


def test_a_server_that_was_emptied_is_not_taken_for_one_without_transactions(start, opened):
    server = start(RedisServer())
    store = opened(server.url)
    store.save([Driven("t").write()])

    server.ask("DEL", "tcc:{home}:cells")
    with pytest.raises(StoreError, match="has transactions, but has lost"):
        opened(server.url)
    server.ask("FLUSHALL")

    with pytest.raises(StoreUnavailable, match="has lost the keys"):
        store.load(["t"])
    assert isinstance(store.save([Driven("t").write()])[0], StoreUnavailable)


@pytest.mark.long
def test_what_a_replica_lacks_is_neither_acknowledged_nor_read(start, opened):
    primary = start(RedisServer())
    replica = start(RedisServer()).follow(primary)
    with pytest.raises(StoreError, match="add replicas=1"):
        opened(primary.url)
    with pytest.raises(StoreError, match="it is a replica"):
        opened(replica.url)
    writer, reader = opened(f"{primary.url}?replicas=1"), opened(f"{primary.url}?replicas=1")
    writer.save([Driven("first").write()])  # The server learns the script with the first write.

    replica.signal(signal.SIGSTOP)
    assert isinstance(save_from_the_loop(writer, [Driven("t").write()])[0], StoreUnavailable)
    assert primary.ask("HEXISTS", f"{writer.partitions.of('t').name}:cells", "tt")
    with pytest.raises(StoreUnavailable, match="only 0 of the 1 replicas"):
        reader.load(["t"])
    replica.kill()  # Redis now forgets it, but it could come back and be promoted.
    wait_until(lambda: primary.info("replication")["connected_slaves"] == "0")
    assert isinstance(writer.save([Driven("u").write()])[0], StoreUnavailable)

    replica.start().follow(primary)
    assert reader.versions(["t"]) == {"t": 1}


def test_a_full_server_refuses_new_work_and_lets_the_rest_finish(start, start_coordinator, recorder):
    server = start(RedisServer())
    coordinator = start_coordinator(database=server.url)
    release, old = recorder.hold("/a/try"), tcc(recorder, "a", wait=0)
    post(coordinator, "", old)
    recorder.wait_for("/a/try")

    server.ask("CONFIG", "SET", "maxmemory", 1)
    refused = post(coordinator, "", new := tcc(recorder, "b"))
    release.set()

    assert (refused.status_code, refused.json()["code"]) == (503, "overloaded")
    assert recorder.paths(new["id"]) == []
    assert ending(coordinator, old["id"])["state"] == "committed"
    assert post(coordinator, "", old).json()["state"] == "committed"
    assert requests.get(f"{coordinator.url}/readyz", timeout=9).status_code == 200
    assert "maxmemory" in coordinator.output
    assert "not durable" not in requests.get(f"{coordinator.url}/console/", timeout=9).text
    server.ask("CONFIG", "SET", "maxmemory", 0)
    assert post(coordinator, "", new).json()["state"] == "committed"


def test_a_purge_frees_all_memory_even_on_a_full_server(start, opened):
    server = start(RedisServer())
    store = opened(server.url)
    Driven("large", count=200, mode="saga", labels={"a": "b"}).finish(store)
    server.ask("CONFIG", "SET", "maxmemory", 1)

    assert store.purge(2000.0) == 1

    name = store.partitions.of("large").name
    assert (server.ask("HKEYS", f"{name}:cells"), server.ask("ZRANGE", f"{name}:index", 0, -1)) == ([b""], [b""])


@pytest.mark.long
def test_the_console_says_that_a_store_is_not_durable(start, start_coordinator):
    coordinator = start_coordinator(database=f"{start(RedisServer(appendonly='no')).url}?durability=off")

    assert "This store is not durable" in requests.get(f"{coordinator.url}/console/", timeout=9).text
    assert "durability=off" in coordinator.output


def test_tls_and_a_password(start, opened, tmp_path):
    certify(tmp_path, "server", certify(tmp_path, "ca"))
    files = {"tls_cert_file": tmp_path / "server.pem", "tls_key_file": tmp_path / "server.key"}
    start(RedisServer(tls_port=(port := free_port()), tls_auth_clients="no", requirepass="s3/cr@t", **files))
    url, trust = f"rediss://:s3%2Fcr%40t@127.0.0.1:{port}/2", f"?ssl_ca_certs={tmp_path}/ca.pem"
    store, driven = opened(url + trust), Driven("t")

    assert store.save([driven.write()]) == save_from_the_loop(store, [driven.write(DONE)]) == [Saved.YES]
    for wrong, cause in (url, "certificate verify failed"), (url.replace("s3", "s4") + trust, "password"):
        with pytest.raises(StoreError, match=cause) as refusal:
            opened(wrong)
        assert "cr%40t" not in str(refusal.value)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("?durabilty=off", "durabilty in the database URL: Unknown field"),
        ("?durability=false", "Must be one of: on, off"),
        ("?prefix={a}", "prefix in the database URL"),
        ("?partitions=0", "partitions in the database URL"),
        ("?ssl_ca_certs=ca.pem", "needs rediss://"),
        ("/zero", "is not redis://"),
        ("/secret@127.0.0.1", "percent-encode"),
        ("?secret@127.0.0.1", "percent-encode"),
    ],
)
def test_a_bad_url_gets_a_clear_error(redis_alone, opened, rest, message):
    with pytest.raises(StoreError, match=message) as refusal:
        opened(redis_alone.url + rest)

    assert "secret" not in str(refusal.value)


def test_what_cannot_work_is_refused(redis_alone, opened):
    url = redis_alone.new_database()
    opened(url)

    with pytest.raises(StoreError, match="created with partitions=1"):
        opened(f"{url}&partitions=8")
    with pytest.raises(StoreError, match="do not work on Redis"):
        opened(url, triggers=("order.placed=order",))
    with pytest.raises(StoreError, match="several hosts"):
        opened(f"{redis_alone.url},127.0.0.1:{redis_alone.port}")
    assert location_of("rediss://user:p@ss@a:1,b:2/0?ssl_keyfile=k") == "rediss://a:1,b:2/0"
