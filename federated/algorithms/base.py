"""This is the interface of a federated algorithm. A round calls its methods in this order:

    server      broadcast ──────────────────────────────────────────▶ server_update ─▶ end_round
    each client     └─▶ receive ─▶ client_start ─▶ client_step ... ─▶ client_finish, remember

The methods are pure functions, which are traced once and compiled. Their states are plain dicts of
tensors. An algorithm that needs more keys than those below extends the `TypedDict`.
"""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Generic, NamedTuple, NotRequired, Self, TypedDict, TypeVar, cast

from keras import ops

from federated.sampling import Sampler, UniformSampler
from models.backend import Tensor
from models.task import Task, Weights
from pipeline.prepared.clients import Clients
from pipeline.preprocess import Batch
from training import gradients, trees
from training.gradients import Gradients
from training.optimizers import Optimizer, OptState
from training.trees import Tree

#: An update holds under this key any small numbers that are averaged past the aggregator.
PLAIN = "plain"


class ServerState(TypedDict):
    """The server keeps this between rounds. The engine counts `round` up before each."""

    round: Tensor
    weights: Weights
    optimizer: OptState


class Message(TypedDict):
    """A client starts from this. `receive` adds what it remembers from its last round."""

    round: Tensor
    weights: Weights
    memory: NotRequired[Tree]


class LocalState(TypedDict):
    """A client carries this from one step to the next."""

    weights: Weights
    optimizer: NotRequired[OptState]


class Rates(TypedDict):
    """The learning rates are inputs of a compiled round, so that trials can share it."""

    client: Any
    server: Any


class Phase(NamedTuple):
    """Describes passes that a client makes before it trains. `step` returns its next state."""

    step: Callable[[Any, Any, Batch, Tensor], Any]
    epochs: int = 1


S = TypeVar("S", bound=ServerState)
M = TypeVar("M", bound=Message)
L = TypeVar("L", bound=LocalState)
_State = TypeVar("_State")


def replaced(state: _State, **entries: Any) -> _State:
    """Returns a copy of a state with these entries, and keeps its type."""
    return cast(_State, {**cast(Tree, state), **entries})


@dataclasses.dataclass(frozen=True)
class Algorithm(Generic[S, M, L]):
    """Says what the server and the clients compute. Most algorithms subclass `FedAvg`."""

    #: True if a round needs nothing of a client but one clipped update, from any cohort.
    allows_privacy: ClassVar[bool] = True
    #: True if clients need only the embedding rows that they look up. It is not inherited.
    by_rows: ClassVar[bool] = False

    task: Task
    client_optimizer: Optimizer
    server_optimizer: Optimizer

    # An algorithm must define these six methods.

    def initialize(self) -> S:
        """Returns the server's state before round 1."""
        raise NotImplementedError

    def broadcast(self, server: S) -> M:
        """Returns what the server sends to every client of the cohort."""
        raise NotImplementedError

    def client_start(self, message: M) -> L:
        """Returns a client's state before its first step."""
        raise NotImplementedError

    def client_step(self, message: M, local: L, batch: Batch, seed: Tensor) -> tuple[L, Tensor]:
        """Returns a client's state after one batch, and that batch's summed loss."""
        raise NotImplementedError

    def client_finish(self, message: M, local: L) -> Tree:
        """Returns the update that a client sends, with its change of weights under `delta`."""
        raise NotImplementedError

    def server_update(self, server: S, update: Tree, participation: Tensor) -> S:
        """Returns the server's next state.

        Args:
            update: The aggregate of the clients' updates.
            participation: The cohort's share of the weight of all clients.
        """
        raise NotImplementedError

    # It may override these.

    def sampler(self, clients: Clients, size: int, seed: int) -> Sampler:
        """Returns what chooses each round's cohort."""
        return UniformSampler(len(clients), size, seed)

    def initial_memory(self) -> Tree:
        """Returns the float32 tensors that a client keeps between rounds, before its first."""
        return {}

    def receive(self, message: M, memory: Tree, staleness: Tensor) -> M:
        """Returns the broadcast as it reaches a client that began `staleness` rounds ago."""
        return replaced(message, memory=memory)

    def preparation(self) -> list[Phase]:
        """Returns the passes that a client makes between `client_start` and its first step."""
        return []

    def remember(self, message: M, local: L) -> Tree:
        """Returns what a client keeps for its next round."""
        return message["memory"]

    def gradient_pass(self) -> "Algorithm | None":
        """Returns an algorithm that the cohort runs first, as Mime does for its mean gradient."""
        return None

    def after_gradient_pass(self, server: S, update: Tree) -> S:
        """Returns the state to broadcast, given the aggregate of the gradient pass."""
        return server

    def end_round(self, server: S) -> S:
        """Runs last in every round, also in one that had no update to apply."""
        return server

    def downloaded(self, message: M) -> Tree:
        """Returns the part of a received message that counts as bytes down."""
        sent: Tree = {key: part for key, part in message.items() if key not in ("round", "memory")}
        return sent | {"weights": self.unfrozen(sent["weights"])} if "weights" in sent else sent

    # These are for an algorithm or an engine to call.

    def gradients(self, weights: Weights, batch: Batch, seed: Tensor) -> Gradients:
        """Differentiates the batch's mean loss."""
        return gradients.compute(self.task, weights, batch, seed, ops.sum(batch.weight))

    def trainable(self, weights: Weights) -> Weights:
        """Selects the weights that an optimizer moves."""
        return trees.select(weights, self.task.trainable)

    def unfrozen(self, weights: Weights) -> Weights:
        """Selects the weights that travel. A client is taken to hold the frozen ones already."""
        frozen = set(self.task.frozen)
        return {name: x for name, x in weights.items() if name not in frozen}

    def with_rates(self, rates: Rates) -> Self:
        """Returns a copy whose optimizers have these rates, which may be tensors."""
        changed = copy.copy(self)  # A subclass's constructor may take other arguments.
        vars(changed)["client_optimizer"] = self.client_optimizer.with_rate(rates["client"])
        vars(changed)["server_optimizer"] = self.server_optimizer.with_rate(rates["server"])
        return changed
