"""The keys that both trainers share: weights, smoothing, accumulation, precision and freezing."""

import keras
import numpy as np
import pytest

from federated import run as federated
from models.backend import as_tensor, jit
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.reader import Reader
from tests import oracle
from training import gradients, trees
from training import run as central
from training.config import CentralConfig
from training.experiment import Experiment
from training.optimization import loss_scale
from training.optimization.step import Step
from training.optimizers import OPTIMIZERS
from training.runs import served
from training.runs.checkpoints import Checkpoints

pytestmark = pytest.mark.backends

SEED = np.array([1, 2], np.int32)
PRIVATE = {"privacy": {"noise_multiplier": 1, "clip": 1}}
NET = """
import keras
from keras import layers

def build(spec, *, norm: bool = False, base: bool = True):
    x = layers.Dense(6, "tanh", name="base", trainable=base)(spec.vector())
    x = layers.BatchNormalization(name="norm")(x) if norm else x
    return keras.Model(spec.inputs, layers.Dense(3, kernel_regularizer="l2", name="top")(x))
"""


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "net.py"
    path.write_text(NET)
    return lambda **options: {"name": f"{path}:build", **options}


@pytest.fixture(scope="module")
def weighted(make_dataset):
    """Like `table`, with one client. A row's weight is `a` squared, or missing where `a` < -1."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, 100))
    columns = {
        **dict(zip("abc", x.tolist(), strict=True)),
        "kind": [f"k{kind}" for kind in rng.choice(3, 100, p=[0.6, 0.3, 0.1])],
        "user": ["ann"] * 100,
        "w": ["" if a < -1 else a * a for a in x[0].tolist()],
    }
    keys = {"label": {"column": "kind"}, "client": {"column": "user"}, "example_weight": "w"}
    return make_dataset(columns, features=dict.fromkeys("abc", "numeric"), **keys)


def step_of(data, model=oracle.MODEL, replicas=1, **keys):
    """A central step, its first state, and a batch for one of its replicas."""
    config = load_config({"model": model, "central": {"batch_size": 24, **keys}})
    settings = config.section("central", CentralConfig)
    experiment = Experiment.open(config, data, settings)
    optimizer = OPTIMIZERS.bind(settings.optimizer, "optimizer")()
    step = Step(experiment.task, optimizer, settings, 0, replicas)
    batches = experiment.reader.numpy_batches(batch_size=24 // replicas)
    return step, step.initialize(), trees.as_tensors(next(batches))


def advance(step, state, batch):
    found = step.gradients(state, batch, as_tensor(0))
    return step.update(state, found.gradients, found.state)


def assert_close(tree, other, **tolerance):
    np.testing.assert_allclose(trees.ravel(tree), trees.ravel(other), **tolerance)


@pytest.mark.parametrize("mode", ["central", "federated"])
@pytest.mark.exhaustive(on="jax", but=["central"])
def test_weights_and_smoothing_change_training_as_in_numpy_and_not_scores(weighted, tmp_path, mode):
    x, y, _ = oracle.examples(weighted, "train")
    sgd = {"name": "sgd", "learning_rate": 0.5}
    keys = {"batch_size": len(y), "class_weights": "balanced", "label_smoothing": 0.2, "xla": False}
    if mode == "central":
        train, keys = central.train, keys | {"steps": 3, "optimizer": sgd}
    else:
        own = {"rounds": 3, "clients_per_round": 1, "client_optimizer": sgd, "micro_batches": 7}
        own["algorithm"] = "fedavg"
        train, keys = federated.train, keys | own
        assert len(y) % 7, "the last micro-batch must need padding"
    config = {"model": oracle.MODEL, mode: keys}
    result = train(config, weighted, tmp_path)

    scaling = Reader(weighted).manifest.features["a"].statistics
    a = x[:, 0] * scaling.std + scaling.mean
    each = np.where(a < -1, 1, a * a / np.mean(a[a >= -1] ** 2)) * (len(y) / 3 / np.bincount(y))[y]
    weights = oracle.initial_weights(config, weighted)
    for _ in range(3):
        weights -= 0.5 * oracle.gradient(weights, x, y, each, smoothing=0.2)
    np.testing.assert_allclose(oracle.final_weights(tmp_path), weights, atol=2e-6)
    x, y, _ = oracle.examples(weighted, "test")
    assert result["test"]["examples"] == len(y)
    assert result["test"]["loss"] == pytest.approx(oracle.losses(weights, x, y).mean(), rel=1e-5)


@pytest.mark.tensorflow
def test_a_missing_example_weight_is_warned_of(weighted):
    manifest = Reader(weighted).manifest
    assert "w" not in manifest.features
    assert any("lack 'w', and so weigh the mean" in warning for warning in manifest.warnings)


@pytest.mark.parametrize(
    ("weights", "column", "message"),
    [
        ([1, -2], "w", r"'w' holds -2 in .*rows\.csv"),
        ([0, 0], "w", "'w' is 0, or too small to store, in all of train"),
        ([1, 1], "x", "need a column of their own"),
    ],
)
@pytest.mark.tensorflow
def test_wrong_example_weights_are_refused(make_dataset, weights, column, message):
    with pytest.raises(InputError, match=rf"data\.example_weight: .*{message}"):
        make_dataset({"x": [1, 2], "w": weights}, features={"x": "numeric"}, example_weight=column)


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.exhaustive(on="jax", but=["True"])
def test_accumulation_equals_the_large_batch(table, net, xla):
    found = []
    for parts in (1, 3):
        step, state, batch = step_of(table, net(), replicas=2, micro_batches=parts)
        compiled = jit(step.gradients, xla=xla)
        found.append(compiled(state, batch, as_tensor(1)))
    assert trees.norm(found[0].gradients) > 0.1
    assert_close(found[1], found[0], rtol=1e-6, atol=1e-6)


@pytest.mark.exhaustive(on="jax")
def test_batch_norm_follows_each_micro_batch_in_turn(table, net):
    step, state, batch = step_of(table, net(norm=True), micro_batches=2)
    weights = state["weights"]
    for half in (slice(12), slice(12, 24)):
        part = trees.map_leaves(lambda x, half=half: x[half], batch)
        weights = weights | step.task.loss(weights, part, SEED).state
    found = step.gradients(state, batch, as_tensor(0)).state
    assert_close(found, trees.select(weights, step.task.untrained), atol=1e-7)


@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.exhaustive(on="jax")
def test_mixed_precision_computes_in_16_bits_and_keeps_float32(table, net, precision):
    plain, *given = step_of(table, net(norm=True), optimizer="sgd")
    expected = advance(plain, *given)
    step, state, batch = step_of(table, net(norm=True), optimizer="sgd", precision=precision)
    assert keras.config.dtype_policy().name == "float32"
    assert step.task.model.get_layer("base").compute_dtype == precision.removeprefix("mixed_")
    compiled = jit(lambda *x: advance(step, *x), xla=True)
    found = compiled(state, batch)["weights"]
    moved = trees.norm(trees.subtract(expected["weights"], state["weights"]))
    assert 0 < trees.norm(trees.subtract(found, expected["weights"])) < 0.05 * moved


@pytest.mark.exhaustive(on="jax")
def test_an_overflow_skips_the_step_and_halves_the_scale_which_later_grows(table, monkeypatch):
    monkeypatch.setattr(loss_scale, "FIRST", 2.0**22)
    monkeypatch.setattr(loss_scale, "STEPS_TO_GROW", 2)
    step, first, batch = step_of(table, precision="mixed_float16")
    state, scales = first, []
    while not int(state["optimizer"]["step"]):
        assert trees.sha256(state["weights"]) == trees.sha256(first["weights"])
        scales.append(step.metrics(state)["loss_scale"])
        state = advance(step, state, batch)
    assert scales[:3] == [2**22, 2**21, 2**20] and int(state["step"]) == len(scales)
    grown = step.metrics(advance(step, state, batch))
    assert grown == {"loss_scale": 2 * scales[-1], "skipped_steps": len(scales) - 1}

    # A gradient that no scale makes finite must reach the guard, and not stall the run.
    state["loss_scale"]["scale"] = as_tensor(loss_scale.LEAST)
    state = step.update(state, trees.scale(state["weights"], np.nan), {})
    assert np.isnan(trees.ravel(state["weights"])).all()


@pytest.mark.exhaustive(on="jax")
def test_a_client_finds_a_scale_for_tiny_and_for_huge_gradients(table):
    plain, state, batch = step_of(table)
    expected = gradients.compute(plain.task, state["weights"], batch, SEED, 1.0).gradients
    task = step_of(table, precision="mixed_float16")[0].task
    compute = jit(
        lambda examples: gradients.compute(task, state["weights"], batch, SEED, examples),
        xla=True,
    )
    for examples in (1e7, 1e-4):
        found = trees.scale(compute(as_tensor(examples)).gradients, examples)
        assert trees.norm(trees.subtract(found, expected)) < 0.01 * trees.norm(expected)


@pytest.mark.exhaustive(on="jax")
def test_frozen_weights_stay_and_a_frozen_batch_norm_acts_as_in_inference(table, net):
    step, state, batch = step_of(table, net(norm=True), freeze=["norm", "*/bias"])
    before, after = state["weights"], advance(step, state, batch)["weights"]
    assert [n for n in before if np.any(before[n] != after[n])] == ["base/kernel", "top/kernel"]
    scored = step.task.metric_sums(before, batch)["loss"]
    assert float(step.task.loss(before, batch, SEED).total) == pytest.approx(float(scored))


@pytest.mark.parametrize("keys", [PRIVATE, {"algorithm": "fedbuff"}])
@pytest.mark.exhaustive(on="jax")
def test_frozen_weights_are_not_sent_or_noised(public_table, net, tmp_path, keys):
    keys = keys | {"rounds": 2, "clients_per_round": 4, "freeze": "norm", "xla": False}
    keys["search"] = False
    config = {"model": net(norm=True, base=False), "federated": keys}
    federated.train(config, public_table, tmp_path)
    before = Experiment.open(load_config(config), public_table).task.initial_weights()
    after = served.of_run(str(tmp_path))[1]
    assert [n for n in before if np.any(before[n] != after[n])] == ["top/kernel", "top/bias"]
    for row in oracle.rows(tmp_path):
        assert row["bytes_up"] == row["bytes_down"] == row["clients"] * 4 * (6 * 3 + 3)


@pytest.mark.parametrize("mode", ["central", "federated"])
@pytest.mark.exhaustive(but=["central"])
def test_a_plateau_and_an_average_steer_a_run_and_survive_a_resume(table, tmp_path, mode):
    plateau = {"patience": 1, "min_delta": 9}  # No gain is that large.
    optimizer = {"name": "sgd", "learning_rate": 1, "plateau": plateau, "moving_average": 0.9}
    optimizer |= {"lookahead": {"every": 2}, "global_clipnorm": 1e-2}

    def train(length, name):
        if mode == "central":
            keys = {"steps": length, "steps_per_eval": 1, "optimizer": optimizer}
        else:
            keys = {"rounds": length, "rounds_per_eval": 1, "server_optimizer": optimizer}
            keys["clients_per_round"] = 2
        config = {"model": oracle.MODEL, mode: keys | {"search": False, "xla": False}}
        return {"central": central, "federated": federated}[mode].train(config, table, name)

    result, _, _ = train(5, tmp_path / "a"), train(3, tmp_path / "b"), train(5, tmp_path / "b")
    leaves = oracle.last_checkpoint(tmp_path / "a")
    np.testing.assert_equal(oracle.last_checkpoint(tmp_path / "b"), leaves)
    rows = oracle.rows(tmp_path / "b")[::2]
    assert [row["learning_rate"] for row in rows] == pytest.approx([1, 0.5, 0.125])
    if mode == "federated":
        moved = [row["model_delta_l2_norm"] for row in rows]
        assert moved == pytest.approx([1e-2, 0.5e-2, 0.125e-2], rel=1e-3)
    average = oracle.as_vector({name: leaves[f"optimizer/average/{name}"] for name in oracle.NAMES})
    x, y, _ = oracle.examples(table, "test")
    scores = [
        oracle.losses(w, x, y).mean() for w in (average, oracle.final_weights(tmp_path / "a"))
    ]
    assert [result["test"]["loss"] == pytest.approx(s, rel=1e-5) for s in scores] == [True, False]


@pytest.mark.parametrize("mode", ["central", "federated"])
@pytest.mark.exhaustive(on="jax")
def test_batch_norm_statistics_are_averaged_with_the_weights(table, net, tmp_path, mode):
    optimizer = {"name": "sgd", "learning_rate": 1, "moving_average": 0.7}
    if mode == "central":
        keys = {"steps": 4, "steps_per_checkpoint": 1, "optimizer": optimizer, "batch_size": 16}
    else:
        keys = {"rounds": 4, "rounds_per_checkpoint": 1, "server_optimizer": optimizer}
        keys["clients_per_round"] = 2
    config = {
        "model": net(norm=True),
        mode: keys | {"search": False, "xla": False, "keep_checkpoints": 4},
    }
    {"central": central, "federated": federated}[mode].train(config, table, tmp_path)
    each = [Checkpoints(f"{tmp_path}/checkpoints").load(step) for step in (4, 3, 2, 1)]
    weights = served.of_run(str(tmp_path))[1]
    assert "norm/moving_variance" in weights
    for name, value in weights.items():
        latest = [leaves[f"weights/{name}"] for leaves in each]
        np.testing.assert_allclose(value, np.average(latest, 0, 0.7 ** np.arange(4)), atol=1e-6)


@pytest.mark.parametrize("mode", ["central", "federated"])
@pytest.mark.exhaustive(on="jax")
def test_the_scale_of_example_weights_changes_nothing(make_dataset, tmp_path, mode):
    rng, found = np.random.default_rng(0), []
    x, weights = rng.normal(size=(3, 120)), rng.lognormal(size=120)
    columns = {**dict(zip("abc", x, strict=True)), "kind": x.argmax(axis=0), "user": "pqr" * 40}
    keys = {"label": {"column": "kind"}, "client": {"column": "user"}, "example_weight": "w"}
    length = {"steps": 5} if mode == "central" else {"rounds": 3, "clients_per_round": 2}
    config = {"model": oracle.MODEL, mode: length | {"search": False, "xla": False}}
    for scale in (1 / weights.sum(), 3e4):
        cells = ["" if n % 9 == 0 else scale * w for n, w in enumerate(weights)]
        data = make_dataset(
            columns | {"w": cells}, features=dict.fromkeys("abc", "numeric"), **keys
        )
        run = tmp_path / str(scale)
        {"central": central, "federated": federated}[mode].train(config, data, run)
        found.append(oracle.final_weights(run))
    np.testing.assert_allclose(*found, atol=1e-5)


@pytest.mark.tensorflow
def test_lookahead_is_refused_where_steps_are_asynchronous(table):
    with pytest.raises(InputError, match=r"central\.optimizer\.lookahead: under parameter_server"):
        step_of(table, strategy="parameter_server", optimizer={"lookahead": True})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"micro_batches": 3}, r"central\.micro_batches: .* a multiple of 3"),
        ({"freeze": "hiden_1"}, r"central\.freeze: .* Did you mean 'hidden_1/"),
        ({"freeze": "*"}, "nothing to train"),
        ({"class_weights": {"k11": 2}}, "no class 'k11'. Did you mean 'k1'"),
        ({"class_weights": {"k1": -2}}, r"central\.class_weights\.k1: expected greater"),
        ({"class_weights": [1, 2]}, r"central\.class_weights: expected balanced"),
        ({"optimizer": {"plateau": True}, "evaluate_on": "test"}, "Add that to evaluate_on"),
        ({"optimizer": {"plateau": "rmse"}}, r"central\.optimizer\.plateau\.metric: .* no 'rmse'"),
        ({"client_optimizer": {"plateau": {}}}, r"client_optimizer\.plateau: .* Move it"),
        ({"client_eval": {"fine_tune": {"optimizer": {"moving_average": 0.9}}}}, "one visit"),
        ({"algorithm": "mime", "client_optimizer": {"lookahead": {}}}, "never advance"),
        ({"algorithm": "fedsgd", "client_optimizer": {"clipnorm": 1}}, "take no step"),
        ({"server_optimizer": {"plateau": {}}, **PRIVATE}, "metrics have no noise"),
        ({"freeze": "output", "personal": {"variables": "output"}}, "'output/bias' is frozen"),
    ],
)
@pytest.mark.exhaustive(on="jax")
def test_keys_that_cannot_work_are_refused_before_any_writing(table, tmp_path, keys, message):
    train, sections = central.train, {"central": keys}
    if keys.keys() - CentralConfig.model_fields.keys():
        train, sections = federated.train, {"federated": keys | {"clients_per_round": 2}}
    with pytest.raises(InputError, match=message):
        train({"model": oracle.MODEL, **sections}, table, tmp_path / "run")
    assert not (tmp_path / "run").exists()
