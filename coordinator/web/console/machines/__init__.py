"""The list of state machines, the designer, and the drawing on an instance's page."""

from collections import defaultdict
from typing import Any

import flask
from flask import g, request
from marshmallow.fields import String
from msgspec import structs

from coordinator.core.views import TransactionDetail
from coordinator.identity import Permission
from coordinator.modes.machine import loading
from coordinator.service import bodies, fields, machines, parsing, transactions
from coordinator.service.schemas import PublishMachineSchema, ValidateMachineSchema, VersionQuerySchema
from coordinator.web.console import access, context, sessions
from coordinator.web.console.machines import marks
from tcc import exact_json
from tcc.errors import RequestError

blueprint = flask.Blueprint("machines", __name__, template_folder="templates", static_folder="static")


class _DesignerSchema(PublishMachineSchema, ValidateMachineSchema):
    """A draft with both `name` and `ignore_warnings`."""


class _ReadSchema(VersionQuerySchema):
    name = String(required=True)


@blueprint.get("/")
@access.needs(Permission.LOOK)
def index() -> str:
    latest, may_publish = machines.list_latest(context.store()).machines, g.caller.may(Permission.ADMINISTER)
    return flask.render_template("console/machines/index.html", machines=latest, may_publish=may_publish)


@blueprint.get("/new")
@access.needs(Permission.LOOK)
def new() -> str:
    definition = {"Name": "", "StartState": "", "States": {}}
    return _designer({"name": "", "definition": definition, "services": {}, "version": 0, "latest_version": 0})


@blueprint.get("/published/<name>")
@access.needs(Permission.LOOK)
def show(name: str) -> str:
    version = fields.load(VersionQuerySchema, request.args.to_dict()).get("version")
    return _designer(structs.asdict(machines.get(context.store(), name, version)))


@blueprint.get("/read")
@access.needs(Permission.LOOK)
def read() -> flask.Response:
    """Gives the designer a published version to compare its draft with."""
    query = fields.load(_ReadSchema, request.args.to_dict())
    return _json(machines.get(context.store(), query["name"], query.get("version")))


@blueprint.post("/validate")
@access.needs(Permission.LOOK)
def validate() -> flask.Response:
    draft = _draft()
    return _json(context.call(lambda engine: machines.validate(engine, draft)))


@blueprint.post("/publish")
@access.needs(Permission.ADMINISTER)
def publish() -> flask.Response:
    draft = _draft()
    published = context.call(lambda engine: machines.publish(engine, draft.name or "", draft))
    sessions.leave_notice("good", f"Published {published.name} as version {published.version}.")
    return _json({"location": flask.url_for(".show", name=published.name)})


@blueprint.post("/published/<name>/run")
@access.needs(Permission.START)
def run(name: str) -> flask.Response:
    """Starts the version that the page shows. The page chooses the id, so that a second click starts nothing."""
    body = bodies.parse(request.get_data())
    try:
        input = loading.read(str(body.get("input") or "{}"))
        submission = {"id": body.get("id"), "mode": "machine", "machine": name, "input": input, "wait": 1}
        text = exact_json.dumps(submission | {"version": body.get("version")})
    except ValueError as error:
        raise RequestError(400, "invalid", str(error), "input") from None
    context.call(lambda engine: transactions.submit(engine, parsing.submission(text)))
    return _json({"location": flask.url_for("console.transactions.show", id=body["id"])})


@blueprint.app_template_global()
def machine_drawings(transaction: TransactionDetail) -> str:
    """Returns, as JSON, each machine that the instance has entered, with its marks."""
    paths: defaultdict[tuple[str, int], list[marks.PathEntry]] = defaultdict(list)
    for step in transaction.machine.get("path", []) if transaction.machine else ():
        paths[step["machine"], step["version"]].append(step)
    drawings = []
    for (name, version), path in paths.items():
        marked = structs.asdict(marks.marking(path, transaction.branches))
        drawn = {
            "name": name,
            "version": version,
            "definition": machines.get(context.store(), name, version).definition,
        }
        drawings.append(drawn | marked | {"link": flask.url_for("console.machines.show", name=name, version=version)})
    return exact_json.dumps(drawings).decode()


def _designer(machine: dict[str, Any]) -> str:
    opened = {key: machine[key] for key in ("name", "definition", "services", "version", "latest_version")}
    opened |= {"team": g.caller.team or "", "is_just_published": bool(g.get("notice"))}
    return flask.render_template(
        "console/machines/designer.html",
        machine=machine,
        opened=exact_json.dumps(opened).decode(),
        may_publish=g.caller.may(Permission.ADMINISTER),
        may_run=g.caller.may(Permission.START) and machine["version"] > 0,
    )


def _draft() -> machines.Draft:
    draft = fields.load_as(machines.Draft, _DesignerSchema, bodies.parse(request.get_data()))
    return structs.replace(draft, services=draft.services or {})  # The designer always checks the bindings.


def _json(value: Any) -> flask.Response:
    return flask.Response(exact_json.dumps(value), mimetype="application/json")
