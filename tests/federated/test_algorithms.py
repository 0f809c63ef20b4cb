"""Whole runs against the papers. An algorithm or aggregator that is in no case here fails."""

import shutil

import numpy as np
import pytest

from federated import client_data
from federated.aggregators import AGGREGATORS
from federated.algorithms import ALGORITHMS
from federated.executors import chunks
from federated.run import train
from tests import oracle
from tests.federated import trials
from tests.federated.trials import MODEL_BYTES, config, named, sgd

pytestmark = [pytest.mark.backends, pytest.mark.mesh]

#: By algorithm: the other keys, and the bytes down and up for one client, counted by hand.
CASES = {
    "fedavg": (
        {
            "aggregator": [
                named("zeroing", start=0.5, increment=0.1),
                named("clipping", start=0.3),
                named("mean"),
            ],
            "client_optimizer": sgd(0.1, schedule=named("exponential", over=2, to=0.5)),
            "server_optimizer": sgd(1, momentum=0.9, schedule=named("cosine", over=3, to=0.2)),
            "faults": {"type": "scaled_updates", "share": 0.25, "scale": -30},
        },
        (MODEL_BYTES, MODEL_BYTES),
    ),
    "fedsgd": (
        {
            "aggregator": [named("secure_sum", range=0.25, bits=28)],
            "server_optimizer": named("fedadam", learning_rate=0.1),
        },
        (MODEL_BYTES, 38 * 28 / 8),
    ),
    "fedprox": (
        {
            "algorithm": named("fedprox", mu=0.5),
            "aggregator": [named("trimmed_mean", share=0.25)],
            "server_optimizer": named("fedyogi", learning_rate=0.1, tau=0.01),
            "faults": {"type": "flipped_labels", "share": 0.25},
            **{"stragglers": 0.5, "dropout": 0.2, "clients_per_round": 7},
        },
        (MODEL_BYTES, MODEL_BYTES),
    ),
    "scaffold": (
        {
            "aggregator": [named("top_k", share=0.25), named("mean")],
            "client_optimizer": sgd(0.05, schedule=named("linear", warmup=2, over=4)),
        },
        # In each of two parts: 10 values, and a bit for each of 38 entries.
        (2 * MODEL_BYTES, 2 * (10 * 4 + 5)),
    ),
    "fednova": (
        {
            "aggregator": [named("geometric_median", weighting="examples")],
            "client_optimizer": sgd(0.05, momentum=0.5),
            "server_optimizer": named("fedadagrad", learning_rate=0.1, tau=0.01),
            "max_local_steps": 6,
        },
        (MODEL_BYTES, MODEL_BYTES + 4),
    ),
    "mime": (
        {
            "aggregator": [named("median")],
            "client_optimizer": sgd(0.05, momentum=0.5),
            "faults": {"type": "scaled_updates", "share": 0.125, "scale": -10},
        },
        # Down go the weights, the momentum with its 8-byte count of steps, and the gradient.
        (3 * MODEL_BYTES + 8, 2 * MODEL_BYTES),
    ),
    "mimelite": (
        {"aggregator": [named("krum", keep=2)], "client_optimizer": sgd(0.05, momentum=0.5)},
        (2 * MODEL_BYTES + 8, 2 * MODEL_BYTES),
    ),
    "fedbuff": (
        {
            "algorithm": named("fedbuff", concurrency=5, max_staleness=2),
            "aggregator": [named("quantization", bits=16), named("mean", weighting="uniform")],
            "client_optimizer": sgd(0.1, schedule=named("inverse_sqrt", over=1)),
            "clients_per_round": 2,
        },
        (MODEL_BYTES, 38 * 2 + 4 * 4),
    ),
}


def case(name, **more):
    settings = config(**{"algorithm": named(name), **CASES[name][0], **more})
    return settings, 1e-4 if "quantization" in str(settings) else 5e-6


def test_every_aggregator_is_in_a_case():
    used = {part["name"] for keys, _ in CASES.values() for part in keys["aggregator"]}
    assert used == set(AGGREGATORS.entries)


@pytest.mark.parametrize("name", ALGORITHMS.entries)
def test_it_equals_its_paper_and_survives_a_kill(table, tmp_path, name):
    (settings, tolerance), calm = case(name), tmp_path / "calm"

    def copy_what_a_kill_would_leave(cohort):
        if cohort.round == 4:
            shutil.copytree(calm, tmp_path / "resumed")

    with trials.after_each_round(copy_what_a_kill_would_leave):
        cohorts = trials.train_like_the_papers(settings, table, calm, tolerance=tolerance)
    participants, rows = (
        [participant for cohort in cohorts for participant in cohort],
        oracle.rows(calm),
    )
    assert any(participant.faulty for participant in participants) == (
        "faults" in settings["federated"]
    )
    assert any(participant.staleness for participant in participants) == (name == "fedbuff")
    for row in rows:
        assert (row["bytes_down"], row["bytes_up"]) == tuple(
            row["clients"] * each for each in CASES[name][1]
        )

    again = []
    with trials.after_each_round(lambda cohort: again.append(cohort.round)):
        train(settings, table, tmp_path / "resumed")
    assert again == [3, 4, 5]
    trials.assert_same(tmp_path / "resumed", calm)


@pytest.mark.parametrize("name", ALGORITHMS.entries)
@pytest.mark.exhaustive(but=["scaffold"])
@pytest.mark.tensorflow
def test_it_equals_its_paper_under_xla(table, tmp_path, name):
    settings, tolerance = case(name, xla=True)
    trials.train_like_the_papers(settings, table, tmp_path, tolerance=tolerance)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("scaffold", {"aggregator": [named("mean", weighting="uniform")], "client_state_mb": 0}),
        ("fednova", {"stragglers": 0.5}),
        ("mime", {"client_optimizer": sgd(0.02, momentum=0.5), "max_local_steps": 20}),
        (
            "mimelite",
            {
                "client_optimizer": sgd(0.02, momentum=0.5),
                "aggregator": [named("top_k", share=0.5), named("mean")],
            },
        ),
    ],
)
@pytest.mark.exhaustive(but=["scaffold-keys0", "mime-keys2"])
def test_clients_may_span_chunks_with_their_memories_and_phases(
    table, tmp_path, monkeypatch, name, keys
):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 7 * 8 * 16)
    monkeypatch.setattr(client_data, "WINDOW_BYTES", 5 * 8 * 16)
    settings = config(algorithm=named(name), local_epochs=2, rounds=3, **keys)
    trials.train_like_the_papers(settings, table, tmp_path)


BATCH_NORM = """
import keras

def build(spec):
    x = keras.layers.BatchNormalization(momentum=0.8, name="norm")(spec.vector())
    return keras.Model(spec.inputs, keras.layers.Dense(spec.outputs)(x))
"""


@pytest.mark.parametrize("name", ["fedsgd", "fednova", "scaffold"])
@pytest.mark.exhaustive(but=["scaffold"])
def test_batch_norm_statistics_are_averaged_past_the_server_optimizer(table, tmp_path, name):
    (tmp_path / "net.py").write_text(BATCH_NORM)
    keys = {"rounds": 2, "clients_per_round": 8, "server_optimizer": "fedadam"}
    settings = config(algorithm=name, **keys) | {"model": f"{tmp_path}/net.py:build"}
    train(settings, table, tmp_path / "run")

    inputs, server = [x for x, _ in oracle.clients(table).values()], np.array([[0] * 3, [1] * 3])
    for _ in range(2):
        ends = []
        for x in inputs:
            ends.append(server)
            for start in range(0, len(x), 8):
                batch = x[start : start + 8]
                ends[-1] = 0.8 * ends[-1] + 0.2 * np.array([batch.mean(axis=0), batch.var(axis=0)])
        server = np.average(ends, axis=0, weights=list(map(len, inputs)))
    leaves = oracle.last_checkpoint(tmp_path / "run")
    found = [leaves[f"weights/norm/moving_{each}"] for each in ("mean", "variance")]
    np.testing.assert_allclose(found, server, atol=1e-5)
