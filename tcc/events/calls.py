"""How a coordinator's calls and their replies travel through a broker."""

from tcc.events.topics import check_name

REPLY_QUEUE = "tcc.replies"
METHOD_HEADER = "TCC-Method"  # A state machine's ServiceMethod, which over HTTP is the end of the path.

_RESERVED_PREFIXES = ("tcc.", "amq.")


def check_queue_name(name: str) -> str:
    if check_name("a queue's name", name).startswith(_RESERVED_PREFIXES):
        raise ValueError(f"queue names that start with {' or '.join(_RESERVED_PREFIXES)} are reserved")
    return name


def correlation_id(transaction_id: str, idempotency_key: str) -> str:
    """Names one call to any coordinator. The full names would not fit into AMQP's 255 bytes."""
    return f"{transaction_id}/{idempotency_key}"
