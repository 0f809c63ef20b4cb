"""Steps by rows, against the same model in plain TensorFlow with dense gradients."""

import numpy as np
import pytest
import tensorflow as tf

from models import backend
from pipeline.errors import InputError
from training import trees
from training.distribution.tensorflow.lockstep import check_fit_for_tpu

NET = """
import keras
from models.recommenders.slots import Slot, Slots

class Net(keras.Model):
    def __init__(self, spec):
        super().__init__(name="net")
        self.slots = Slots(spec, 4, keys={
            "liked": Slot(table="item", combiner="mean"),
            "tags": Slot(width=2, combiner="sum"),
            "words": Slot(width=3, combiner="sqrtn"),
        })
        self.top = keras.layers.Dense(1, name="top")
        self.top.build((None, 17))

    def call(self, features):
        vectors = [self.slots.vector(name, features) for name in sorted(features)]
        return self.top(keras.ops.tanh(10 * keras.ops.concatenate(vectors, axis=1)))

def build(spec):
    return Net(spec)
"""
SLOTS = {
    "item": ("item", "sum"),
    "liked": ("item", "mean"),
    "tags": ("tags", "sum"),
    "user": ("user", "sum"),
    "words": ("words", "sqrtn"),
}
ADAGRAD = {"name": "adagrad", "learning_rate": 0.05}
SGD = {"name": "sgd", "learning_rate": 0.05}


@pytest.fixture(scope="module")
def clicks(make_clicks):
    lists = {"type": "multi", "separator": "|"}
    liked = {**lists, "vocabulary_of": "item"}
    return make_clicks(user="categorical", item="categorical", liked=liked, tags=lists, words=lists)


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    (path := tmp_path_factory.mktemp("net") / "net.py").write_text(NET)
    return f"{path}:build"


class Plain:
    """Each variable goes by the name of its layer, and the bias by `bias`."""

    def __init__(self, weights, central):
        self.variables = {_short(name): tf.Variable(x) for name, x in weights.items()}
        self.squares = dict.fromkeys(self.variables, 0.1)
        self.central = central

    def take(self, batch):
        with tf.GradientTape() as tape:
            vectors = [self._slot(batch.features[name], *SLOTS[name]) for name in SLOTS]
            hidden = tf.tanh(10 * tf.concat(vectors, 1))
            logits = hidden @ self.variables["top"] + self.variables["bias"]
            labels = tf.cast(batch.label, tf.float32)
            losses = tf.nn.sigmoid_cross_entropy_with_logits(labels, logits[:, 0])
            mean = tf.reduce_mean(losses)
        found = trees.map_leaves(tf.convert_to_tensor, tape.gradient(mean, self.variables))
        for layer, factor in self.central.get("gradient_multipliers", {}).items():
            found[layer.removeprefix("*")[:-2]] *= factor
        if own := self.central.get("embedding_optimizer"):
            self._apply(own, {n: found.pop(n) for n in list(found) if n.startswith("embedding")})
        self._apply(self.central["optimizer"], found)
        return float(tf.reduce_sum(losses))

    def _slot(self, ids, table, combiner):
        ids = tf.reshape(ids, [len(ids), -1])
        ids = tf.ragged.boolean_mask(ids, ids != 1).to_sparse()
        table = self.variables[f"embedding_{table}"]
        return tf.nn.safe_embedding_lookup_sparse(table, ids, combiner=combiner)

    def _apply(self, keys, found):
        values = list(found.values())
        if most := keys.get("clipvalue"):
            values = [tf.clip_by_value(x, -most, most) for x in values]
        if most := keys.get("clipnorm"):
            values = [tf.clip_by_norm(x, most) for x in values]
        if most := keys.get("global_clipnorm"):
            values, norm = tf.clip_by_global_norm(values, most)
            assert norm > most
        for name, gradient in zip(found, values, strict=True):
            if keys["name"] == "adagrad":
                self.squares[name] += gradient**2
                gradient /= tf.sqrt(self.squares[name] + 1e-7)
            self.variables[name].assign_sub(keys["learning_rate"] * gradient)


def _short(name):
    return "bias" if name.endswith("bias") else name.split("/")[-2]


CLIPPED = {
    "tables": "rows",
    "optimizer": ADAGRAD | {"clipvalue": 0.2, "clipnorm": 0.3, "global_clipnorm": 0.1},
    "gradient_multipliers": {"*embedding_tags/*": 0.25, "*embedding_user/*": 3},
    "micro_batches": 2,
}
APART = {
    "optimizer": SGD | {"global_clipnorm": 0.01},
    "embedding_optimizer": ADAGRAD | {"global_clipnorm": 0.2},
}
SIMPLE = {"optimizer": SGD, "embedding_optimizer": SGD}


@pytest.mark.parametrize(
    ("replicas", "central", "tolerance"),
    [
        (1, CLIPPED, 1e-6),
        (2, CLIPPED, 1e-6),
        (1, APART | {"xla": True}, 1e-6),
        (2, APART, 1e-6),
        (2, SIMPLE | {"gather_precision": "float16"}, 5e-5),
        (2, SIMPLE | {"precision": "mixed_float16"}, 2e-4),
        (1, SIMPLE | {"precision": "mixed_bfloat16"}, 2e-3),
    ],
)
@pytest.mark.backends
@pytest.mark.mesh
@pytest.mark.exhaustive(on="jax", but=["1-central0-1e-06", "1-central6-0.002"])
def test_it_trains_step_for_step_like_plain_tensorflow(
    bench, clicks, net, replicas, central, tolerance
):
    if backend.NAME == "jax" and "gather_precision" in central:
        tolerance = 1e-6  # Its devices exchange float32, whatever the key says.
    ours = bench(clicks, net, replicas, batch_size=16, **central)
    assert len(ours.step.plan.tables) == 4
    if "loss_scale" in (state := ours.step.initialize()):
        state["loss_scale"]["scale"] = np.float32(1024)  # So that no step is skipped.
        ours.engine.load(state)
    plain, gaps = Plain(ours.state()["weights"], central), []
    for batch in ours.reader.batches(batch_size=16).take(6):
        assert ours.take(batch) == pytest.approx(plain.take(batch), rel=20 * tolerance)
        weights = ours.state()["weights"].items()
        gaps += [abs(x - plain.variables[_short(name)]).numpy().max() for name, x in weights]
    assert max(gaps) < tolerance and (tolerance == 1e-6 or max(gaps) > 1e-6)


@pytest.mark.backends
def test_an_overflow_skips_the_rows_too(bench, clicks, net):
    ours = bench(clicks, net, batch_size=16, precision="mixed_float16", embedding_optimizer="adam")
    state = ours.step.initialize()
    state["loss_scale"]["scale"] = np.float32(2**24)
    ours.engine.load(state)
    before = ours.state()
    ours.take(next(iter(ours.reader.batches(batch_size=16))))
    after = ours.state()
    assert after["loss_scale"]["skipped"] == 1
    for key in ("weights", "embedding_optimizer"):
        np.testing.assert_equal(after[key], before[key])


@pytest.fixture(scope="module")
def large(make_clicks):
    return make_clicks(user={"type": "categorical", "hash_buckets": 100_001})


def test_nothing_in_a_step_is_as_large_as_a_table(bench, large):
    ours, rows = bench(large, {"name": "mlp", "hidden": [2]}, batch_size=8), 100_003
    stack = trees.map_leaves(lambda x: x[None], next(iter(ours.reader.batches(batch_size=8))))
    stack = trees.map_leaves(lambda x: tf.TensorSpec(x.shape, x.dtype), stack)
    graph = ours.engine._run.get_concrete_function(stack, tf.constant(0), tf.constant(1)).graph
    graphs = [graph, *(each.graph for each in graph._functions.values())]
    operations = [op for each in graphs for op in each.get_operations()]
    assert sum(op.type == "ResourceScatterUpdate" for op in operations) == 3  # Weights, m and v.
    assert not [x for op in operations for x in op.outputs if x.shape.rank and x.shape[0] == rows]


def test_a_step_by_rows_compiles_whole_as_a_tpu_demands(bench, large):
    own = {"name": "adam", "kfac": True, "max_norm": 0.05}
    eager, whole = (bench(large, "linear", batch_size=16, embedding_optimizer=own) for _ in "ab")
    check_fit_for_tpu(whole.step, whole.reader.preprocessor.example_spec)
    whole.engine._own_loop = tf.function(whole.engine._loop_on_replica, jit_compile=True)
    for batch in eager.reader.batches(batch_size=16).take(2):
        assert whole.take(batch) == pytest.approx(eager.take(batch), rel=1e-5)
    found, expected = whole.state()["weights"], eager.state()["weights"]
    trees.map_leaves(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, expected)


@pytest.mark.parametrize(
    ("central", "message"),
    [
        ({"embedding_optimizer": "lamb"}, "embedding_optimizer: lamb needs every row"),
        ({"embedding_optimizer": {"moving_average": 0.9}}, "moving_average needs every row"),
        ({"embedding_optimizer": {"rate": 1}}, r"embedding_optimizer\.rate: unknown key"),
        ({"embedding_optimizer": {"plateau": "mae"}}, r"embedding_optimizer\.plateau\.metric"),
        ({"embedding_optimizer": "sgd", "freeze": "*embedding*"}, "the model trains no table"),
        ({"embedding_optimizer": "sgd", "tables": "whole"}, "embedding_optimizer works by rows"),
        ({"tables": "rows", "optimizer": {"lookahead": True}}, "lookahead of central.optimizer"),
        ({"gradient_multipliers": {"tip": 2}}, "gradient_multipliers: the model has no .*'tip'"),
    ],
)
def test_what_cannot_go_by_rows_is_refused(bench, clicks, net, central, message):
    with pytest.raises(InputError, match=message):
        bench(clicks, net, **central)
