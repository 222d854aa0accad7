"""Throwaway Redis and MongoDB servers on free loopback ports."""

import pymongo
import pytest
import redis

from tests.support.ports import free_port
from tests.support.processes import Process, wait_until
from tests.support.requirements import need


def redis_server(directory, *options):
    port = free_port()
    arguments = ["--bind", "127.0.0.1", "--port", port, "--dir", directory, "--save", "", *options]
    return Process([need("redis-server", "redis-server"), *arguments], port=port)


def mongodb_server(directory, *options):
    port = free_port()
    arguments = ["--bind_ip", "127.0.0.1", "--port", port, "--dbpath", directory, "--nounixsocket", *options]
    return Process([need("mongod", "none; conda-forge has mongodb"), *arguments], port=port)


def start_replica_set(port):
    """A client of the new set. One that connected earlier would believe that the server has no sessions."""
    with pymongo.MongoClient("127.0.0.1", port, directConnection=True) as first:
        first.admin.command("replSetInitiate", {"_id": "test", "members": [{"_id": 0, "host": f"127.0.0.1:{port}"}]})
        wait_until(lambda: first.admin.command("hello")["isWritablePrimary"], "a primary")
    return pymongo.MongoClient("127.0.0.1", port)


@pytest.fixture(scope="session")
def redis_port(tmp_path_factory):
    with redis_server(tmp_path_factory.mktemp("redis"), "--appendonly", "yes", "--appendfsync", "always") as server:
        yield server.port


@pytest.fixture
def redis_client(redis_port):
    with redis.Redis("127.0.0.1", redis_port) as client:
        client.flushall()
        yield client


@pytest.fixture(scope="session")
def mongodb_client(tmp_path_factory):
    server = mongodb_server(tmp_path_factory.mktemp("mongodb"), "--replSet", "test")
    with server, start_replica_set(server.port) as client:
        yield client
