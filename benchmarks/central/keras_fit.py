"""Times `keras.Model.fit` on our records, with our model, first weights and optimizer."""

import itertools
import time
from pathlib import Path
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from benchmarks.central.workloads import Lap, Workload
from benchmarks.keras_model import taking_bytes
from pipeline.config import load_config
from pipeline.in_graph.batches import decoder
from pipeline.reader import Reader
from training.experiment import Experiment


class Setup(NamedTuple):
    """Configures `fit`.

    `tuned` sets `steps_per_execution`. With `cached`, decoded batches stay in memory.
    """

    tuned: bool = False
    xla: bool = False
    cached: bool = False

    def __str__(self) -> str:
        changes = zip(("steps_per_execution", "jit_compile", "cache"), self, strict=True)
        return "fit, " + (" + ".join(name for name, is_on in changes if is_on) or "default")


DEFAULT = Setup()
TUNED = [Setup(True, xla, cached) for cached in (False, True) for xla in (False, True)]


def measure(
    workload: Workload, data: Path, setup: Setup, laps: int, hopeless: float = float("inf")
) -> list[Lap]:
    """Times `laps` laps after one of warm-up. Stops at one that takes `hopeless` seconds."""
    experiment = Experiment.open(load_config({"model": workload.model}), data)
    model = taking_bytes(experiment.task.model, experiment.reader)
    tuning = {"steps_per_execution": workload.per_call, "jit_compile": setup.xla}
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss, **(tuning if setup.tuned else {}))
    ends: list[float] = []

    def end_lap(*_: object) -> None:
        ends.append(time.perf_counter())
        model.stop_training = len(ends) > 1 and ends[-1] - ends[-2] > hopeless

    history = model.fit(
        _input(experiment.reader, data, workload.batch_size, cached=setup.cached),
        epochs=laps + 1,
        steps_per_epoch=workload.lap,
        shuffle=False,
        verbose=0,
        callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=end_lap)],
    )
    seconds = [stop - start for start, stop in itertools.pairwise(ends)]
    return list(map(Lap, seconds, history.history["loss"][1:]))


def _input(reader: Reader, data: Path, batch_size: int, *, cached: bool) -> tf.data.Dataset:
    """Builds the input as tf.data's guide advises: batch, parse in parallel, and prefetch."""
    train, preprocessor = reader.manifest.splits["train"], decoder(reader.preprocessor)

    @tf.autograph.experimental.do_not_convert
    def decode(records: tf.Tensor) -> Any:
        return preprocessor(records, tf.ones([batch_size]))[:2]

    records = tf.data.TFRecordDataset([str(data / name) for name in train.files])
    records = records.shuffle(16384, seed=0)
    batches = (records if cached else records.repeat()).batch(batch_size, drop_remainder=True)
    batches = batches.map(decode, tf.data.AUTOTUNE)
    if cached:
        # Only whole batches change places. That mixes less than we do, and costs least.
        batches = batches.cache()
        count = sum(1 for _ in batches)  # Fills it before the timing.
        batches = batches.shuffle(count, seed=0).repeat()
    return batches.prefetch(tf.data.AUTOTUNE)
