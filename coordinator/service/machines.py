"""Publishing, validating and reading state machines, and starting their instances."""

import logging
from typing import Any

from msgspec import Raw, Struct, structs

from coordinator.core.views import Time
from coordinator.engine.engine import Engine
from coordinator.modes.machine import drawing, loading, validation
from coordinator.modes.machine.faults import Fault, InvalidMachine
from coordinator.modes.machine.instance import Instance
from coordinator.modes.machine.review import Review, review
from coordinator.modes.machine.validation import NAME_RULE, is_machine_name
from coordinator.service.access import trail
from coordinator.service.machine_versions import latest_versions, read_versions
from coordinator.store import machine_teams, machines
from coordinator.store.interface import Store
from tcc import exact_json
from tcc.errors import RequestError
from tcc.protocol import format_time

log = logging.getLogger("tcc.machines")

_COMMENT_LENGTH = 500


class Draft(Struct):
    definition: loading.Document | str  # Text is JSON or YAML.
    services: dict[str, str] | None = None  # With none, `validate` does not check the bindings.
    name: str | None = None
    ignore_warnings: bool = False
    replaces: int | None = None  # The version that must be the latest; 0 if the machine must be new.


class MachineSummary(Struct):
    name: str
    version: int
    comment: str
    published_at: Time


class MachineList(Struct):
    machines: list[MachineSummary]


class PublishedMachine(MachineSummary):
    definition: loading.Document
    services: dict[str, str]
    latest_version: int
    edges: list[drawing.Edge]


class Validation(Struct):
    valid: bool
    faults: list[Fault]
    warnings: list[Fault]
    definition: loading.Document | None
    edges: list[drawing.Edge]
    services: dict[str, str] = {}  # The addresses that the text itself gives, under `Services`.


async def new_instance(engine: Engine, name: str, input: Raw, recovery: str | None, number: int | None) -> Instance:
    """Returns what a new transaction stores: its input, and its own copy of the definitions."""
    versions = await latest_versions(engine, name)
    if not versions:
        raise _not_found(f"no machine named {name!r} is published", "machine")
    if number is not None and number != (latest := versions[name].number):
        versions = await engine.offload(read_versions, engine.store, name, number)
        if not versions:
            raise _not_found(f"the latest version of {name!r} is {latest}", "version")
    for version in versions.values():
        for service, address in version.machine.services.items():
            try:
                engine.dispatcher.check_address(address, "machine")
            except RequestError as error:
                raise RequestError(400, error.code, f"service {service!r}: {error.detail}", "machine") from None
    return Instance(name, versions, input, recovery, metered=True)


async def publish(engine: Engine, name: str, draft: Draft) -> MachineSummary:
    """Stores a new version, unless the latest has this content."""
    try:
        return await _publish(engine, name, draft)
    except InvalidMachine as error:
        found = {"faults": error.faults, "warnings": error.warnings}
        raise RequestError(400, "invalid_machine", str(error), "definition", **found) from None
    except machines.VersionConflict as error:
        detail = f"the latest version of {name!r} is {error.latest}, not {draft.replaces}; read it before replacing it"
        raise RequestError(409, "version_conflict", detail, "replaces") from None


async def _publish(engine: Engine, name: str, draft: Draft) -> MachineSummary:
    if not is_machine_name(name):
        raise RequestError(400, "invalid", f"Must be {NAME_RULE}.", "name")
    document, in_file, (_, faults, warnings) = await _examine(engine, name, draft.definition, draft.services or {})
    services = in_file | (draft.services or {})
    content = exact_json.dumps({"definition": document, "services": dict(sorted(services.items()))})
    if faults or (warnings and not draft.ignore_warnings):
        # A program that publishes at every start must come up again, or its instances could never finish.
        latest = await engine.offload(machines.find, engine.store, name)
        if latest is None or latest.content != content:
            raise InvalidMachine(faults, warnings)
        places = ", ".join(dict.fromkeys(repr(found.state or found.field) for found in faults + warnings))
        log.warning("the published machine %s has faults or warnings at %s; run `tcc machines validate`", name, places)
        return _summary(latest)
    comment, now = str(document.get("Comment") or "")[:_COMMENT_LENGTH].encode(), engine.clock.now()
    published = await engine.offload(machines.publish, engine.store, name, comment, content, now, draft.replaces)
    if published.published_at == now:  # Otherwise the latest version had this content.
        team = await engine.offload(machine_teams.team_of, engine.store, name)
        await trail.record(engine, "publish", name, f"version {published.version}", team)
    return _summary(published)


async def validate(engine: Engine, draft: Draft) -> Validation:
    try:
        document, in_file, found = await _examine(engine, draft.name, draft.definition, draft.services)
    except InvalidMachine as error:
        return Validation(False, error.faults, [], None, [])
    machine, faults, warnings = found
    return Validation(not faults and not warnings, faults, warnings, document, drawing.edges(machine), in_file)


def list_latest(store: Store) -> MachineList:
    return MachineList([_summary(row) for row in machines.latest_of_each(store)])


def get(store: Store, name: str, version: int | None) -> PublishedMachine:
    latest = machines.find(store, name) if is_machine_name(name) else None
    if latest is None:
        raise _not_found(f"no machine named {name!r} is published", "name")
    row = latest if version is None else machines.find(store, name, version)
    if row is None:
        raise _not_found(f"the latest version of {name!r} is {latest.version}", "version")
    content = exact_json.loads(row.content)
    machine, _ = validation.examine(name, content["definition"], content["services"])
    details = content | {"latest_version": latest.version, "edges": drawing.edges(machine)}
    return PublishedMachine(*structs.astuple(_summary(row)), **details)


async def _examine(
    engine: Engine, name: str | None, source: Any, given: dict[str, str] | None
) -> tuple[loading.Document, dict[str, str], Review]:
    """Returns the definition, the addresses in its own text, and its review."""

    def examine() -> tuple[loading.Document, dict[str, str], Review]:
        document = loading.load(source)
        in_file = loading.take_services(document)
        services = None if given is None and not in_file else in_file | (given or {})
        published = {row.name for row in machines.latest_of_each(engine.store)}
        found = review(name or str(document.get("Name", "")), document, published, services)
        for service, address in (services or {}).items():
            if message := _url_error(engine, address):
                found.faults.append(Fault(None, f"services.{service}", message))
        return document, in_file, found

    return await engine.offload(examine)


def _url_error(engine: Engine, address: str) -> str | None:
    if "?" in address:
        return "A service's address is a base, to which the method is added; it cannot have a query."
    try:
        engine.dispatcher.check_address(address, "services")
    except RequestError as error:
        return error.detail
    return None


def _summary(row: machines.Published) -> MachineSummary:
    return MachineSummary(row.name, row.version, row.comment.decode(), format_time(row.published_at))


def _not_found(detail: str, field: str) -> RequestError:
    return RequestError(404, "machine_not_found", detail, field)
