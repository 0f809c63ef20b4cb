# mypy: disable-error-code="import-not-found"
"""Builds a job's model in PyTorch, for pfl and Flower."""

import numpy as np
import torch
from torch import nn

from benchmarks.peers.job import Examples, Job
from benchmarks.peers.torch_transformer import Transformer


class Network(nn.Module):
    """Implements a job's convolutions, dense layers and loss."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job
        self.layers = nn.Sequential(*self._layers(job))
        # As our models start, so that the accuracies compare.
        for weight in self.parameters():
            is_random = weight.ndim > 1 and job.hidden
            (nn.init.xavier_uniform_ if is_random else nn.init.zeros_)(weight)
        # The layout that PyTorch recommends for convolutions, on a CPU and on tensor cores.
        self.to(memory_format=torch.channels_last)

    def _layers(self, job: Job) -> list[nn.Module]:
        layers = []
        if job.filters:
            height, width, channels = job.test.x.shape[1:]
            for count in job.filters:
                convolution = nn.Conv2d(channels, count, job.kernel_size, padding="same")
                layers += [convolution, nn.ReLU(inplace=True), nn.MaxPool2d(2)]
                height, width, channels = height // 2, width // 2, count
            layers.append(nn.Flatten())
        inputs = height * width * channels if job.filters else job.test.x.shape[1]
        for units in job.hidden:
            layers += [nn.Linear(inputs, units), nn.ReLU(inplace=True)]
            inputs = units
        return [*layers, nn.Linear(inputs, job.outputs)]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers(x.permute(0, 3, 1, 2) if self._job.filters else x)

    def loss(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        if self._job.outputs == 1:
            return nn.functional.binary_cross_entropy_with_logits(self(x)[:, 0], y)
        return nn.functional.cross_entropy(self(x), y)

    def hits(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return self(x).argmax(dim=1) == y

    def test_logits(self) -> np.ndarray:
        with torch.no_grad():
            return torch.cat([self(torch.from_numpy(x)) for x in self._job.test_batches()]).numpy()


class CifarNetwork(Network):
    """Implements `benchmarks.accelerator.cifar_cnn`."""

    def _layers(self, job: Job) -> list[nn.Module]:
        layers, (height, width, channels) = [], job.test.x.shape[1:]
        for count in job.filters:
            layers += [nn.Conv2d(channels, count, job.kernel_size), nn.ReLU(inplace=True)]
            channels = count
        lost = len(job.filters) * (job.model["kernel_size"] - 1)
        inputs = ((height - lost) // 2) * ((width - lost) // 2) * channels
        (hidden,), (first, second) = job.hidden, map(nn.Dropout, job.model["dropout"])
        return [
            *(*layers, nn.MaxPool2d(2), first, nn.Flatten()),
            *(nn.Linear(inputs, hidden), nn.ReLU(), second, nn.Linear(hidden, job.outputs)),
        ]


def network_of(job: Job) -> nn.Module:
    if job.model["name"] == "transformer_lm":
        return Transformer(job)
    return CifarNetwork(job) if job.model["name"].endswith("cifar_cnn.py:build") else Network(job)


def shuffled(job: Job, client: Examples) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns a client's examples in a new order.

    Slices of these cost far less than a `DataLoader`.
    """
    order = np.random.permutation(len(client.y))
    labels = client.y[order].astype(np.float32 if job.outputs == 1 else np.int64)
    return torch.from_numpy(client.x[order]), torch.from_numpy(labels)
