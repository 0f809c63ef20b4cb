"""FedBuff: clients train all the time, and the server steps whenever its buffer of updates is full.

Nguyen et al. 2022, "Federated Learning with Buffered Asynchronous Aggregation", arXiv:2106.06639.
A round is one such step, and `clients_per_round` is the buffer's size. An update that is s rounds
stale is scaled by 1 / sqrt(1 + s).
"""

import dataclasses
from typing import NotRequired

from keras import ops

from federated.algorithms.base import LocalState, Message, ServerState
from federated.algorithms.fedavg import FedAvg
from federated.clock import SimulatedClock
from federated.sampling import Sampler
from models.backend import Tensor
from models.task import Weights
from pipeline.prepared.clients import Clients
from pipeline.schema import Count, NonNegative, Whole
from training import trees
from training.trees import Tree


class BufferServer(ServerState):
    """Adds `versions`, the weights of the latest rounds along a first axis, the newest first."""

    versions: Weights


class BufferMessage(Message):
    """The server offers all `versions`, and a client receives the one of its `staleness`."""

    versions: NotRequired[Weights]
    staleness: NotRequired[Tensor]


@dataclasses.dataclass(frozen=True, kw_only=True)
class FedBuff(FedAvg[BufferServer, BufferMessage, LocalState]):
    """The server keeps the weights of the last `max_staleness` rounds for clients to start from.

    Attributes:
        concurrency: Clients that train at any time. Twice the buffer if absent.
        max_staleness: Staler updates are discarded.
        spread: The deviation of the logarithm of a client's time.
    """

    # Who takes part follows from the clock, which no accountant here describes.
    allows_privacy = False

    concurrency: Count | None = None
    max_staleness: Whole = 10
    spread: NonNegative = 1.0

    def sampler(self, clients: Clients, size: int, seed: int) -> Sampler:
        return SimulatedClock(
            len(clients), size, seed, self.concurrency, self.max_staleness, self.spread
        )

    def initialize(self) -> BufferServer:
        server = super().initialize()
        versions = 1 + self.max_staleness
        past = trees.map_leaves(lambda x: ops.stack([x] * versions), server["weights"])
        return {**server, "versions": past}

    def broadcast(self, server: BufferServer) -> BufferMessage:
        return {**super().broadcast(server), "versions": server["versions"]}

    def receive(self, message: BufferMessage, memory: Tree, staleness: Tensor) -> BufferMessage:
        return {
            "round": message["round"] - ops.cast(staleness, "int64"),
            "weights": trees.map_leaves(lambda x: x[staleness], message["versions"]),
            "memory": memory,
            "staleness": staleness,
        }

    def downloaded(self, message: BufferMessage) -> Tree:
        return {"weights": self.unfrozen(message["weights"])}

    def client_finish(self, message: BufferMessage, local: LocalState) -> Tree:
        discount = ops.rsqrt(1 + ops.cast(message["staleness"], "float32"))
        return trees.scale(super().client_finish(message, local), discount)

    def end_round(self, server: BufferServer) -> BufferServer:
        def push(past: Tensor, latest: Tensor) -> Tensor:
            return ops.concatenate([latest[None], past[:-1]], axis=0)

        return {**server, "versions": trees.map_leaves(push, server["versions"], server["weights"])}
