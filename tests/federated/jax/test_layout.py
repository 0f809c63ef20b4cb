"""How clients are laid out in lanes, and how many lanes there are."""

from types import SimpleNamespace

import jax
import keras
import numpy as np
import pytest

from federated.executors.jax import orders, widths
from federated.local_batches import LocalBatches
from pipeline.prepared.clients import Client
from training.distribution.jax import capacity, convolutions
from training.distribution.jax.capacity import Capacity, Footprint

pytestmark = pytest.mark.jax


@pytest.mark.parametrize("seed", [0, 5, 2**40 + 3])
@pytest.mark.parametrize("shuffle", [True, False])
def test_native_orders_are_those_of_numpy(seed, shuffle):
    rng, size, window = np.random.default_rng(seed), 4, 12
    passes = np.zeros(40, orders.PASS)
    for name, high in {"steps": 20, "examples": 40, "first": 99, "round": 9}.items():
        passes[name] = rng.integers(1, high, len(passes))
    passes["key"] = rng.integers(2**64, size=40, dtype=np.uint64) >> np.uint64([0, 40] * 20)
    passes["lane"], passes["begin"] = np.arange(40), 3
    picks, counts = np.zeros((40, 25, size), np.int32), np.zeros((40, 25), np.int32)
    seeds = orders.fill(passes, picks, counts, seed, window, shuffle)

    for lane, work in enumerate(passes):
        rows = work["first"] + np.arange(work["examples"])
        windows = [[rows[start : start + window]] for start in range(0, len(rows), window)]
        client = Client("", int(work["key"]), "", 0, 0, len(rows))
        batches = LocalBatches(seed, size, 1, shuffle)
        own, runs = batches.plan(int(work["round"]), client, windows, int(work["steps"]))
        expected = [(run.rows[0][run.picks], run.counts) for run in runs]
        taken = slice(3, 3 + work["steps"])
        np.testing.assert_equal(picks[lane, taken], np.concatenate([x for x, _ in expected]))
        np.testing.assert_equal(counts[lane, taken], np.concatenate([x for _, x in expected]))
        assert counts[lane].sum() == counts[lane, taken].sum() and (seeds[lane] == own).all()


@pytest.mark.parametrize(
    ("shape", "keys"),
    [
        ((9, 8, 3), {"kernel_size": 3}),
        ((9, 8, 3), {"kernel_size": (2, 3), "strides": (2, 3), "padding": "same"}),
        ((9, 8, 3), {"kernel_size": 3, "dilation_rate": 2, "padding": "same"}),
        ((9, 8, 4), {"kernel_size": 3, "groups": 2}),
        ((9, 8, 3), {"kernel_size": 2, "strides": 3}),
    ],
)
def test_a_convolution_by_patches_is_keras_own(shape, keys):
    layer = keras.layers.Conv2D(4, **keys)
    x = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
    expected = layer(x)
    with convolutions.by_patches():
        traced = jax.jit(lambda x: layer(x)).trace(x)
    assert ("conv_general" in str(traced.jaxpr)) == ("groups" in keys)
    np.testing.assert_allclose(traced.lower().compile()(x), expected, atol=1e-5)
    assert "conv_general" in str(jax.make_jaxpr(lambda x: layer(x))(x))


def width(monkeypatch, sizes, megabytes, devices=1, can_map=True, **keys):
    """The lanes of a device that has room for 1,000 MB, for cohorts of 100."""
    monkeypatch.setattr(capacity, "of_device", lambda: Capacity(64 << 20, 1000 << 20, 1000 << 20))
    usual = {"cohort_size": 100, "population": 10_000, "cohort_varies": False}
    simulation = SimpleNamespace(
        **usual | {"parallel_clients": None} | keys,
        client_sizes=lambda: list(sizes),
        mean_examples=np.mean(sizes),
        batches=SimpleNamespace(batch_size=10),
        data=SimpleNamespace(packing=SimpleNamespace(row_bytes=100)),
    )
    return widths.choose(Footprint(int(megabytes * 2**20), can_map), simulation, devices)


def test_lanes_hold_a_whole_cohort_as_far_as_memory_allows(monkeypatch):
    assert width(monkeypatch, [60], 1) == 100
    assert width(monkeypatch, [60], 1, devices=8) == 13
    assert width(monkeypatch, [60], 30) == 25  # 33 would fit, and need as many groups.
    assert width(monkeypatch, [60], 5000) == 1
    assert width(monkeypatch, [60], 0.1, cohort_varies=True) == 120
    assert width(monkeypatch, [60], 1, parallel_clients=7) == 7
    assert width(monkeypatch, [60], 1, parallel_clients=7, can_map=False) == 1


def test_uneven_clients_get_fewer_lanes_unless_padding_costs_nothing(monkeypatch):
    sizes = np.random.default_rng(0).lognormal(5, 1.2, 1000).astype(int) + 1
    lanes, steps = width(monkeypatch, sizes, 10), np.sort(-(-sizes[:100] // 10))[::-1]
    assert lanes * steps[::lanes].sum() < 0.3 * 100 * steps[0]
    assert 4 < lanes < 34 and width(monkeypatch, sizes, 0.001) == 100
