"""Named tokens. The store has only their digests."""

import hashlib
import hmac

from msgspec import Struct

from coordinator.identity import Identity, Role
from coordinator.store.documents import Kind

PREFIX = "tcc_"


class Token(Struct):
    """Field names are the storage format."""

    name: str
    role: Role
    team: str | None
    allow_hosts: tuple[str, ...]
    created_at: float
    created_by: str | None
    expires_at: float | None
    digest: str
    url_key_digest: str

    @property
    def identity(self) -> Identity:
        return Identity(self.name, self.role, self.team, self.allow_hosts)


TOKENS = Kind("access", Token)


def digest_of(text: str) -> str:
    """A token is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def url_key_of(token: str) -> str:
    """Returns what stands for the token with clients that can send nothing but a URL."""
    return hmac.digest(token.encode(), b"dtm", "sha256").hex()[:40]
