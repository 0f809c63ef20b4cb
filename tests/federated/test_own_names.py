"""Whatever a user's code calls its numbers, they take the place of no others."""

import sys

import pytest

from federated.run import train
from pipeline.errors import InputError
from tests import oracle
from tests.federated.trials import config, named
from training.runs.run_folder import RunFolder

FREE = ["kept", "loss", "mine", "half_clients"]
TAKEN = [
    *("examples", "clients", "round", "seconds", "examples_per_second", "bytes_up", "zero_clients"),
    *("train/loss", "validation/loss", "privacy/epsilon", "dropped_clients", "aggregator/0/round"),
]
FILE = f"""
import dataclasses
import keras
import tensorflow as tf
from federated.aggregators.base import Passed, Stage
from federated.algorithms.fedavg import FedAvg
from federated.sampling import UniformSampler
from models.heads import ClassHead
from models.task import Task

class Tally(Stage):
    def apply(self, state, memory, update, seed):
        return Passed(update, memory, dict.fromkeys({FREE + TAKEN}, tf.constant(0.125)))

class Telling(UniformSampler):
    def metrics(self, round):
        return dict(clients=-1, dropped_clients=-2, told=-3)

class Counting(FedAvg):
    def sampler(self, clients, size, seed):
        return Telling(len(clients), size, seed)

    def end_round(self, server):
        return server | dict(round=server["round"] + 100)

@dataclasses.dataclass(frozen=True, kw_only=True)
class Keeping(FedAvg):
    key: str

    def initialize(self):
        return super().initialize() | {{self.key: tf.zeros([2])}}

class Doubling(ClassHead):
    def sums(self, labels, outputs, weights):
        return dict(loss=2 * tf.reduce_sum(weights), examples=3 * tf.reduce_sum(weights))

    def metrics(self, sums, examples):
        found = {{name: float(sums[name]) / examples for name in ("loss", "examples")}}
        return found | dict(clients=4.0, seen=5.0)

def build(spec, *, doubling: bool):
    model = keras.Model(spec.inputs, keras.layers.Dense(spec.outputs)(spec.vector()))
    return Task(model, Doubling(spec.manifest.label) if doubling else spec.head)
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own.py").write_text(FILE)
    return tmp_path / "own.py"


def test_stages_and_samplers_change_no_column_of_the_engines(table, tmp_path, own):
    keys = {"rounds": 2, "dropout": 0.2}
    train(config(**keys), table, tmp_path / "plain")
    chain = [f"{own}:Tally", named("clipping", norm=50), named("clipping", norm=70)]
    train(config(aggregator=chain, algorithm=f"{own}:Counting", **keys), table, tmp_path / "own")
    rows = RunFolder(tmp_path / "own").read_metrics()
    for row, plain in zip(rows, oracle.rows(tmp_path / "plain"), strict=True):
        assert {name: row[name] for name in plain} == pytest.approx(plain, 1e-5)
        columns = FREE + [f"aggregator/0/{name}" for name in TAKEN]
        assert {row[name] for name in columns} == {plain["clients"] / 8}
        assert (row["aggregator/1/clipping_norm"], row["clipping_norm"]) == (50, 70)
        assert (row["sampler/clients"], row["sampler/dropped_clients"], row["told"]) == (-1, -2, -3)
    assert oracle.last_checkpoint(tmp_path / "own")["round"] == 2


@pytest.mark.parametrize("key", ["aggregator", "privacy", "round", "_controller", "_best"])
def test_an_algorithm_may_not_keep_its_state_under_our_keys(table, tmp_path, own, key):
    with pytest.raises(InputError, match=f"federated.algorithm: .* key '{key}'"):
        train(config(algorithm=named(f"{own}:Keeping", key=key)), table, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_heads_sums_and_metrics_stand_beside_the_tasks(table, tmp_path, own):
    def scores(doubling, **keys):
        model = named(f"{own}:build", doubling=doubling)
        settings = config(rounds=1, **keys) | {"model": model}
        return train(settings, table, tmp_path / str(doubling))["test"]

    plain, found = scores(False), scores(True, client_eval={})
    assert (found["loss"], found["examples"]) == (plain["loss"], plain["examples"])
    assert [found[f"own_{name}"] for name in ("loss", "examples", "seen")] == [2, 3, 5]
    assert found["seen"]["own_clients"]["mean"] == 4
    assert found["seen"]["clients"] + found["unseen"]["clients"] == len(
        oracle.clients(table, "test")
    )
