"""What every registered model must do. Each needs one line in `CASES`, in cases.py.

Where a model has declared itself `unfit_for` something, the refusal is checked in its place.
Tracing costs far more than training here, so each path is traced once, and judged by eager calls.
"""

import contextlib
import csv
import dataclasses
import functools
import re
import shutil

import numpy as np
import pytest
import tensorflow as tf
from keras import ops

import federated.run
import training.run
from federated.config import FederatedConfig
from models import backend
from models.config import MODELS
from models.layers.tables import places_key
from models.metrics.joining import JoiningHead
from pipeline.errors import InputError
from pipeline.new_rows.reader import NewRows
from tests.models.cases import CASES
from tests.models.conftest import loss_and_gradients
from tests.models.subjects import ROWS, nudged
from training import gradients, trees
from training.config import CentralConfig
from training.control import chief
from training.distribution import canary, devices
from training.distribution.tensorflow import loops, tpu
from training.optimization.step import Step
from training.optimizers import OPTIMIZERS
from training.runs import served
from training.runs.checkpoints import Checkpoints
from training.serving import export, predict
from training.serving.trained import Trained
from training.tables import plan
from training.tables.sparse_rows import SparseRows

SEED = np.array([1, 2], np.int32)
SGD = {"name": "sgd", "learning_rate": 0.05, "momentum": 0.5}
CENTRAL = {
    **{"batch_size": ROWS, "optimizer": SGD, "shuffle_window": 0, "evaluate_on": "test"},
    **{"steps": 2, "steps_per_loop": 1, "steps_per_checkpoint": 1},
}
FEDERATED = {
    **{"batch_size": ROWS, "clients_per_round": 2, "server_optimizer": SGD},
    **{"rounds": 2, "rounds_per_checkpoint": 1, "evaluate_on": "test", "search": False},
}

pytestmark = pytest.mark.backends
#: JAX compiles each eager operation, so its quick check of all models is jax/test_agreement.py.
eagerly = pytest.mark.exhaustive(on="jax")
each_model = pytest.mark.parametrize("model", CASES)
each_dataset = pytest.mark.parametrize(
    ("model", "number"), [(m, n) for m, case in CASES.items() for n in range(1 + len(case.also))]
)


@pytest.fixture(scope="module")
def eager(subject_of):
    """A task as clients have it, weights off their start, where many are zero, and a batch."""

    @functools.cache
    def eager(model, number=0):
        subject = subject_of(model, number)
        task = subject.task(FederatedConfig())
        return task, nudged(task, seed=0), subject.batch

    return eager


def assert_close(found, expected, atol=1e-4):
    trees.map_leaves(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=atol), found, expected
    )


def refusal(task, use, key):
    """Expects the refusal that the task has declared, if any."""
    if use not in task.unfit_for:
        return contextlib.nullcontext()
    return pytest.raises(InputError, match=f"^{key}: .*{re.escape(task.unfit_for[use])}")


def test_every_registered_model_has_a_case():
    assert set(CASES) == set(MODELS.entries)


@each_dataset
@eagerly
def test_a_step_moves_every_weight_and_lowers_the_loss(eager, model, number):
    task, weights, batch = eager(model, number)
    before, found = loss_and_gradients(task, weights, batch)
    assert [name for name, gradient in found.items() if not np.array(gradient).any()] == []
    rate = 1e-3 / trees.norm(found)
    moved = {name: weights[name] - rate * gradient for name, gradient in found.items()}
    assert task.loss(weights | moved, batch, SEED).total < before


@each_dataset
@eagerly
def test_padding_changes_no_loss_gradient_or_metric(eager, model, number):
    task, weights, batch = eager(model, number)
    real = trees.map_leaves(lambda x: x[:10], batch)
    padded = batch._replace(weight=ops.cast(ops.arange(ROWS) < 10, "float32"))
    assert_close(*(loss_and_gradients(task, weights, each) for each in (padded, real)))
    sums = (task.metric_sums(weights, each) for each in (padded, real))
    found, expected = (task.metrics(trees.map_leaves(np.asarray, each)) for each in sums)
    assert found == pytest.approx(expected, rel=1e-5) and found["examples"] == 10


@each_model
@eagerly
def test_the_touched_rows_stand_in_for_its_tables(eager, model):
    task, weights, batch = eager(model)
    batch = task.with_samples(trees.map_leaves(lambda x: x[:4], batch), SEED)
    ids, places = {}, {}
    for name, table in task.tables.items():
        used = {feature: np.array(batch.features[feature]) for feature in table.features}
        ids[name] = np.unique(np.concatenate(list(used.values()), axis=None))
        for feature, x in used.items():
            places[places_key(name, feature)] = np.searchsorted(ids[name], x).astype(np.int32)

    def touched(tree):
        return tree | {name: backend.gather(tree[name], ids[name]) for name in ids}

    loss, whole = loss_and_gradients(task, weights, batch)
    placed = batch._replace(features=batch.features | places)
    assert_close(loss_and_gradients(task, touched(weights), placed), (loss, touched(whole)))


@each_model
@eagerly
def test_every_feature_reaches_the_output_or_the_loss(eager, model):
    task, weights, batch = eager(model)
    outputs = task.outputs(weights, batch.features)
    for name, values in batch.features.items():
        other = batch._replace(features=batch.features | {name: values[::-1]})
        assert np.any(task.outputs(weights, other.features) != outputs) or (
            task.loss(weights, other, SEED).total != task.loss(weights, batch, SEED).total
        )


@each_model
@eagerly
def test_names_weights_and_draws_depend_on_the_seed_alone(eager, subject_of, model):
    task, weights, batch = eager(model)
    other, again = (subject_of(model).task(FederatedConfig(), seed) for seed in (2**62, 0))
    first, second = task.initial_weights(), other.initial_weights()
    assert list(first) == list(second)
    assert trees.sha256(first) == trees.sha256(again.initial_weights())
    for name in task.trainable:
        is_fixed = np.ptp(first[name]) == 0 or np.isin(first[name], [0, 1]).all()
        assert is_fixed or np.any(first[name] != second[name])
    assert task.loss(weights, batch, SEED).total == again.loss(weights, batch, SEED).total


@each_model
@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
@eagerly
def test_16_bits_give_nearly_the_same_gradient(eager, subject_of, model, precision):
    plain, weights, batch = eager(model)
    mixed = subject_of(model).task(FederatedConfig(precision=precision))
    assert trees.sha256(mixed.initial_weights()) == trees.sha256(plain.initial_weights())

    def error(weights):
        expected, found = (
            gradients.compute(task, weights, batch, ops.array(SEED), float(ROWS)).gradients
            for task in (plain, mixed)
        )
        return trees.norm(trees.subtract(found, expected)) / trees.norm(expected)

    # Where a CPU's rounding takes a ReLU across its kink, the gradient jumps. A fault shows twice.
    assert error(weights) < 0.2 or error(nudged(plain, seed=1)) < 0.2


@each_model
@eagerly
def test_keys_that_it_cannot_honour_are_refused(eager, subject_of, model):
    task, subject = eager(model)[0], subject_of(model)
    with pytest.raises(InputError, match=r"^model\.colour: unknown key"):
        subject._replace(config={"model": {"name": model, "colour": 1}}).task()
    for use, key, value in [("xla", "xla", True), ("tff", "engine", "tff")]:
        if use in task.unfit_for:
            with refusal(task, use, f"federated.{key}"):
                subject.task(FederatedConfig(**{key: value}))
    try:
        smoothed = subject.task(FederatedConfig(label_smoothing=0.5))
    except InputError as error:
        assert str(error).startswith("federated.label_smoothing: ")
    else:
        assert task.loss(*eager(model)[1:], SEED)[0] != smoothed.loss(*eager(model)[1:], SEED)[0]


@pytest.fixture(scope="module")
def step_of(subject_of):
    @functools.cache
    def step_of(model):
        settings = CentralConfig(**CENTRAL)
        task = subject_of(model).task(settings)
        optimizer = OPTIMIZERS.bind(settings.optimizer, "optimizer")()
        return Step(task, optimizer, settings, 0, 1, plan.make(task, settings, optimizer))

    return step_of


def take_step(step, state, batch):
    """The next state and the loss, with the replicas' shares of `batch` taken in turn."""
    size, shares = ROWS // step.replicas, []
    for replica in range(step.replicas):
        own = trees.map_leaves(lambda x, at=replica * size: x[at : at + size], batch)
        shares.append(step.gradients(state, own, ops.array(replica)))
    found, loss, untrained = functools.reduce(trees.add, shares)
    for name in found.keys() & step.plan.tables.keys():
        found[name] = SparseRows(found[name], ops.arange(found[name].shape[0]))
    return step.update(state, found, trees.scale(untrained, 1 / step.replicas)), loss


@each_model
@pytest.mark.tensorflow
@pytest.mark.exhaustive(but=["linear", "transformer", "dlrm", "poincare"])
def test_xla_takes_a_loop_of_steps_with_static_shapes(subject_of, step_of, model, monkeypatch):
    # XLA has random generators of its own. Negatives need only this to be the same in both.
    monkeypatch.setattr(backend, "fold_in", lambda seed, step: seed + tf.cast(step, tf.int32))
    subject = subject_of(model)
    step, batch = step_of(model), subject.batch
    if "xla" in step.task.unfit_for:
        assert not gradients.use_xla(step.task, "auto")
        with refusal(step.task, "xla", "central.strategy"):
            subject.task(CentralConfig(strategy="tpu"))
        return
    state = trees.map_leaves(tf.Variable, step.initialize())

    @tf.function(jit_compile=True, autograph=False)
    def program(stack, first, last):
        def one(number):
            old = trees.map_leaves(tf.identity, state)
            new, loss = take_step(step, old, loops.batch_at(stack, number))
            trees.map_leaves(lambda variable, x: variable.assign(x), state, new)
            return loss

        losses = loops.loop(one, 2, first, last)
        weights = trees.map_leaves(tf.identity, state["weights"])
        return losses, step.task.metric_sums(weights, loops.batch_at(stack, first))

    given = trees.map_leaves(lambda x: tf.stack([x] * 2), batch), *tf.constant([1, 2])
    assert tpu.unfit_type(program.get_concrete_function(*given).graph) is None
    # XLA spells a dimension that is known only by its bound as in f32[<=20].
    assert "[<=" not in program.experimental_get_compiler_ir(*given)("hlo").replace(",<=", "[<=")
    losses, sums = program(*given)
    expected, loss = take_step(step, step.initialize(), batch)
    weights = trees.map_leaves(tf.identity, state["weights"])
    assert_close(sums["loss"], step.task.metric_sums(weights, batch)["loss"])
    assert trees.sha256(weights) != trees.sha256(step.task.initial_weights())
    if not any(each.name == "seed_generator_state" for each in step.task.model.variables):
        assert_close((losses[1], weights), (loss, expected["weights"]))


def train_and_resume(trainer, config, data, run):
    """Trains for two steps or rounds, and then again from the checkpoint of the first.

    The second run keeps the first one's traces, and with them any state that a checkpoint lacks.
    """
    run_on = chief.run_on

    def twice(team, controller, work):
        first = run_on(team, controller, work)
        (run / "result.json").unlink()
        Checkpoints(str(run / "checkpoints")).remove(2)
        again = run_on(team, controller, work)
        assert {**again, "seconds": 0} == {**first, "seconds": 0}
        return again

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chief, "run_on", twice)
        patch.setattr(canary, "check", lambda *_: None)  # Two more traces, for a weaker check.
        result = trainer.train(config, data, run)
    assert np.isfinite(result["test"]["loss"])
    assert all((run / path).exists() for path in result.get("figures", ()))
    return [served.of_leaves(Checkpoints(str(run / "checkpoints")).load(n)) for n in (1, 2)]


@each_model
@pytest.mark.exhaustive(but=["cnn", "autoencoder", "deepfm", "matrix_factorization"])
@pytest.mark.exhaustive(on="jax", but=["matrix_factorization"])
@pytest.mark.mesh
def test_two_replicas_take_the_eager_step_and_resume_exactly(subject_of, step_of, model, tmp_path):
    if backend.NAME == "jax" and devices.reserve("mirrored", None, "central") < 2:
        pytest.skip("it needs JAX_NUM_CPU_DEVICES")
    subject = subject_of(model)
    keys = CENTRAL | {"strategy": "mirrored", "replicas": 2, "xla": False}
    config = subject.config | {"central": keys}
    first, second = train_and_resume(training.run, config, subject.data, tmp_path)
    # On JAX, the replicas share one batch's draws and statistics.
    step = dataclasses.replace(step_of(model), replicas=1 if backend.NAME == "jax" else 2)
    assert_close(first, take_step(step, step.initialize(), subject.batch)[0]["weights"], 1e-5)
    assert trees.sha256(first) != trees.sha256(second)


@each_model
@pytest.mark.exhaustive(but=["mlp", "resnet", "lstm_lm", "two_tower", "span_qa"])
@pytest.mark.exhaustive(on="jax")
@pytest.mark.mesh
def test_rounds_resume_exactly_and_their_exports_agree_with_predict(subject_of, model, tmp_path):
    subject, run = subject_of(model), tmp_path / "run"
    config = subject.config | {"federated": FEDERATED | {"xla": False}}
    shutil.copytree(subject.data, tmp_path / "data")
    first, second = train_and_resume(federated.run, config, tmp_path / "data", run)
    assert trees.sha256(first) != trees.sha256(second)
    shutil.rmtree(tmp_path / "data")  # What follows needs only the run.

    trained = Trained.open(run, new_client=False)
    task, paths = trained.task, [trained.manifest.sources[0].path]
    with refusal(task, "predict", "--run"):
        assert predict(run, paths, tmp_path / "out.csv").unpredicted == 0
    with refusal(task, "saved_model", "--format saved_model"):
        export(run, tmp_path / "saved")
    with refusal(task, "tflite", "--format tflite"):
        about = export(run, tmp_path / "lite", format="tflite", data=subject.data)
        assert about["measured"]["largest_output_change"] < 1e-3
    if task.unfit_for.keys() & {"predict", "saved_model"}:
        return

    pieces = NewRows(trained.manifest, paths, ())
    records = [r for piece in pieces for _, part in piece.records for r in part.to_pylist()]
    loaded = tf.saved_model.load(str(tmp_path / "saved"))
    answers = loaded.signatures["examples"](examples=tf.constant(records))
    answers = {name: np.array(values) for name, values in answers.items()}
    if isinstance(task.head, JoiningHead):
        joined = task.head.join(records, answers)
        answers = {name: joined[name] for name in ("prediction", "probability")}
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        predicted = list(csv.DictReader(file))
    columns = answers.keys() & predicted[0].keys()
    assert "prediction" in columns
    for name in columns:
        cells, values = [row[name] for row in predicted], answers[name]
        if values.dtype == object:
            assert cells == [tf.compat.as_str(value) for value in values]
        else:
            assert_close(np.array(cells, float), values)
