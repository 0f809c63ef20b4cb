import functools
import types

import numpy as np
import pytest
from keras import ops

from models import backend
from models.building import build_task
from models.config import model_config
from models.recipe import Recipe
from pipeline.config import load_config
from pipeline.prepared.manifest import SPLITS, FeatureInfo, LabelInfo, Manifest, Split, Statistics
from pipeline.preprocess import Batch, Preprocessor, map_batches
from pipeline.reader import Reader
from pipeline.run import prepare
from tests.models.cases import CASES
from tests.models.subjects import ROWS, Subject
from training import trees

PLAIN = Recipe()
STATISTICS = Statistics(count=100, mean=10, std=4, min=0, max=20)
#: One feature of each kind that a model treats differently, under names that Keras would refuse.
FEATURES = {
    "output": FeatureInfo(type="numeric", statistics=STATISTICS),
    "size (m²)": FeatureInfo(type="integer", statistics=STATISTICS, missing=3),
    "input_0": FeatureInfo(type="categorical", vocabulary=["a", "b"]),
    "città/東京": FeatureInfo(type="categorical", vocabulary=[f"v{n}" for n in range(300)]),
    "tags": FeatureInfo(type="multi", hash_buckets=5, max_length=3),
    "front view": FeatureInfo(type="image", shape=(5, 6, 3)),
}
IDS = FeatureInfo(type="categorical", vocabulary=[f"n{n}" for n in range(40)])
PAIR = {"città/東京": IDS, "item": IDS}
LABELS = {
    "class": LabelInfo(column="y", type="class", vocabulary=["cat", "dog", "eel"]),
    "pair": LabelInfo(column="y", type="class", vocabulary=["cat", "dog"]),
    "digit": LabelInfo(column="y", type="class", vocabulary=list("0123456789")),
    "binary": LabelInfo(column="y", type="binary", vocabulary=["no", "yes"], positive=["yes"]),
    "number": LabelInfo(column="y", type="number", statistics=STATISTICS),
    None: None,
}


def first_batch(reader, *split, **options):
    return trees.as_tensors(next(reader.numpy_batches(*split, **options)))


def loss_and_gradients(task, weights, batch, seed=(1, 2)):
    """The summed training loss, and its gradient by each trainable weight."""

    def total(trainable):
        return (task.loss(weights | trainable, batch, np.array(seed, np.int32)).total,) * 2

    return backend.value_and_grad(total, trees.as_tensors(trees.select(weights, task.trainable)))


@pytest.fixture(scope="session")
def make_task():
    """Builds a config's `model` for a kind of label. Returns the task and a random batch."""

    def make(model, label="class", *, features=FEATURES, seed=0, rows=32, recipe=PLAIN):
        counts = {"rows_read": 0, "rejected": 0, "filtered": 0, "counters": {}}
        splits = {name: Split(examples=rows * (name == "train")) for name in SPLITS}
        manifest = Manifest(
            config={}, sources=[], splits=splits, features=features, label=LABELS[label], **counts
        )
        preprocessor = Preprocessor(manifest)
        plugin = model_config(load_config({"model": model}))
        task = build_task(plugin, manifest, preprocessor, seed, recipe)
        rng = np.random.default_rng(0)

        def draw(spec, ids):
            shape = (rows, *spec.shape)
            values = rng.integers(ids, size=shape) if ids else rng.normal(size=shape)
            return backend.as_tensor(values.astype(spec.dtype))

        values = {
            name: draw(
                encoder.spec, getattr(encoder, "size", 256 * (encoder.spec.dtype == np.uint8))
            )
            for name, encoder in preprocessor.features.items()
        }
        classes = len((label and LABELS[label].vocabulary) or ())
        batch = Batch(values, draw(preprocessor.example_spec.label, classes), ops.ones(rows))
        reader = types.SimpleNamespace(manifest=manifest, preprocessor=preprocessor)
        reader.numpy_batches = lambda *_, batch_size: iter([map_batches(np.asarray, batch)])
        task.study(reader)
        return task, batch

    return make


@pytest.fixture(scope="session")
def subject_of(tmp_path_factory):
    @functools.cache
    def prepared(write):
        folder = tmp_path_factory.mktemp("dataset")
        section = write(folder)
        prepare({"data": section}, folder / "data")
        return (
            section,
            folder / "data",
            first_batch(Reader(folder / "data"), batch_size=ROWS),
        )

    def subject_of(model, number=0):
        case = CASES[model]
        section, *rest = prepared([case.data, *case.also][number])
        return Subject({"data": section, "model": {"name": model, **case.keys}}, *rest)

    return subject_of
