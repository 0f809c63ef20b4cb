# mypy: disable-error-code="import-not-found"
"""Trains with pfl on its device, in TF32, as one of the processes of `search.py`."""

import contextlib
import dataclasses
import os
import sys
from importlib.metadata import version
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch
from pfl.internal.ops.pytorch_ops import get_default_device

from benchmarks.peers.job import Job
from benchmarks.peers.pfl.fedavg import train
from benchmarks.peers.torch_network import network_of

#: How long the processes train side by side, for each number of them.
_SECONDS = 3.0


class Trainer:
    """Holds every client's examples on the device, so that no step waits for a copy."""

    def __init__(self, job: Job) -> None:
        self._job, self._device = job, get_default_device()
        sizes = [len(client.y) for client in job.clients]
        columns = (np.concatenate(column) for column in zip(*job.clients, strict=True))
        self._x, self._y = (self._tensor(column).split(sizes) for column in columns)

    def score(self) -> dict[str, Any]:
        """Trains the whole job from new weights, and returns its rounds' times and test scores."""
        job, network = self._job, network_of(self._job)
        seconds = train(job, network, self._shuffled)
        network.eval()
        loss, hits = 0.0, []
        with torch.no_grad():
            for x, y in zip(*(self._tensor(column).split(250) for column in job.test), strict=True):
                loss += len(y) * float(network.loss(x, y))
                hits.append(network.hits(x, y).ravel())
        is_gpu = self._device.type == "cuda"
        return {
            "version": f"{version('pfl')} on PyTorch {torch.__version__}",
            "device": torch.cuda.get_device_name() if is_gpu else "cpu",
            "seconds": seconds,
            "scored": job.rounds,
            "accuracy": float(torch.cat(hits).float().mean()),
            "loss": loss / len(job.test.y),
            "weights": sum(weight.numel() for weight in network.parameters()),
        }

    def share(self, clients: int, seconds: float) -> list[float]:
        """Trains rounds of so many clients until `seconds` have passed, and returns their times."""
        cohorts = np.random.default_rng(os.getpid()).permutation(self._job.cohorts.ravel())
        job = dataclasses.replace(
            self._job, cohorts=cohorts, clients_per_round=clients, rounds=1_000_000
        )
        return train(job, network_of(job), self._shuffled, seconds)

    def _shuffled(self, client: int) -> tuple[torch.Tensor, torch.Tensor]:
        order = torch.randperm(len(self._y[client]), device=self._device)
        return self._x[client][order], self._y[client][order]

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(array).to(self._device)
        return tensor if tensor.is_floating_point() else tensor.long()


def main(job_path: str, examples_path: str, descriptor: str) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    torch.backends.cudnn.benchmark = True
    job = Job.read(job_path, examples_path)
    torch.manual_seed(job.seed)
    trainer, search = Trainer(job), Connection(int(descriptor))
    trainer.share(2, 0)  # Loads and chooses the kernels.
    search.send(None)
    with contextlib.suppress(EOFError):
        while True:
            clients = search.recv()
            search.send(trainer.share(clients, _SECONDS) if clients else trainer.score())


if __name__ == "__main__":
    main(*sys.argv[1:])
