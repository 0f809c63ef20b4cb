"""Says how much work a device can take at once, measured in the bytes that a step goes through."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from models import backend
from models.backend import jaxprs

#: For a device that does not say how much memory it has.
_USUAL_MEMORY = 16 << 30
_MOST_TRIALS = 64


class Capacity(NamedTuple):
    """Describes a device.

    Attributes:
        overhead: What any step costs, however small, for starting its kernels.
        room: The most that a step may take.
        busy: From this much on, more trials at once are no faster than one after the other.
    """

    overhead: int
    room: int
    busy: int


class Footprint(NamedTuple):
    """Describes a step: the `bytes` of all that it computes, and whether `vmap` suits it.

    XLA fuses many of those away, so they are more than the memory that it needs.
    """

    bytes: int
    can_map: bool


def footprint(step: Callable[..., Any], *arguments: Any) -> Footprint:
    size, can_map = 0, True
    for equation in jaxprs.equations(jax.make_jaxpr(step)(*arguments).jaxpr):
        results = (each.aval for each in equation.outvars if hasattr(each.aval, "dtype"))
        if not {"jaxpr", "call_jaxpr"} & equation.params.keys():  # A call's are counted inside.
            size += sum(math.prod(each.shape) * each.dtype.itemsize for each in results)
        # Mapped, a switch computes every branch, and Python would be called for padding.
        is_switch = len(equation.params.get("branches", ())) > 2
        can_map &= not (is_switch or "callback" in equation.primitive.name)
    return Footprint(size, can_map)


def trials(step_bytes: int | None) -> int:
    """Returns how many trials of such a step are worth running side by side."""
    return max(min(of_device().busy // step_bytes, _MOST_TRIALS), 1) if step_bytes else 1


def of_device() -> Capacity:
    if backend.only_cpus():  # Beyond a core's cache, one client at a time is faster.
        return Capacity(overhead=64 << 10, room=1 << 20, busy=1 << 20)
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", _USUAL_MEMORY)
    # Some 20 kernels of 2 microseconds each, at a terabyte or two a second.
    return Capacity(overhead=64 << 20, room=memory // 2, busy=min(memory // 2, 8 << 30))
