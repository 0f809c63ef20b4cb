"""Times `keras.Model.fit` on JAX: `python -m benchmarks.accelerator.keras_fit CONFIG DATA RESULT`.

It has our model and optimizer, and the best input there is: batches that lie on the device. It does
not go through `training.backends`, and so is spared the deterministic kernels that a resume needs.
"""

import dataclasses
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import keras
import numpy as np
import psutil  # type: ignore[import-untyped]

from benchmarks.accelerator.timing import Timing, steady
from benchmarks.keras_model import taking_bytes
from pipeline.config import Config, load_config
from pipeline.reader import Reader
from training.experiment import Experiment

#: Each divides a loop of steps.
STEPS_PER_EXECUTION = (1, 20)


def measure(config: Config, data: str) -> Timing:
    """Returns the timing of the faster setup, and the start-up of the first."""
    keys, reader = config.values["central"], Reader(data)
    batches = [
        jax.device_put((batch.features, batch.label))
        for batch in reader.numpy_batches(batch_size=keys["batch_size"])
        if len(batch.label) == keys["batch_size"]
    ]
    timings = {
        f"steps_per_execution {count}": _fit(config, data, batches, count)
        for count in STEPS_PER_EXECUTION
    }
    return dataclasses.replace(
        min(timings.values(), key=lambda timing: timing.steady),
        start_up=min(timing.start_up for timing in timings.values()),
        setups={setup: timing.steady for setup, timing in timings.items()},
    )


def _fit(config: Config, data: str, batches: list[Any], steps_per_execution: int) -> Timing:
    keys, experiment = config.values["central"], Experiment.open(config, data)
    model, lap = taking_bytes(experiment.task.model, experiment.reader), keys["steps_per_loop"]
    optimizer = keras.optimizers.get(keys["optimizer"]["name"])
    optimizer.learning_rate = keys["optimizer"]["learning_rate"]
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, steps_per_execution=steps_per_execution, jit_compile=True)
    clock, began = {}, time.time()

    def end_lap(number: int, logs: dict[str, Any]) -> None:
        float(logs["loss"])  # Waits for the device.
        clock[(number + 1) * lap] = time.time()

    model.fit(
        _shuffled(batches),
        epochs=keys["steps"] // lap,
        steps_per_epoch=lap,
        shuffle=False,
        verbose=0,
        callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=end_lap)],
    )
    test = list(experiment.reader.numpy_batches("test", batch_size=500))
    # Under `steps_per_execution`, Keras 3.16's `predict_on_batch` takes one batch for several.
    plain = taking_bytes(experiment.task.model, experiment.reader)
    logits = np.concatenate([plain.predict_on_batch(batch.features) for batch in test])
    labels = np.concatenate([batch.label for batch in test])
    return Timing(
        version=f"JAX {jax.__version__}, Keras {keras.__version__}",
        device=jax.devices()[0].device_kind,
        steady=steady(clock),
        start_up=began - psutil.Process().create_time(),
        first=clock[lap] - began,
        scored=max(clock),
        accuracy=float(np.mean(logits.argmax(axis=1) == labels)),
        loss=float(loss(labels, logits)),
        weights=model.count_params(),
    )


def _shuffled(batches: list[Any]) -> Iterator[Any]:
    """Only whole batches change places. That mixes less than we do, and costs least."""
    rng = np.random.default_rng(0)
    while True:
        yield from (batches[place] for place in rng.permutation(len(batches)))


def main(config: str, data: str, result: str) -> None:
    Path(result).write_text(json.dumps(dataclasses.asdict(measure(load_config(config), data))))


if __name__ == "__main__":
    main(*sys.argv[1:])
