"""Reads a store's URL: `redis[s]://[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]...][/DB][?OPTION=VALUE&...]`."""

from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import marshmallow
from marshmallow import fields, validate

from coordinator.store.interface import StoreError

SLOTS = 16384
DEFAULT_PORT = 6379
# A shard that stays silent for this long counts as down. It is shorter than a coordinator's lease.
TIMEOUT_SECONDS = 3.0

Host = tuple[str, int]


class _Options(marshmallow.Schema):
    durability = fields.String(load_default="on", validate=validate.OneOf(["on", "off"]))
    failover = fields.String(load_default="manual", validate=validate.OneOf(["manual", "automatic"]))
    replicas = fields.Integer(load_default=0, validate=validate.Range(0))
    partitions = fields.Integer(load_default=None, validate=validate.Range(1, SLOTS))
    prefix = fields.String(
        load_default="tcc", validate=validate.Regexp(r"[\w.:-]{1,64}\Z", error="Must be letters, digits or .:_-")
    )
    ssl_ca_certs = fields.String()
    ssl_certfile = fields.String()
    ssl_keyfile = fields.String()


class Address(NamedTuple):
    hosts: list[Host]
    is_tls: bool
    connection_options: dict[str, Any]  # For redis-py.
    is_durable: bool
    allows_automatic_failover: bool
    replicas: int
    partitions: int | None
    prefix: str


def parse(url: str) -> Address:
    """Raises `StoreError`, whose message never has the password."""
    scheme, _, rest = url.partition("://")
    try:
        authority = rest.partition("/")[0].partition("?")[0]
        login, _, hosts = authority.rpartition("@")
        tail = urlsplit(f"//host{rest[len(authority) :]}")
        named = [urlsplit(f"//{host}") for host in hosts.split(",")]
        found = [(one.hostname or "", one.port or DEFAULT_PORT) for one in named]
        database = int(tail.path.removeprefix("/") or 0)
        if tail.fragment or "@" in tail.query or not all(name for name, _ in found):
            raise ValueError
        options = _Options().load(dict(parse_qsl(tail.query, keep_blank_values=True)))
    except ValueError:
        raise StoreError(
            "the database URL is not redis://USER:PASSWORD@HOST:PORT/DB; percent-encode any / ? # in the password"
        ) from None
    except marshmallow.ValidationError as error:
        name, messages = next(iter(error.messages_dict.items()))
        raise StoreError(f"{name} in the database URL: {messages[0]} It takes {', '.join(_Options().fields)}") from None
    is_tls = scheme.lower() == "rediss"
    tls = {name: value for name, value in options.items() if name.startswith("ssl_")}
    if tls and not is_tls:
        raise StoreError(f"{next(iter(tls))} in the database URL needs rediss://")
    user, _, password = login.partition(":")
    connection_options = tls | {
        "username": unquote(user) or None,
        "password": unquote(password) or None,
        "db": database,
        "protocol": 2,
        "socket_timeout": TIMEOUT_SECONDS,
        "socket_connect_timeout": TIMEOUT_SECONDS,
    }
    return Address(
        found,
        is_tls,
        connection_options,
        is_durable=options["durability"] == "on",
        allows_automatic_failover=options["failover"] == "automatic",
        replicas=options["replicas"],
        partitions=options["partitions"],
        prefix=options["prefix"],
    )
