"""Lookup tables that every worker needs, and that are too large to travel inside the job."""

import uuid
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_ALIVE: weakref.WeakValueDictionary[str, "Loaded[Any]"] = weakref.WeakValueDictionary()


class Loaded(Generic[T]):
    """What `load` returns. It pickles as `load` alone, and copies in one process share it."""

    def __init__(self, load: Callable[[], T], token: str = "") -> None:
        self._load, self._token = load, token or uuid.uuid4().hex
        self._value: T | None = None
        _ALIVE[self._token] = self

    def get(self) -> T:
        if self._value is None:
            self._value = self._load()
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        return _revive, (self._load, self._token)


def _revive(load: Callable[[], T], token: str) -> Loaded[T]:
    return _ALIVE.get(token) or Loaded(load, token)
