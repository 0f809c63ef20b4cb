# mypy: disable-error-code="import-not-found"
"""Times FedJAX's `federated_averaging`. With the setup `pmap`, each core is a device."""

import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import fedjax
import jax
import numpy as np
import optax
from jax.example_libraries import stax
from jax.nn import initializers

from benchmarks.peers.job import Job, cores


def network(job: Job) -> tuple[Callable[..., Any], Callable[..., Any]]:
    # As our models start, so that the accuracies compare.
    kernel = initializers.glorot_uniform() if job.hidden else initializers.zeros
    start = {"W_init": kernel, "b_init": initializers.zeros}
    layers = []
    for count in job.filters:
        convolution = stax.Conv(count, (job.kernel_size,) * 2, padding="SAME", **start)
        layers += [convolution, stax.Relu, stax.MaxPool((2, 2), strides=(2, 2))]
    layers.append(stax.Flatten)
    for units in job.hidden:
        layers += [stax.Dense(units, **start), stax.Relu]
    return stax.serial(*layers, stax.Dense(job.outputs, **start))


def train(job: Job) -> tuple[list[float], np.ndarray]:
    """Returns the seconds of each round, and the logits for the test split after the last."""
    initialize, forward = network(job)

    def losses(params: Any, batch: dict[str, Any], key: Any) -> Any:
        logits = forward(params, batch["x"])
        if job.outputs == 1:
            return optax.sigmoid_binary_cross_entropy(logits[:, 0], batch["y"])
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch["y"])

    algorithm = fedjax.algorithms.fed_avg.federated_averaging(
        fedjax.grad(losses),
        client_optimizer=fedjax.optimizers.sgd(job.learning_rate),
        server_optimizer=fedjax.optimizers.sgd(1.0),
        client_batch_hparams=fedjax.ShuffleRepeatBatchHParams(batch_size=job.batch_size),
    )
    key = jax.random.PRNGKey(job.seed)
    state, seconds = algorithm.init(initialize(key, (-1, *job.test.x.shape[1:]))[1]), []
    datasets = [fedjax.ClientDataset(client._asdict()) for client in job.clients]
    for cohort in job.cohorts.tolist():
        # No model here draws a random number, so one key serves all.
        clients = [(number, datasets[number], key) for number in cohort]
        started = time.perf_counter()
        state, _ = algorithm.apply(state, clients)
        jax.block_until_ready(state)
        seconds.append(time.perf_counter() - started)
    predict = jax.jit(forward)
    return seconds, np.concatenate([predict(state.params, x) for x in job.test_batches()])


def main(job_path: str, examples_path: str, result_path: str) -> None:
    job = Job.read(job_path, examples_path)
    if "pmap" in job.setup:
        jax.config.update("jax_num_cpu_devices", min(cores(), job.clients_per_round))
        # FedJAX predates this default, under which each round would add an axis to the weights.
        jax.config.update("jax_pmap_no_rank_reduction", False)
        fedjax.set_for_each_client_backend("pmap")
    job.report(result_path, f"{version('fedjax')} on JAX {version('jax')}", *train(job))


if __name__ == "__main__":
    main(*sys.argv[1:])
