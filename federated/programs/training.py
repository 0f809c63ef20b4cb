"""This program is a client's part of a round: it trains, and passes its update to the chain."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypedDict

from keras import ops

from federated import faults
from federated.aggregators.base import StreamingCombiner
from federated.aggregators.chain import COMBINER, Chain
from federated.algorithms.base import PLAIN, Algorithm
from federated.client_data import Rows
from federated.config import Faults
from federated.divergence import exploded
from federated.executors import LocalPass
from federated.local_batches import LocalBatches
from federated.programs import ClientInfo, ClientOutput, ClientProgram
from federated.sampling import Participant
from federated.tables.traffic import Traffic
from models import backend
from models.backend import Tensor
from pipeline.preprocess import Batch
from training import trees
from training.tables import layout
from training.tables.layout import Sizes
from training.trees import Tree

#: An update's plain numbers hold under this key the changes of weights that are whole numbers.
COUNTERS = "_counters"


class Counts(NamedTuple):
    """These count the clients that are finite, whose update is zero, and that are not lost.

    They are summed as one vector, because each tensor adds to the time of a fast round.
    """

    kept: Any
    zero: Any
    healthy: Any
    healthy_examples: Any


class TrainingContext(NamedTuple):
    """Holds the `algorithm` with the round's rates, and the chain's state as `aggregator`."""

    algorithm: Algorithm
    aggregator: Tree
    message: Any
    client: ClientInfo


class TrainingState(TypedDict):
    """Holds the algorithm's `local` state, the summed loss so far and the first batch's mean."""

    local: Any
    loss: Tensor
    examples: Tensor
    first_loss: Tensor


class TrainingProgram(ClientProgram[TrainingContext, TrainingState]):
    """Runs an algorithm's client methods. It shares the `server`'s state and the `rates`.

    A client's values are its memory, and then its rows of the broadcast tables. Its own output is
    what cannot be summed: whether its update was `kept`, its next `memory`, and its `update`, in
    full for a combiner of whole cohorts, and else only what its rows contribute.

    Args:
        sizes: The tables of which a client has only some rows, and how many.

    Attributes:
        update: Zeros in the shape of what the chain sees of an update.
        memory: A client's first memory, the algorithm's and the chain's.
        rows: The leaves of the broadcast that are rows of those tables.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        chain: Chain,
        faults: Faults | None,
        server: Any,
        sizes: Sizes = (),
        extras_like: Tree | None = None,
        loss_type: str = "float64",
    ) -> None:
        self.algorithm, self.chain, self.faults = algorithm, chain, faults
        self.tables, self.extras_like, self._loss_type = dict(sizes), extras_like or {}, loss_type
        self._epochs = [phase.epochs for phase in algorithm.preparation()]
        self.phases, self.epochs = 1 + len(self._epochs), 1 + sum(self._epochs)

        server, memory = layout.resized((server, algorithm.initial_memory()), sizes)
        broadcast = algorithm.broadcast(server)
        message = algorithm.receive(broadcast, memory, ops.convert_to_tensor(0))
        update, plain = _update(algorithm, message, algorithm.client_start(message))
        self.rows = layout.row_leaves(broadcast, self.tables)
        self.update = trees.zeros_like(update)
        self.memory = {"algorithm": memory, "chain": chain.initial_memory(self.update)}
        self.values_like = {"memory": self.memory, "rows": [leaf.value for leaf in self.rows]}
        self.traffic = Traffic(algorithm.downloaded(message), update, plain, chain, self.tables)

    def passes(
        self, participant: Participant, windows: Iterable[Rows], batches: LocalBatches
    ) -> list[LocalPass]:
        """Lists a client's passes of a round: the algorithm's preparation, and then training."""
        passes = [
            LocalPass(phase, windows, epochs * batches.per_epoch(participant.client), 1 + phase)
            for phase, epochs in enumerate(self._epochs)
        ]
        return [*passes, LocalPass(len(passes), windows, participant.steps, reports=True)]

    def receive(self, shared: Tree, client: ClientInfo) -> TrainingContext:
        algorithm, server = self.algorithm.with_rates(shared["rates"]), shared["server"]
        sent = layout.with_rows(algorithm.broadcast(server), self.tables, client.values["rows"])
        message = algorithm.receive(sent, client.values["memory"]["algorithm"], client.staleness)
        return TrainingContext(algorithm, server["aggregator"], message, client)

    def start(self, context: TrainingContext) -> TrainingState:
        local = context.algorithm.client_start(context.message)
        zero = ops.zeros((), self._loss_type)
        return {"local": local, "loss": zero, "examples": zero, "first_loss": zero}

    def step(
        self, context: TrainingContext, state: TrainingState, batch: Batch, seed: Tensor, phase: int
    ) -> TrainingState:
        algorithm, _, message, client = context
        batch = algorithm.task.with_samples(batch, seed)
        batch = faults.on_batch(self.faults, client.faulty, batch, algorithm.task)
        if phase < len(self._epochs):
            prepare = algorithm.preparation()[phase].step
            return {**state, "local": prepare(message, state["local"], batch, seed)}
        local, loss = algorithm.client_step(message, state["local"], batch, seed)
        loss, count = (ops.cast(x, self._loss_type) for x in (loss, ops.sum(batch.weight)))
        return {
            "local": local,
            "loss": state["loss"] + loss,
            "examples": state["examples"] + count,
            "first_loss": ops.where(state["examples"] > 0, state["first_loss"], loss / count),
        }

    def finish(self, context: TrainingContext, state: TrainingState) -> ClientOutput:
        (algorithm, aggregator, message, client), chain = context, self.chain
        update, plain = _update(algorithm, message, state["local"])
        update = faults.on_update(self.faults, client.faulty, update)
        passed = chain.apply(aggregator, client.values["memory"]["chain"], update, client.seed)

        norm = trees.norm(update)
        passed_norm = trees.norm(passed.update) if chain.stages else norm
        is_lost = exploded(state["loss"], state["examples"], state["first_loss"])
        is_lost |= (norm > 0) & (passed_norm == 0)
        counts = Counts(1, norm == 0, ~is_lost, ops.where(is_lost, 0, client.examples))
        weight = chain.combiner.weight(ops.cast(client.examples, "float32"))
        summed = {
            "weight": weight,
            "tallies": passed.tallies,
            PLAIN: trees.scale(plain, weight),
            "counts": ops.stack([ops.cast(count, self._loss_type) for count in counts]),
            "examples": state["examples"],
            "loss": state["loss"],
        }
        total, unsummed = self._contribution(aggregator, passed.update, weight)
        own = {"update": trees.ravel([leaf.value for leaf in unsummed])} if unsummed else {}
        if total is None:
            own["weight"] = weight
        else:
            summed["total"] = total
        if trees.size(self.memory):
            remembered = algorithm.remember(message, state["local"])
            own["memory"] = trees.ravel({"algorithm": remembered, "chain": passed.memory})

        # A client that diverged adds nothing, and forgets this round.
        kept = trees.all_finite([norm, passed_norm, state["loss"], summed[PLAIN]])
        summed = trees.map_leaves(lambda x: ops.where(kept, x, ops.zeros((), x.dtype)), summed)
        return ClientOutput(summed, own | {"kept": kept} if own else {})

    def unsummed(self, aggregator: Tree) -> list[layout.Leaf]:
        """Returns leaves in the shapes of those that a client's own `update` holds end to end."""
        combiner = self.chain.combiner
        if not isinstance(combiner, StreamingCombiner):
            return layout.leaves(self.update, self.tables)
        like = aggregator[COMBINER], self.update, ops.zeros(())
        return layout.row_leaves(backend.eval_shape(combiner.contribute, *like), self.tables)

    def _contribution(
        self, aggregator: Tree, update: Tree, weight: Tensor
    ) -> tuple[Tree | None, list[layout.Leaf]]:
        """Divides an update into what can be summed, if anything, and what the host must have."""
        combiner = self.chain.combiner
        if not isinstance(combiner, StreamingCombiner):
            return None, layout.leaves(update, self.tables)
        total = combiner.contribute(aggregator[COMBINER], update, weight)
        # Clients' rows differ, so the host adds them. One row of zeros keeps their place.
        least = tuple((name, 1) for name in self.tables)
        return layout.resized(total, least), layout.row_leaves(total, self.tables)


def _update(algorithm: Algorithm, message: Any, local: Any) -> tuple[Tree, Tree]:
    """Returns what a client sends through the aggregator, and the plain numbers that go past it."""
    update = dict(algorithm.client_finish(message, local))
    plain, counters = update.pop(PLAIN, {}), {}
    for name in algorithm.task.counters:
        after, before = (ops.cast(side["weights"][name], "int64") for side in (local, message))
        counters[name] = ops.cast(after - before, "float32")
    return update, plain | {COUNTERS: counters} if counters else plain
