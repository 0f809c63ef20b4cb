"""What TensorFlow needs on a GPU, held against its own kernels and checks. All runs on a CPU."""

import os
import threading

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.framework import config as tf_config
from tensorflow.python.framework import kernels

from models.backend import exact
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.in_graph import stream
from pipeline.in_graph.raw import RawInputs
from pipeline.reader import Reader
from pipeline.runtime.command import start_tensorflow
from tests import oracle
from training import trees
from training.config import CentralConfig
from training.distribution.tensorflow import replicated
from training.experiment import Experiment
from training.optimization.step import Step
from training.optimizers import OPTIMIZERS
from training.run import train
from training.runs.checkpoints import Checkpoints
from training.serving import export, predict

COUNTING = """
import keras

class Counting(keras.layers.Layer):
    def build(self, shape):
        self.calls = self.add_weight((), "zeros", "int32", trainable=False, name="calls")

    def call(self, x, training=False):
        if training:
            self.calls.assign(self.calls + keras.ops.ones((), "int32"))
        return x

def build(spec):
    return keras.Model(spec.inputs, keras.layers.Dense(spec.outputs)(Counting()(spec.vector())))
"""
POOLING = """
import keras
from keras import layers

def build(spec):
    x = layers.MaxPooling1D()(layers.Reshape((4, 1))(layers.Dense(4)(spec.vector())))
    return keras.Model(spec.inputs, layers.Dense(spec.outputs)(layers.Flatten()(x)))
"""
SHORT = {"steps": 4, "batch_size": 16, "search": False}


@pytest.fixture(scope="module")
def gpu_types():
    """The types of which TensorFlow can assign a variable on a GPU."""
    known = kernels.get_registered_kernels_for_op("AssignVariableOp").kernel
    constraints = [c for kernel in known if kernel.device_type == "GPU" for c in kernel.constraint]
    if not constraints:
        pytest.skip("needs a TensorFlow that was built for GPUs")
    return {tf.as_dtype(number) for c in constraints for number in c.allowed_values.list.type}


@pytest.fixture
def deterministic():
    tf_config.enable_op_determinism()
    yield
    tf_config.disable_op_determinism()


@pytest.fixture(scope="module")
def mixed(make_dataset):
    rng = np.random.default_rng(0)
    columns = {name: [f"{name}{n}" for n in rng.integers(9, size=60)] for name in ("id", "new")}
    features = {"id": "categorical", "new": {"type": "categorical", "dynamic": {"capacity": 64}}}
    columns["y"] = rng.integers(2, size=60)
    return make_dataset(columns, features=features, label={"column": "y"})


def test_every_state_of_ours_has_only_types_that_a_gpu_holds(mixed, gpu_types):
    types, rows = set(), {"name": "adam", "kfac": True}
    for name in OPTIMIZERS.entries:
        keys = {"optimizer": name, "embedding_optimizer": rows, "precision": "mixed_float16"}
        config = load_config({"model": oracle.MODEL, "central": keys})
        settings = config.section("central", CentralConfig)
        task = Experiment.open(config, mixed, settings).task
        step = Step(task, OPTIMIZERS.bind(settings.optimizer, "optimizer")(), settings, 0, 1)
        types |= {x.dtype for x in trees.leaves(step.initialize())}
    assert {tf.float32, tf.int64} <= types <= gpu_types


def test_a_users_int32_count_is_kept_in_a_type_that_a_gpu_holds(
    table, tmp_path, gpu_types, monkeypatch
):
    made, on_each = [], replicated.on_each_replica
    monkeypatch.setattr(replicated, "on_each_replica", lambda s, x: made.append(x) or on_each(s, x))
    (tmp_path / "net.py").write_text(COUNTING)
    train({"model": f"{tmp_path}/net.py:build", "central": SHORT}, table, tmp_path / "run")
    assert made and {x.dtype for x in made} <= gpu_types
    leaves = Checkpoints(f"{tmp_path}/run/checkpoints").load(4)
    (calls,) = (x for path, x in leaves.items() if path.endswith("calls"))
    assert (calls.dtype, calls) == (np.int32, 4)


def test_a_checkpoint_that_counts_skipped_steps_in_int32_resumes(table, tmp_path):
    def run(folder, steps):
        keys = SHORT | {"precision": "mixed_float16", "xla": False, "steps": steps}
        return train({"model": oracle.MODEL, "central": keys}, table, tmp_path / folder)

    run("cut", 2)
    checkpoints = Checkpoints(f"{tmp_path}/cut/checkpoints")
    checkpoints.save(2, checkpoints.load(2) | {"loss_scale/skipped": np.int32(7)})
    assert run("cut", 4)["weights_sha256"] == run("whole", 4)["weights_sha256"]
    skipped = checkpoints.load(4)["loss_scale/skipped"]
    assert skipped.dtype == np.int64 and skipped >= 7


@pytest.mark.parametrize(
    ("gpus", "given", "is_on"),
    [([], {}, False), (["GPU"], {}, True), (["GPU"], {"TF_DETERMINISTIC_OPS": "0"}, False)],
)
def test_a_gpu_makes_ops_deterministic_unless_the_user_has_chosen(monkeypatch, gpus, given, is_on):
    monkeypatch.setattr(os, "environ", dict(given))
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: gpus)
    try:
        start_tensorflow()
        assert tf_config.is_op_determinism_enabled() == is_on
    finally:
        tf_config.disable_op_determinism()
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
    assert ("TF_DISABLE_SCATTER_OP_DETERMINISM" in os.environ) == is_on


def test_deterministic_ops_leave_the_reader_its_prefetching(table, deterministic, monkeypatch):
    monkeypatch.setattr(stream, "SHORT_BYTES", 0)
    made = threading.Semaphore(0)

    def counted(batch):
        return tf.numpy_function(lambda x: made.release() or x, [batch.weight], tf.float32)

    batches = Reader(table).batches(batch_size=4).map(counted).prefetch(3)
    elements = replicated.iterate(tf.distribute.OneDeviceStrategy("/CPU:0"), lambda _: batches)
    next(elements)
    assert all(made.acquire(timeout=20) for _ in range(3))
    assert tf_config.is_op_determinism_enabled()


def test_max_pooling_is_kept_from_xla_where_ops_are_deterministic(table, tmp_path, deterministic):
    (tmp_path / "net.py").write_text(POOLING)
    config = {"model": f"{tmp_path}/net.py:build", "central": SHORT | {"xla": True}}
    with pytest.raises(InputError, match=r"^central\.xla: .* no deterministic gradient of max p"):
        train(config, table, tmp_path / "run")
    assert train(config | {"central": SHORT}, table, tmp_path / "run")["weights_sha256"]

    @tf.function(jit_compile=True)
    def gradient(x):
        return tf.gradients(tf.nn.max_pool2d(x, 2, 2, "SAME"), x)

    with pytest.raises(tf.errors.UnimplementedError):  # Once this fails, the rule can go.
        gradient(tf.ones([1, 2, 2, 1]))


def test_predict_encodes_on_the_cpu(table, tmp_path, monkeypatch):
    devices, encode = set(), RawInputs.from_stored
    monkeypatch.setattr(
        RawInputs, "from_stored", lambda *x: devices.add(tf.no_op().device) or encode(*x)
    )
    train({"model": oracle.MODEL, "central": SHORT | {"xla": False}}, table, tmp_path / "run")
    predict(tmp_path / "run", table.parent / "rows.csv", tmp_path / "out.csv")
    assert devices == {"/device:CPU:0"}


@pytest.mark.exhaustive
def test_an_export_of_the_lipschitz_network_suits_where_it_will_run(
    make_dataset, tmp_path, monkeypatch
):
    columns = dict(zip("ab", np.random.default_rng(0).normal(size=(2, 100)), strict=True))
    data = make_dataset(columns, features=dict.fromkeys("ab", "numeric"))
    model = {"name": "lipschitz_one_class", "hidden": 4}
    train({"model": model, "central": SHORT | {"xla": False}}, data, tmp_path / "run")
    export(tmp_path / "run", tmp_path / "saved")
    (path,) = (tmp_path / "saved").rglob("saved_model.pb")
    saved = saved_model_pb2.SavedModel.FromString(path.read_bytes())
    assert oracle.product_types(saved.meta_graphs[0].graph_def) == {"float64"}

    monkeypatch.setattr(exact, "_own_device", lambda: "GPU")
    export(tmp_path / "run", tmp_path / "lite", format="tflite")
