"""The tags that a transaction is found by. Each is `kind:value`, and all follow from its record.

A tag is stored when it appears and when it goes, and costs nothing in between.
"""

from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b
from itertools import islice

from coordinator.core import waiting
from coordinator.core.record import Record
from coordinator.store.causes import cause_of

CAUSE = "cause"  # Of each stuck call.
STUCK_AT = "stuck"  # The host of each stuck call.
TEAM = "team"
LABEL_PREFIX = "label:"
NAME = "name"  # Of its saga or machine.
VERSION = "version"  # NAME@NUMBER.
UNFINISHED = "unfinished"  # The same, but it goes at the end, so that counting it reads only the live transactions.
WAITS_FOR = "waits"  # See `waiting.AWAITED`.

CAUSES_TAGGED = 12  # More would not fit `values.TAGS_LENGTH`.


def tag(kind: str, value: str) -> str:
    """Returns a tag, or with an empty value the prefix of its kind. It may have `values.TAG_LENGTH` bytes."""
    return f"{kind}:{value}".replace("\n", " ")


def label_tag(key: str, value: str) -> str:
    """Returns a hash, so that the index is small and holds no personal data in words."""
    return LABEL_PREFIX + blake2b(f"{key}:{value}".encode(), digest_size=12).hexdigest()


def keyed(label: str, secret: bytes) -> str:
    """Returns a label's tag as an encrypted store has it. Without the secret, nobody can test a guess against it."""
    return LABEL_PREFIX + blake2b(label.encode(), key=secret, digest_size=12).hexdigest()


def label_tags(labels: dict[str, str], secret: bytes = b"") -> list[str]:
    tags = list(map(label_tag, labels, labels.values()))
    return [keyed(one, secret) for one in tags] if secret else tags


def tags_of(record: Record, labels: Sequence[str] = ()) -> list[str]:
    """Takes the `label_tags`. Runs at every write, so it must not walk through all of the branches."""
    tags = [*labels] if record.transaction.labels else []  # Erasing is the only change to labels.
    if record.transaction.team is not None:
        tags.append(tag(TEAM, record.transaction.team))
    if name := record.transaction.name:
        tags += _tags_of_version(name, record.transaction.version, record.transaction.finished_at is None)
    if record.stuck:
        for cause in islice(dict.fromkeys(map(cause_of, record.stuck.values())), CAUSES_TAGGED):
            tags += tags_of_cause(cause)
    for awaited in waiting.awaited_by(record):
        tags.append(tag(WAITS_FOR, awaited))
    return tags


@lru_cache(maxsize=1024)
def _tags_of_version(name: str, version: int, is_unfinished: bool) -> list[str]:
    kinds = (VERSION, UNFINISHED) if is_unfinished else (VERSION,)
    return [tag(NAME, name), *(tag(kind, f"{name}@{version}") for kind in kinds)]


def tags_of_cause(cause: str) -> list[str]:
    return [tag(CAUSE, cause), tag(STUCK_AT, cause.partition(" ")[0])]
