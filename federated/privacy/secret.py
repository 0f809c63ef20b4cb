"""Holds the key from which a private run's noise and sampling derive."""

import enum
import hashlib
import hmac
import secrets

import numpy as np

KEY_BYTES = 32


class Purpose(enum.IntEnum):
    SAMPLING = 1
    NOISE = 2
    COUNT_NOISE = 3
    STATISTICS = 4
    CANARY = 5
    CANARY_SAMPLING = 6


class Secret:
    def __init__(self, seed: int | None) -> None:
        fixed = hashlib.sha256(f"fedbeam privacy {seed}".encode()).digest()
        self.key = secrets.token_bytes(KEY_BYTES) if seed is None else fixed

    def generator(self, purpose: Purpose, *place: int | str) -> np.random.Generator:
        """Returns a stream for one use, which tells nothing of the key or of another stream."""
        digest = hmac.digest(self.key, repr((int(purpose), *place)).encode(), "sha256")
        return np.random.Generator(np.random.Philox(key=int.from_bytes(digest[:16])))
