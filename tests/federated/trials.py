"""Small federated runs on the `table` dataset, and their comparison with the papers."""

import contextlib

import numpy as np
import pytest

from federated.engines.compiled import CompiledEngine
from federated.run import train
from tests import oracle
from tests.federated import papers

#: The bytes of the oracle's network, which has 38 weights in 4 tensors.
MODEL_BYTES = 4 * 38


def named(name, **options):
    return {"name": name, **options}


def sgd(learning_rate, **options):
    return named("sgd", learning_rate=learning_rate, **options)


def config(**federated):
    defaults = {
        **{"rounds": 5, "rounds_per_checkpoint": 2, "clients_per_round": 5, "batch_size": 8},
        **{"search": False, "shuffle": False, "xla": False, "client_optimizer": sgd(0.1)},
        **{"server_optimizer": sgd(1), "algorithm": named("fedavg"), "aggregator": [named("mean")]},
    }
    return {"seed": 1, "model": oracle.MODEL, "federated": defaults | federated}


@contextlib.contextmanager
def after_each_round(hear):
    """Calls `hear(cohort)` when a round's work is done, and nothing of it is committed yet."""
    work = CompiledEngine.next

    def heard(engine, state, cohort):
        outcome = work(engine, state, cohort)
        hear(cohort)
        return outcome

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CompiledEngine, "next", heard)
        yield


def train_like_the_papers(settings, data, run, *, written_as=None, tolerance=5e-6):
    """Trains, asserts that the oracle agrees, and returns the cohorts.

    The oracle reads `written_as` in place of `settings`, if that is given.
    """
    cohorts = []
    with after_each_round(lambda cohort: cohorts.append(cohort.participants)):
        train(settings, data, run)
    start, section = oracle.initial_weights(settings, data), (written_as or settings)["federated"]
    weights, rows = papers.simulate(section, start, oracle.clients(data), cohorts)
    assert np.abs(weights - start).max() > 0.05
    np.testing.assert_allclose(oracle.final_weights(run), weights, rtol=0, atol=tolerance)
    for found, expected in zip(oracle.rows(run), rows, strict=True):
        assert {name: found[name] for name in expected} == pytest.approx(expected, 20 * tolerance)
    return cohorts


def assert_same(run, other):
    """In the whole of the last checkpoint, the clients' memories too, and in every metric."""
    np.testing.assert_equal(oracle.last_checkpoint(run), oracle.last_checkpoint(other))
    np.testing.assert_equal(oracle.rows(run), oracle.rows(other))
    assert _memories(run) == _memories(other)


def _memories(run):
    last = max(run.glob("checkpoints/*")) / "attachment.bin"
    return last.exists() and last.read_bytes()
