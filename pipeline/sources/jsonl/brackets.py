"""Finds the structure of JSON text without parsing it. The text starts outside any string."""

import numpy as np


def outer_objects(data: bytes) -> tuple[list[int], list[int]]:
    """Returns where the whole outermost objects start and end, up to any unmatched brace."""
    places, steps = _brackets(data, b"{", b"}")
    depths = np.cumsum(steps)
    within = np.logical_and.accumulate(depths >= 0)
    ends = places[within & (depths == 0)] + 1
    starts = places[within & (depths == 1) & (steps == 1)]
    return starts[: len(ends)].tolist(), ends.tolist()


def whole_objects(data: bytes) -> int:
    """Returns how many bytes there are up to the end of the last whole object."""
    _, ends = outer_objects(data)
    return ends[-1] if ends else 0


def depth(data: bytes) -> int:
    """Returns how deeply objects and lists are nested."""
    return int(np.cumsum(_brackets(data, b"{[", b"}]")[1]).max(initial=0))


def _brackets(data: bytes, opening: bytes, closing: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Returns the places of brackets outside strings, with 1 for each that opens, else -1."""
    if b"\\" in data:  # With escapes blanked out, every other quote opens a string.
        data = data.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
    array = np.frombuffer(data, np.uint8)
    is_bracket = np.zeros(len(array), bool)
    for bracket in opening + closing:
        is_bracket |= array == bracket
    places = np.flatnonzero(is_bracket)
    places = places[np.searchsorted(np.flatnonzero(array == ord('"')), places) % 2 == 0]
    return places, np.where(np.isin(array[places], list(opening)), 1, -1)
