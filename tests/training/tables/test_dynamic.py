import csv

import numpy as np
import pytest
import tensorflow as tf

from federated.run import train as train_federated
from models.backend import RowVariable
from models.layers.dynamic import Sets
from models.layers.tables import Table
from pipeline.encoders.base import NO_KEY
from pipeline.encoders.ids import keys_of
from pipeline.encoders.parsing import Texts
from pipeline.errors import InputError
from pipeline.preprocess import Batch
from pipeline.sections.dynamic import Dynamic
from tests import oracle
from training import serving, trees
from training.distribution.tensorflow.sharded_rows import ShardedRows
from training.run import train
from training.runs.checkpoints import Checkpoints
from training.tables import directory, usage

TABLE, KEYS = "embedding_user/embeddings", "embedding_user/keys"
MLP = {"name": "mlp", "hidden": [4], "embedding_size": 3}


def opened(store=lambda x: RowVariable(tf.Variable(x)), **keys):
    """A directory's keys, and a compiled step that enters some more."""
    table = Table(keys["capacity"] + 2, 1, ["user"], dynamic=Dynamic(**keys))
    table.build()
    held, state = trees.map_leaves(store, (table.directory.numpy(), usage.initialize(table)))
    specs = tf.TensorSpec([None], tf.int64), tf.TensorSpec([], tf.int64)
    admit = tf.function(
        lambda seen, step: directory.admit(table, held, state, seen, step), specs, autograph=False
    )
    return held, state, admit


class Cache:
    """The rules in plain Python. A set is a list of [key, count, last step], or None where free."""

    def __init__(self, capacity, by_count):
        sets = Sets(capacity)
        self.first = sets.first(tf.range(1000, dtype=tf.int64)).numpy()
        self.sets = {first: [None] * sets.ways for first in self.first}
        self.by_count, self.evicted = by_count, 0

    def entry(self, key):
        return next((e for e in self.sets[self.first[key]] if e and e[0] == key), None)

    def place(self, key, count, step):
        ways = self.sets[self.first[key]]
        free = [n for n, e in enumerate(ways) if not e or e[2] < step]

        def strength(n):
            return (ways[n][1] * self.by_count, ways[n][2]) if ways[n] else (-1, -1)

        if free:
            way = min(free, key=strength)
            self.evicted += bool(ways[way])
            ways[way] = [key, count, step]

    def keys(self):
        return {e[0] for ways in self.sets.values() for e in ways if e}


@pytest.mark.parametrize(
    ("capacity", "evict", "admit_after", "shards"),
    [(5, "age", 1, 1), (130, "frequency", 1, 1), (130, "age", 2, 3)],
)
def test_the_directory_follows_its_rules(capacity, evict, admit_after, shards):
    keys = {"capacity": capacity, "evict": evict, "admit_after": admit_after}
    found, state, admit = opened(lambda x: ShardedRows(x, ["/CPU:0"] * shards), **keys)
    held, waiting = Cache(capacity, evict == "frequency"), Cache(capacity, False)
    rng = np.random.default_rng(0)
    for step in range(1, 120):
        seen = (1000 * rng.random(rng.integers(60)) ** 3).astype(np.int64).tolist()
        admit(np.array([*seen, NO_KEY]), step)
        counts = {key: seen.count(key) for key in seen}
        for key in list(counts):
            if entry := held.entry(key) or waiting.entry(key):
                entry[1:] = entry[1] + counts[key], step
                counts[key] = entry[1]
        new = [key for key in counts if not held.entry(key)]
        due = [key for key in new if counts[key] >= admit_after]
        for ways in waiting.sets.values():
            ways[:] = [None if e and e[0] in due else e for e in ways]
        for key in new:
            if key in due:
                held.place(key, counts[key], step)
            elif not waiting.entry(key):
                waiting.place(key, counts[key], step)
        assert sorted(key for key in np.array(found) if key != NO_KEY) == sorted(held.keys())
    assert np.array(state["totals"]).tolist() == [len(held.keys()) + held.evicted, held.evicted]
    assert held.evicted > 50


@pytest.mark.parametrize("stride", [1, 1000, 2**31 - 1, 2**31 - 19, 2**32, -7])
def test_evenly_spaced_ids_spread_over_the_sets(stride):
    first = Sets(64_000).first(tf.range(32_000, dtype=tf.int64) * stride)
    assert np.unique(first, return_counts=True)[1].max() <= 64


def test_a_number_is_its_own_key_and_other_spellings_are_not():
    values = ["0", "7", "9" * 18, "", "007", "+7", "-7", "7.0", "9" * 19, "٧", "7\n"]  # noqa: RUF001
    keys = keys_of(Texts.of(values)).tolist()
    assert keys[:4] == [0, 7, 10**18 - 1, NO_KEY]
    assert len(set(keys[3:])) == 8 and max(keys[3:]) < 0


def batch_of(*users):
    ones = tf.ones(len(users))
    return Batch({"user": tf.constant(users, tf.int64)}, ones, ones)


@pytest.mark.parametrize("replicas", [1, 2])
def test_an_evicted_id_comes_back_fresh_also_after_a_restore(
    bench, make_clicks, tmp_path, replicas
):
    data = make_clicks(user={"type": "categorical", "dynamic": 2})
    own = {"name": "adam", "learning_rate": 0.1}
    still = {"name": "sgd", "learning_rate": 0}  # So a vector's gradient depends on it alone.
    keys = {
        "optimizer": still,
        "embedding_optimizer": own,
        "xla": "auto" if replicas > 1 else False,
    }
    ours = bench(data, MLP, replicas, batch_size=2, **keys)

    def moments_after(*users):
        ours.take(batch_of(*users))
        state = ours.state()
        (rows,) = np.nonzero(state["weights"][KEYS] == 7)
        slots = state["embedding_optimizer"]["slots"][TABLE]
        return np.concatenate([slots["m"][rows], slots["v"][rows]]).tolist()

    first = moments_after(7, 7)
    assert np.any(first) and moments_after(7, 7) != first
    assert moments_after(8, 9) == []
    Checkpoints(str(tmp_path)).save(3, ours.engine.read())
    assert moments_after(7, 7) == first
    ours.engine.load(Checkpoints(str(tmp_path)).restore(ours.step.initialize()).state)
    assert sorted(ours.state()["weights"][KEYS][2:]) == [8, 9]
    assert moments_after(7, 7) == first


@pytest.fixture(scope="module")
def clicks(make_clicks):
    user = {"type": "categorical", "dynamic": {"capacity": 24, "admit_after": 2}}
    return make_clicks(user=user, tags={"type": "multi", "separator": "|", "dynamic": 2})


def config(steps, **central):
    keys = {"batch_size": 16, "steps_per_loop": 20, "optimizer": {"learning_rate": 0.03}}
    return {"model": MLP, "central": {"steps": steps, "xla": False, **keys, **central}}


def test_it_learns_resumes_exactly_and_serves(clicks, tmp_path):
    whole = train(config(60), clicks, tmp_path / "whole")
    assert whole["test"]["accuracy"] == 1
    last = oracle.rows(tmp_path / "whole")[-1]
    assert (last["embedding_user/admitted"], last["embedding_user/evicted"]) == (20, 0)
    train(config(30), clicks, tmp_path / "run")
    assert train(config(60), clicks, tmp_path / "run")["weights_sha256"] == whole["weights_sha256"]

    users = ["u3", "12", "u5", "4", "never seen", "012", ""]
    (tmp_path / "new.csv").write_text("user,tags\n" + "".join(f"{user},a\n" for user in users))
    serving.predict(tmp_path / "run", tmp_path / "new.csv", tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="") as file:
        predicted = [float(row["probability"]) for row in csv.DictReader(file)]
    serving.export(tmp_path / "run", tmp_path / "model")
    serve = (model := tf.saved_model.load(str(tmp_path / "model"))).signatures["serving_default"]
    answers = serve(user=tf.constant(users), tags=tf.fill([len(users), 1], "a"))
    assert model and answers["prediction"].numpy()[:4].tolist() == [b"True"] * 2 + [b"False"] * 2
    np.testing.assert_allclose(answers["probability"], predicted, atol=1e-5)
    assert predicted[4] == predicted[5] != predicted[6]
    lite = serving.export(tmp_path / "run", tmp_path / "lite", format="tflite", data=clicks)
    assert lite["measured"]["largest_output_change"] < 1e-3


@pytest.mark.parametrize(
    ("privacy", "message"),
    [(None, "only central training"), ({"epsilon": 1, "clip": 1}, "would void federated.privacy")],
)
def test_rounds_are_refused(clicks, tmp_path, privacy, message):
    with pytest.raises(InputError, match=rf"data\.features\.\w+\.dynamic: .*{message}"):
        rounds = {"rounds": 1, "clients_per_round": 2, "privacy": privacy}
        train_federated({"model": MLP, "federated": rounds}, clicks, tmp_path)


def test_a_model_that_takes_keys_for_ids_is_refused(clicks, tmp_path):
    layers = "keras.layers.Dense(1)(keras.layers.Embedding(26, 2)(spec.inputs['user']))"
    (tmp_path / "net.py").write_text(
        f"import keras\nbuild = lambda spec: keras.Model(spec.inputs, {layers})"
    )
    with pytest.raises(InputError, match="is dynamic, so exactly one table must look it up"):
        train({**config(1), "model": f"{tmp_path}/net.py:build"}, clicks, tmp_path / "run")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dynamic": 0}, r"dynamic\.capacity: expected greater"),
        ({"dynamic": True}, r"dynamic\.capacity: expected a number, got true"),
        ({"dynamic": 9, "max_size": 9}, "max_size: with dynamic there is no vocabulary"),
        ({"dynamic": 9, "hash_buckets": 9}, "there is no vocabulary. Remove one"),
        ({"dynamic": 9, "type": "text"}, "dynamic: it is for categorical and multi"),
    ],
)
def test_keys_that_contradict_it_are_refused(make_clicks, keys, message):
    with pytest.raises(InputError, match=message):
        make_clicks(user={"type": "categorical", **keys})
