"""A client program is all that one client computes. An executor runs it for each of a cohort."""

from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from models.backend import Tensor
from pipeline.preprocess import Batch
from training.trees import Tree

Context = TypeVar("Context")
State = TypeVar("State")


class ClientInfo(NamedTuple):
    """A program knows this of its client, as tensors.

    Attributes:
        examples: How many it holds.
        staleness: How many rounds old the model is that it starts from.
        faulty: 1 if it simulates a fault, and else 0.
        seed: Two int32s, which follow from the run's seed, the round and the client.
        values: What the caller gave this client alone, in the structure of `values_like`.
    """

    examples: Tensor
    staleness: Tensor
    faulty: Tensor
    seed: Tensor
    values: Any


class ClientOutput(NamedTuple):
    """An executor adds up `summed` over the cohort, and returns `own` client by client."""

    summed: Tree
    own: dict[str, Tensor]


class ClientProgram(Generic[Context, State]):
    """Consists of pure functions that start a client, step it on a batch, and finish it.

    A program knows nothing of chunks, devices or threads. For one client an executor computes:

        context = receive(shared, client)
        state = start(context)
        for each pass over the client's examples:
            state = start_pass(state, phase)
            for each batch: state = step(context, state, batch, seed, phase)
            if the pass reports: output(finish(context, state))

    Attributes:
        phases: How many kinds of pass it has. `phase` is a Python number below this.
        epochs: About how often a client goes through its examples, in all passes together.
        trains: Whether a client's weights may come to differ from another's.
        values_like: Float32 leaves in the shapes of a client's own values.
        extras_like: The shapes in one batch of any features that the caller adds step by step.
    """

    phases: int = 1
    epochs: int = 1
    trains: bool = True
    values_like: Any = ()
    extras_like: Mapping[str, Any] = {}

    def receive(self, shared: Tree, client: ClientInfo) -> Context:
        """Returns what stays fixed through a client's work. `shared` is the same for all."""
        raise NotImplementedError

    def start(self, context: Context) -> State:
        raise NotImplementedError

    def start_pass(self, state: State, phase: int) -> State:
        return state

    def step(self, context: Context, state: State, batch: Batch, seed: Tensor, phase: int) -> State:
        """Returns the state after one batch, which may end in rows of weight 0."""
        raise NotImplementedError

    def finish(self, context: Context, state: State) -> ClientOutput:
        raise NotImplementedError

    def joined_batches(self, phase: int) -> int:
        """Returns how many of a client's batches a step of this phase takes as one."""
        return 1
