"""FedBuff: clients train all the time, and the server steps whenever its buffer of updates is full.

Nguyen et al. 2022, "Federated Learning with Buffered Asynchronous Aggregation", arXiv:2106.06639.
A round is one such step, and `clients_per_round` is the buffer's size. An update that is s rounds
stale is scaled by 1 / sqrt(1 + s).
"""

import dataclasses

import tensorflow as tf

from federated.algorithms.fedavg import FedAvg
from federated.clock import SimulatedClock
from federated.sampling import Sampler
from pipeline.prepared.clients import Clients
from pipeline.schema import Count, NonNegative, Whole
from training import trees
from training.trees import Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class FedBuff(FedAvg):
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

    def initialize(self) -> Tree:
        server = super().initialize()
        versions = 1 + self.max_staleness
        past = trees.map_leaves(lambda x: tf.stack([x] * versions), server["weights"])
        return {**server, "versions": past}

    def broadcast(self, server: Tree) -> Tree:
        return {"round": server["round"], "versions": server["versions"]}

    def receive(self, message: Tree, memory: Tree, staleness: tf.Tensor) -> Tree:
        return {
            "round": message["round"] - tf.cast(staleness, tf.int64),
            "weights": trees.map_leaves(lambda x: x[staleness], message["versions"]),
            "memory": memory,
            "staleness": staleness,
        }

    def downloaded(self, message: Tree) -> Tree:
        return super().downloaded(trees.select(message, ["weights"]))

    def client_finish(self, message: Tree, local: Tree) -> Tree:
        discount = tf.math.rsqrt(1 + tf.cast(message["staleness"], tf.float32))
        return trees.scale(super().client_finish(message, local), discount)

    def end_round(self, server: Tree) -> Tree:
        def push(past: tf.Tensor, latest: tf.Tensor) -> tf.Tensor:
            return tf.concat([latest[None], past[:-1]], axis=0)

        return {**server, "versions": trees.map_leaves(push, server["versions"], server["weights"])}
