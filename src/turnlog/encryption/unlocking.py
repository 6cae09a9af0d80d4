"""What a store's keys do as it opens. It blocks.

One random data key encrypts all that a store holds. The store keeps that key encrypted under the user's, so a
rotation changes one small value, and processes that have the store open go on undisturbed.
"""

import os

import msgspec
from msgspec import Struct

from turnlog import values
from turnlog.encryption.keys import KEY_BYTES
from turnlog.errors import TurnlogError
from turnlog.log.cipher import Cipher
from turnlog.log.codec import Codec, missing_key
from turnlog.storage.contract import Backend


class _DataKey(Struct, frozen=True):
    wrapped: bytes
    covers_all: bool  # nothing is left of what the store held before it had a key


def unlock(backend: Backend, keys: list[bytes], *, readonly: bool) -> None:
    """Give the back end its codec. A writer also encrypts what is not yet, and moves to the first key."""
    while (stored := backend.data_key()) is not None or (keys and not readonly):
        if stored is None:
            backend.swap_data_key(None, _wrap(os.urandom(KEY_BYTES), keys[0], covers_all=False))
            continue
        data_key = _parse(stored)
        key, secret = _unwrap(data_key, keys)
        cipher = Cipher(secret)
        backend.codec, backend.catalog.secret = Codec(cipher), cipher.label_secret
        backend.catalog.is_half_keyed = readonly and not data_key.covers_all
        if readonly or (data_key.covers_all and key == keys[0]):
            return
        if not data_key.covers_all:
            from turnlog.encryption.converting import encrypt_all

            encrypt_all(backend)
        backend.swap_data_key(stored, _wrap(secret, keys[0], covers_all=True))


def _wrap(secret: bytes, key: bytes, *, covers_all: bool) -> bytes:
    return values.encode(_DataKey(Cipher(key).encrypt(secret, os.urandom), covers_all))


def _parse(stored: bytes) -> _DataKey:
    try:
        return msgspec.json.decode(stored, type=_DataKey)
    except ValueError:
        raise TurnlogError("STORE_DAMAGED", "the store's data key is damaged; restore a backup") from None


def _unwrap(data_key: _DataKey, keys: list[bytes]) -> tuple[bytes, bytes]:
    """The user's key that fits, and the data key."""
    if not keys:
        raise missing_key()
    for key in keys:
        if secret := Cipher(key).decrypt(data_key.wrapped):
            return key, secret
    raise TurnlogError(
        "WRONG_ENCRYPTION_KEY", "the store is encrypted with another key; give the one that it last had first"
    )
