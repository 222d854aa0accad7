"""Shows a coordinator's death before its lease ends, through something that the system closes with the process."""

from coordinator.store.documents import Kind

TOKENS = Kind("presence", str, is_advisory=True)  # By node.


class Presence:
    """Proves nothing, so leases alone decide. A wrong answer from a subclass only makes a lease shorter."""

    def hold(self) -> str | None:
        """Holds a connection or a lock for this process, and returns its token. Called at every heartbeat."""
        return None

    def is_closed(self, token: str) -> bool:
        """Whether what another process held is seen to be closed."""
        return False

    def close(self) -> None:
        """Lets go, for good."""
