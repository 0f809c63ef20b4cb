import collections
from types import SimpleNamespace

import numpy as np
import pytest
from keras import ops

from federated import faults
from federated.clock import SimulatedClock
from federated.cohorts import Cohorts
from federated.config import Faults, FederatedConfig
from federated.local_batches import LocalBatches
from federated.run import train
from federated.sampling import UniformSampler
from pipeline.errors import InputError
from pipeline.prepared.clients import Client
from pipeline.preprocess import Batch
from tests import oracle
from tests.federated import papers, trials
from tests.federated.trials import MODEL_BYTES, config, named, sgd

pytestmark = pytest.mark.backends(
    quick=["test_a_nonfinite_update_is_as_if_its_client_had_stayed_away"]
)


def cohorts(rounds=100, seed=0, **keys):
    """Of 40 among 50 clients, each with 2 epochs of 5 batches."""
    clients = [Client(str(n), 1000 + n, "", 0, 0, 45) for n in range(50)]
    batches, settings = LocalBatches(seed, 10, 2, shuffle=True), FederatedConfig(**keys)
    draw = Cohorts(clients, UniformSampler(50, 40, seed), batches, settings)
    return [draw(round) for round in range(1, rounds + 1)]


def assert_binomial(count, tries, chance):
    assert abs(count - tries * chance) < 4 * np.sqrt(tries * chance * (1 - chance))


def test_dropout_and_stragglers_come_at_their_rates_and_are_counted():
    found = cohorts(dropout=0.25, stragglers=0.4, max_local_steps=8)
    total = sum((collections.Counter(cohort.metrics) for cohort in found), collections.Counter())
    steps = collections.Counter(
        participant.steps for cohort in found for participant in cohort.participants
    )
    came, late = 4000 - total["dropped_clients"], total["straggling_clients"]
    assert_binomial(came, 4000, 0.75)
    assert_binomial(late, came, 0.4)
    assert steps.keys() == set(range(1, 9)) and steps[8] == came - late
    assert steps.total() == came - total["empty_clients"]
    for count in (total["empty_clients"], *(steps[done] for done in range(1, 8))):
        assert_binomial(count, late, 1 / 8)


@pytest.mark.parametrize(("cap", "steps"), [(None, 10), (3, 3), (99, 10)])
def test_local_steps_are_capped_over_all_epochs(cap, steps):
    (cohort,) = cohorts(1, max_local_steps=cap)
    assert [participant.steps for participant in cohort.participants] == [
        steps
    ] * 40 and not cohort.metrics


def test_the_same_share_of_clients_is_faulty_in_every_round():
    def faulty(seed):
        found = cohorts(10, seed, faults={"type": "flipped_labels", "share": 0.2})
        fates = {
            (participant.client.id, participant.faulty)
            for cohort in found
            for participant in cohort.participants
        }
        assert len(fates) == 50
        assert all(
            c.metrics["faulty_clients"] == sum(v.faulty for v in c.participants) for c in found
        )
        return frozenset(id for id, is_faulty in fates if is_faulty)

    chosen = {faulty(seed) for seed in range(3)}
    assert list(map(len, chosen)) == [10] * 3


@pytest.mark.parametrize(
    ("kind", "labels", "flipped"),
    [("class", [0, 1, 3], [3, 2, 0]), ("binary", [0.0, 1.0], [1, 0]), ("number", [1.5], [-1.5])],
)
def test_labels_are_flipped_by_their_type(kind, labels, flipped):
    label = SimpleNamespace(type=kind, vocabulary=list("abcd") if kind == "class" else None)
    task, batch = (
        SimpleNamespace(head=SimpleNamespace(label=label)),
        Batch({}, ops.array(labels), 1),
    )
    for faulty, expected in enumerate([labels, flipped]):
        found = faults.on_batch(Faults(type="flipped_labels"), ops.array(faulty), batch, task)
        assert found.label.numpy().tolist() == expected


def test_a_round_without_updates_moves_nothing_not_even_by_momentum(table, tmp_path):
    keys = {"rounds": 12, "clients_per_round": 2, "dropout": 0.4, "stragglers": 1}
    settings = config(
        algorithm=named("mime"),
        aggregator=[named("median")],
        server_optimizer=sgd(1, momentum=0.5),
        max_local_steps=3,
        **keys,
    )
    trials.train_like_the_papers(settings, table, tmp_path)
    rows = oracle.rows(tmp_path)
    assert all(r["clients"] + r["dropped_clients"] + r["empty_clients"] == 2 for r in rows)
    idle = [row for row in rows[4:] if not row["clients"]]
    assert any(row["empty_clients"] for row in idle) and any(row["clients"] for row in rows[:4])
    assert all(row["model_delta_l2_norm"] == row["bytes_up"] == 0 for row in idle)


@pytest.mark.parametrize("combiner", ["mean", "median"])
@pytest.mark.exhaustive(but=["mean"])
def test_a_nonfinite_update_is_as_if_its_client_had_stayed_away(table, tmp_path, combiner):
    sound = []
    settings = config(
        algorithm=named("scaffold"),
        aggregator=[named("top_k", share=0.5), named(combiner)],
        faults={"type": "scaled_updates", "share": 0.375, "scale": 1e39},
    )
    with trials.after_each_round(
        lambda c: sound.append([v for v in c.participants if not v.faulty])
    ):
        train(settings, table, tmp_path)
    start, rows = oracle.initial_weights(settings, table), oracle.rows(tmp_path)
    weights, _ = papers.simulate(settings["federated"], start, oracle.clients(table), sound)
    np.testing.assert_allclose(oracle.final_weights(tmp_path), weights, atol=5e-6)
    assert all(row["nonfinite_clients"] == row["faulty_clients"] > 0 for row in rows)
    assert all(row["bytes_down"] == 5 * 2 * MODEL_BYTES for row in rows)


def test_zero_updates_are_counted_and_change_nothing(table, tmp_path):
    chain = ["zeroing", "clipping", "top_k", "quantization", "geometric_median"]
    settings = config(algorithm="fednova", aggregator=chain, client_optimizer=sgd(0), rounds=2)
    train(settings, table, tmp_path)
    assert [(r["zero_clients"], r["nonfinite_clients"]) for r in oracle.rows(tmp_path)] == [
        (5, 0)
    ] * 2
    assert (oracle.final_weights(tmp_path) == oracle.initial_weights(settings, table)).all()


def test_the_clock_keeps_its_clients_busy_and_can_be_replayed():
    clock = SimulatedClock(1000, 5, seed=0, concurrency=20, max_staleness=999, spread=0.5)
    cohorts = [(clock(round).tolist(), clock.metrics(round)) for round in range(1, 1001)]
    assert all(len(set(numbers)) == 5 for numbers, _ in cohorts)
    # By Little's law, 20 clients finish in one mean duration, and 19 others while each trains.
    assert cohorts[-1][1]["clock"] == pytest.approx(5000 / 20 * np.exp(0.5**2 / 2), 0.03)
    assert np.mean([row["staleness"] for _, row in cohorts]) == pytest.approx(19 / 5, 0.03)
    assert (clock(7).tolist(), clock.metrics(7)) == cohorts[6]


def test_the_clock_discards_and_counts_what_is_too_stale():
    # All six finish together. Two fill a buffer, two are then one round stale, and two too late.
    clock = SimulatedClock(1000, 2, seed=0, concurrency=6, max_staleness=1, spread=0)
    assert [clock.metrics(round)["staleness"] for round in (1, 2)] == [0, 1]
    assert [clock.metrics(round)["stale_clients"] for round in (1, 2)] == [0, 0]
    assert clock.metrics(3)["stale_clients"] >= 2
    assert all(clock.staleness(r, n) <= 1 for r in range(1, 50) for n in clock(r))
    with pytest.raises(InputError, match="leaves 6 free to train"):
        SimulatedClock(8, 3, seed=0, concurrency=7, max_staleness=1, spread=1)
