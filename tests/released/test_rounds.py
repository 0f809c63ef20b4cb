"""Algorithms and aggregators that were written for the first release give the same weights."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from federated.run import train
from pipeline.errors import InputError
from tests import oracle
from tests.federated import papers
from tests.federated.trials import assert_same, config, named, sgd, train_like_the_papers
from tests.released import programs


def with_and_without_xla(test):
    test = pytest.mark.parametrize("xla", ["auto", True, False])(test)
    return pytest.mark.exhaustive(but=["auto"])(test)


@pytest.fixture(autouse=True)
def _plugins(tmp_path):
    for name in ("algorithms", "aggregators", "networks"):
        programs.save(f"plugins/{name}.py", tmp_path / f"{name}.py")


@pytest.fixture
def assert_like_numpy(table, tmp_path, monkeypatch):
    """Trains with some keys, and compares with the oracle on the given parts. Returns the rows."""

    def check(keys, algorithm=papers.FedAvg, stage=None, combiner=papers.mean):
        monkeypatch.setitem(papers.ALGORITHMS, "own", algorithm)
        monkeypatch.setitem(papers.STAGES, "own", lambda: stage or (lambda updates, row: updates))
        monkeypatch.setitem(papers.COMBINERS, "own", lambda rows, sizes, **_: combiner(rows, sizes))
        chain = [named("own"), named("own", weighting="examples")]
        same = config(algorithm=named("own"), aggregator=chain)
        train_like_the_papers(config(**keys), table, tmp_path / "run", written_as=same)
        return oracle.rows(tmp_path / "run")

    return check


@with_and_without_xla
def test_the_docs_algorithm_decays_the_weights(assert_like_numpy, xla):
    class Decay(papers.FedAvg):
        def client(self, x, client, eta):
            return {"delta": self.descend(x, client, eta, lambda y: 0.01 * y) - x}

    programs.save("blocks/algorithms-1.py", Path("decay.py"))
    assert_like_numpy(programs.keys("algorithms")["federated"] | {"xla": xla}, Decay)


@with_and_without_xla
def test_the_docs_aggregators_take_a_majority_vote(assert_like_numpy, xla):
    def vote(rows, sizes):
        return 0.02 * np.sign(np.where(rows < 0, -1, 1).sum(axis=0))

    programs.save("blocks/aggregators-1.py", Path("signs.py"))
    rows = assert_like_numpy(
        programs.keys("aggregators")["federated"] | {"xla": xla}, combiner=vote
    )
    assert {row["bytes_up"] for row in rows} == {5 * 5}  # Each client's 38 bits take five bytes.


@with_and_without_xla
def test_an_algorithm_keeps_state_on_the_server_and_on_clients(assert_like_numpy, xla):
    assert_like_numpy({"algorithm": "algorithms.py:Controls", "xla": xla}, papers.Scaffold)


@with_and_without_xla
def test_a_client_step_sees_the_loss_and_the_round(assert_like_numpy, xla):
    class Cautious(papers.FedAvg):
        round = 0

        def begin(self, x, cohort, combine):
            self.round += 1

        def client(self, x, client, eta):
            y = x
            for batch in client.batches:
                mean = oracle.losses(y, *batch).mean()
                factor = (1 / mean if mean > 0.8 else 1) / self.round
                y = y - eta * factor * papers.gradient(y, batch, client)
            return {"delta": y - x}

    algorithm = named("algorithms.py:Cautious", limit=0.8)
    assert_like_numpy({"algorithm": algorithm, "xla": xla}, Cautious)


@pytest.mark.exhaustive
def test_a_client_step_can_wrap_that_of_fedavg(table):
    train(config(algorithm="algorithms.py:FirstBatch"), table, "own")
    train(config(max_local_steps=1), table, "capped")
    programs.assert_same_weights("own", "capped")


def by_hand_and_built_in(model, data, **keys):
    """Asserts that both end with the same weights. Returns the result of the first."""
    own = config(algorithm=named("algorithms.py:ByHand", rate=0.05), rounds=2, **keys)
    result = train(own | {"model": model}, data, "own")
    train(config(client_optimizer=sgd(0.05), rounds=2, **keys) | {"model": model}, data, "fedavg")
    programs.assert_same_weights("own", "fedavg")
    return result


def test_a_step_by_hand_is_given_the_batch_norm_statistics(table):
    by_hand_and_built_in("networks.py:sequential", table)
    (mean,) = [x for name, x in programs.weights_of("own").items() if "moving_mean" in name]
    assert np.abs(mean).max() > 0.01


@pytest.mark.exhaustive
def test_an_algorithm_can_ask_for_tables_by_rows(make_dataset):
    rng = np.random.default_rng(0)
    data = make_dataset(
        {"item": rng.integers(99, size=200), "y": rng.random(200), "user": np.arange(200) % 8},
        features={"item": {"type": "categorical", "hash_buckets": 500}},
        label={"column": "y", "type": "number"},
        client={"column": "user"},
    )
    assert by_hand_and_built_in(oracle.MODEL, data, tables="rows")["tables"]["by_rows"]


def test_an_algorithm_can_rule_out_privacy(table):
    privacy = {"noise_multiplier": 1.0, "clip": 1.0, "delta": 1e-3}
    settings = config(algorithm="algorithms.py:Controls", privacy=privacy)
    del settings["federated"]["aggregator"]
    with pytest.raises(InputError, match=r"(?s)(?=.*privacy).*Controls"):
        train(settings, table, "run")


@with_and_without_xla
def test_a_stage_and_a_streaming_combiner_have_state_metrics_and_bytes(assert_like_numpy, xla):
    bounds, rests = [0.1], defaultdict(float)

    def carry(updates, row):
        row["bound"], passed = bounds[-1], {}
        for id, update in updates.items():
            wanted = update["delta"] + rests[id]
            passed[id] = {"delta": wanted * min(1, bounds[-1] / np.linalg.norm(wanted))}
            rests[id] = wanted - passed[id]["delta"]
        bounds.append(np.mean([np.linalg.norm(update["delta"]) for update in updates.values()]))
        return passed

    def root_mean(rows, sizes):
        return np.sqrt(sizes) @ rows / (np.sqrt(sizes).sum() + 5)

    chain = [named("aggregators.py:Carry", start=0.1), "aggregators.py:RootMean"]
    rows = assert_like_numpy({"aggregator": chain, "xla": xla}, stage=carry, combiner=root_mean)
    # A client sends 19 values of two bytes, and a byte for each of four tensors.
    assert {row["bytes_up"] for row in rows} == {5 * (19 * 2 + 4)}


@with_and_without_xla
def test_a_stage_draws_from_its_seed_and_a_cohort_combiner_weighs(assert_like_numpy, xla):
    def midrange(rows, sizes):
        rows = rows * np.log1p(sizes)[:, None] / np.log1p(sizes).mean()
        return (rows.max(axis=0) + rows.min(axis=0)) / 2

    chain = ["aggregators.py:Dice", "aggregators.py:Midrange"]
    rows = assert_like_numpy({"aggregator": chain, "xla": xla}, combiner=midrange)
    assert {row["bytes_up"] for row in rows} == {5 * 38}
    # The draws differ from round to round, and have a variance among a round's five clients.
    assert len({row["draws"] for row in rows}) == len(rows)
    assert all(row["squares"] / 5 - (row["draws"] / 5) ** 2 > 1e-4 for row in rows)


def test_a_combiner_can_refuse_the_cohorts_size(table):
    with pytest.raises(InputError, match="a midrange takes two clients"):
        train(config(aggregator="aggregators.py:Midrange", clients_per_round=1), table, "run")


@pytest.mark.exhaustive
def test_their_states_and_memories_outlive_a_resume(table, tmp_path):
    chain = [named("aggregators.py:Carry", start=0.1), "aggregators.py:Dice"]
    for run, rounds in (("whole", 4), ("resumed", 2), ("resumed", 4)):
        keys = {"algorithm": "algorithms.py:Controls", "aggregator": chain, "rounds": rounds}
        train(config(rounds_per_eval=2, **keys), table, run)
    assert_same(tmp_path / "resumed", tmp_path / "whole")
