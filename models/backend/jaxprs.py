"""This module reads JAX's traces, as `models.backend.graphs` does TensorFlow's graphs."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from models.backend.jax import specs
from models.backend.traced import Effects

_CONTROL_FLOW = {"while_loop": "loop", "scan": "loop", "cond": "branch", "switch": "branch"}
_KEEPING_VALUES = ("convert_element_type", "reshape", "broadcast_in_dim", "squeeze", "copy")


def equations(jaxpr: Any) -> Iterator[Any]:
    """Yields a trace's operations, with those inside its calls, loops and branches."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from equations(inner)


def effects(function: Callable[..., Any], *arguments: Any) -> Effects:
    traced = jax.make_jaxpr(lambda *x: function(*x))(*arguments)  # JAX must not reuse a trace.
    calls_python = any("callback" in each.primitive.name for each in equations(traced.jaxpr))
    inner = (x for each in equations(traced.jaxpr) for x in each.params.values())
    constants = [x for each in (traced, *inner) for x in getattr(each, "consts", ())]
    return Effects(False, calls_python, frozenset(map(id, constants)), True)


def constants(function: Callable[..., Any], *arguments: Any) -> list[bytes]:
    # JAX would not trace the same function twice.
    return [jax.jit(lambda *x: function(*x)).lower(*specs(arguments)).as_text().encode()]


def control_flow() -> list[str]:
    # JAX traces a body from within the call that it was given to, so the stack shows them all.
    around = []
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__", "").startswith("jax._src.lax.control_flow"):
            around.append(_CONTROL_FLOW.get(frame.f_code.co_name))
        frame = frame.f_back
    return [kind for kind in reversed(around) if kind]


class _Value(NamedTuple):
    """Names the `inputs` that a value depends on. It may be just one of them, or a `constant`."""

    inputs: frozenset[str] = frozenset()
    is_input: bool = False
    constant: Any = None


def used_inputs(
    function: Callable[[dict[str, Any]], Any], like: Mapping[str, Any], reserved: int
) -> set[str]:
    traced = jax.make_jaxpr(function)(specs(dict(like)))
    given = [_Value(frozenset([name]), is_input=True) for name in sorted(like)]
    return {name for output in _follow(traced, given, reserved) for name in output.inputs}


def _follow(closed: Any, given: Sequence[_Value], reserved: int) -> list[_Value]:
    jaxpr = closed.jaxpr
    constants = [_Value(constant=x) for x in closed.consts]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *given], strict=True))

    def read(variable: Any) -> _Value:
        is_literal = isinstance(variable, core.Literal)
        return _Value(constant=variable.val) if is_literal else values[variable]

    for equation in jaxpr.eqns:
        name, operands = equation.primitive.name, list(map(read, equation.invars))
        if name == "jit":
            results = _follow(equation.params["jaxpr"], operands, reserved)
        elif name in _KEEPING_VALUES:
            results = operands[:1]
        elif name in ("eq", "ne") and _finds_reserved(*operands, reserved=reserved):
            results = [_Value()]
        else:
            inputs = frozenset[str]().union(*(each.inputs for each in operands))
            results = [_Value(inputs)] * len(equation.outvars)
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _finds_reserved(ids: _Value, other: _Value, *, reserved: int) -> bool:
    is_known = ids.is_input and other.constant is not None
    return is_known and bool((np.asarray(other.constant) < reserved).all())
