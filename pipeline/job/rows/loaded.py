"""Loads in each worker what cannot travel inside the job: large tables, and a user's code."""

import uuid
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

#: The originals, by token. A driver that runs tasks itself lets go of them when its job ends.
_ORIGINALS: weakref.WeakValueDictionary[str, "Loaded[Any]"] = weakref.WeakValueDictionary()
#: A worker's copies, by key. They outlast its tasks, until another job needs that key.
_COPIES: dict[str, "Loaded[Any]"] = {}


class Loaded(Generic[T]):
    """Holds what `load` returns for the config's `key`.

    It pickles as `load`, run once a process.
    """

    def __init__(self, key: str, load: Callable[[], T], token: str = "") -> None:
        self._key, self._load, self.token = key, load, token or uuid.uuid4().hex
        self._value: T | None = None
        if not token:
            _ORIGINALS[self.token] = self

    def get(self) -> T:
        if self._value is None:
            self._value = self._load()
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        return _revive, (self._key, self._load, self.token)


def _revive(key: str, load: Callable[[], T], token: str) -> Loaded[T]:
    loaded = _ORIGINALS.get(token) or _COPIES.get(key)
    if not loaded or loaded.token != token:
        loaded = _COPIES[key] = Loaded(key, load, token)
    return loaded
