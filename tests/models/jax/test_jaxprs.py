"""What JAX's traces are read for, on functions whose answers are plain to see."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from models import backend
from pipeline.encoders.base import ArraySpec

pytestmark = pytest.mark.jax


def test_a_callback_is_found_however_deep_it_lies():
    def sign(x):
        return jax.pure_callback(np.sign, jax.ShapeDtypeStruct((), "float32"), x)

    def nested(inner):
        return lambda x: lax.fori_loop(0, 2, lambda _, x: lax.cond(x > 9, inner, abs, x), x)

    assert backend.effects(nested(jax.jit(sign)), 1.0).calls_python
    assert not backend.effects(nested(jnp.sign), 1.0).calls_python


def test_an_array_that_is_no_argument_is_found_within_a_call_too():
    near, far, given = (jnp.full(3, number) for number in (1.0, 2.0, 3.0))
    found = backend.effects(lambda x: near * jax.jit(lambda x: x * far)(x), given).variables
    assert [id(x) in found for x in (near, far, given)] == [True, True, False]


def test_loops_and_branches_are_listed_from_the_outside():
    seen = []

    def note(x):
        seen.append(backend.control_flow())
        return x

    def function(x):
        lax.while_loop(lambda x: x < 0, lambda x: lax.cond(x > 0, note, abs, x), note(x))
        return lax.switch(0, [abs, lambda x: lax.fori_loop(0, 2, lambda _, x: note(x), x)], x)

    jax.eval_shape(function, 1.0)
    assert seen == [[], ["loop", "branch"], ["branch", "loop"]]


@pytest.mark.parametrize(
    ("use", "is_used"),
    [
        (lambda ids: ids != 1, False),
        (lambda ids: jnp.equal(ids.astype("float32")[:, None], 0), False),
        (jnp.zeros_like, False),
        (lambda ids: ids == 2, True),
        (lambda ids: ids + 1 == 1, True),
        (lambda ids: jax.nn.one_hot(ids, 5), True),
        (lambda ids: lax.scan(lambda total, x: (total + x, None), 0, ids)[0], True),
    ],
)
def test_ids_are_used_unless_they_are_only_compared_with_reserved_ones(use, is_used):
    like = {name: ArraySpec((3,), np.int32) for name in ("z", "ids", "other")}
    found = backend.used_inputs(lambda x: [use(x["ids"]), x["z"]], like, 2)
    assert found == ({"z", "ids"} if is_used else {"z"})
