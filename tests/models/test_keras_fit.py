"""A user's model trains as under Keras's own `fit`, or is refused before any training."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import ops

import federated.run
import training.run
from models import backend
from models.task import Task
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.reader import Reader
from pipeline.runtime.child import call_in_child
from tests import oracle
from tests.models import keras_layers
from tests.models.conftest import first_batch
from tests.models.keras_layers import FAMILIES, RANDOM, UNUSABLE
from tests.models.subjects import Subject, measure, results
from training import serving, trees
from training.config import CentralConfig
from training.experiment import Experiment
from training.gradients import use_xla
from training.runs import served

pytestmark = pytest.mark.backends
slow_on_jax = functools.partial(pytest.mark.exhaustive, on="jax")

ROWS, WORDS = 24, ["red", "blue", "green", "tan"]
RNG = np.random.default_rng(0)
X = RNG.normal(size=(ROWS, 3)).round(3)
TEXTS = [" ".join(RNG.choice([*WORDS, "new"], RNG.integers(1, 5))) for _ in range(ROWS)]
TRAINERS = {"central": training.run.train, "federated": federated.run.train}
#: The other two only chain these, and take minutes to trace.
SINGLE_DRAWS = " ".join(name for name in RANDOM if name not in ("AugMix", "RandAugment"))
OPTIMIZER = {"name": "sgd", "learning_rate": 0.1}


@pytest.fixture(scope="module")
def data(make_dataset):
    """One client's rows."""
    columns = {"x": list(map(str, X.tolist())), "words": TEXTS, "y": X @ [1, -1, 0.5]}
    return make_dataset(
        columns | {"user": ["u"] * ROWS},
        features={
            "x": {"type": "vector", "length": 3, "scale": "none"},
            "words": {"type": "text", "max_length": 4, "vocabulary": WORDS},
        },
        label={"column": "y", "type": "number", "mean": 0, "std": 1},
        client={"column": "user"},
        split={"validation": 0, "test": 0},
    )


def config(model, mode, epochs=2, **keys):
    """Central batches are whole, and the client's last batch has 4 of its 10 rows."""
    own = {
        "central": {"steps": 3 * epochs, "batch_size": 8, "shuffle_window": 0},
        "federated": {"rounds": epochs, "clients_per_round": 1, "shuffle": False},
    }[mode]
    own["optimizer" if mode == "central" else "client_optimizer"] = OPTIMIZER
    return {"model": model, mode: own | {"search": False, "evaluate_on": "train", **keys}}


def of_family(family, **keys):
    return {"name": f"{keras_layers.__file__}:build", "family": family, **keys}


def of_lines(folder, *lines):
    own = {"tf.": ", tensorflow as tf", "jax.": ", jax"}
    more = "".join(text for use, text in own.items() if use in "".join(lines))
    head = f"import keras, numpy as np{more}\nfrom keras import layers, ops\n"
    start = "x, ids, last = spec.inputs['x'], spec.inputs['words'], layers.Dense(1)"
    (folder / "mine.py").write_text(head + "\n    ".join(["def build(spec):", start, *lines]))
    return f"{folder}/mine.py:build"


def fitted(model, mode, data):
    """Returns the task whose Keras model `fit` has trained on the batches of `config`."""
    task = Experiment.open(load_config({"model": model}), data).task
    client, size = ("u", 10) if mode == "federated" else (None, 8)
    pairs = [x[:2] for x in Reader(data).numpy_batches(client=client, batch_size=size)]
    task.model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=backend.NAME == "jax")
    task.model.fit((x for x in pairs * 2), steps_per_epoch=2 * len(pairs), shuffle=False, verbose=0)
    return task


def cases_of(cases, code_of):
    """Leaves a case whose code calls one framework to that framework."""
    marks = {"tf.": pytest.mark.tensorflow, "jax.": pytest.mark.jax}
    return [
        pytest.param(name, marks=[mark for use, mark in marks.items() if use in str(code_of(name))])
        for name in cases
    ]


def probed(model, data):
    return Experiment.open(load_config({"model": model}), data, CentralConfig()).task


def assert_has_weights(run, task):
    _, ours = served.of_run(str(run))
    for variable in task.model.weights:
        name = task.name_of(variable)
        expected = np.asarray(variable, np.float64)
        np.testing.assert_allclose(ours[name], expected, rtol=1e-4, atol=2e-5, err_msg=name)


def assert_serves_like(run, task, data, folder):
    batch = first_batch(Reader(data), batch_size=ROWS)
    expected = task.model(batch.features, training=False)[:, 0]
    error = np.mean(np.square(expected - batch.label))
    assert oracle.rows(run)[-1]["train_eval/loss"] == pytest.approx(error, rel=1e-3)
    serving.export(run, folder)
    (raw,) = Reader(data).batches(batch_size=ROWS, raw=True)
    serve = tf.saved_model.load(str(folder)).signatures["serving_default"]
    predicted = serve(x=raw["x"], words=raw["words"])["prediction"]
    np.testing.assert_allclose(predicted, expected, rtol=1e-3, atol=1e-4)


def test_every_public_layer_has_a_case():
    names = [
        n for cases in (*FAMILIES.values(), RANDOM, UNUSABLE) for key in cases for n in key.split()
    ]
    covered = {getattr(keras.layers, name, None) for name in names}
    public = {kind for kind in vars(keras.layers).values() if isinstance(kind, type)}
    assert not public - covered


@pytest.mark.parametrize("mode", TRAINERS)
@pytest.mark.parametrize("family", cases_of(FAMILIES, lambda name: "tf." * (name == "lookups")))
@pytest.mark.exhaustive(
    but=["state-federated", "penalties-federated", "state-central", "ids-central"]
)
@slow_on_jax()
def test_weights_and_scores_are_those_of_fit(data, tmp_path, family, mode):
    model = of_family(family)
    if (family, backend.NAME) == (
        "state",
        "jax",
    ):  # Its `fit` forgets a kernel that is assigned to.
        model["only"] = " ".join(sorted(FAMILIES[family].keys() - {"SpectralNormalization"}))
    # Central steps show that XLA takes each layer. A second compilation would take minutes.
    keys = {"xla": False} if mode == "federated" else {}
    for epochs in (1, 2):  # The second resumes the first.
        TRAINERS[mode](config(model, mode, epochs, **keys), data, tmp_path / "run")
    task = fitted(model, mode, data)
    assert_has_weights(tmp_path / "run", task)
    assert_serves_like(tmp_path / "run", task, data, tmp_path / "export")


@pytest.mark.jax
@pytest.mark.exhaustive
def test_jax_assigns_to_weights_as_tensorflow_does(data, monkeypatch):
    subject = Subject(
        {"model": of_family("state")}, data, next(Reader(data).numpy_batches(batch_size=8))
    )
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    _, [(weights, expected, _)] = call_in_child("TensorFlow", measure, [subject])
    step = backend.jit(functools.partial(results, subject.task(CentralConfig())))
    found = trees.flatten(step(weights, subject.batch)["step"])
    assert "state/spectral_normalization/dense/kernel" in found
    for name, value in trees.flatten(expected["step"]).items():
        np.testing.assert_allclose(np.float64(found[name]), value, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("mode", "keys"),
    [
        ("central", {"replicas": 2, "micro_batches": 2}),
        ("federated", {"micro_batches": 3}),
        ("federated", {"xla": True}),
    ],
    ids=["replicas", "parts", "xla"],
)
@pytest.mark.exhaustive(but=["replicas"])
@slow_on_jax()
def test_penalties_do_not_depend_on_how_a_batch_is_cut(data, tmp_path, mode, keys):
    model = of_family("penalties")
    TRAINERS[mode](config(model, mode, **keys), data, tmp_path)
    assert_has_weights(tmp_path, fitted(model, mode, data))


@slow_on_jax()
def test_weights_that_the_model_never_changes_get_no_noise_and_do_not_travel(data, tmp_path):
    model = of_family("state", only="Normalization lora")
    privacy = {"noise_multiplier": 1, "clip": 0.01, "delta": 1e-5}
    federated.run.train(config(model, "federated", privacy=privacy), data, tmp_path)
    task, (_, weights) = fitted(model, "federated", data), served.of_run(str(tmp_path))
    fixed = task.model.non_trainable_weights
    assert len(fixed) == 4
    for variable in fixed:
        np.testing.assert_array_equal(weights[task.name_of(variable)], variable)
    trained = sum(np.prod(variable.shape) for variable in task.model.trainable_weights)
    assert oracle.rows(tmp_path)[-1]["bytes_up"] == 4 * trained


@pytest.mark.parametrize("family", ["attention", "recurrent", "state", "penalties"])
@pytest.mark.exhaustive(but=["attention"])
@slow_on_jax()
def test_the_probe_finds_that_xla_takes_ordinary_layers(data, family):
    assert not probed(of_family(family), data).behaviour.unfit_for


@pytest.mark.parametrize("name", RANDOM)
@pytest.mark.exhaustive(but=["Dropout", "RandomFlip", "unseeded"])
@slow_on_jax(but=["Dropout"])
def test_a_random_layer_draws_as_in_keras(name):
    shape, branch = RANDOM[name]
    keras.utils.set_random_seed(0)
    inputs = {"x": keras.Input(shape, name="x")}
    model = keras.Model(inputs, branch(inputs["x"]))
    task, features = Task(model, None), {"x": ops.array(RNG.random((16, *shape), np.float32))}

    theirs = [model(features, training=True) for _ in range(16)]
    unchanged = np.asarray(model(features, training=False))

    def ours(seed):
        return np.array(task.apply({}, features, np.array([seed, 7], np.int32), training=True)[0])

    np.testing.assert_array_equal(ours(0), ours(0))
    sides = [ours(seed) for seed in range(16)], theirs
    changes = [np.reshape(side - unchanged, (16, -1)) for side in sides]
    for power in (1, 2):
        a, b = ((change**power).mean(axis=1) for change in changes)
        assert abs(a.mean() - b.mean()) <= 5 * np.sqrt((a.var() + b.var()) / 16) + 1e-6
    # The draws differ from step to step as much as Keras's do.
    a, b = (change.std(axis=0).mean() for change in changes)
    assert a == pytest.approx(b, rel=0.5, abs=1e-6)


@pytest.mark.parametrize("mode", TRAINERS)
@pytest.mark.parametrize("only", ["unseeded", SINGLE_DRAWS], ids=["unseeded", "all"])
@pytest.mark.exhaustive(but=["unseeded-federated"])
@slow_on_jax()
def test_random_layers_resume_exactly_and_serve_as_in_keras(data, tmp_path, only, mode):
    model, train = of_family("random", only=only), TRAINERS[mode]
    keys = (
        {} if only == "unseeded" else {"xla": False}
    )  # XLA takes many minutes over all of them together.
    straight = train(config(model, mode, **keys), data, tmp_path / "straight")
    train(config(model, mode, epochs=1, **keys), data, tmp_path / "run")
    resumed = train(config(model, mode, **keys), data, tmp_path / "run")
    assert resumed["weights_sha256"] == straight["weights_sha256"]
    task = Experiment.open(load_config({"model": model}), data).task
    weights = served.of_run(str(tmp_path / "run"))[1]
    task.model.set_weights([weights[task.name_of(variable)] for variable in task.model.weights])
    assert_serves_like(tmp_path / "run", task, data, tmp_path / "export")


TIED = [
    "table = spec.table('words', 2, ['words'])",
    "class Tied(layers.Layer):",
    "    def call(self, h): return ops.matmul(h, ops.transpose(table.embeddings))",
    "h = ops.sum(table(ids, feature='words'), axis=1)",
    "return keras.Model(spec.inputs, last(Tied()(h)))",
]
SHIFTED = [
    "table = spec.table('words', 2, ['words'])",
    "return keras.Model(spec.inputs, last(ops.sum(table(5 - ids, feature='words'), axis=1)))",
]


@pytest.mark.parametrize("mode", TRAINERS)
@pytest.mark.parametrize("lines", [TIED, SHIFTED], ids=["tied", "other_ids"])
@pytest.mark.exhaustive(but=["tied-federated"])
@slow_on_jax()
def test_a_table_that_is_used_beyond_its_lookups_goes_whole(
    data, tmp_path, monkeypatch, lines, mode
):
    monkeypatch.setattr("federated.tables.choice.SMALL", 0)
    monkeypatch.setattr("training.tables.plan.LARGE", 0)
    model = of_lines(tmp_path, *lines)
    with pytest.raises(InputError, match="beyond looking up"):
        TRAINERS[mode](config(model, mode, tables="rows"), data, tmp_path / "run")
    TRAINERS[mode](config(model, mode), data, tmp_path / "run")
    assert_has_weights(tmp_path / "run", fitted(model, mode, data))


def test_a_masked_embedding_hides_padding_and_keeps_unknown_words(data, tmp_path):
    model = of_lines(
        tmp_path,
        "start = keras.initializers.Constant(np.arange(6.0)[:, None])",
        "vectors = spec.embed('words', 1, start, mask=True)",
        "return keras.Model(spec.inputs, layers.GlobalAveragePooling1D()(vectors))",
    )
    task = Experiment.open(load_config({"model": model}), data).task
    features = {"x": ops.zeros([2, 3]), "words": ops.array([[4, 0, 1, 1], [4, 5, 1, 1]])}
    np.testing.assert_allclose(task.outputs(task.initial_weights(), features), [[2], [4.5]])


@slow_on_jax()
def test_state_that_a_layer_derives_follows_the_weights_that_are_loaded(
    data, tmp_path, monkeypatch
):
    model = of_lines(
        tmp_path,
        "norm = layers.Normalization()",
        "norm.adapt(np.arange(12.0).reshape(4, 3) * float(__import__('os').environ['SPREAD']))",
        "return keras.Model(spec.inputs, last(norm(x)))",
    )
    monkeypatch.setenv("SPREAD", "1")
    task = fitted(model, "central", data)
    training.run.train(config(model, "central", epochs=1), data, tmp_path / "run")
    monkeypatch.setenv("SPREAD", "5")
    training.run.train(config(model, "central"), data, tmp_path / "run")
    assert_has_weights(tmp_path / "run", task)
    assert_serves_like(tmp_path / "run", task, data, tmp_path / "export")


def subclass(method):
    return [
        "class Mine(keras.Model):",
        f"    def {method}(self, *a, **k): pass",
        "return Mine(x, last(x))",
    ]


def with_layer(*lines):
    body = [f"    {line}" for line in lines]
    end = "return keras.Model(x, last(Mine()(layers.Dense(3)(x))))"
    return ["class Mine(layers.Layer):", *body, end]


def with_weight(*lines, keys="trainable=False"):
    return with_layer(f"def build(self, _): self.w = self.add_weight((3,), 'ones', {keys})", *lines)


def compiled(loss):
    return ["model = keras.Model(x, last(x))", f"model.compile('sgd', {loss})", "return model"]


def embedded(ids):
    vectors = f"layers.Embedding(7, 2, mask_zero=True)({ids})"
    return [f"return keras.Model(ids, last(layers.GlobalAveragePooling1D()({vectors})))"]


COUNTING = with_layer(
    "def build(self, _): self.n = self.add_weight((), 'zeros', 'int32', trainable=False)",
    "def call(self, x): self.n.assign(self.n + 1); return x",
)
SPECTRAL = ["return keras.Model(x, layers.SpectralNormalization(last)(x))"]
SPARSITY = with_layer("def call(self, x): self.add_loss(ops.square(ops.mean(x))); return x")
WARMING_UP = with_weight(
    "def call(self, x, training=False):",
    "    self.add_loss(ops.mean(self.w - 1) * ops.sum(x * x))",
    "    if training: self.w.assign(ops.minimum(self.w + 1, 1.01))",
    "    return x",
)


def with_gradient(backward):
    # Keras passes the gradient by name on JAX, and by place on TensorFlow.
    given = f"(lambda g: {backward})(a[-1] if upstream is None else upstream)"
    forward = f"def same(x): return ops.copy(x), lambda *a, upstream=None: {given}"
    return ["@ops.custom_gradient", forward, *with_layer("def call(self, x): return same(x)")]


def with_head(loss, outputs="last(x)"):
    return [
        "from models import heads, task",
        "class Head(heads.Head):",
        f"    def loss(self, y, z): return {loss}",
        "class Mine(task.Task): pass",
        f"return Mine(keras.Model(spec.inputs, {outputs}), Head(spec.manifest.label))",
    ]


SQUARED = "(z[:, 0] - y) ** 2"
CLIPPED, CENTRED = map(
    with_gradient, ["g / ops.maximum(10 * ops.sqrt(ops.sum(g * g)), 1)", "g - ops.mean(g, 0)"]
)
REFUSED = {
    "compute_loss": (subclass("compute_loss"), {}, "its own `compute_loss`"),
    "train_step": (subclass("train_step"), {}, "its own `train_step`"),
    "compiled": (compiled("'mae'"), {}, "compiled with another loss"),
    "loss_weights": (compiled("'mse', loss_weights=0.1"), {}, "loss_weights"),
    "rare_draw": (
        with_layer(
            "def call(self, x):",
            "    return ops.cond(x[0, 0] > 99, lambda: x + tf.random.normal([3]), lambda: x)",
        ),
        {},
        "tf.random",
    ),
    "backward_draw": (with_gradient("g + tf.random.normal([3])"), {}, "tf.random"),
    "draw_in_loop": (
        with_layer(
            "def call(self, x):",
            "    return ops.fori_loop(0, 3, lambda _, x: x + keras.random.normal([3]), x)",
        ),
        {},
        r"line 7: .* Draw for all turns before the loop\.$",
    ),
    "assigns_in_branch": (
        with_weight(
            "def call(self, x):",
            "    ops.cond(x[0, 0] > 0, lambda: self.w.assign(x[0]), lambda: x[0])",
            "    return x",
        ),
        {},
        "line 8: .* inside a branch",
    ),
    "python_if": (
        with_layer(
            "def compute_output_shape(self, shape): return shape",
            "def call(self, x): return x if ops.max(x) > 0 else -x",
        ),
        {},
        r"line 7: .*(`tf.Tensor` as a Python `bool`|boolean conversion of traced)",
    ),
    "tf_function": (
        with_weight("@tf.function", "def call(self, x): return x * self.w", keys=""),
        {},
        "Remove @tf.function",
    ),
    "tf_signature": (
        with_weight(
            "@tf.function(input_signature=[tf.TensorSpec([None, 3])])",
            "def call(self, x): return x * self.w",
            keys="",
        ),
        {},
        "Remove @tf.function",
    ),
    "jax_jit": (
        with_weight(
            "@__import__('functools').partial(jax.jit, static_argnums=0)",
            "def scaled(self, x): return x * self.w",
            "def call(self, x): return self.scaled(x)",
            keys="",
        ),
        {},
        "Remove @jax.jit",
    ),
    "kept_value": (
        with_layer(
            "def build(self, _): self.w = self.add_weight((3,), 'ones'); self.v = self.w.value",
            "def call(self, x): return x * self.v",
        ),
        {},
        "keep no weight's `.value`",
    ),
    "numpy_draw": (
        with_layer("def call(self, x): return x + np.float32(np.random.normal())"),
        {},
        "not with tf.random or NumPy",
    ),
    "no_derivative": (
        with_layer(
            "def call(self, x):",
            "    return jax.lax.while_loop(lambda x: ops.max(x) > 9, lambda x: x / 2, x)",
        ),
        {},
        "Reverse-mode differentiation does not work",
    ),
    "column_loss": (with_head("(z - y[:, None]) ** 2"), {}, r"shape \(4, 1\)"),
    "mean_loss": (with_head(f"ops.mean({SQUARED})"), {}, r"shape \(\)"),
    "pairwise_loss": (with_head("ops.mean(ops.relu(z - y[None] + 9), 1)"), {}, "other examples"),
    "subclassed_task": (with_head(SQUARED, "last(x - ops.mean(x, 0))"), {}, "other rows"),
    "clipped_parts": (CLIPPED, {"micro_batches": 2}, "custom gradient"),
    "late_penalty": (
        with_layer("def call(self, x): self.add_loss(ops.sum(ops.relu(x - 99))); return x"),
        {"micro_batches": 2},
        "0 on made-up rows",
    ),
    "mask_zero": (embedded("ids"), {}, r"mask_zero.* mask=True"),
    "tf_random": (
        with_layer("def call(self, x): return x + tf.random.normal([3])"),
        {},
        "tf.random",
    ),
    "company": (with_layer("def call(self, x): return x - ops.mean(x, 0)"), {}, "other rows"),
    "derived": (
        with_layer(
            "def build(self, _): self.w = self.add_weight((3,), 'ones'); self.finalize_state()",
            "def finalize_state(self): self.norm = float(ops.norm(self.w))",
            "def call(self, x): return x * self.w / self.norm",
        ),
        {},
        "only when they are loaded",
    ),
    "parts": (SPARSITY, {"micro_batches": 2}, "neither a sum nor a mean"),
    "private_counter": (COUNTING, {"privacy": {"epsilon": 1, "delta": 1e-5}}, "a whole number"),
    "fedsgd": (SPECTRAL, {"algorithm": "fedsgd"}, "as spectral norm does"),
}


@pytest.mark.parametrize("case", cases_of(REFUSED, lambda name: REFUSED[name][0]))
@slow_on_jax(but=["draw_in_loop", "assigns_in_branch", "kept_value", "numpy_draw", "jax_jit"])
def test_what_cannot_be_matched_is_refused_before_training(data, tmp_path, case):
    lines, keys, reason = REFUSED[case]
    with pytest.raises(InputError, match=reason):
        federated.run.train(
            config(of_lines(tmp_path, *lines), "federated", **keys), data, tmp_path / "run"
        )
    assert not (tmp_path / "run" / "metrics.csv").exists()


LAZY = with_layer(
    "def __init__(self): super().__init__(); self.inner = layers.Dense(3)",
    "def build(self, _): pass",
    "def compute_output_shape(self, shape): return shape",
    "def call(self, x): return self.inner(x)",
)
ONLY_IN_TRAINING = [
    "class Mine(keras.Model):",
    "    def call(self, features, training=False):",
    "        if training: self.add_loss(ops.mean(self.extra(self.norm(features['x'])) ** 2))",
    "        return self.last(features['x'])",
    "model = Mine(); model.last, model.extra = last, layers.Dense(2)",
    "model.norm = layers.BatchNormalization(momentum=0.8)",
    "return model",
]
NO_TRAINING = [
    "class Mine(keras.Model):",
    "    def call(self, features): return self.last(self.norm(features['x']))",
    "model = Mine(); model.norm, model.last = layers.BatchNormalization(), last",
    "return model",
]
METRIC = with_layer(
    "def build(self, _): self.mean = keras.metrics.Mean()",
    "def call(self, x): self.mean.update_state(x); return x",
)
PYTHON = with_layer(
    "def call(self, x):",
    "    sign = tf.numpy_function(np.sign, [tf.stop_gradient(x)], 'float32')",
    "    return x * tf.ensure_shape(sign, x.shape)",
)
TEXT = with_layer(
    "def call(self, x): return x + tf.cast(tf.strings.length(tf.as_string(x > 0)), 'float32') / 9"
)
MATCHED = {
    "the_same_loss": compiled("'mse', loss_weights=[1.0]"),
    "padding_made_zero": embedded("ops.where(ops.equal(ids, 1), 0, ids + 1)"),
    "whole_batches": SPARSITY,
    "no_training": NO_TRAINING,
    "lazy": LAZY,
    "only_in_training": ONLY_IN_TRAINING,
    "clipped": CLIPPED,
    "centred": CENTRED,
    "metric": METRIC,
    "not_for_xla": TEXT,
}


@pytest.mark.parametrize("case", cases_of(MATCHED, MATCHED.get))
@pytest.mark.exhaustive(but=["padding_made_zero", "centred", "metric", "only_in_training"])
@slow_on_jax()
def test_their_harmless_neighbours_are_not(data, tmp_path, case):
    if (case, backend.NAME) == ("metric", "jax"):
        pytest.skip("there, Keras's own `fit` fails on a metric in a layer")
    model = of_lines(tmp_path, *MATCHED[case])
    federated.run.train(config(model, "federated"), data, tmp_path / "run")
    task = fitted(model, "federated", data)
    assert_has_weights(tmp_path / "run", task)
    assert_serves_like(tmp_path / "run", task, data, tmp_path / "export")


@pytest.mark.parametrize(
    ("outputs", "classes", "is_refused"),
    [
        ("layers.Dense(3, 'softmax')(x)", "class", True),
        ("layers.Softmax()(layers.Dense(3)(x))", "class", True),
        ("keras.Sequential([layers.Dense(3), layers.Softmax()])(x)", "class", True),
        ("layers.Reshape((1,))(ops.sigmoid(last(x)))", "binary", True),
        ("layers.Dense(1, 'softmax')(x)", "binary", True),
        ("1 / (1 + ops.exp(last(x)))", "binary", True),
        ("last(x) * layers.Dense(1, 'sigmoid')(x)", "binary", False),
        (
            "layers.Dot(1, normalize=True)([layers.Dense(2)(x), layers.Dense(2)(x)])",
            "binary",
            False,
        ),
    ],
)
@slow_on_jax()
def test_probabilities_are_not_taken_for_logits(
    make_dataset, tmp_path, outputs, classes, is_refused
):
    labels = np.arange(ROWS) % (3 if classes == "class" else 2)
    data = make_dataset(
        {"x": X[:, 0], "words": TEXTS, "y": labels},
        features={"x": {"type": "numeric"}, "words": {"type": "text"}},
        label={"column": "y", "type": classes},
        split={"validation": 0, "test": 0},
    )
    model = of_lines(tmp_path, f"return keras.Model(x, {outputs})")
    assert ("must give logits" in (probed(model, data).behaviour.refusal or "")) == is_refused


NORMS = {
    "flat": ("norm(layers.Dense(3)(x))", True),
    "one_column": ("norm(layers.Dense(1)(x))", True),
    "own_mask": ("pool(norm(spec.embed('words', 2, mask=True)))", True),
    "channels_first": ("pool(layers.BatchNormalization(1)(spec.embed('words', 2)))", True),
    "renorm": ("layers.BatchNormalization(renorm=True)(layers.Dense(3)(x))", True),
    # These have as many rows as a client's batch, and as the probe's, but no row is an example's.
    "ten_prototypes": ("Prototypes(10)(x)", False),
    "four_prototypes": ("Prototypes(4)(x)", False),
    "folded": ("ops.reshape(norm(ops.reshape(layers.Dense(4)(x), (-1, 2))), (-1, 4))", False),
}


@pytest.mark.parametrize("case", NORMS)
@pytest.mark.exhaustive(but=["own_mask", "ten_prototypes"])
@slow_on_jax()
def test_batch_norm_ignores_padding_and_keeps_static_shapes_if_it_can(data, tmp_path, case):
    hidden, is_masked = NORMS[case]
    model = of_lines(
        tmp_path,
        "class Prototypes(layers.Layer):",
        "    def __init__(self, n):",
        "        super().__init__()",
        "        self.w, self.norm = self.add_weight((n, 3)), layers.BatchNormalization()",
        "    def call(self, x): return x @ ops.transpose(self.norm(self.w))",
        "norm, pool = layers.BatchNormalization(momentum=0.8), layers.GlobalAveragePooling1D()",
        f"return keras.Model(spec.inputs, last(ops.tanh({hidden})))",
    )
    task = probed(model, data)
    assert task.mixes_rows != is_masked
    assert backend.NAME == "jax" or use_xla(task, "auto", is_padded=True) == is_masked
    federated.run.train(config(model, "federated"), data, tmp_path / "run")
    assert_has_weights(tmp_path / "run", fitted(model, "federated", data))


def test_a_summed_penalty_is_known_though_it_starts_at_zero(data, tmp_path):
    task = probed(of_lines(tmp_path, *WARMING_UP), data)
    assert task.behaviour.is_separable
    assert task.behaviour.summed_penalties == {0}


@slow_on_jax()
def test_a_head_needs_only_a_loss_to_train(data, tmp_path):
    model = of_lines(tmp_path, *with_head(SQUARED))
    federated.run.train(config(model, "federated"), data, tmp_path / "run")
    assert_has_weights(tmp_path / "run", fitted(model, "federated", data))
    with pytest.raises(InputError, match="no `interpret`"):
        serving.export(tmp_path / "run", tmp_path / "export")


@pytest.mark.tensorflow
def test_a_layer_that_calls_python_trains_but_is_not_exported(data, tmp_path):
    model = of_lines(tmp_path, *PYTHON)
    training.run.train(config(model, "central"), data, tmp_path / "run")
    assert_has_weights(tmp_path / "run", fitted(model, "central", data))
    for format in ("saved_model", "tflite"):
        with pytest.raises(InputError, match=r"calls Python|tf\.PyFunc"):
            serving.export(tmp_path / "run", tmp_path / "export", format=format)
    with pytest.raises(InputError, match=r"central\.xla: .* calls Python"):
        training.run.train(config(model, "central", xla=True), data, tmp_path / "xla")


@slow_on_jax()
def test_noise_leaves_no_variance_below_zero_whatever_its_name(data, tmp_path):
    lines = with_weight(
        "def call(self, x, training=False):",
        "    if training: self.w.assign(0.5 * self.w + 0.5 * ops.var(x, 0))",
        "    return x / ops.sqrt(self.w + 0.1)",
    )
    privacy = {"noise_multiplier": 5, "clip": 1, "delta": 1e-5, "seed": 0}
    keys = config(of_lines(tmp_path, *lines), "federated", 1, privacy=privacy)
    federated.run.train(keys, data, tmp_path / "run")
    (variance,) = (x for n, x in served.of_run(str(tmp_path / "run"))[1].items() if "mine/" in n)
    assert np.min(variance) == 0
