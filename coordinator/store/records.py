"""A transaction as JSON in its row and its parts.

A small transaction lives in its row alone. When the row outgrows `ROW_BYTES`, its contents are appended to the parts
and the row starts afresh, so a write costs what changed and not the whole record. Later pieces override earlier ones.

An encrypted record is a NUL, its outline in JSON, another NUL and the ciphertext. An encrypted part is a NUL and the
ciphertext. JSON never has that byte, so both kinds can lie side by side.
"""

from collections.abc import Iterable

import msgspec
from msgspec import Raw, Struct, structs

from coordinator.core.model import ABSENT, Branch, Plan, Progress, Transaction

ROW_BYTES = 3000
PART_BYTES = 512 * 1024
SEAL = b"\0"


class _Piece(Struct, omit_defaults=True):
    input: Raw = ABSENT
    plans: list[Plan] = []
    progress: dict[str, Progress] = {}


class _Row(Struct, omit_defaults=True):
    head: Transaction
    piece: Raw = ABSENT
    parts: tuple[int, int] = (0, 0)  # As a range.
    spilled: int = 0
    size: int = 0  # Of the parts.


class _PublicHead(Struct, omit_defaults=True):
    id: str
    run: str
    mode: str
    created_at: float
    team: str | None = None


class _Outline(Struct, omit_defaults=True):
    """What can be read of a `_Row` without a key."""

    head: _PublicHead
    parts: tuple[int, int] = (0, 0)
    size: int = 0


class Encoded(Struct):
    row: bytes
    new_parts: list[tuple[int, bytes]] = []
    drop_parts_before: int = 0


_encode = msgspec.json.Encoder().encode
_decode_row = msgspec.json.Decoder(_Row).decode
_decode_pieces = msgspec.json.Decoder(list[_Piece]).decode
_decode_outline = msgspec.json.Decoder(_Outline).decode


def is_sealed(data: bytes) -> bool:
    return data[:1] == SEAL


def outline_of(record: bytes) -> bytes:
    try:
        return _encode(_decode_outline(record))
    except msgspec.DecodeError:  # A damaged record is written again when its row is flagged.
        return b"{}"


class Layout:
    """Which of a transaction's contents are in its row, and so are written again each time."""

    __slots__ = ("_has_input", "_plans", "_progress", "_spilled", "parts", "size")

    def __init__(self) -> None:
        self.parts = (0, 0)
        self.size = 0  # Of the parts, and so roughly the bytes that a large transaction takes in memory.
        self._has_input = True
        self._plans: dict[str, None] = {}  # Ordered, as the branches are.
        self._progress: set[str] = set()
        self._spilled = 0  # Progress entries in the parts, the overridden ones included.

    @classmethod
    def found(cls, row: _Row, piece: _Piece, size: int) -> "Layout":
        """Returns the layout of a stored row, given the piece that is in it."""
        layout = cls()
        layout.parts, layout.size, layout._spilled = row.parts, size, row.spilled
        layout._has_input = bool(piece.input)
        layout._plans = dict.fromkeys(plan.name for plan in piece.plans)
        layout._progress = set(piece.progress)
        return layout

    def encode(self, transaction: Transaction, plans: Iterable[str], progress: Iterable[str]) -> Encoded:
        """Encodes the next write, given the names of the branches whose plan or progress has changed."""
        self._plans.update(dict.fromkeys(plans))
        self._progress.update(progress)
        piece = self._piece(transaction)
        encoded = Encoded(b"") if len(piece) <= ROW_BYTES else self._spill(transaction, piece)
        head = structs.replace(transaction, input=ABSENT, branches={})
        encoded.row = _encode(
            _Row(head, Raw(b"{}" if encoded.new_parts else piece), self.parts, self._spilled, self.size)
        )
        return encoded

    def encode_afresh(self, transaction: Transaction) -> Encoded:
        """Encodes a write after which nothing of the earlier ones is left in the store."""
        end = self.parts[1]
        self.parts, self.size, self._spilled = (end, end), 0, 0
        self._has_input, self._plans, self._progress = True, {}, set()
        encoded = self.encode(transaction, transaction.branches, transaction.branches)
        encoded.drop_parts_before = end
        return encoded

    def _piece(self, transaction: Transaction) -> bytes:
        branches = transaction.branches
        plans = [branches[name].plan for name in self._plans]
        progress = {name: branches[name].progress for name in self._progress}
        return _encode(_Piece(transaction.input if self._has_input else ABSENT, plans, progress))

    def _spill(self, transaction: Transaction, piece: bytes) -> Encoded:
        first, end = self.parts
        self._spilled += len(self._progress)
        if self._spilled > 8 * len(transaction.branches) + 16:  # Endless retries must not pile up parts.
            self._has_input, self._plans = True, dict.fromkeys(transaction.branches)
            self._progress = set(transaction.branches)
            piece, first, self._spilled, self.size = self._piece(transaction), end, len(self._progress), 0
        data = b"," + piece
        chunks = [data[start : start + PART_BYTES] for start in range(0, len(data), PART_BYTES)]
        encoded = Encoded(b"", list(enumerate(chunks, end)), first if first == end else 0)
        self.parts = (first, end + len(chunks))
        self.size += len(data)
        self._has_input, self._plans, self._progress = False, {}, set()
        return encoded


class Opened:
    """A decoded row, which says which parts the whole transaction needs. Of an encrypted one, the outline."""

    def __init__(self, record: bytes) -> None:
        self._row = _decode_row(record.split(SEAL, 2)[1] if is_sealed(record) else record)
        self.head = self._row.head
        self.parts = range(*self._row.parts)
        self.size = self._row.size or len(self.parts) * PART_BYTES  # The first release did not store it.

    def assemble(self, parts: list[bytes]) -> tuple[Transaction, Layout]:
        pieces = _decode_pieces(b"".join([b"[{}", *parts, b",", bytes(self._row.piece), b"]"]))
        plans: dict[str, Plan] = {}
        progress: dict[str, Progress] = {}
        for piece in pieces:
            self.head.input = piece.input or self.head.input
            plans.update((plan.name, plan) for plan in piece.plans)
            progress.update(piece.progress)
        self.head.branches = {name: Branch(plan, progress.get(name) or Progress()) for name, plan in plans.items()}

        return self.head, Layout.found(self._row, pieces[-1], sum(map(len, parts)))
