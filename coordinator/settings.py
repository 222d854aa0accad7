"""Every setting, read from a TOML file, then `TCC_*` variables, then arguments. The later source wins."""

import difflib
import os
import ssl
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import marshmallow
from marshmallow import validate

from coordinator import host_patterns
from coordinator.identity import group_grant
from tcc import arguments
from tcc.environment import read_secret_file
from tcc.errors import TCCError
from tcc.protocol import DEFAULT_PORT

# Calls to participants need these, so if one process of a store has them, all must have them.
CALL_SETTINGS = ("secret", "allow_hosts", "ca_file", "client_cert", "participants")
REMEMBERED_SETTINGS = (*CALL_SETTINGS, "alert_url")


class SettingsError(TCCError, ValueError):
    """The coordinator cannot start with these settings. The message is one line for the user."""


class _List(marshmallow.fields.Field[tuple[str, ...]]):
    """A list, or text with commas."""

    def _deserialize(self, value: Any, attr: str | None, data: Any, **kwargs: Any) -> tuple[str, ...]:
        items = value.split(",") if isinstance(value, str) else value
        if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
            raise marshmallow.ValidationError("Must be a list of names.")
        return tuple(item.strip() for item in items if item.strip())


def _are_hosts(patterns: tuple[str, ...]) -> None:
    for pattern in patterns:
        try:
            host_patterns.parse(pattern)
        except ValueError:
            raise marshmallow.ValidationError(f"{pattern} is not a host, host:port, *.domain or network.") from None


def _are_grants(grants: tuple[str, ...]) -> None:
    try:
        list(map(group_grant, grants))
    except ValueError as error:
        raise marshmallow.ValidationError(str(error)) from None


def _are_keys(keys: tuple[str, ...]) -> None:
    if min(map(len, keys), default=0) < 16:
        raise marshmallow.ValidationError("A key has at least 16 characters; `openssl rand -hex 32` makes one.")


def _is_cron(expression: str) -> None:
    from coordinator import cron  # The commands start sooner without APScheduler.

    try:
        cron.trigger(expression)
    except ValueError as error:
        raise marshmallow.ValidationError(f"Must be a cron expression, like '0 3 * * *': {error}.") from None


def _setting(default: Any, kind: marshmallow.fields.Field[Any], description: str, secret: bool = False) -> Any:
    return field(default=default, repr=not secret, metadata={"kind": kind, "description": description})


def _text(*validators: Any) -> marshmallow.fields.String:
    return marshmallow.fields.String(validate=list(validators))


class _Integer(marshmallow.fields.Integer):
    """An integer that may be given as text. A fraction is refused, not rounded."""

    def _deserialize(self, value: Any, attr: str | None, data: Any, **kwargs: Any) -> int:
        return super()._deserialize(str(value), attr, data, **kwargs)


def _integer(least: int, most: int) -> _Integer:
    return _Integer(validate=validate.Range(least, most))


def _seconds() -> marshmallow.fields.Float:
    return marshmallow.fields.Float(validate=validate.Range(0, min_inclusive=False))


def _url(*schemes: str) -> marshmallow.fields.Url:
    return marshmallow.fields.Url(require_tld=False, schemes=set(schemes or ("http", "https")))


def _is_file(path: str) -> None:
    if not os.path.isfile(path):
        raise marshmallow.ValidationError(f"There is no file {path}.")


_TOKEN = validate.Regexp(r"[!-~]+\Z", error="Must be printable ASCII with no spaces.")


@dataclass(frozen=True)
class Settings:
    host: str = _setting("127.0.0.1", _text(), "Address to listen on. Any but loopback needs a token.")
    port: int = _setting(DEFAULT_PORT, _integer(1, 65535), "Port to listen on.")
    workers: int = _setting(1, _integer(1, 256), "Server processes.")
    database: str = _setting("sqlite:///tcc.db", _text(), "SQLAlchemy or Redis URL of the store.", secret=True)
    allow_lost_commits: bool = _setting(
        False, marshmallow.fields.Boolean(), "Accept a database server that does not flush its commits to disk."
    )
    encryption_key: tuple[str, ...] = _setting(
        (), _List(validate=_are_keys), "Encrypts transactions in the store. To change it: NEW,CURRENT.", secret=True
    )
    token: str | None = _setting(None, _text(_TOKEN), "Bearer token for the API and the console.", secret=True)
    second_token: str | None = _setting(None, _text(_TOKEN), "Accepted as well, while the token changes.", secret=True)
    read_token: str | None = _setting(None, _text(_TOKEN), "A token with the role viewer.", secret=True)
    sso_secret: str | None = _setting(
        None, _text(_TOKEN, validate.Length(min=16)), "Password by which a sign-in proxy is known.", secret=True
    )
    sso_groups: tuple[str, ...] = _setting(
        (), _List(validate=_are_grants), "Roles of the proxy's groups, as GROUP=ROLE or GROUP=ROLE:TEAM."
    )
    no_token: bool = _setting(False, marshmallow.fields.Boolean(), "Lets create_app() run without a token.")
    allow_anyone: bool = _setting(
        False, marshmallow.fields.Boolean(), "With no token, serve whoever can reach the port, also through a proxy."
    )
    secret: str | None = _setting(None, _text(), "Key that signs calls to participants.", secret=True)
    second_secret: str | None = _setting(
        None, _text(), "Accepted as well on queue replies, while the secret changes.", secret=True
    )
    participants: str | None = _setting(None, _text(_is_file), "TOML file of secrets, headers and limits by address.")
    allow_hosts: tuple[str, ...] = _setting(
        (), _List(validate=_are_hosts), "Hosts that branches may name. Empty allows all."
    )
    tls_cert: str | None = _setting(None, _text(_is_file), "PEM certificate, to serve HTTPS.")
    tls_key: str | None = _setting(None, _text(_is_file), "PEM key of that certificate.")
    ca_file: str | None = _setting(None, _text(_is_file), "PEM certificates to trust in outgoing calls.")
    client_cert: str | None = _setting(None, _text(_is_file), "PEM certificate and key to show to participants.")
    alert_url: str | None = _setting(None, _url(), "Where alerts about stuck transactions are posted.", secret=True)
    public_url: str | None = _setting(None, _url(), "The coordinator's address, for links in alerts.")
    retention: float | None = _setting(
        None, _seconds(), "Seconds that a finished transaction is kept. The store remembers it; a new one has 7 days."
    )
    purge_cron: str | None = _setting(None, _text(_is_cron), "When to purge, in UTC. The store remembers it.")
    reconcile_cron: str | None = _setting(None, _text(_is_cron), "When to compare the books, in UTC.")
    reconcile_urls: tuple[str, ...] = _setting((), _List(), "The participants whose books are compared then.")
    reconcile_apply: bool = _setting(False, marshmallow.fields.Boolean(), "Also settle what the evidence proves.")
    forget: tuple[str, ...] = _setting(
        (),
        _List(validate=validate.ContainsOnly([*REMEMBERED_SETTINGS, "purge_cron"])),
        "Settings that the store should stop expecting.",
    )
    host_limit: int = _setting(400, _integer(1, 100_000), "Calls in flight to one host, for each process.")
    max_active: int = _setting(5000, _integer(2, 1_000_000), "Transactions that one process works on at a time.")
    broker: str | None = _setting(None, _text(), "URL of the message broker, for queue: branches.", secret=True)
    saga_timeout: float | None = _setting(None, _seconds(), "Follow choreographed sagas; flag one after these seconds.")
    triggers: tuple[str, ...] = _setting((), _List(), "Events that start a published machine, as TOPIC=MACHINE.")
    triggers_database: str | None = _setting(
        None, _text(), "With a Redis store, SQLAlchemy URL of the triggers' inbox.", secret=True
    )
    log_level: str = _setting(
        "info", _text(validate.OneOf(["debug", "info", "warning", "error"])), "Lowest level that is logged."
    )
    log_format: str = _setting("auto", _text(validate.OneOf(["auto", "json", "text"])), "auto is text on a terminal.")

    @property
    def own_url(self) -> str:
        host = f"[{self.host.strip('[]')}]" if ":" in self.host else self.host
        return f"{'https' if self.tls_cert else 'http'}://{host}:{self.port}"


_Schema = marshmallow.Schema.from_dict({setting.name: setting.metadata["kind"] for setting in fields(Settings)})
NAMES = [setting.name for setting in fields(Settings)]
FILE_FORMS = {f"{setting.name}_file": setting.name for setting in fields(Settings) if not setting.repr}
_NEEDS = {"second_token": "token", "second_secret": "secret", "sso_secret": "sso_groups", "sso_groups": "sso_secret"}
_NEEDS |= {"reconcile_cron": "reconcile_urls", "reconcile_urls": "reconcile_cron", "reconcile_apply": "reconcile_cron"}


def load_settings(config: str | os.PathLike[str] | None = None, **given: Any) -> Settings:
    arguments.require_paths(config=config)
    config = config or os.environ.get("TCC_CONFIG")
    values: dict[str, Any] = _checked(_read_file(Path(config)), f"{config}: {{}}") if config else {}
    variables = {name: value for name in (*NAMES, *FILE_FORMS) if (value := _variable(name))}
    given = {name: value for name, value in given.items() if value is not None}
    replaced = {FILE_FORMS.get(name, name) for name in given}
    variables = {name: value for name, value in variables.items() if FILE_FORMS.get(name, name) not in replaced}
    values |= _checked(variables, "TCC_{}", upper=True)
    settings = Settings(**values | _checked(given, "{}"))
    for name, needed in (*_NEEDS.items(), ("sso_secret", "token")):
        if getattr(settings, name) and not getattr(settings, needed):
            raise SettingsError(f"{name} needs {needed} too")
    if settings.read_token and (
        settings.token is None or settings.read_token in (settings.token, settings.second_token)
    ):
        raise SettingsError("read_token needs a token too, and must differ from it")
    if settings.allow_anyone and settings.token:
        raise SettingsError("allow_anyone is for a coordinator with no token; unset one of them")
    if bool(settings.tls_cert) != bool(settings.tls_key):
        raise SettingsError("tls_cert and tls_key go together")
    _check_certificates(settings)
    return settings


def _variable(name: str) -> str:
    return os.environ.get(f"TCC_{name.upper()}", "").strip()


def _check_certificates(settings: Settings) -> None:
    for name in ("tls_cert", "client_cert", "ca_file"):
        if path := getattr(settings, name):
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            try:
                if name == "ca_file":
                    context.load_verify_locations(path)
                else:
                    context.load_cert_chain(path, settings.tls_key if name == "tls_cert" else None, password="")
            except OSError:
                wanted = "certificates" if name == "ca_file" else "a certificate with its unencrypted key"
                raise SettingsError(f"{name}: {path} cannot be read as {wanted} in PEM form") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise SettingsError(f"{path} is not TOML in UTF-8: {error}") from None


def _read_file(path: Path) -> dict[str, Any]:
    return {key.lower().replace("-", "_"): value for key, value in read_toml(path).items()}


def _checked(values: Mapping[str, Any], label: str, upper: bool = False) -> dict[str, Any]:
    def named(name: str) -> str:
        return label.replace("{}", name.upper() if upper else name)

    values = dict(values)
    for form in FILE_FORMS.keys() & values.keys():
        if FILE_FORMS[form] in values:
            raise SettingsError(f"{named(form)} is set, and so is {named(FILE_FORMS[form])}; keep one")
        if not isinstance(path := values.pop(form), str | os.PathLike):
            raise SettingsError(f"{named(form)} must be a file's path")
        try:
            values[FILE_FORMS[form]] = read_secret_file(named(form), Path(path))
        except ValueError as error:
            raise SettingsError(str(error)) from None
    for name, value in values.items():
        if name not in NAMES:
            hint = "".join(f"; did you mean {close}?" for close in difflib.get_close_matches(name, NAMES, 1))
            raise SettingsError(f"{named(name)} is not a setting{hint}")
        if value == "":
            raise SettingsError(f"{named(name)} is empty")
    try:
        loaded: dict[str, Any] = _Schema().load(values)
    except marshmallow.ValidationError as error:
        name, messages = next(iter(error.messages_dict.items()))
        raise SettingsError(f"{named(name)}: {messages[0]}") from None
    return loaded
