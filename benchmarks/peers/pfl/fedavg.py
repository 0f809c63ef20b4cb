# mypy: disable-error-code="import-not-found"
"""Times pfl's `FederatedAveraging` on its `SimulatedBackend`, as one of its workers."""

import itertools
import math
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data import federated_dataset
from pfl.data.dataset import Dataset
from pfl.hyperparam import NNTrainHyperParams
from pfl.internal.ops import pytorch_ops
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel

from benchmarks.peers.job import Job
from benchmarks.peers.torch_network import Network, shuffled


class Clock(TrainingProcessCallback):
    """Records the time at the end of each round, and ends the run once `seconds` have passed."""

    def __init__(self, seconds: float) -> None:
        self.times, self._seconds = [time.perf_counter()], seconds

    def after_central_iteration(self, *_: Any, **__: Any) -> tuple[bool, Metrics]:
        if pytorch_ops.get_default_device().type == "cuda":
            torch.cuda.synchronize()
        self.times.append(time.perf_counter())
        return self.times[-1] - self.times[0] >= self._seconds, Metrics()


def train(
    job: Job,
    network: torch.nn.Module,
    examples: Callable[[int], tuple[torch.Tensor, torch.Tensor]],
    seconds: float = math.inf,
) -> list[float]:
    """Returns the time of each round. `examples` gives those of a client, in a new order."""
    # pfl demands this method, and calls it in the first round. It is to spend no time there.
    network.metrics = lambda x, y: {}
    # Each worker would draw 10,000 clients ahead while it trains, which only a long run repays.
    federated_dataset._INITIAL_USER_SAMPLES_CACHE_SIZE = job.clients_per_round
    clients = federated_dataset.FederatedDataset(
        lambda number: Dataset(examples(number), user_id=number),
        itertools.cycle(job.cohorts.ravel().tolist()).__next__,
        # With these, pfl balances a cohort over its workers.
        user_id_to_weight={number: len(client.y) for number, client in enumerate(job.clients)},
    )
    model = PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), lr=1.0))
    clock = Clock(seconds)
    FederatedAveraging().run(
        NNAlgorithmParams(
            central_num_iterations=job.rounds,
            evaluation_frequency=job.rounds,
            train_cohort_size=job.clients_per_round,
            val_cohort_size=None,
        ),
        SimulatedBackend(clients, None, postprocessors=[WeightByDatapoints()]),
        model,
        NNTrainHyperParams(
            local_batch_size=job.batch_size,
            local_num_epochs=1,
            local_learning_rate=job.learning_rate,
        ),
        callbacks=[clock],
        send_metrics_to_platform=False,
    )
    return np.diff(clock.times).tolist()


def main(job_path: str, examples_path: str, result_path: str) -> None:
    job = Job.read(job_path, examples_path)
    np.random.seed(job.seed)
    torch.manual_seed(job.seed)
    network = Network(job)
    seconds = train(job, network, lambda number: shuffled(job, job.clients[number]))
    if pytorch_ops.distributed.global_rank == 0:
        name = f"{version('pfl')} on PyTorch {version('torch')}"
        job.report(result_path, name, seconds, network.test_logits())


if __name__ == "__main__":
    main(*sys.argv[1:])
