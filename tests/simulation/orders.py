"""Random transactions, as their callers know them. The checks compare the coordinator's records with these."""

from dataclasses import dataclass, field

from msgspec import Raw

from tcc import exact_json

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
    is_card: bool = False  # An API that cannot be changed, with no barrier.
    can_undo: bool = True
    refuses: float = 0.0
    pending: str | None = None  # "poll" ends by itself, "person" through `complete`.
    children: int = 0
    input_from: str | None = None

    def to_json(self):
        return {"name": self.name, "payload": Raw(self.payload), **self.options} | (
            {} if self.is_card else {"url": self.url}
        )


@dataclass
class Order:
    id: str
    mode: str
    options: dict
    parts: dict = field(default_factory=dict)
    submitted: list = field(default_factory=list)  # The parts in the first request.
    wants_commit: bool = True
    has_new_input: bool = False

    def body(self, wait, **changes):
        branches = {} if self.mode == "machine" else {"branches": [part.to_json() for part in self.submitted]}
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
    elif kind < 0.2 and not weather.purges:
        part.url = f"queue:{name}"
    elif kind < 0.35 and not weather.purges:
        _make_card(chance, part, order.mode)
    return part


def _make_card(chance, part, mode):
    part.is_card = True
    part.options["idempotent"] = chance.random() < 0.6
    first, undo = ("action", "compensate") if mode == "saga" else ("try", "cancel")
    part.options[first] = {"url": "http://cards/holds", "done": [201], "refused": [402]}
    part.options[undo] = {"method": "DELETE", "url": "http://cards/holds/{result.id}"}
    if mode != "saga":
        part.options["confirm"] = {"url": "http://cards/holds/{result.id}", "body": {"amount": "{result.amount}"}}


def _add_branches(chance, weather, order):
    for name in "abc"[: chance.randint(1, 3)]:
        part = _new_part(chance, weather, order, name)
        if not part.is_card and not part.pending and chance.random() < weather.nesting:
            part.children = chance.choice([1, 1, 2])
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
        if not part.is_card and chance.random() < 0.2:
            part.can_undo, part.options["compensate"] = False, None
        if not part.is_card and not weather.purges and chance.random() < 0.15:
            part.pending = "person"


def _name_machine(chance, weather, order):
    order.options |= {"machine": "main", "input": {"x": Raw(b"1.10")}}
