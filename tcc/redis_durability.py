"""Finds out whether a Redis or Valkey server can forget a write, and what a writer must wait for so that it cannot.

The coordinator's store and the Redis barrier share this. It needs no CONFIG command where the server has WAITAOF.
"""

import re
from typing import Any, NamedTuple

import redis
from redis.connection import AbstractConnection

from tcc.errors import TCCError

WAIT_MILLISECONDS = 2500  # With `appendfsync everysec`, a write reaches the disk within two seconds.

Command = tuple[str | int, ...]

_SETTINGS = ("appendfsync", "no-appendfsync-on-rewrite")
_REPLICA = re.compile(r"^slave[0-9]+:ip=([^,]*),port=([0-9]+)", re.MULTILINE)


class CanForget(TCCError):
    """The server can lose a write that it has acknowledged. The message names the settings to change."""


class NotDurable(TCCError):
    """A write is not known to be on disk and on every replica. It may or may not last."""


class Durability(NamedTuple):
    """How to make a write durable on one primary, as it was when it was examined."""

    syncs_always: bool  # Whether every reply comes after the disk has the write.
    connected: list[tuple[str, str]]  # The addresses of its replicas.
    replicas: int  # How many must have each write. One that is cut off can still be promoted, so it counts too.

    @property
    def must_wait(self) -> bool:
        """Whether others can read a write before it is durable. A reader must then write something, and wait too."""
        return not self.syncs_always or self.replicas > 0

    def commands(self) -> list[Command]:
        """Returns what to send after a write, on the same connection. `confirm` reads the replies."""
        waits: list[Command] = []
        if not self.syncs_always:
            waits = [("WAITAOF", 1, self.replicas, WAIT_MILLISECONDS)]
        elif self.replicas:
            waits = [("WAIT", self.replicas, WAIT_MILLISECONDS)]
        return [*waits, ("INFO", "replication")]

    def confirm(self, replies: list[Any]) -> None:
        """Raises `NotDurable`, unless the replies to `commands` prove the write durable. Examine again after that."""
        if refusal := next((reply for reply in replies if isinstance(reply, Exception)), None):
            raise NotDurable(f"Redis did not confirm the write: {refusal}")
        if self.must_wait:
            on_disk, copies = (1, replies[0]) if self.syncs_always else replies[0]
            if not on_disk:
                raise NotDurable("Redis did not put the write on disk in time; set appendfsync always")
            if copies < self.replicas:
                raise NotDurable(_too_few(copies, self.replicas))
        if _REPLICA.findall(_text(replies[-1])) != self.connected:
            raise NotDurable("the replicas of Redis changed during the write")

    def require_replicas(self) -> None:
        """Raises `NotDurable` at once, where a write would only wait for a missing replica."""
        if len(self.connected) < self.replicas:
            raise NotDurable(_too_few(len(self.connected), self.replicas))


def examine(connection: AbstractConnection, replicas: int = 0) -> Durability:
    """Raises `CanForget`. `replicas` is how many the server should have, since it forgets those that are cut off."""
    text = _text(ask(connection, "INFO"))
    info = dict(line.split(":", 1) for line in text.splitlines() if ":" in line)
    settings = read_settings(connection, *_SETTINGS)
    syncs_always = [settings.get(name) for name in _SETTINGS] == ["always", "no"]
    needed = []
    if info.get("maxmemory_policy", "").startswith("allkeys") and info.get("maxmemory") != "0":
        needed.append("maxmemory-policy noeviction")
    if info.get("aof_enabled") != "1":
        needed.append("appendonly yes")
    if not syncs_always and (settings.get("appendfsync") == "no" or not _has_waitaof(connection)):
        if not settings:
            raise CanForget(
                "Redis hides its settings and lacks WAITAOF, so nothing shows that it keeps a write; "
                "allow CONFIG GET, or use Redis 7.2 or Valkey"
            )
        needed += ["appendfsync always"] * (settings["appendfsync"] != "always")
        needed += ["no-appendfsync-on-rewrite no"] * (settings["no-appendfsync-on-rewrite"] != "no")
    if needed:
        raise CanForget(f"Redis can forget a write that it has acknowledged; set {', '.join(needed)} on it")
    connected = _REPLICA.findall(text)
    return Durability(syncs_always, connected, max(replicas, len(connected)))


def ask(connection: AbstractConnection, *command: str | int) -> Any:
    connection.send_command(*command)
    return connection.read_response()


def read_settings(connection: AbstractConnection, *names: str) -> dict[str, str]:
    """Returns nothing if the server hides its settings, as hosted ones often do."""
    settings = {}
    for name in names:  # Before Redis 7, CONFIG GET takes one name.
        try:
            reply = ask(connection, "CONFIG", "GET", name)
        except redis.ResponseError:
            return {}
        if not reply:
            return {}
        settings[name] = _text(next(iter(reply.values())) if isinstance(reply, dict) else reply[1])
    return settings


def _has_waitaof(connection: AbstractConnection) -> bool:
    try:
        ask(connection, "WAITAOF", 0, 0, 1)
    except redis.ResponseError as error:
        return "replica" in str(error)  # A replica knows the command, and refuses it.
    return True


def _too_few(found: int, wanted: int) -> str:
    return (
        f"only {found} of the {wanted} replicas of Redis take writes, and a failover to another would lose them; "
        "bring it back, or remove it for good"
    )


def _text(reply: bytes | str) -> str:
    return reply if isinstance(reply, str) else reply.decode(errors="replace")
