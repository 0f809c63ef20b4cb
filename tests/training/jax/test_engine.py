"""What JAX's engine promises beyond the tests that both back ends pass."""

import functools
import re

import jax
import numpy as np
import pytest

from pipeline.config import load_config
from pipeline.prepared import indexes
from pipeline.preprocess import map_batches
from training import trees
from training.config import CentralConfig
from training.distribution import canary, devices
from training.distribution.feed import Feed, Reading
from training.distribution.jax import mesh, steps
from training.experiment import Experiment
from training.optimization.step import RATES, Step
from training.optimizers import OPTIMIZERS
from training.tables import plan

pytestmark = pytest.mark.jax
on_several = pytest.mark.skipif(jax.device_count() == 1, reason="needs JAX_NUM_CPU_DEVICES")

NET = """
import keras
from keras import layers

def build(spec, *, convolves: bool = False):
    x = layers.Dense(64, use_bias=False)(spec.vector())
    if convolves:
        x = layers.Flatten()(layers.Conv1D(2, 3, use_bias=False)(layers.Reshape((16, 4))(x)))
    x = layers.Dropout(0.3)(layers.BatchNormalization()(x))
    return keras.Model(spec.inputs, layers.Dense(spec.outputs)(x))
"""
SGD = {"name": "sgd", "learning_rate": 0.1}
ROWS = 50_003


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    (path := tmp_path_factory.mktemp("net") / "net.py").write_text(NET)
    return {"name": f"{path}:build"}


@pytest.fixture(scope="module")
def ids(make_dataset):
    """Has many blocks, and a feature with a large table."""
    user = np.random.default_rng(0).integers(40, size=300)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(indexes, "BLOCK_RECORDS", 16)
        return make_dataset(
            {"user": user, "label": user % 3},
            features={"user": {"type": "categorical", "hash_buckets": ROWS - 2}},
            label={"column": "label", "type": "class"},
        )


def step_of(data, model, **central):
    config = load_config({"model": model, "central": {"optimizer": SGD, **central}})
    settings = config.section("central", CentralConfig)
    experiment = Experiment.open(config, data, settings)
    task, optimizer = experiment.task, OPTIMIZERS.bind(settings.optimizer, "optimizer")()
    step = Step(task, optimizer, settings, 0, 1, plan.make(task, settings, optimizer))
    return step, experiment.reader.in_blocks(task.layout)


def engine_of(step, reader, replicas=None):
    engine = devices.start("auto", replicas, "central").engine(step, reader, 1)
    engine.load(step.initialize())
    return engine


def reading(step, start=0, keep=False):
    return Reading(4, step.settings.batch_size, 50, 3, start, keep)


def advance(engine, step, start, *stops, keep=False):
    """Takes up the input at `start`, and returns the losses of a row up to each stop."""
    begin = functools.partial(engine.superbatches, reading(step, start, keep))
    feed = Feed(begin, 4, start, devices.one().group)
    return [loss for stop in stops for loss in engine.run(feed.until(stop))]


def compiled(engine, step):
    superbatch = next(engine.superbatches(reading(step)))()
    return engine._take.lower(engine._state, superbatch, np.int32(0), np.int32(1)).compile()


@pytest.mark.mesh
@pytest.mark.parametrize("keep", [False, True])
def test_superbatches_hold_the_batches_of_tf_data(ids, keep):
    step, reader = step_of(ids, "linear", batch_size=21)
    found = devices.start("auto", None, "central").engine(step, reader, 1)
    found = found.superbatches(reading(step, 7, keep))
    batches = reader.batches(batch_size=84, shuffle_window=50, seed=3, epochs=None).unbatch()
    for expected in batches.skip(7 * 21).batch(21).batch(4).take(8).as_numpy_iterator():
        ours = map_batches(lambda x: np.asarray(x)[:, :21], next(found)())
        map_batches(np.testing.assert_array_equal, ours, expected)


@on_several
@pytest.mark.mesh
def test_devices_share_the_work_and_change_nothing_but_rounding(table, net):
    step, reader = step_of(table, net, batch_size=2 * 61, micro_batches=2)
    one, several = engines = engine_of(step, reader, 1), engine_of(step, reader)
    losses = [advance(engine, step, 0, 6) for engine in engines]
    np.testing.assert_allclose(*losses, rtol=1e-5)
    trees.map_leaves(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), one.read(), several.read()
    )
    alone, shared = (compiled(engine, step).cost_analysis()["flops"] for engine in engines)
    assert shared < alone / 2


@pytest.mark.parametrize("convolves", [False, True])
@pytest.mark.exhaustive(but=["True"])
def test_no_cut_changes_a_bit(table, net, convolves):
    step, reader = step_of(table, net | {"convolves": convolves}, batch_size=16)
    engine = engine_of(step, reader)
    expected = advance(engine, step, 0, 11), trees.sha256(engine.read())
    assert len(set(expected[0])) == 11
    engine.load(step.initialize())
    losses = advance(engine, step, 0, 1, 2, 5, keep=True)
    halfway = engine.read()
    advance(engine, step, 5, 6)  # It must not take from a state that it has handed out.
    engine.load(trees.as_tensors(trees.map_leaves(np.array, halfway)))
    assert (losses + advance(engine, step, 5, 10, 11), trees.sha256(engine.read())) == expected


def test_a_table_is_changed_in_place(ids):
    own = {"name": "adam", "kfac": True}
    step, reader = step_of(ids, "linear", batch_size=16, embedding_optimizer=own)
    engine, (name,) = engine_of(step, reader), step.plan.tables

    def address():
        return engine._state["weights"][name].addressable_data(0).unsafe_buffer_pointer()

    advance(engine, step, 0, 1)
    place, before = address(), np.asarray(engine.read()["weights"][name])
    engine.load(engine.read())
    advance(engine, step, 1, 3)
    assert address() == place and (np.asarray(engine.read()["weights"][name]) != before).any()
    program = compiled(engine, step)
    assert not re.findall(rf"\[{ROWS},\d+\]\S* copy\(", program.as_text())
    assert program.memory_analysis().temp_size_in_bytes < 4 * ROWS


def test_trials_can_be_mapped_over_their_rates(table):
    step, reader = step_of(table, "linear", batch_size=16)
    superbatch = next(devices.one().engine(step, reader, 1).superbatches(reading(step)))()
    take = jax.jit(lambda state: steps.take_steps(step, state, superbatch, 1, 4))
    states = [step.initialize() | {RATES: step.rates({"optimizer": x})} for x in (0.1, 0.7)]
    stacked = jax.tree.map(lambda *x: np.stack(x), *states)
    expected = jax.tree.map(lambda *x: np.stack(x), *map(take, states))
    found = jax.vmap(take)(trees.as_tensors(stacked))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5, 1e-6), found, expected)
    assert abs(found[1][0, 3] - found[1][1, 3]) > 0.1


@on_several
@pytest.mark.mesh
def test_the_canary_names_a_device_that_computes_wrongly(table, monkeypatch):
    step, reader = step_of(table, "linear", batch_size=64)
    summary = canary._summary
    monkeypatch.setattr(
        canary, "_summary", lambda x: summary(x * (1 + 0.1 * (jax.lax.axis_index(mesh.AXIS) == 1)))
    )
    with pytest.raises(canary.DeviceError, match=r"^cpu:1 and the rest disagree"):
        canary.check(
            step, engine_of(step, reader), devices.one().group, next(reader.numpy_batches())
        )
