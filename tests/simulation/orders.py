"""Random transactions, as their callers know them. The checks compare the coordinator's records with these."""

from dataclasses import dataclass, field

from msgspec import Raw

from tcc import exact_json
from tcc.barrier.rules import PHASES
from tcc.protocol import ACTION, CANCEL, COMPENSATE, CONFIRM, TRY

HOSTS = ("http://north", "http://south")
LOCKS = ("account:1", "account:2", "account:3")
MODES = ("tcc", "tcc", "open", "saga", "saga", "saga", "machine")


@dataclass
class Part:
    """A branch or step, and how its participant behaves."""

    name: str
    url: str = HOSTS[0]
    payload: bytes | None = None
    options: dict = field(default_factory=dict)
    after: list = field(default_factory=list)
    provider: str | None = None  # An API with no barrier: "cards" names each hold by an id, "payments" names nothing.
    deduplicates: tuple = (TRY, CONFIRM, CANCEL)  # The phases in which a repeated call has no second effect.
    is_current: bool = True  # It gives receipts and reads `TCC-Heard`, which the first protocol did not have.
    has_confirm: bool = True
    can_undo: bool = True
    is_harmless: bool = False  # Its effect may remain after an abort.
    is_task: bool = False  # Of a machine. Its result is 1, or 0 if it did nothing.
    refuses: float = 0.0
    pending: str | None = None  # "poll" ends by itself, "person" through `complete`.
    children: int = 0
    input_from: str | None = None

    def to_json(self):
        return {"name": self.name, "payload": Raw(self.payload), **self.options} | (
            {} if self.provider else {"url": self.url}
        )

    @property
    def is_guarded(self):
        """Whether its undoing passes a barrier, which then turns late tries away."""
        return self.can_undo and not self.is_foreign(CANCEL) and not self.is_foreign(COMPENSATE)

    @property
    def is_irreversible(self):
        return not self.can_undo and not self.is_harmless

    def is_foreign(self, operation):
        return isinstance(self.options.get(operation), dict)


@dataclass
class Order:
    id: str
    mode: str
    options: dict
    parts: dict = field(default_factory=dict)
    submitted: list = field(default_factory=list)  # The parts in the first request.
    pauses: list = field(default_factory=list)  # The steps that make no call.
    wants_commit: bool = True
    has_new_input: bool = False

    def body(self, wait, **changes):
        listed = [part.to_json() for part in (*self.submitted, *self.pauses)]
        branches = {} if self.mode == "machine" else {"branches": listed}
        return exact_json.dumps({"id": self.id, "wait": wait, **branches, **self.options, **changes})


def payload_for(name, size=0):
    return b'{"for":"%s","price":12345678901234567.89,"rate":1.10,"count":9223372036854775809,"pad":"%s"}' % (
        name.encode(),
        b"x" * size,
    )


def random_order(chance, weather, id):
    mode = chance.choice(weather.modes)
    retry = {"attempts": chance.choice([1, 2, 3, 5]), "max_interval": chance.choice([0.3, 2]), "stuck_after": 3}
    order = Order(id, mode, {"call_timeout": chance.choice([0.5, 1, 2]), "retry": retry})
    if chance.random() < 0.4 or mode in ("tcc", "open"):
        order.options["timeout"] = chance.choice([0.3, 2, 8, 8, 15])
    if chance.random() < 0.25:
        order.options["notify"] = "http://caller/ended"
    if mode in ("saga", "machine"):
        order.options["mode"] = mode
        if chance.random() < (0.15 if mode == "saga" else 0.4):
            order.options["recovery"] = "forward"
        if chance.random() < weather.locking:
            order.options["locks"] = chance.sample(LOCKS, chance.randint(1, 2))
    {"tcc": _add_branches, "open": _add_branches, "saga": _add_steps, "machine": _name_machine}[mode](
        chance, weather, order
    )
    return order


def child_of(order, parent, name):
    """The same child for every attempt of the parent that asks for it."""
    full_name = f"{parent.name}.{name}"
    child = Part(full_name, parent.url, payload_for(full_name), after=[parent.name], children=parent.children - 1)
    return order.parts.setdefault(full_name, child)


def _new_part(chance, weather, order, name):
    part = order.parts[name] = Part(name, f"{chance.choice(HOSTS)}/{name}", payload_for(name, chance.choice([0, 400])))
    part.refuses = chance.choice([0, 0, 0, 0, 0, 0, 0.4, 1])
    kind = chance.random()
    if kind < 0.1:
        part.pending = "poll"
    elif weather.purges:  # Only today's barrier can tell that an id has run before.
        pass
    elif kind < 0.2:
        part.url = f"queue:{name}"
    elif kind < 0.3:
        part.is_current = False
    elif kind < 0.35 and order.mode == "saga":
        part.options[COMPENSATE], part.deduplicates = {"url": "http://payments/refunds"}, (TRY,)
    elif kind > 1 - weather.foreign:
        _make_foreign(chance, part, order.mode)
    return part


def _make_foreign(chance, part, mode):
    """The plan tells the truth about what the API deduplicates, in each of the ways that there are to say it."""
    part.provider, part.is_current = chance.choice(["cards", "payments"]), False
    first, *later = (ACTION, COMPENSATE) if mode == "saga" else (TRY, CONFIRM, CANCEL)
    hold = "/{result.id}" if part.provider == "cards" else ""
    operations = {name: {"url": f"http://{part.provider}/{name}{hold}"} for name in later}
    operations[first] = {"url": f"http://{part.provider}/{first}", "refused": [402]}
    if hold:
        operations[first]["done"] = [201]
        if chance.random() < 0.5:
            operations[later[-1]]["method"] = "DELETE"
        if CONFIRM in operations:
            operations[CONFIRM]["body"] = {"amount": "{result.amount}"}
    part.options |= operations
    if chance.random() < 0.35:
        part.options["idempotent"] = True
        return
    for operation in operations.values():
        if chance.random() < 0.3:
            operation["idempotent"] = True
    part.deduplicates = tuple(PHASES[name] for name, one in operations.items() if {"idempotent", "method"} & set(one))


def _add_branches(chance, weather, order):
    for name in "abc"[: chance.randint(1, 3)]:
        part = _new_part(chance, weather, order, name)
        if not part.provider and not part.pending and chance.random() < weather.nesting:
            part.children = chance.choice([1, 1, 2])
        elif chance.random() < 0.08:  # Its try is all that there is to it.
            part.has_confirm, part.options[CONFIRM] = False, None
            if chance.random() < 0.6:
                _take_undo_away(chance, part, CANCEL)
        if order.mode == "tcc" or chance.random() < 0.2:
            order.submitted.append(part)
    if order.mode == "open":
        order.options["open"] = True
        order.wants_commit = False


def _add_steps(chance, weather, order):
    names = list("abcd"[: chance.randint(1, 4)])
    pivot, is_graph = chance.choice(names) if chance.random() < 0.35 else None, chance.random() < 0.6
    for position, name in enumerate(names):
        part = _new_part(chance, weather, order, name)
        order.submitted.append(part)
        part.after = [earlier for earlier in names[:position] if chance.random() < 0.4]
        if is_graph:
            part.options["after"] = part.after
        else:
            part.after = names[:position][-1:]
        if part.after and chance.random() < 0.4:
            part.input_from = chance.choice(part.after)
            part.options["inputs"] = {"amount": f"{part.input_from}.amount"}
        if name == pivot:
            part.options["pivot"] = True
        if chance.random() < 0.15:
            part.options["timeout"] = chance.choice([0.2, 2])
        if chance.random() < 0.2:
            _take_undo_away(chance, part, COMPENSATE)
        if not part.provider and not part.is_foreign(COMPENSATE) and not weather.purges and chance.random() < 0.15:
            part.pending = "person"
    _mark_look_ups(order)


def _mark_look_ups(order):
    """By the manual, a step with no compensation is a look-up if a pivot or a step with a compensation follows it."""
    followed = set()
    for part in reversed(order.submitted):
        part.is_harmless |= part.name in followed and not part.can_undo and "pivot" not in part.options
        if part.name in followed or part.can_undo or "pivot" in part.options:
            followed.update(part.after)


def _take_undo_away(chance, part, operation):
    part.can_undo, part.options[operation] = False, None
    if chance.random() < 0.4 and "pivot" not in part.options:
        part.is_harmless = part.options["harmless"] = True


def _name_machine(chance, weather, order):
    order.options |= {"machine": "main", "input": {"x": Raw(b"1.10")}}
