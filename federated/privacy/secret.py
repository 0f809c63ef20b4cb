"""Holds the key from which a private run's noise and sampling derive."""

import enum
import hashlib
import hmac
import secrets
from typing import Any

import numpy as np

KEY_BYTES = 32


class Purpose(enum.IntEnum):
    SAMPLING = 1
    NOISE = 2
    COUNT_NOISE = 3
    STATISTICS = 4
    CANARY = 5
    CANARY_SAMPLING = 6
    DEVICE_NOISE = 7


class Secret:
    def __init__(self, seed: int | None) -> None:
        fixed = hashlib.sha256(f"fedbeam privacy {seed}".encode()).digest()
        self.key = secrets.token_bytes(KEY_BYTES) if seed is None else fixed

    def generator(self, purpose: Purpose, *place: int | str) -> np.random.Generator:
        """Returns a stream for one use, which tells nothing of the key or of another stream."""
        key = int.from_bytes(self._derived(purpose, *place)[:16])
        return np.random.Generator(np.random.Philox(key=key))

    def noise(self, entries: int, *place: int) -> Any:
        """Returns standard normal float32s for one use. Under JAX, they are drawn on the device."""
        from models import backend  # An accountant alone needs none.

        if backend.NAME != "jax":
            return self.generator(Purpose.NOISE, *place).standard_normal(entries, np.float32)
        from models.backend import chacha

        return chacha.normal(self._derived(Purpose.DEVICE_NOISE, *place), entries)

    def _derived(self, purpose: Purpose, *place: int | str) -> bytes:
        return hmac.digest(self.key, repr((int(purpose), *place)).encode(), "sha256")
