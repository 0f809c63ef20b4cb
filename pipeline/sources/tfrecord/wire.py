"""Reads protobuf's wire format for many messages at once, with no Python object a message.

Each step reads the next field of every message, so the steps number as many as the fields of the
widest message, however many messages there are.
"""

from typing import NamedTuple, Self

import numpy as np

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
MAX_FIELDS = 100_000


class Ranges(NamedTuple):
    """Byte ranges, each with the number of what it belongs to, in the order of the bytes."""

    owners: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    def take(self, which: np.ndarray) -> Self:
        return type(self)(*(part[which] for part in self))


class Fields(NamedTuple):
    """Each field's tag and value, owned by its message's place; and the broken messages."""

    tags: np.ndarray
    values: Ranges
    broken: np.ndarray

    def of(self, number: int, *wire_types: int) -> Ranges:
        return self.values.take(np.isin(self.tags, [number << 3 | each for each in wire_types]))


def fields(data: np.ndarray, messages: Ranges) -> Fields:
    places = np.flatnonzero(messages.starts < messages.ends)
    at, limits = messages.starts[places], messages.ends[places]
    none = places[:0]
    steps, broken = [(none, none, none, none)], [none]
    while len(places) and len(steps) <= MAX_FIELDS:
        tags, starts = _varints_at(data, at)
        sizes, ends = _varints_at(data, starts)
        types = tags & 7
        if (is_delimited := types == DELIMITED).all():
            starts, ends = ends, ends + sizes
        else:
            choices = [types == VARINT, types == FIXED64, is_delimited, types == FIXED32]
            after = np.select(choices, [ends, starts + 8, ends + sizes, starts + 4], limits + 1)
            starts, ends = np.where(is_delimited, ends, starts), after
        fine = (ends <= limits) & (tags > 7)
        step = (places, starts, ends, tags)
        steps.append(step if fine.all() else tuple(part[fine] for part in step))
        broken.append(places[~fine])
        more = fine & (ends < limits)
        places, at, limits = places[more], ends[more], limits[more]
    *values, tags = map(np.concatenate, zip(*steps, strict=True))
    order = np.argsort(values[0], kind="stable")
    return Fields(tags[order], Ranges(*values).take(order), np.concatenate([*broken, places]))


def varints(data: np.ndarray) -> np.ndarray:
    """The int64 values of whole varints that lie end to end."""
    ends = np.flatnonzero(data < 0x80) + 1
    sizes = np.diff(ends, prepend=0)
    starts = ends - sizes
    values = (data[starts] & 0x7F).astype(np.uint64)
    longer = np.arange(len(ends))
    for byte in range(1, 10):
        longer = longer[sizes[longer] > byte]
        values[longer] |= (data[starts[longer] + byte] & 0x7F).astype(np.uint64) << (7 * byte)
    return values.view(np.int64)


def _varints_at(data: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The tag or length at each place, and where it ends. Bits that no length needs saturate."""
    first = data.take(at, mode="clip")
    values, ends = (first & 0x7F).astype(np.int64), at + 1
    longer = np.flatnonzero(first > 0x7F)
    for shift in range(7, 70, 7):
        if not len(longer):
            break
        byte = data.take(ends[longer], mode="clip")
        values[longer] |= (byte & 0x7F).astype(np.int64) << min(shift, 42)
        ends[longer] += 1
        longer = longer[byte > 0x7F]
    ends[longer] = len(data) + 1  # No varint has more than ten bytes.
    return values, ends
