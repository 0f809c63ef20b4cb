import types

import numpy as np
import pytest
import tensorflow as tf

from models.building import build_task
from models.config import model_config
from models.recipe import Recipe
from pipeline.config import load_config
from pipeline.prepared.manifest import SPLITS, FeatureInfo, LabelInfo, Manifest, Split, Statistics
from pipeline.preprocess import Batch, Preprocessor, map_batches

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
            return tf.constant(values.astype(spec.dtype))

        values = {
            name: draw(
                encoder.spec, getattr(encoder, "size", 256 * (encoder.spec.dtype == np.uint8))
            )
            for name, encoder in preprocessor.features.items()
        }
        classes = len((label and LABELS[label].vocabulary) or ())
        batch = Batch(values, draw(preprocessor.example_spec.label, classes), tf.ones(rows))
        reader = types.SimpleNamespace(manifest=manifest, preprocessor=preprocessor)
        reader.numpy_batches = lambda *_, batch_size: iter([map_batches(np.asarray, batch)])
        task.study(reader)
        return task, batch

    return make
