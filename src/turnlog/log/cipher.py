"""AES-256-GCM under one secret, and the keyed digests that stand in for files' ids and search terms."""

import hmac
from collections.abc import Callable, Iterable
from functools import cache
from hashlib import blake2b

# The SQL views stop at a NUL, so they read an encrypted body as null, and do not fail.
ENCRYPTED = b"null\0"
_NONCE = slice(len(ENCRYPTED) + 1, len(ENCRYPTED) + 13)


class Cipher:
    """An encrypted value is `ENCRYPTED`, the number of a subkey, a nonce, the ciphertext and a NUL.

    GCM allows 2**32 random nonces under a key. A random one of 256 subkeys raises that to 2**40 values.
    """

    def __init__(self, secret: bytes) -> None:
        from cryptography.exceptions import InvalidTag  # slow to import, and most stores have no key
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        self._invalid = InvalidTag
        self._subkey = cache(lambda number: AESGCM(hmac.digest(secret, b"values %d" % number, "sha256")))
        self._term_secret = hmac.digest(secret, b"terms", "sha256")
        self.label_secret = hmac.digest(secret, b"labels", "sha256")
        self.file_secret = hmac.digest(secret, b"files", "sha256")

    def encrypt(self, plain: bytes, random: Callable[[int], bytes]) -> bytes:
        start = random(13)
        return b"".join((ENCRYPTED, start, self._subkey(start[0]).encrypt(start[1:], plain, None), b"\0"))

    def decrypt(self, stored: bytes) -> bytes | None:
        """`None` if it has been changed, or is under another secret."""
        try:
            subkey = self._subkey(stored[len(ENCRYPTED)])
            return subkey.decrypt(stored[_NONCE], stored[_NONCE.stop : -1], None)
        except (self._invalid, IndexError, ValueError):
            return None

    def blind(self, terms: Iterable[str]) -> list[str]:
        """Sorted anew, so that their order tells nothing. A search checks each match, so they may collide."""
        secret = self._term_secret
        return sorted({blake2b(term.encode(), digest_size=6, key=secret).hexdigest() for term in terms})
