"""Private runs from end to end."""

import json
import math
import re

import numpy as np
import pytest
import tensorflow as tf

from federated import rounds
from federated.engines.compiled import CompiledEngine
from federated.privacy.ftrl import Ftrl
from federated.privacy.gaussian import Gaussian
from federated.privacy.mechanism import Spent
from federated.privacy.secret import Purpose, Secret
from federated.run import train
from models import backend
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.reader import Reader
from tests import oracle
from training.experiment import Experiment
from training.runs.run_folder import RunFolder

pytestmark = pytest.mark.backends(
    quick=[
        "test_rounds_equal_numpy_with_uneven_clients_weighing_alike",
        "test_every_shared_variable_has_the_stated_noise",
    ]
)

SEED, NOISE = 3, 4.0
PLUG_INS = """
import keras
from federated.aggregators.base import Passed, Stage
from federated.algorithms.fedavg import PLAIN, FedAvg
from training import trees

def wide(spec):
    x = keras.layers.Concatenate()([spec.pool("item", 4), spec.inputs["x"]])
    x = keras.layers.BatchNormalization(name="norm")(keras.layers.Dense(2000)(x))
    return keras.Model(spec.inputs, keras.layers.Dense(spec.outputs, use_bias=False)(x))

class Spoil(Stage):
    def apply(self, state, memory, update, seed):
        return Passed(trees.scale(update, float("nan")), memory, {})

class Magnify(Stage):
    def apply(self, state, memory, update, seed):
        return Passed(trees.scale(update, 1000.0), memory, {})

class Telling(FedAvg):
    def client_finish(self, message, local):
        return {**super().client_finish(message, local), PLAIN: {"told": keras.ops.ones([])}}

    def server_update(self, server, update, participation):
        told = trees.map_leaves(lambda x: x + update[PLAIN]["told"], update["delta"])
        return super().server_update(server, {"delta": told}, participation)
"""


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    path = tmp_path_factory.mktemp("own") / "own.py"
    path.write_text(PLUG_INS)
    return path


def config(privacy=(), **federated):
    keys = {"noise_multiplier": NOISE, "clip": 0.3, "seed": SEED, **dict(privacy)}
    defaults = {"rounds": 6, "clients_per_round": 2, "batch_size": 8, "shuffle": False}
    defaults |= {"client_optimizer": "sgd", "server_optimizer": "sgd"}
    return {
        "model": oracle.MODEL,
        "federated": defaults | {"xla": False, "privacy": keys} | federated,
    }


def flat_noise(vector):
    """Noise is dealt to the variables in the order of their names."""
    shapes = dict(sorted(zip(oracle.NAMES, oracle.SHAPES, strict=True)))
    parts = np.split(vector, np.cumsum([np.prod(shape) for shape in shapes.values()])[:-1])
    return oracle.as_vector(dict(zip(shapes, parts, strict=True)))


def numpy_rounds(data, sampler, *, clip=0.3, adaptive=False, scale=1.0):
    """The weights after six rounds, as McMahan 2018, Andrew 2021 and Kairouz 2021 have them."""
    weights, clients = oracle.initial_weights(config(), data), oracle.clients(data)
    ids, secret = [client.id for client in Reader(data).clients()], Secret(SEED)
    start, prefix, size = weights, 0.0, len(weights)
    for round in range(1, 7):
        total, centred = np.zeros(size), 0.0
        for number in sampler(round):
            (x, y), local = clients[ids[number]], weights.copy()
            for first in range(0, len(y), 8):
                local -= 0.1 * oracle.gradient(local, x[first : first + 8], y[first : first + 8])
            delta = scale * (local - weights)
            total += delta * clip / max(np.linalg.norm(delta), clip)
            centred += (np.linalg.norm(delta) <= clip) - 0.5
        if isinstance(sampler, Ftrl):
            # The model is the epoch's first, plus the noised sum of all its rounds so far.
            epoch, leaf = (round - 1) // 4, (round - 1) % 4 + 1
            start, prefix = (weights, total) if leaf == 1 else (start, prefix + total)
            nodes = [(epoch, level, leaf >> level) for level in range(3) if leaf >> level & 1]
            noise = sum(np.asarray(secret.noise(size, *node)) for node in nodes)
            weights = start + (prefix + NOISE * clip * flat_noise(noise)) / 2
            continue
        on_sum = (NOISE**-2 - (4 * NOISE) ** -2) ** -0.5 if adaptive else NOISE
        noise = np.asarray(secret.noise(size, round))
        weights = weights + (total + on_sum * clip * flat_noise(noise)) / 2
        if adaptive:
            centred += secret.generator(Purpose.COUNT_NOISE, round).normal(0, 2 * NOISE)
            clip *= np.exp(-0.2 * (centred / 2 + 0.5 - 0.5))
    return weights


POISSON, TREE = Gaussian(8, 2, Secret(SEED)), Ftrl(8, 2, Secret(SEED))


def assert_weights(run, expected):
    np.testing.assert_allclose(oracle.final_weights(run), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("privacy", "xla", "sampler", "variant"),
    [
        ({}, True, POISSON, {}),
        ({"clip": "adaptive"}, False, POISSON, {"clip": 0.1, "adaptive": True}),
        ({"mechanism": "ftrl"}, False, TREE, {}),
    ],
)
@pytest.mark.mesh
def test_rounds_equal_numpy_with_uneven_clients_weighing_alike(
    public_table, tmp_path, privacy, xla, sampler, variant
):
    result = train(config(privacy, xla=xla, rounds_per_eval=1), public_table, tmp_path)
    assert_weights(tmp_path, numpy_rounds(public_table, sampler, **variant))
    rows = oracle.rows(tmp_path)
    assert [row["clients"] for row in rows] == [len(sampler(round)) for round in range(1, 7)]
    spent = [sampler.epsilon(NOISE, round, 1e-5) for round in range(1, 7)]
    assert [row["privacy/epsilon"] for row in rows] == pytest.approx(spent)
    assert result["privacy"]["epsilon"] == spent[-1]


@pytest.mark.parametrize(
    ("keys", "scale"),
    [
        ({"dropout": 1.0}, 0),
        ({"client_optimizer": {"learning_rate": 1e38}, "local_epochs": 3}, 0),
        ({"aggregator": "{own}:Spoil"}, 0),
        ({"aggregator": "{own}:Magnify"}, 1000),
        ({"algorithm": "{own}:Telling"}, 1),
    ],
    ids=["empty rounds", "NaN in training", "NaN from a stage", "a larger update", "plain numbers"],
)
@pytest.mark.exhaustive(but=["a larger update", "NaN in training"])
def test_nothing_but_a_clipped_update_reaches_the_model(public_table, tmp_path, own, keys, scale):
    keys = {key: x.format(own=own) if isinstance(x, str) else x for key, x in keys.items()}
    result = train(config(max_loss_growth=None, **keys), public_table, tmp_path)
    assert_weights(tmp_path, numpy_rounds(public_table, POISSON, scale=scale))
    assert result["privacy"]["epsilon"] == POISSON.epsilon(NOISE, 6, 1e-5)


@pytest.fixture(scope="module")
def items(make_dataset):
    """Of 2,000 embedding rows, its examples touch two."""
    columns = {"item": ["a", "b"] * 20, "x": range(40), "y": [0, 1] * 20, "user": [*range(8)] * 5}
    return make_dataset(
        columns,
        features={"item": {"type": "categorical", "hash_buckets": 2000}, "x": "numeric"},
        label={"column": "y", "type": "binary"},
        client={"column": "user"},
        split={"validation": 0, "test": 0},
    )


@pytest.mark.parametrize(
    ("privacy", "deviation"),
    [
        ({"clip": 0.01}, 0.01 * NOISE / 4),
        ({"clip": "adaptive", "clip_start": 0.01}, 0.01 * NOISE / 4 * (16 / 15) ** 0.5),
        ({"clip": 0.1, "noise_cohort": 8, "noise_population": 1000}, 0.1 * NOISE / 8),
    ],
)
def test_every_shared_variable_has_the_stated_noise(items, tmp_path, own, privacy, deviation):
    settings = config(privacy, rounds=1, clients_per_round=4) | {"model": f"{own}:wide"}
    found = train(settings, items, tmp_path)["privacy"]
    before = Experiment.open(load_config(settings), items).task.initial_weights()
    after = oracle.last_checkpoint(tmp_path)
    assert {"norm/moving_mean", "norm/moving_variance", "embedding_item/embeddings"} < set(before)
    for name, start in before.items():
        moved = after[f"weights/{name}"] - np.asarray(start)
        assert moved.std() == pytest.approx(deviation, rel=0.05) and moved.all(), name
    if "noise_cohort" in privacy:
        assert found["noise_multiplier"] == NOISE / 2
        shares = dict(found["shares"])
        assert shares.pop("rounds")["epsilon_alone"] == Gaussian(8, 4, None).epsilon(
            NOISE / 2, 1, 1e-5
        )
        # Its 8 clients stand for 1,000, on whose sums the same noise would be smaller by that much.
        mu = math.hypot(*(1 / each["noise_multiplier"] for each in shares.values())) * 8 / 1000
        stated = Gaussian(1000, 8, None, Spent(mu, 1e-6))
        assert found["simulated"]["epsilon"] == pytest.approx(stated.epsilon(NOISE, 1, 1e-5))


@pytest.mark.parametrize(
    "privacy",
    [
        {"clip": "adaptive"},
        {"mechanism": "ftrl", "seed": None, "noise_multiplier": None, "epsilon": 8},
    ],
)
@pytest.mark.exhaustive(but=["privacy1"])
def test_a_retry_an_interrupt_and_a_damaged_checkpoint_change_nothing(
    public_table, tmp_path, monkeypatch, privacy
):
    settings = config(privacy, rounds_per_checkpoint=1, rounds_per_eval=2)
    monkeypatch.setattr("secrets.token_bytes", lambda _: b"k" * 32)
    calm = train(settings, public_table, tmp_path / "calm")

    work = CompiledEngine.next
    errors = {2: tf.errors.UnavailableError(None, None, "lost")} if backend.TRANSIENT_ERRORS else {}
    errors[4] = KeyboardInterrupt()

    def flaky(engine, state, cohort):
        outcome = work(engine, state, cohort)
        if cohort.round in errors:
            raise errors.pop(cohort.round)
        return outcome

    monkeypatch.setattr(rounds, "FIRST_RETRY_SECONDS", 0)
    monkeypatch.setattr(CompiledEngine, "next", flaky)
    with pytest.raises(KeyboardInterrupt):
        train(settings, public_table, tmp_path / "rough")
    (tmp_path / "rough/checkpoints/0000000003/arrays.npz").write_bytes(b"damaged")
    monkeypatch.setattr("secrets.token_bytes", lambda _: b"another key, for the resumed run")
    rough = train(settings, public_table, tmp_path / "rough")
    assert (rough["weights_sha256"], rough["privacy"]) == (calm["weights_sha256"], calm["privacy"])
    np.testing.assert_equal(oracle.rows(tmp_path / "rough"), oracle.rows(tmp_path / "calm"))


def test_unseeded_runs_differ_and_only_one_file_holds_the_key(public_table, tmp_path, caplog):
    caplog.set_level("INFO", "fedbeam")
    settings = config({"seed": None}, rounds=2, profile_rounds=[2])
    first, second = (train(settings, public_table, tmp_path / name) for name in "ab")
    assert first["weights_sha256"] != second["weights_sha256"]
    assert "privacy.seed" not in str(first["privacy"])
    key = RunFolder(tmp_path / "a").read_key()
    forms = [key, *(text.encode() for text in (key.hex(), str(list(key))[1:-1], repr(key)))]
    contents = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    holders = [path for path, content in contents.items() if any(f in content for f in forms)]
    assert holders == [tmp_path / "a/privacy.key"]
    assert not any(form in caplog.text.encode() for form in forms)


@pytest.mark.exhaustive
def test_more_rounds_spend_more_and_a_target_refuses_them(public_table, tmp_path):
    train(config(rounds=2), public_table, tmp_path / "free")
    longer = train(config(), public_table, tmp_path / "free")["privacy"]
    assert longer["epsilon"] == POISSON.epsilon(NOISE, 6, 1e-5)
    assert_weights(tmp_path / "free", numpy_rounds(public_table, POISSON))

    target = {"noise_multiplier": None, "epsilon": 0.3}
    result = train(config(target, rounds=2), public_table, tmp_path / "held")
    assert 0.299 < result["privacy"]["epsilon"] <= 0.3
    with pytest.raises(InputError, match=r"federated\.rounds: the noise was chosen to spend"):
        train(config(target, rounds=3), public_table, tmp_path / "held")
    assert json.loads((tmp_path / "held/result.json").read_text()) == result


def test_the_result_names_the_unit_and_what_is_not_covered(make_dataset, tmp_path, caplog):
    data = make_dataset(
        {"x": range(20), "z": range(20), "y": range(20)},
        features={"x": "numeric", "z": {"type": "numeric", "boundaries": [5]}},
        label={"column": "y", "type": "binary", "above": 9},
        client={"partition": "iid", "count": 4},
    )
    train(config({"noise_multiplier": 1e-12, "delta": 0.5}, rounds=1), data, tmp_path)
    found = json.loads((tmp_path / "result.json").read_text(), parse_constant=pytest.fail)[
        "privacy"
    ]
    assert found["epsilon"] > 1e20 and "not a user" in found["unit"]
    assert "fixed privacy.seed" in found["not_covered"][0]
    assert "how a partition deals" in found["not_covered"][1]
    assert "privacy.delta: 0.5 would allow" in caplog.text


@pytest.mark.parametrize(
    ("privacy", "keys", "words"),
    [
        *(
            ({}, {"algorithm": name}, f"{name} needs more of its clients")
            for name in ("scaffold", "fednova", "mime", "fedbuff")
        ),
        *(({}, {"aggregator": name}, "only with mean") for name in ("median", "secure_sum")),
        *(({}, {"aggregator": name}, "adapts to the updates") for name in ("clipping", "zeroing")),
        ({}, {"batch_size": 5000}, "at most 4,096"),
        ({"epsilon": 1}, {}, "either noise_multiplier"),
        ({"noise_multiplier": None}, {}, "either noise_multiplier"),
        ({"noise_multiplier": 0}, {}, "greater than 0"),
        ({"noise_multiplier": 1e300}, {}, "noise_multiplier: give a number from"),
        ({"noise_multiplier": None, "epsilon": 1e-9}, {}, "no noise multiplier up to"),
        ({"delta": 1}, {}, "less than 1"),
        ({"clip": 1e-30}, {}, "clip: give a number from"),
        ({"clip_quantile": 0.9}, {}, "needs clip: adaptive"),
        ({"clip": "adaptive", "mechanism": "ftrl"}, {}, "needs one clip"),
        ({"noise_population": 100}, {}, "needs noise_cohort"),
        ({"noise_cohort": 1}, {}, "give from 2 (clients_per_round) to 8"),
        ({"noise_cohort": 9}, {}, "give from 2 (clients_per_round) to 8"),
    ],
)
def test_what_would_void_the_guarantee_is_refused(public_table, tmp_path, privacy, keys, words):
    with pytest.raises(InputError, match=re.escape(words)):
        train(config(privacy, **keys), public_table, tmp_path)
    assert not list(tmp_path.iterdir())
