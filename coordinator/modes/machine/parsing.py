"""Parses one state's attributes into a `State`."""

import re

from coordinator.modes.machine.attributes import Attributes, suggestion
from coordinator.modes.machine.definition import Kind, Loop, RetryRule, State, Status
from tcc.protocol import MAX_BRANCHES, NAME_RULE, is_name

_EXCEPTION = re.compile(r"\$exception(?:\{(.*)\}|\.(.*))", re.IGNORECASE | re.DOTALL)
_METHOD = re.compile(r"\w[\w$.:-]*(/\w[\w$.:-]*)*")
_DAY_SECONDS = 86400
_LONGEST_SECONDS = 3650 * _DAY_SECONDS
# Attributes of Seata and of its designer that mean nothing here.
SEATA_ATTRIBUTES = frozenset(
    {"Name", "Comment", "Version", "Extensions", "ServiceType", "ParameterTypes", "IsForCompensation", "IsPersist"}
    | {"IsRetryPersistModeUpdate", "IsCompensatePersistModeUpdate"}
)
_NO_SCRIPTS = (
    'scripts are not run here. Write this one as a Python function: make the state {"Type": "ServiceTask", '
    '"ServiceName": "scripts", "ServiceMethod": "greet"}, keeping its Input, Output and Catch, and bind it with '
    'coordinator.publish(definition, services={"scripts": module_with_greet}), or serve it with '
    '@participant.method("greet")'
)


def parse_state(name: str, attributes: Attributes) -> State:
    state = State(name, _kind(attributes))
    if state.kind is Kind.CHOICE:
        _read_choice(state, attributes)
    elif state.kind is Kind.FAIL:
        state.error_code, state.message = attributes.text("ErrorCode"), attributes.text("Message")
    elif state.kind is not Kind.SUCCEED:
        state.next = attributes.text("Next")
    if state.kind is Kind.SERVICE:
        _read_service(state, attributes)
    elif state.kind is Kind.WAIT:
        _read_wait(state, attributes)
    elif state.kind is Kind.SUB_MACHINE:
        state.machine = attributes.text("StateMachineName", required=True) or ""
    if state.kind in (Kind.SERVICE, Kind.SUB_MACHINE, Kind.COMPENSATE_SUB_MACHINE, None):
        _read_task(state, attributes)
    attributes.refuse_misspellings()
    if state.kind is not None:
        attributes.note_unread(SEATA_ATTRIBUTES)
    if state.kind is Kind.SUB_MACHINE and state.catches:
        attributes.ignore("Catch", "never fires, since a sub-machine raises nothing; test its status in a Choice")
    return state


def _kind(attributes: Attributes) -> Kind | None:
    name, kinds = attributes.text("Type", required=True), [kind.value for kind in Kind]
    if name in kinds:
        return Kind(name)
    if name == "ScriptTask":
        attributes.fault("Type", _NO_SCRIPTS)
    elif name is not None:
        attributes.fault("Type", f"{name!r} is none of {', '.join(kinds)}{suggestion(name, kinds)}")
    return None


def _read_choice(state: State, attributes: Attributes) -> None:
    state.default = attributes.text("Default")
    for choice in attributes.entries("Choices"):
        target = choice.text("Next", required=True)
        # Seata's designer lists the default edge among the choices too, with no expression.
        is_default_edge = target is not None and target == state.default and choice.value("Expression") is None
        state.choices.append((None if is_default_edge else choice.condition("Expression", required=True), target))
        choice.note_unread(("Comment", "Default"))
    if not state.choices and state.default is None:
        attributes.fault("Choices", "needs at least one choice")


def _read_service(state: State, attributes: Attributes) -> None:
    state.service = attributes.text("ServiceName", required=True) or ""
    state.method = attributes.text("ServiceMethod", required=True) or ""
    if state.method and not _METHOD.fullmatch(state.method):
        attributes.fault("ServiceMethod", "must be a method's name, or a path such as orders/create")
    if attributes.strict:
        state.timeout = _seconds(attributes, "Timeout")
    for text, status in attributes.mapping("Status").items():
        if match := _EXCEPTION.fullmatch(text.strip()):
            names = tuple(name.strip() for name in (match[1] or match[2] or "java.lang.Throwable").split(","))
        condition = names if match else attributes.expression("Status", text)
        if status not in ("SU", "FA", "UN"):
            attributes.fault("Status", f"{text!r} must lead to SU, FA or UN")
        elif condition is not None:
            state.statuses.append((condition, Status(status)))
    for rule in attributes.entries("Retry"):
        attempts = int(rule.number("MaxAttempts", 0, 2**31, whole=True))
        interval, rate = rule.number("IntervalSeconds", 0, 30 * _DAY_SECONDS, 1), rule.number("BackoffRate", 0, 1000, 1)
        state.retries.append(RetryRule(rule.names("Exceptions"), attempts, interval, rate))
        rule.refuse_misspellings()
        rule.note_unread(("Comment",))


def _read_wait(state: State, attributes: Attributes) -> None:
    state.signal, state.sleep = attributes.text("Signal"), _seconds(attributes, "Seconds")
    state.is_harmless = True
    if (state.signal is None) == (state.sleep is None):
        attributes.fault("Signal", "a Wait needs either Signal or Seconds")
    if state.signal is None:
        return
    if not is_name(state.signal):
        attributes.fault("Signal", f"must be {NAME_RULE}")
    state.timeout, on_timeout = _seconds(attributes, "Timeout"), attributes.text("OnTimeout")
    state.continues = (on_timeout or "").lower() == "continue"
    if on_timeout is not None and on_timeout.lower() not in ("fail", "continue"):
        attributes.fault("OnTimeout", "must be fail or continue")
    elif state.continues and state.timeout is None:
        attributes.fault("OnTimeout", "needs a Timeout")
    _read_endings(state, attributes)


def _seconds(attributes: Attributes, key: str) -> float | None:
    if attributes.value(key) is None:
        return None
    return attributes.number(key, 0.001 if key == "Timeout" else 0, _LONGEST_SECONDS)


def _read_endings(state: State, attributes: Attributes) -> None:
    state.outputs = {key: attributes.template(f"Output.{key}", v) for key, v in attributes.mapping("Output").items()}
    for rule in attributes.entries("Catch"):
        state.catches.append((rule.names("Exceptions", required=True), rule.text("Next", required=True)))
        rule.note_unread(("Comment",))


def _read_task(state: State, attributes: Attributes) -> None:
    state.inputs = [attributes.template("Input", value) for value in attributes.items("Input")]
    _read_endings(state, attributes)
    state.compensation = attributes.text("CompensateState")
    state.is_update = attributes.flag("IsForUpdate") or bool(state.compensation) or state.kind is Kind.SUB_MACHINE
    state.is_async = attributes.flag("IsAsync")
    state.is_harmless = not state.is_update and (state.is_async or attributes.value("IsForUpdate") is not None)
    if loop := attributes.mapping("Loop"):
        state.loop = _loop(attributes.within("Loop", loop))


def _loop(attributes: Attributes) -> Loop:
    collection = attributes.value("Collection", required=True)
    if not (collection is None or isinstance(collection, list) or str(collection).startswith("$")):
        attributes.fault("Collection", "must be a list, or an expression such as $.[items]")
    loop = Loop(
        attributes.template("Collection", collection),
        int(attributes.number("Parallel", 1, MAX_BRANCHES, default=1, whole=True)),
        attributes.text("ElementVariableName") or "loopElement",
        attributes.text("ElementIndexName") or "loopCounter",
        attributes.condition("CompletionCondition"),
    )
    attributes.refuse_misspellings()
    attributes.note_unread(("Comment",))
    return loop
