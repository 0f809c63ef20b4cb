"""The columns of a kind travel as one block, and give what each of them would give alone."""

import csv

import numpy as np
import pytest
import tensorflow as tf

from federated.executors.native.network import recognise
from federated.packing import Packing
from models.building import build_task
from models.config import model_config
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.in_graph.batches import decoder
from pipeline.in_graph.raw import RawInputs
from pipeline.prepared.manifest import FeatureInfo, LabelInfo, Manifest
from pipeline.preprocess import Preprocessor
from pipeline.run import prepare
from training.run import train
from training.serving import export, predict
from training.serving.trained import Trained

WORDS = ["a", "b", "c", "d", "e", "true", "東京"]
NUMBERS = ("plain", "gaps", "outliers", "log", "unscaled", "exact")
KINDS = (*NUMBERS, "buckets", "known", "hashed")
OWN = """
import keras
from models.task import Task

def vector(spec):
    x = keras.layers.Concatenate()([spec.vector(), spec.inputs["x1"]])
    return keras.Model(spec.inputs, keras.layers.Dense(1)(x))

def twice(spec):
    x = keras.layers.Concatenate()([spec.embed("x7", 2), spec.pool("x7", 3)])
    return keras.Model(spec.inputs, keras.layers.Dense(1)(x))

class ByName(Task):
    def outputs(self, weights, features):
        return super().outputs(weights, features) + features["x0"]

def by_name(spec):
    return ByName(vector(spec), spec.head)
"""


def info_of(kind, rng):
    mean, std = rng.normal(), rng.uniform(0.5, 2)
    statistics = {"count": 9, "mean": mean, "std": std, "min": -9, "max": 9}
    number = {"type": "numeric", "statistics": statistics}
    below, above = -rng.uniform(0.5, 1), rng.uniform(0.5, 1)
    outliers = {
        "outliers": {"below": [below], "above": [above], "low": [below - 1], "high": [above + 2]},
        "overall": {"components": [0], "mean": [-mean], "std": [std / 2], "limit": 2},
    }
    keys = {
        "plain": number,
        "gaps": number | {"missing": 1},
        "outliers": number | outliers | {"missing": 1},
        "log": number | {"type": "integer", "scale": "log", "log_statistics": statistics},
        "unscaled": number | {"scale": "none"},
        "exact": number | {"dtype": "float64"},
        "buckets": {"type": "integer", "boundaries": sorted(rng.permutation(6)[: rng.integers(4)])},
        "known": {"type": "categorical", "vocabulary": rng.permutation(WORDS)[: rng.integers(6)]},
        "hashed": {"type": "categorical", "hash_buckets": 5},
    }
    return FeatureInfo(**keys[kind])


def manifest_of(count, kinds=KINDS, **more):
    """The kinds take turns, and the names' sorted order is not that of their numbers."""
    rng = np.random.default_rng(0)
    features = {f"x{n}": info_of(kinds[n % len(kinds)], rng) for n in range(count)} | more
    label = LabelInfo(column="y", type="binary", vocabulary=["no", "yes"], positive=["yes"])
    counts = {"rows_read": 0, "rejected": 0, "filtered": 0, "counters": {}}
    config = {"source": {"format": "parquet", "missing": ["-9"]}}
    return Manifest(config=config, sources=[], splits={}, features=features, label=label, **counts)


def task_of(manifest, model, folder):
    (folder / "own.py").write_text(OWN)
    name = model["name"].replace("own.py", str(folder / "own.py"))
    plugin = model_config(load_config({"model": model | {"name": name}}))
    preprocessor = Preprocessor(manifest)
    task = build_task(plugin, manifest, preprocessor, 0)
    return task, preprocessor.in_blocks(task.layout)


def draw(manifest, count):
    """Returns rows, in which None is a gap, and their records."""
    rng, rows, records = np.random.default_rng(1), [], []
    for _ in range(count):
        row, example = {}, tf.train.Example()
        for name, info in manifest.features.items():
            cells = example.features.feature
            if rng.random() < 0.2:
                row[name] = None
            elif info.type == "categorical":
                row[name] = str(rng.choice(WORDS))
                cells[name].bytes_list.value.append(row[name].encode())
            elif info.type == "integer":
                row[name] = int(rng.integers(-2, 8))
                cells[name].int64_list.value.append(row[name])
            else:
                row[name] = float(np.float32(3 * rng.normal()))
                cells[name].float_list.value.append(row[name] + bool(info.dtype))
                if info.dtype:
                    cells[f"{name}:float64"].bytes_list.value.append(
                        np.float64(row[name]).tobytes()
                    )
        rows.append(row)
        records.append(example.SerializeToString())
    return rows, records


def encoded(info, cell):
    """Encodes one cell as docs/reader.md says."""
    if info.type == "categorical" or info.boundaries is not None:
        if cell is None:
            return 1
        if info.hash_buckets:
            return 2 + int(tf.strings.to_hash_bucket_fast(cell, info.hash_buckets))
        if info.boundaries is not None:
            return 2 + sum(boundary < cell for boundary in info.boundaries)
        return 2 + info.vocabulary.index(cell) if cell in info.vocabulary else 0
    if cell is None:
        return [0] * (1 + bool(info.overall)) + [1] * bool(info.missing)
    x = np.sign(cell) * np.log(1 + abs(cell)) if info.scale == "log" else cell
    numbers = [x if info.scale == "none" else (x - info.statistics.mean) / info.statistics.std]
    if bounds := info.outliers:
        z = numbers[0]
        z = bounds.low[0] if z < bounds.below[0] else bounds.high[0] if z > bounds.above[0] else z
        numbers = [z, np.clip((x - info.overall.mean[0]) / info.overall.std[0], -2, 2)]
    return numbers + [0] * bool(info.missing)


def test_groups_give_what_each_column_gives_alone():
    manifest = manifest_of(45)
    (rows, records), preprocessor = draw(manifest, 30), Preprocessor(manifest)
    served = RawInputs(manifest, preprocessor.features)
    gaps = {tf.string: "-9", tf.int64: -9, tf.float32: np.nan, tf.float64: -9}
    columns = {
        name: tf.constant([gaps[x.dtype] if r[name] is None else r[name] for r in rows], x.dtype)
        for name, x in served.specs.items()
    }
    for features in (
        preprocessor(records).features,
        decoder(preprocessor)(tf.constant(records), tf.ones(30)).features,
        served.from_stored(served.read_columns(columns)),
        served.from_stored(served.read_examples(tf.constant(records))),
    ):
        assert list(features) == list(manifest.features)
        for name, info in manifest.features.items():
            expected = [encoded(info, row[name]) for row in rows]
            np.testing.assert_allclose(features[name], expected, 1e-6, err_msg=name)


@pytest.mark.parametrize("model", ["linear", "own.py:vector"])
def test_a_kernels_rows_follow_the_sorted_names(model, tmp_path):
    manifest = manifest_of(27)
    task, preprocessor = task_of(manifest, {"name": model}, tmp_path)
    rows, records = draw(manifest, 10)
    parts = []
    for name in [*sorted(manifest.features), *["x1"] * (model != "linear")]:
        values = np.array([encoded(manifest.features[name], row[name]) for row in rows])
        parts.append(
            values if values.ndim == 2 else np.eye(preprocessor.features[name].size)[values]
        )
    rng = np.random.default_rng(0)
    weights = {n: rng.normal(size=x.shape).astype("f4") for n, x in task.initial_weights().items()}
    kernel, bias = weights.values()
    in_blocks, by_name = preprocessor(records).features, Preprocessor(manifest)(records).features
    assert len(in_blocks) == 2
    for features in (in_blocks, by_name):
        outputs = task.outputs(weights, features)
        np.testing.assert_allclose(outputs, np.hstack(parts) @ kernel + bias, atol=1e-4)


def test_native_code_finds_each_feature_within_its_block(tmp_path):
    manifest = manifest_of(27)
    task, preprocessor = task_of(manifest, {"name": "mlp"}, tmp_path)
    rows, records = draw(manifest, 3)
    packing = Packing(preprocessor.example_spec, task.layout)
    matrices = {each.dtype.type: each for each in packing.pack(preprocessor(records))}
    sources = recognise(task).sources
    assert [source.feature for source in sources] == sorted(manifest.features)
    for name, shape, _, _ in sources:
        dtype, start = packing.place(name)
        expected = np.reshape(
            [encoded(manifest.features[name], row[name]) for row in rows], (3, -1)
        )
        np.testing.assert_allclose(
            matrices[dtype][:, start : start + max(shape or [1])], expected, 1e-6
        )


ITEM = {"item": FeatureInfo(type="categorical", hash_buckets=300)}
MODELS = {
    "linear": ({"name": "linear"}, KINDS, ITEM),
    "mlp": ({"name": "mlp"}, KINDS, ITEM),
    "dlrm": ({"name": "dlrm"}, NUMBERS, ITEM),
    "one class": ({"name": "lipschitz_one_class", "normal": "no"}, NUMBERS, {}),
    "own": ({"name": "own.py:vector"}, KINDS, {}),
}


@pytest.mark.parametrize("case", MODELS)
def test_the_graph_from_records_to_the_loss_does_not_grow_with_the_columns(case, tmp_path):
    model, kinds, more = MODELS[case]

    def operations(count):
        task, preprocessor = task_of(manifest_of(count, kinds, **more), model, tmp_path)
        decode, weights = decoder(preprocessor), task.initial_weights()

        @tf.function(autograph=False)
        def loss(records):
            return task.loss(weights, decode(records, tf.ones(4)), tf.constant([1, 2])).total

        return len(loss.get_concrete_function(tf.TensorSpec([4], tf.string)).graph.get_operations())

    assert operations(270) == operations(90)


def test_a_task_with_methods_of_its_own_gets_features_by_name(tmp_path):
    manifest = manifest_of(9)
    task, preprocessor = task_of(manifest, {"name": "own.py:by_name"}, tmp_path)
    batch = preprocessor(draw(manifest, 3)[1])
    assert batch.features.keys() == manifest.features.keys()
    assert task.metric_sums(task.initial_weights(), batch)["examples"] == 3


def test_two_tables_for_one_feature_are_refused_with_the_remedy(tmp_path):
    with pytest.raises(InputError, match=r"2 tables for 'x7'.*Make one call"):
        task_of(manifest_of(9), {"name": "own.py:twice"}, tmp_path)


def test_a_wide_model_is_served_as_it_was_trained(tmp_path):
    rng, rows = np.random.default_rng(0), 40
    types = ["numeric", {"type": "numeric", "scale": "log"}, {"type": "numeric", "buckets": 3}]
    features = {f"x{n}": [*types, "categorical"][n % 4] for n in range(60)}
    columns = {
        name: rng.choice(["?", *WORDS], rows)
        if kind == "categorical"
        else np.where(rng.random(rows) < 0.1, -9, rng.normal(size=rows).round(2))
        for name, kind in features.items()
    }
    with open(path := tmp_path / "rows.csv", "w", newline="", encoding="utf-8") as file:
        labels = range(rows)  # So that a shuffled example tells its row.
        csv.writer(file).writerows([[*columns, "y"], *zip(*columns.values(), labels, strict=True)])
    data = {
        "source": {"format": "csv", "files": [str(path)], "missing": ["?", "-9"]},
        "features": features,
        "label": {"column": "y", "type": "number"},
        "split": {"validation": 0, "test": 0},
    }
    central = {"steps": 3, "batch_size": 8, "xla": False, "evaluate_on": []}
    config = {"data": data, "model": {"name": "mlp", "hidden": [4]}, "central": central}
    prepare(config, tmp_path / "data")
    train(config, tmp_path / "data", run := tmp_path / "run")

    trained = Trained.open(run, new_client=False)
    (batch,) = trained.reader(tmp_path / "data", "train").numpy_batches()
    outputs = trained.task.outputs(trained.weights()[1], batch.features)
    expected = trained.task.head.decode(outputs)["prediction"][np.argsort(batch.label)]
    predict(run, path, tmp_path / "predicted.csv")
    with open(tmp_path / "predicted.csv", encoding="utf-8") as file:
        predicted = [float(row["prediction"]) for row in csv.DictReader(file)]
    np.testing.assert_allclose(predicted, expected, 1e-5)
    export(run, tmp_path / "export")
    model = tf.saved_model.load(str(tmp_path / "export"))
    typed = {
        n: tf.constant(x, tf.float32 if x.dtype == float else None) for n, x in columns.items()
    }
    answers = model.signatures["serving_default"](**typed)
    np.testing.assert_allclose(answers["prediction"], expected, 1e-5)
