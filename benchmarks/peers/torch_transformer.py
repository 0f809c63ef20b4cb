# mypy: disable-error-code="import-not-found"
"""Builds our `transformer_lm` in PyTorch, for texts that all fill their length."""

import torch
from torch import nn
from torch.nn import functional

from benchmarks.peers.job import Job


class _Block(nn.Module):
    """Has no biases in its attention, as ours has none, and one product for its three inputs."""

    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self._heads, self.norm = heads, nn.LayerNorm(width)
        self.inward = nn.Linear(width, 3 * width, bias=False)
        self.outward = nn.Linear(width, width, bias=False)
        self.dense = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        inputs = self.inward(self.norm(x)).unflatten(2, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        seen = functional.scaled_dot_product_attention(*inputs, is_causal=True)
        x = x + self.outward(seen.transpose(1, 2).flatten(2))
        return x + self.dense(x)


class Transformer(nn.Module):
    """Gives the logits of each token of a text from those before it."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        width, heads, hidden = (job.model[key] for key in ("embedding_size", "heads", "hidden"))
        self.table = nn.Embedding(job.outputs, width)
        self.positions = nn.Parameter(torch.empty(job.test.x.shape[1], width))
        blocks = (_Block(width, heads, hidden) for _ in range(job.model["blocks"]))
        self.layers = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, job.outputs))
        # As our model starts, so that the scores compare.
        for vectors in (self.table.weight, self.positions):
            nn.init.uniform_(vectors, -0.05, 0.05)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                for weight in layer.weight.chunk(3 if layer.weight.shape[0] == 3 * width else 1):
                    nn.init.xavier_uniform_(weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.layers(functional.pad(self.table(ids[:, :-1]), (0, 0, 1, 0)) + self.positions)

    def loss(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        """Returns the mean over the texts of the sum over their tokens."""
        return functional.cross_entropy(self(x).flatten(0, 1), y.ravel(), reduction="sum") / len(y)

    def hits(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        """The unknown token, whose id is 0, is never the prediction."""
        return 1 + self(x)[..., 1:].argmax(dim=-1) == y
