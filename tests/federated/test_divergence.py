"""A run that its clients do not train stops, and one with a few odd clients does not."""

import itertools

import numpy as np
import pytest

from federated.config import FederatedConfig
from federated.divergence import LostUpdates
from federated.run import train
from federated.sampling import Cohort, Participant
from pipeline.errors import InputError
from pipeline.prepared.clients import Client
from tests import oracle
from tests.federated import trials
from tests.federated.trials import named, sgd
from training.control.guard import Guard
from training.serving import export

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]

RATE = r"Lower federated\.client_optimizer\.learning_rate"
#: Of each client. Only those with more than one batch can make their own loss explode.
SIZES = [2, 2, 2, 2, 2, 30, 32, 34]


@pytest.fixture(scope="module")
def line(make_dataset):
    """At a rate r, a step of SGD multiplies a client's error in the bias by about 1 - 2 r."""
    x = np.random.default_rng(0).normal(size=sum(SIZES))
    users = np.repeat(np.arange(len(SIZES)), SIZES)
    return make_dataset(
        {"x": x.tolist(), "y": (x + users).tolist(), "user": users.tolist(), "id": users.tolist()},
        features={"x": "numeric", "id": "categorical"},
        label={"column": "y", "type": "number"},
        client={"column": "user"},
        split={"validation": 0, "test": 0},
    )


def config(rate, batch_size=1, **keys):
    defaults = {"rounds": 12, "clients_per_round": 8, "xla": "auto", "evaluate_on": "train"}
    settings = trials.config(client_optimizer=rate, batch_size=batch_size, **defaults | keys)
    return settings | {"model": "linear"}


def assert_nothing_to_serve(run):
    assert not (run / "result.json").exists()
    with pytest.raises(InputError, match="checkpoint"):
        export(run, run / "export")


@pytest.mark.parametrize(
    ("keys", "stop"),
    [
        ({}, 5),
        ({"rounds": 3}, 3),
        ({"clients_per_round": 1, "rounds": 30}, 20),
        ({"privacy": {"noise_multiplier": 0.01, "mechanism": "ftrl", "seed": 0}}, 12),
        ({"faults": "flipped_labels"}, 5),
        ({"max_loss_growth": None}, 12),
        ({"strategy": "mirrored", "replicas": 2, "xla": False}, 5),
    ],
    ids=["plain", "short", "one a round", "private", "faults", "no guard", "replicas"],
)
@pytest.mark.exhaustive(but=["plain", "one a round", "private", "faults", "no guard"])
def test_a_run_whose_clients_all_diverge_stops(line, tmp_path, keys, stop):
    with pytest.raises(InputError, match=f"diverged by round {stop}: .*{RATE}"):
        train(config(sgd(1e30), **keys), line, tmp_path)
    assert_nothing_to_serve(tmp_path)


@pytest.mark.parametrize(
    "keys",
    [
        {"aggregator": named("clipping", norm=0.01)},
        {"aggregator": named("secure_sum", range=0.01), "xla": False},
        {"server_optimizer": sgd(1e-30)},
    ],
    ids=["native with a stage", "tensorflow", "native"],
)
def test_so_does_one_whose_large_clients_explode_but_stay_finite(line, tmp_path, keys):
    with pytest.raises(InputError, match=f"round 5: 15 of the last 40 updates, with 91% .*{RATE}"):
        train(config(sgd(1.2), batch_size=2, **keys), line, tmp_path)
    for row in oracle.rows(tmp_path):
        assert (row["nonfinite_clients"], row["lost_clients"], row["lost_examples"]) == (0, 3, 96)
    assert_nothing_to_serve(tmp_path)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dropout": 1}, r"round 12: no client sent an update\. Lower federated\.dropout"),
        ({"aggregator": named("zeroing", norm=1e-9)}, "round 5: .* raise the norm of zeroing"),
        ({"aggregator": named("secure_sum", range=1e6, bits=5)}, "no round changed the model"),
    ],
    ids=["dropped", "zeroed", "rounded away"],
)
def test_so_does_one_that_applies_no_update(line, tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        train(config(sgd(0.01), **keys), line, tmp_path)
    assert_nothing_to_serve(tmp_path)


def test_an_early_stop_leaves_no_untrained_model_as_the_best(table, tmp_path):
    keys = {"early_stopping": {"patience": 1}, "rounds_per_eval": 1, "batch_size": 1}
    with pytest.raises(InputError, match=f"by round 2: .*{RATE}"):
        train(trials.config(client_optimizer=sgd(1e30), **keys), table, tmp_path)
    assert_nothing_to_serve(tmp_path)


def test_a_late_divergence_spares_the_checkpoint_and_stops_a_resumed_run_alike(line, tmp_path):
    schedule = {"name": "piecewise", "after": 6, "factors": 1e32}
    settings = config(sgd(0.01, schedule=schedule))

    def interrupt(cohort):
        if cohort.round == 9:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), trials.after_each_round(interrupt):
        train(settings, line, tmp_path / "resumed")
    for name in ("resumed", "alone"):  # Round 9 makes it three of the last five.
        with pytest.raises(InputError, match=f"round 9: 24 of the last 40 .*0000000008.*{RATE}"):
            train(settings, line, tmp_path / name)
    trials.assert_same(tmp_path / "resumed", tmp_path / "alone")


def test_no_checkpoint_of_exploded_clients_stays_when_the_loss_tells_first(table, tmp_path):
    keys = {"algorithm": "fedbuff", "rounds_per_checkpoint": 1, "clients_per_round": 2}
    settings = config(sgd(1e9), batch_size=8, xla=False, evaluate_on=[], **keys)
    with pytest.raises(InputError, match="the loss is") as caught:
        train(settings | {"model": oracle.MODEL}, table, tmp_path)
    assert "last good" not in str(caught.value)
    assert_nothing_to_serve(tmp_path)


def test_rounds_by_rows_stop_too(line, tmp_path):
    (tmp_path / "rows.py").write_text(
        "import keras\n"
        "def build(spec):\n"
        "    return keras.Model(spec.inputs, keras.layers.Dense(1)(spec.embed('id', 2)))\n"
    )
    settings = config(sgd(1e30), tables="rows", xla=False) | {"model": f"{tmp_path}/rows.py:build"}
    with pytest.raises(InputError, match=f"round 5: 40 of the last 40 .*{RATE}"):
        train(settings, line, tmp_path / "run")


def test_an_odd_client_in_the_first_row_does_not_blind_the_guard_of_the_loss():
    guard, row = Guard(1000, lambda state: state["loss"]), {"examples": 1, "train/loss": 1e20}
    assert not guard.check_row(lambda: {"loss": 2}, {"loss": 2}, row)
    assert "beyond the 2e+03" in guard.check_row(lambda: {"loss": 2}, {"loss": 1e9}, row).cause


def first_stop(sizes, is_lost, cohort_size, rounds, faulty=(), **keys):
    """The round in which the guard stops a run whose lost updates follow from `is_lost`."""
    rng, blank = np.random.default_rng(0), dict.fromkeys(Client._fields)
    clients = [Client(**blank | {"id": n, "examples": size}) for n, size in enumerate(sizes)]
    cohorts = {}
    guard = LostUpdates(FederatedConfig(**keys), cohorts.get, len(sizes), is_static=False)
    for round in range(1, rounds + 1):
        drawn = rng.choice(len(sizes), cohort_size, replace=False).tolist()
        cohorts[round] = Cohort(
            round, [Participant(clients[n], 1, 0, n in faulty) for n in drawn], {}
        )
        lost = [sizes[n] for n in drawn if is_lost(round, n)]
        row = {"round": round, "clients": cohort_size, "nonfinite_clients": len(lost)}
        row |= {"lost_examples": sum(lost), "faulty_clients": len(set(drawn) & set(faulty))}
        guard.add(row | {"model_delta_l2_norm": float(len(lost) < cohort_size)})
        if guard.check(is_last=round == rounds):
            return round
    return None


def test_one_odd_client_is_outlived_whatever_its_size_and_the_cohorts():
    for others, size, cohort_size in itertools.product([1, 2, 7], [1, 10**6], [1, 2]):
        assert not first_stop([size] + [10] * others, lambda _, n: n == 0, cohort_size, 500)


def test_so_is_a_tenth_of_the_clients_and_a_bad_round():
    for cohort_size in (1, 3, 10):
        assert not first_stop([10] * 100, lambda _, n: n < 10, cohort_size, 1000)
    assert not first_stop([10] * 100, lambda round, _: round % 5 == 1, 50, 20)


def test_the_only_client_is_not_an_odd_one():
    assert first_stop([10], lambda round, _: round > 30, 1, 100) == 40


def test_faults_may_do_any_harm_once_they_have_reached_the_model():
    assert not first_stop([10] * 10, lambda round, _: round > 1, 10, 50, faulty=[0])
    assert not first_stop([10] * 10, lambda *_: True, 5, 50, faulty=range(10))
    assert first_stop([10] * 10, lambda _, n: n < 9, 10, 50, faulty=[0]) == 1


def test_under_privacy_sizes_do_not_count_and_null_looks_at_no_client():
    privacy = {"noise_multiplier": 1}
    assert first_stop(SIZES, lambda _, n: n > 4, 8, 10) == 5
    assert not first_stop(SIZES, lambda _, n: n > 4, 8, 10, privacy=privacy)
    assert not first_stop(SIZES, lambda *_: True, 8, 10, privacy=privacy, max_loss_growth=None)
