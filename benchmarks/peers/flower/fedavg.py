# mypy: disable-error-code="import-not-found"
"""Times Flower's `Server` and `FedAvg` strategy, with the clients in the same process.

Flower's own simulation runs on Ray, which probes the metadata addresses of clouds.
"""

import queue
import sys
import time
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from flwr.client import NumPyClient
from flwr.common import FitIns, FitRes, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import Server, SimpleClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import FedAvg

from benchmarks.peers.job import Examples, Job, cores
from benchmarks.peers.torch_network import Network, shuffled


def get_weights(network: Network) -> list[np.ndarray]:
    return [weight.detach().numpy().copy() for weight in network.parameters()]


def set_weights(network: Network, weights: list[np.ndarray]) -> None:
    for weight, value in zip(network.parameters(), weights, strict=True):
        weight.detach().copy_(torch.from_numpy(value))


class Client(NumPyClient):
    """Trains on one of the `idle` networks, as building its own would slow each round."""

    def __init__(self, job: Job, examples: Examples, idle: queue.SimpleQueue[Network]) -> None:
        self._job, self._examples, self._idle = job, examples, idle

    def fit(self, parameters: list[np.ndarray], config: Any) -> tuple[Any, int, dict[str, Any]]:
        job, network = self._job, self._idle.get()
        try:
            set_weights(network, parameters)
            optimizer = torch.optim.SGD(network.parameters(), lr=job.learning_rate)
            x, y = shuffled(job, self._examples)
            for batch in zip(x.split(job.batch_size), y.split(job.batch_size), strict=True):
                optimizer.zero_grad()
                network.loss(*batch).backward()
                optimizer.step()
            return get_weights(network), len(y), {}
        finally:
            self._idle.put(network)


class InProcess(ClientProxy):
    """Calls a client directly, in place of Flower's connection to it."""

    def __init__(self, number: int, client: Client) -> None:
        super().__init__(str(number))
        self._client = client.to_client()

    def fit(self, ins: FitIns, timeout: float | None, group_id: int | None) -> FitRes:
        return self._client.fit(ins)

    def _unused(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("a round of training calls only `fit`")

    get_properties = get_parameters = evaluate = reconnect = _unused


class GivenCohorts(SimpleClientManager):
    """Gives Flower our cohorts, in place of those that it would sample."""

    def __init__(self, cohorts: np.ndarray) -> None:
        super().__init__()
        self._cohorts = iter(cohorts)

    def sample(self, *_: Any, **__: Any) -> list[ClientProxy]:
        return [self.clients[str(number)] for number in next(self._cohorts)]


def train(job: Job, network: Network) -> list[float]:
    """Returns the seconds of each round.

    The setup `side_by_side` trains a client a core; otherwise each in turn has all cores.
    """
    workers = min(cores(), job.clients_per_round) if "side_by_side" in job.setup else 1
    torch.set_num_threads(cores() // workers)
    idle: queue.SimpleQueue[Network] = queue.SimpleQueue()
    for _ in range(workers):
        idle.put(Network(job))
    manager = GivenCohorts(job.cohorts)
    for number, examples in enumerate(job.clients):
        manager.register(InProcess(number, Client(job, examples, idle)))
    server = Server(client_manager=manager, strategy=FedAvg())
    server.set_max_workers(workers)
    server.parameters, seconds = ndarrays_to_parameters(get_weights(network)), []
    for round in range(1, job.rounds + 1):
        started = time.perf_counter()
        server.parameters, _, (_, failures) = server.fit_round(round, timeout=None)
        seconds.append(time.perf_counter() - started)
        if failures:  # Flower would go on without them, and so seem faster.
            raise failures[0]
    set_weights(network, parameters_to_ndarrays(server.parameters))
    return seconds


def main(job_path: str, examples_path: str, result_path: str) -> None:
    job = Job.read(job_path, examples_path)
    np.random.seed(job.seed)
    torch.manual_seed(job.seed)
    network = Network(job)
    seconds = train(job, network)
    torch.set_num_threads(cores())
    name = f"{version('flwr')} on PyTorch {version('torch')}"
    job.report(result_path, name, seconds, network.test_logits())


if __name__ == "__main__":
    main(*sys.argv[1:])
