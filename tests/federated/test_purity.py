"""A user's part of a round may draw from its seed, and from nothing that a trace would freeze."""

import numpy as np
import pytest

from federated.run import train
from pipeline.errors import InputError
from tests import oracle
from tests.federated.trials import config, named, sgd

pytestmark = pytest.mark.backends

OWN = """
import random
import keras
import numpy as np
from federated.aggregators.base import CohortCombiner, Passed, Stage
from federated.algorithms.fedavg import FedAvg
from models import backend
from training import trees

KEPT = np.random.default_rng(0)

def noised(tree, draw):
    return trees.unravel(tree, trees.ravel(tree) + draw((trees.size(tree),)))

class Frozen(Stage):
    def apply(self, state, memory, update, seed):
        return Passed(noised(update, lambda n: KEPT.normal(size=n).astype("float32")), memory, {})

class Seeded(Stage):
    def apply(self, state, memory, update, seed):
        return Passed(noised(update, lambda n: backend.normal(seed, n)), memory, {})

class OfKeras(Stage):
    def apply(self, state, memory, update, seed):
        return Passed(noised(update, keras.random.normal), memory, {})

class Picking(CohortCombiner):
    def combine(self, updates, weights):
        return updates[0] * random.random()

class OnServer(FedAvg):
    def server_update(self, server, update, participation):
        return super().server_update(server, trees.scale(update, np.random.rand()), participation)
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    return lambda name: named(f"{tmp_path}/own.py:{name}")


@pytest.mark.parametrize("name", ["Frozen", "Picking", "OnServer"])
def test_a_draw_that_would_become_a_constant_is_refused(table, tmp_path, own, name):
    keys = {"algorithm" if name == "OnServer" else "aggregator": own(name)}
    with pytest.raises(InputError, match="same ones for every client in every round"):
        train(config(**keys), table, tmp_path / "run")
    assert not list(tmp_path.glob("run/*"))


def test_a_draw_from_the_seed_is_new_for_each_client_and_round(table, tmp_path, own):
    chain = [own("Seeded"), named("mean", weighting="uniform")]
    keys = {"aggregator": chain, "client_optimizer": sgd(0), "max_loss_growth": None, "rounds": 20}
    train(settings := config(**keys), table, tmp_path / "run")
    moved = oracle.final_weights(tmp_path / "run") - oracle.initial_weights(settings, table)
    assert np.std(moved) == pytest.approx((20 / 5) ** 0.5, rel=0.35)


@pytest.mark.jax
def test_a_draw_that_jax_refuses_gets_the_advice_that_fits(table, tmp_path, own):
    with pytest.raises(InputError, match=r"own.py, line \d+.* with models.backend.normal"):
        train(config(aggregator=own("OfKeras")), table, tmp_path / "run")
