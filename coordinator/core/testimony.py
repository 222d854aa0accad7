"""What the answers to one round of questions say about a transaction."""

from functools import cached_property

import msgspec

from coordinator.core import witnesses
from coordinator.core.askable import QUESTION_PREFIX
from coordinator.core.model import Transaction
from tcc.questions import Answer, BarrierRow

decode_answer = msgspec.json.Decoder(Answer).decode
_ENDED = ("confirmed", "cancelled")


class Testimony:
    def __init__(self, transaction: Transaction) -> None:
        self.rows: dict[str, BarrierRow] = {}
        self.answered: set[str] = set()  # The addresses that the rows came from. Other participants may have rows too.
        self.with_receipts: set[str] = set()
        self.has_blind_spot = False  # A witness was silent, or the store could not name them all.
        self._places: dict[str, set[str]] = {}
        questions = [one for name, one in transaction.branches.items() if name.startswith(QUESTION_PREFIX)]
        for question in sorted(questions, key=lambda one: witnesses.is_witness(one.name)):
            asked, url = question.progress.data or {"pages": []}, question.plan.url or ""
            self.has_blind_spot |= asked.get("is_blind", False)
            for page in asked["pages"]:
                self.answered.add(url)
                for row in decode_answer(page).rows:
                    if row.run == transaction.run:
                        self._add(row, url, question.progress.gives_receipts)

    @cached_property
    def shows_decision(self) -> bool:
        return any(row.state in _ENDED for row in self.rows.values())

    def address_for_ending(self, row: BarrierRow) -> str | None:
        """Returns where a branch that the record lacks can be confirmed or cancelled, if that is certain."""
        places, (parent, dot, _) = self._places[row.branch], row.branch.rpartition(".")
        if dot and not (self.shows_decision or (parent in self.rows and row.branch in self.rows[parent].children)):
            return None  # It may be left from an attempt of its parent that was rolled back.
        # Two addresses that show one hold may differ in something that its handler reads.
        is_certain = row.state == "confirmed" or (row.state == "tried" and row.has_payload and len(places) == 1)
        return min(places) if is_certain else None

    def _add(self, row: BarrierRow, url: str, has_receipt: bool) -> None:
        known = self.rows.get(row.branch)  # After a repair, a branch may have a row at two participants.
        if known is None or (row.state in _ENDED and known.state not in _ENDED):
            self.rows[row.branch], self._places[row.branch] = row, {url}
            self.with_receipts.update([row.branch] if has_receipt else [])
        elif known.state not in _ENDED:
            self._places[row.branch].add(url)
