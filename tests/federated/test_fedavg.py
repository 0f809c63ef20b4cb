import numpy as np
import pytest

from federated import client_data
from federated.engines.compiled import CompiledEngine
from federated.executors import chunks
from federated.local_batches import LocalBatches
from federated.run import train
from federated.sampling import UniformSampler
from pipeline.prepared.clients import Client
from pipeline.reader import Reader
from tests import oracle

pytestmark = pytest.mark.backends(quick=["test_rounds_equal_numpy"])


def config(**federated):
    defaults = {"rounds": 3, "clients_per_round": 5, "batch_size": 8, "shuffle": False}
    defaults["client_optimizer"] = "sgd"
    return {
        "seed": 1,
        "model": oracle.MODEL,
        "federated": {"search": False, **defaults, **federated},
    }


def numpy_fedavg(settings, data, *, epochs=1, momentum=0.0, server=(1.0, 0.0), uniform=False):
    """The weights after three rounds, and each round's loss and movement."""
    weights, clients = oracle.initial_weights(settings, data), oracle.clients(data)
    ids, velocity, rows = [client.id for client in Reader(data).clients()], 0.0, []
    for round in (1, 2, 3):
        deltas, sizes, losses = [], [], []
        for number in UniformSampler(8, 5, seed=1)(round):
            (x, y), local, local_velocity = clients[ids[number]], weights.copy(), 0.0
            for start in list(range(0, len(y), 8)) * epochs:
                batch = x[start : start + 8], y[start : start + 8]
                losses.extend(oracle.losses(local, *batch))
                local_velocity = momentum * local_velocity + oracle.gradient(local, *batch)
                local -= 0.1 * local_velocity
            deltas.append(local - weights)
            sizes.append(1 if uniform else len(y))
        velocity = server[1] * velocity + np.average(deltas, axis=0, weights=sizes)
        weights = weights + server[0] * velocity
        rows.append([len(losses), np.mean(losses), np.linalg.norm(server[0] * velocity)])
    return weights, rows


def assert_equals(run, expected):
    np.testing.assert_allclose(oracle.final_weights(run), expected[0], rtol=0, atol=1e-6)
    names = ("examples", "train/loss", "model_delta_l2_norm")
    found = [[row[name] for name in names] for row in oracle.rows(run)]
    np.testing.assert_allclose(found, expected[1], rtol=1e-5)


@pytest.mark.parametrize(
    ("keys", "variant"),
    [
        ({}, {}),
        ({"xla": True}, {}),
        ({"xla": False, "local_epochs": 2}, {"epochs": 2}),
        ({"client_optimizer": {"name": "sgd", "momentum": 0.5}}, {"momentum": 0.5}),
        ({"server_optimizer": {"name": "momentum", "learning_rate": 0.5}}, {"server": (0.5, 0.9)}),
        ({"aggregator": {"name": "mean", "weighting": "uniform"}}, {"uniform": True}),
    ],
)
def test_rounds_equal_numpy(table, tmp_path, keys, variant):
    train(config(**keys), table, tmp_path)
    assert_equals(tmp_path, numpy_fedavg(config(), table, **variant))


def test_a_client_may_span_many_chunks_and_be_too_large_to_hold(table, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 3 * 8 * 16)
    monkeypatch.setattr(client_data, "WINDOW_BYTES", 5 * 8 * 16)
    keys = {"cache_mb": 0, "local_epochs": 2, "client_optimizer": {"momentum": 0.5}}
    train(config(**keys), table, tmp_path)
    assert_equals(tmp_path, numpy_fedavg(config(), table, epochs=2, momentum=0.5))


@pytest.mark.exhaustive
def test_the_cache_changes_no_result(table, tmp_path):
    results = [
        train(config(rounds=6, shuffle=True, cache_mb=size), table, tmp_path / str(size))
        for size in (0, 0.004, 100)
    ]
    assert len({result["weights_sha256"] for result in results}) == 1


@pytest.mark.parametrize(("keys", "read"), [({}, 8), ({"rounds": 3}, 3), ({"cache_mb": 0.008}, 3)])
@pytest.mark.tensorflow
def test_a_small_split_is_read_whole_if_it_fits_and_most_of_it_will_be_needed(
    table, tmp_path, monkeypatch, keys, read
):
    def first_round(engine, state, cohort):
        engine._simulation.data._pool.submit(int).result()
        raise InterruptedError

    def heard(data, clients):
        seen.extend(clients)
        return load(data, clients)

    seen, load = [], client_data.ClientData._load
    monkeypatch.setattr(client_data.ClientData, "_load", heard)
    monkeypatch.setattr(CompiledEngine, "next", first_round)
    with pytest.raises(InterruptedError):
        train(config(**{"rounds": 9, "clients_per_round": 3} | keys), table, tmp_path)
    assert len(seen) == len(set(seen)) == read


def test_each_epoch_shuffles_anew_by_seed_round_and_client():
    def epochs(seed=0, round=1, key=7):
        client, rows = Client("a", key, "", 0, 0, 21), [np.zeros((21, 1))]
        _, steps = LocalBatches(seed, 4, 2, shuffle=True).plan(round, client, [rows], 12)
        return [each.picks.ravel()[: each.counts.sum()].tolist() for each in steps]

    first, second = epochs()
    assert sorted(first) == sorted(second) == list(range(21)) and first != second
    assert epochs() == [first, second]
    assert first not in (epochs(seed=1)[0], epochs(round=2)[0], epochs(key=8)[0])


def test_cohorts_hold_no_client_twice_and_favour_none():
    cohorts = np.array([UniformSampler(20, 5, seed=0)(round) for round in range(2000)])
    assert (np.diff(cohorts) > 0).all()
    assert np.abs(np.bincount(cohorts.ravel()) - 500).max() < 4 * np.sqrt(500 * 0.75)
