"""Personal variables, against FedPer and Federated Reconstruction in NumPy."""

import numpy as np
import pytest

from federated.clock import SimulatedClock
from federated.engines.compiled import CompiledEngine
from federated.privacy.budget import Budget
from federated.run import train
from federated.sampling import UniformSampler
from pipeline.errors import InputError
from pipeline.reader import Reader
from tests import oracle

pytestmark = pytest.mark.backends(quick=["test_weights_scores_and_bytes_match_the_papers"])

RATE, BATCH, ROUNDS, COHORT, FIT_EPOCHS = 0.1, 16, 4, 3, 2
#: Which entries of the oracle's vector are the output layer's.
LOCAL = np.arange(38) >= 20
SHARED = ~LOCAL


def config(mode="keep", **federated):
    defaults = {
        "rounds": ROUNDS,
        "client_optimizer": "sgd",
        "clients_per_round": COHORT,
        "batch_size": BATCH,
        "shuffle": False,
        "xla": False,
        "personal": {"variables": "output", "mode": mode, "epochs": FIT_EPOCHS},
    }
    return {"model": oracle.MODEL, "federated": {"search": False, **defaults, **federated}}


def batches(x, y, epochs=1):
    return [(x[i : i + BATCH], y[i : i + BATCH]) for i in range(0, len(y), BATCH)] * epochs


def reconstruct(w, x, y, momentum):
    velocity = 0
    for batch in batches(x, y, FIT_EPOCHS):
        velocity = momentum * velocity + oracle.gradient(w, *batch)
        w = w - RATE * velocity * LOCAL
    return w


def simulate(data, w, mode, algorithm="fedavg", sampler=None, momentum=0.0, clip=None, noise=None):
    """The server's last weights, and each client's own."""
    examples, ids = oracle.clients(data), [client.id for client in Reader(data).clients("train")]
    sampler = sampler or UniformSampler(len(ids), COHORT, 0)
    population = sum(len(y) for _, y in examples.values())
    kept, controls, control, statistics, versions = {}, {}, 0, 0, [w]
    for round in range(1, ROUNDS + 1):
        sent = []
        for number in sampler(round):
            id, stale = ids[number], sampler.staleness(round, number)
            x, y = examples[id]
            start = np.where(LOCAL, kept.get(id, w), versions[-1 - stale])
            if mode == "reconstruct":
                start = reconstruct(start, x, y, momentum)
            local, velocity, gradients = start, 0, []
            for batch in batches(x, y):
                gradients.append(g := oracle.gradient(local, *batch))
                step = velocity = momentum * velocity + g
                if algorithm == "scaffold":
                    step = g + control - controls.get(id, 0)
                if algorithm == "mimelite":
                    step = np.where(LOCAL, velocity, momentum * statistics + g)
                local = local - RATE * step * (1 if mode == "keep" else SHARED)
            if mode == "keep":
                kept[id] = local
            delta = (local - start) * SHARED / np.sqrt(1 + stale)
            new = np.mean(gradients, axis=0) * SHARED
            sent.append((len(y), delta, new - controls.get(id, 0), oracle.gradient(start, x, y)))
            controls[id] = new
        if clip:
            total = sum(delta * min(1, clip / np.linalg.norm(delta)) for _, delta, *_ in sent)
            w = w + (total + clip * noise(round)) / COHORT
        else:
            sizes, *parts = zip(*sent, strict=True)
            delta, change, full = (np.average(part, axis=0, weights=sizes) for part in parts)
            w, control = w + delta, control + change * sum(sizes) / population
            statistics = momentum * statistics + full
        versions.append(w)
    return w, {
        id: np.where(LOCAL, kept[id], w) if id in kept else reconstruct(w, *examples[id], momentum)
        for id in ids
    }


def assert_matches(result, run, data, server, own):
    np.testing.assert_allclose(oracle.final_weights(run), server, atol=2e-6)
    for split in ("validation", "test"):
        held_out = oracle.clients(data, split)
        losses = np.concatenate([oracle.losses(own[id], *held_out[id]) for id in held_out])
        assert result[split]["examples"] == len(losses)
        assert result[split]["loss"] == pytest.approx(losses.mean(), abs=1e-5)


@pytest.mark.parametrize(
    ("mode", "algorithm"),
    [
        *(("keep", name) for name in ("fedavg", "scaffold", "mimelite", "fedbuff")),
        *(("reconstruct", name) for name in ("fedavg", "scaffold", "mimelite", "fedbuff")),
    ],
)
@pytest.mark.exhaustive(but=["keep-scaffold", "reconstruct-fedavg"])
def test_weights_scores_and_bytes_match_the_papers(table, tmp_path, mode, algorithm):
    momentum = 0.0 if algorithm == "scaffold" else 0.5
    settings = config(mode, algorithm=algorithm, client_optimizer={"momentum": momentum})
    result = train(settings, table, tmp_path)
    clock = SimulatedClock(8, COHORT, 0, None, 10, 1.0) if algorithm == "fedbuff" else None
    start = oracle.initial_weights(settings, table)
    assert_matches(
        result, tmp_path, table, *simulate(table, start, mode, algorithm, clock, momentum)
    )

    copies = 2 if algorithm in ("scaffold", "mimelite") else 1
    counter = 8 if algorithm == "mimelite" else 0  # Its statistics include a count of steps.
    for row in oracle.rows(tmp_path):
        assert row["bytes_up"] == COHORT * 4 * copies * SHARED.sum()
        assert row["bytes_down"] == row["bytes_up"] + COHORT * counter


@pytest.mark.parametrize("mode", ["keep", "reconstruct"])
def test_privacy_clips_and_noises_only_what_is_shared(public_table, tmp_path, monkeypatch, mode):
    budgets, protect = [], Budget.protect
    monkeypatch.setattr(Budget, "protect", lambda b, chain: budgets.append(b) or protect(b, chain))
    monkeypatch.setattr(Budget, "_epsilons", lambda *_: (1.0, 1.0))  # Slow, and tested elsewhere.
    settings = config(mode, privacy={"noise_multiplier": 1.0, "clip": 0.05, "seed": 1})
    result = train(settings, public_table, tmp_path)
    mechanism = budgets[0].mechanism

    def noise(round):
        bias, kernel = np.split(mechanism.noise(round, 20), [5])  # Leaves go by their names.
        return np.concatenate([kernel, bias, np.zeros(18)])

    start = oracle.initial_weights(settings, public_table)
    expected = simulate(public_table, start, mode, sampler=mechanism, clip=0.05, noise=noise)
    assert_matches(result, tmp_path, public_table, *expected)


@pytest.mark.exhaustive
def test_kept_variables_survive_an_interrupt(table, tmp_path, monkeypatch):
    # The other memories lie on both sides of the variables, and all are on disk.
    settings = config(
        algorithm="scaffold",
        aggregator={"name": "top_k", "share": 1.0},
        client_state_mb=0,
        rounds_per_checkpoint=2,
        rounds_per_eval=1,
        client_eval={},
    )
    work = CompiledEngine.next

    def interrupted(engine, state, cohort):
        if cohort.round == 4:
            raise KeyboardInterrupt
        return work(engine, state, cohort)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CompiledEngine, "next", interrupted)
        train(settings, table, tmp_path / "cut")
    result = train(settings, table, tmp_path / "cut")
    start = oracle.initial_weights(settings, table)
    assert_matches(result, tmp_path / "cut", table, *simulate(table, start, "keep", "scaffold"))
    assert train(settings, table, tmp_path / "calm")["test"] == result["test"]
    assert oracle.rows(tmp_path / "cut") == oracle.rows(tmp_path / "calm")


@pytest.mark.exhaustive
def test_clients_start_from_a_warm_start_also_after_a_resume(table, tmp_path, monkeypatch):
    def load(task, *_):
        for variable in task.model.weights:
            variable.assign_add(np.full(variable.shape, 0.25, np.float32))
        return {"loaded": "all", "rescaled": []}

    monkeypatch.setattr("training.control.warm_start.load", load)
    for rounds in (1, ROUNDS):
        settings = config(rounds=rounds, warm_start=f"{tmp_path}/source")
        result = train(settings, table, tmp_path / "run")
    start = oracle.initial_weights(settings, table) + 0.25
    assert_matches(result, tmp_path / "run", table, *simulate(table, start, "keep"))


@pytest.mark.exhaustive
def test_personal_variables_help_clients_whose_labels_differ(make_dataset, tmp_path):
    rng = np.random.default_rng(0)
    x, user = rng.normal(size=900), rng.integers(6, size=900)
    data = make_dataset(
        {"x": x.tolist(), "y": ((x > 0) ^ (user % 2)).tolist(), "user": user.tolist()},
        features={"x": "numeric"},
        label={"column": "y", "type": "class"},
        client={"column": "user"},
    )
    accuracy = {
        name: train(config(name, rounds=12, **more), data, tmp_path / name)["test"]["accuracy"]
        for name, more in {"keep": {}, "reconstruct": {}, "none": {"personal": None}}.items()
    }
    assert accuracy["none"] < 0.7 and min(accuracy["keep"], accuracy["reconstruct"]) > 0.85


@pytest.mark.parametrize(
    ("federated", "message"),
    [
        ({"personal": {"variables": "output/bais"}}, "no variable 'output/bais'.*output/bias"),
        ({"personal": {"variables": "*"}}, "leave nothing to share"),
        ({"algorithm": "mime"}, "Use mimelite"),
        ({"algorithm": "fedsgd"}, "Use mode: reconstruct"),
    ],
)
def test_what_cannot_work_is_refused(table, tmp_path, federated, message):
    with pytest.raises(InputError, match=message):
        train(config(**federated), table, tmp_path)
