"""AES-256-GCM. A ciphertext is the key's id, a salt, a nonce, and what the cipher gives. This is a storage format."""

import hashlib
import itertools
import os
from collections.abc import Mapping
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

ID_BYTES = 6
_SALT_BYTES = _NONCE_BYTES = 12
_MESSAGES_PER_SALT = 65536
_HEADER_BYTES = ID_BYTES + _SALT_BYTES + _NONCE_BYTES


class CannotDecrypt(Exception):
    pass


class Key:
    def __init__(self, material: bytes) -> None:
        self.material = material
        self.id = hashlib.blake2b(key=material, person=b"tcc key id", digest_size=ID_BYTES).digest()
        self._derivation = hashlib.blake2b(key=material, person=b"tcc message key", digest_size=32)
        self.label_secret = hashlib.blake2b(key=material, person=b"tcc label key", digest_size=32).digest()
        self._uses = itertools.count(1)
        self._salted = self._with_new_salt()

    def encrypt(self, data: bytes, place: bytes) -> bytes:
        """`place` says where the data belongs. It is not stored, and is needed to decrypt."""
        # One key is safe for 2^32 random nonces, which a busy coordinator uses in a week. So each salt gives another.
        if not next(self._uses) % _MESSAGES_PER_SALT:
            self._salted = self._with_new_salt()
        (start, cipher), nonce = self._salted, os.urandom(_NONCE_BYTES)
        return start + nonce + cipher.encrypt(nonce, data, place)

    def decrypt(self, data: bytes, place: bytes) -> bytes:
        random = data[ID_BYTES:_HEADER_BYTES]
        try:
            return self._cipher(random).decrypt(random[_SALT_BYTES:], data[_HEADER_BYTES:], place)
        except (InvalidTag, ValueError):
            raise CannotDecrypt("its ciphertext was changed") from None

    def _with_new_salt(self) -> tuple[bytes, AESGCM]:
        salt = os.urandom(_SALT_BYTES)
        return self.id + salt, self._cipher(salt)

    def _cipher(self, random: bytes) -> AESGCM:
        derivation = self._derivation.copy()
        derivation.update(random[:_SALT_BYTES])
        return AESGCM(derivation.digest())


@lru_cache(maxsize=16)
def key_from(secret: str) -> Key:
    """Is slow on purpose, in case the secret is a phrase that could be guessed."""
    return Key(hashlib.scrypt(os.fsencode(secret), salt=b"tcc-toolkit store", n=2**14, r=8, p=1, dklen=32))


def decrypt(keys: Mapping[bytes, Key], data: bytes, place: bytes) -> bytes:
    if (key := keys.get(data[:ID_BYTES])) is None:
        raise CannotDecrypt("it is encrypted with a key that this process lacks; check TCC_ENCRYPTION_KEY")
    return key.decrypt(data, place)
