import keras
import numpy as np
import pytest

from pipeline.errors import InputError
from pipeline.plugins.registry import Choice
from training.optimizers import OPTIMIZERS

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]

PEERS = keras.optimizers.schedules


def rates(schedule, steps=12):
    """How far each step moves a number whose gradient is 1."""
    optimizer = OPTIMIZERS.bind(Choice(name="sgd", learning_rate=2, schedule=schedule), "sgd")()
    zero, one, found = {"w": keras.ops.zeros([])}, {"w": keras.ops.ones([])}, []
    state = optimizer.initialize(zero)
    for _ in range(steps):
        state, moved = optimizer.apply(state, zero, one)
        found.append(-float(moved["w"]))
    return found


@pytest.mark.parametrize(
    ("schedule", "peer"),
    [
        ({"name": "constant"}, lambda step: 2),
        ({"name": "linear", "over": 8}, PEERS.PolynomialDecay(2.0, 8, 0.0)),
        ({"name": "cosine", "over": 8, "to": 0.1}, PEERS.CosineDecay(2.0, 8, 0.1)),
        ({"name": "exponential", "over": 4, "to": 0.5}, PEERS.ExponentialDecay(2.0, 4, 0.5)),
        ({"name": "inverse_sqrt", "over": 1}, lambda step: 2 / np.sqrt(step + 1)),
    ],
)
def test_a_decay_equals_its_peer_and_waits_for_the_warmup(schedule, peer):
    expected = [float(peer(step)) for step in range(12)]
    np.testing.assert_allclose(rates(schedule), expected, atol=1e-6)
    warm = rates(schedule | {"warmup": 4}, 16)
    np.testing.assert_allclose(warm, [0.5, 1, 1.5, 2, *expected], atol=1e-6)


def test_piecewise_changes_after_each_boundary():
    schedule = {"name": "piecewise", "after": [2, 3], "factors": [0.5, 0]}
    assert rates(schedule, 5) == [2, 2, 1, 0, 0]


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("cosine", "schedule.over: the cosine schedule needs"),
        ({"name": "exponential", "over": 3}, "schedule.to: the exponential schedule needs"),
        ({"over": 3}, "the constant schedule has no such key"),
        ({"name": "piecewise", "after": [3, 2], "factors": [1, 1]}, "give rising numbers"),
    ],
)
def test_a_schedule_that_is_unclear_is_refused(schedule, message):
    with pytest.raises(InputError, match=message):
        rates(schedule)
