"""Times FedAvg on TensorFlow Federated: `python fedavg.py JOB.json EXAMPLES.npz RESULT.json`.

This runs in TFF's own environment. Of fedbeam it takes only what keeps TFF off the network.
"""

import dataclasses
import json
import runpy
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

Job = Mapping[str, Any]
Examples = Mapping[str, np.ndarray]
_WORKER = Path(__file__).resolve().parents[3] / "federated/engines/tff/worker.py"


@dataclasses.dataclass(frozen=True)
class Setup:
    """Describes a way to run the same round. The defaults are TFF's.

    Attributes:
        functional: A `FunctionalModel` of plain ops, in place of `from_keras_model`.
        xla: Compile the functional model's forward and backward passes.
        iterator: Loop over a client's batches with an iterator, in place of `Dataset.reduce`.
    """

    functional: bool = False
    xla: bool = False
    iterator: bool = False


def keras_network(job: Job) -> tf.keras.Model:
    layers = tf.keras.layers
    stack = [tf.keras.Input([np.prod(job["image"])], dtype=tf.uint8), layers.Rescaling(1 / 255)]
    if job["filters"]:
        stack.append(layers.Reshape(job["image"]))
        for count in job["filters"]:
            stack.append(layers.Conv2D(count, job["kernel_size"], 1, "same", activation="relu"))
            stack.append(layers.MaxPooling2D())
        stack.append(layers.Flatten())
    stack += [layers.Dense(width, activation="relu") for width in job["hidden"]]
    # As our models start, so that the accuracies compare.
    start = "glorot_uniform" if job["hidden"] else "zeros"
    return tf.keras.Sequential([*stack, layers.Dense(job["outputs"], kernel_initializer=start)])


def forward(job: Job, weights: Any, pixels: tf.Tensor) -> tf.Tensor:
    """Returns the logits of `keras_network`, from TFF's pair of trainable and other weights."""
    *inner, (last_kernel, last_bias) = zip(weights[0][::2], weights[0][1::2], strict=True)
    x, convolutions = tf.cast(pixels, tf.float32) / 255, len(job["filters"])
    if convolutions:
        x = tf.reshape(x, [-1, *job["image"]])
        for kernel, bias in inner[:convolutions]:
            x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "SAME"), bias))
            x = tf.nn.max_pool2d(x, 2, 2, "VALID")
        x = tf.reshape(x, [-1, x.shape[1:].num_elements()])
    for kernel, bias in inner[convolutions:]:
        x = tf.nn.relu(tf.nn.bias_add(x @ kernel, bias))
    return tf.nn.bias_add(x @ last_kernel, last_bias)


def cross_entropy(output: tf.Tensor, label: tf.Tensor, sample_weight: None = None) -> tf.Tensor:
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(label, output))


def build_model(setup: Setup, job: Job, spec: Any) -> Any:
    if not setup.functional:
        return lambda: tff.learning.models.from_keras_model(
            keras_network(job),
            loss=tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            input_spec=spec,
        )

    def predict(weights: Any, pixels: tf.Tensor, training: bool = True) -> tf.Tensor:
        return forward(job, weights, pixels)

    return tff.learning.models.FunctionalModel(
        initial_weights=(tuple(keras_network(job).get_weights()), ()),
        predict_on_batch_fn=tf.function(predict, jit_compile=setup.xla),
        loss_fn=cross_entropy,
        input_spec=spec,
    )


def client_dataset(
    examples: Examples, client: int, batch_size: int, rng: np.random.Generator
) -> tf.data.Dataset:
    """Returns one shuffled epoch, batched ahead so that tf.data has the least to do.

    Pixels stay bytes, as TFF serializes every client's data in every round.
    """
    rows = rng.permutation(np.flatnonzero(examples["train_client"] == client))
    batches = rows.reshape(-1, batch_size)
    return tf.data.Dataset.from_tensor_slices(
        (examples["train_x"][batches], examples["train_y"][batches])
    )


def train(setup: Setup, job: Job, examples: Examples) -> tuple[list[float], float]:
    """Returns the seconds of each round, and the test accuracy after the last."""
    runpy.run_path(str(_WORKER))["keep_private"]()
    tff.backends.native.set_sync_local_cpp_execution_context(max_concurrent_computation_calls=-1)
    tf.keras.utils.set_random_seed(job["seed"])
    rng = np.random.default_rng(job["seed"])
    spec = client_dataset(examples, 0, job["batch_size"], rng).element_spec
    loops = tff.learning.LoopImplementation
    process = tff.learning.algorithms.build_weighted_fed_avg(
        build_model(setup, job, spec),
        client_optimizer_fn=tff.learning.optimizers.build_sgdm(job["learning_rate"]),
        server_optimizer_fn=tff.learning.optimizers.build_sgdm(1.0),
        loop_implementation=loops.DATASET_ITERATOR if setup.iterator else loops.DATASET_REDUCE,
    )
    state, seconds = process.initialize(), []
    for cohort in examples["cohorts"][: job["rounds"]]:
        datasets = [client_dataset(examples, client, job["batch_size"], rng) for client in cohort]
        started = time.perf_counter()
        state = process.next(state, datasets).state
        seconds.append(time.perf_counter() - started)
    trainable = [tf.constant(weight) for weight in process.get_model_weights(state).trainable]
    batches = np.array_split(examples["test_x"], 40)
    logits = np.concatenate([forward(job, (trainable, ()), batch) for batch in batches])
    return seconds, float(np.mean(np.argmax(logits, axis=1) == examples["test_y"]))


def main(job_path: str, examples_path: str, result_path: str) -> None:
    job, examples = json.loads(Path(job_path).read_text()), dict(np.load(examples_path))
    setup = Setup(**dict.fromkeys(job["setup"], True))
    seconds, accuracy = train(setup, job, examples)
    result = {
        "version": f"{tff.__version__} on TensorFlow {tf.__version__}",
        "seconds": seconds,
        "accuracy": accuracy,
    }
    Path(result_path).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
