"""This program scores each client's own model, which the client may train first."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypedDict

from keras import ops

from federated.client_data import WINDOW_BYTES, Rows
from federated.executors import ClientInput, CohortInput, Executors, LocalPass
from federated.programs import ClientInfo, ClientOutput, ClientProgram
from federated.simulation import Simulation
from models import backend
from models.backend import Tensor
from models.heads import Sums
from models.task import Task, Weights
from pipeline.prepared.clients import Client
from pipeline.preprocess import Batch
from training import gradients, trees
from training.optimizers import Optimizer, OptState
from training.trees import Tree

#: A call scores at most this many clients, and fewer if their examples or results are large.
CLIENTS_AT_ONCE = 64
_SCORE = 0


class LocalTraining(NamedTuple):
    """A client trains only the variables in `names`, with a fresh optimizer in each pass.

    Attributes:
        rate: Gives the rate in place of the optimizer's, where trials change it.
    """

    names: list[str]
    optimizer: Optimizer
    epochs: int
    rate: Callable[[], float] | None = None

    @property
    def learning_rate(self) -> float:
        return float(self.rate() if self.rate else self.optimizer.learning_rate)

    def at_unit_rate(self) -> "LocalTraining":
        """Returns the same training, for which a `rate_factor` is the rate itself."""
        return self._replace(rate=lambda: 1.0)


class EvaluationState(TypedDict):
    """Holds a client's `own` copies of the weights that differ by client, and its metric `sums`."""

    own: Weights
    optimizers: list[OptState]
    sums: Tree


class _Weights(NamedTuple):
    shared: Weights
    personal: Weights
    rates: list[Tensor]


class EvaluationProgram(ClientProgram[_Weights, EvaluationState]):
    """Has a phase that scores, and one for each of `trainings`.

    A client's values are its `personal` variables, and its own output is its metric sums.

    Args:
        weights: Like those that the clients will share.
        score_rows: About how many examples to score at once.
    """

    def __init__(
        self,
        task: Task,
        simulation: Simulation,
        weights: Weights,
        personal: list[str],
        trainings: Sequence[LocalTraining],
        score_rows: int,
        extras_like: Tree | None = None,
    ) -> None:
        self._task, self._simulation, self._trainings = task, simulation, trainings
        self.values_like, self.extras_like = trees.select(weights, personal), extras_like or {}
        self.phases, self.epochs = 1 + len(trainings), 1 + sum(each.epochs for each in trainings)
        self._own = sorted({*personal, *(name for each in trainings for name in each.names)})
        self.trains = bool(trainings)
        self._joined = max(1, score_rows // simulation.batches.batch_size)

        def of_one_row(weights: Weights) -> Tree:
            packing = simulation.data.packing
            rows = [ops.zeros((1, *spec.shape), spec.dtype) for spec in packing.specs]
            return self._sums(weights, packing.unpack(rows, 1))

        self._sums_like = backend.eval_shape(of_one_row, weights)

    def run(
        self,
        executors: Executors,
        weights: Weights,
        clients: Iterable[ClientInput],
        rate_factor: float = 1.0,
    ) -> Iterator[tuple[Client, list[Sums]]]:
        """Yields each client with the sums of its scoring passes. Randomness is round 0's.

        Every training's learning rate is multiplied by `rate_factor`.
        """
        rates = trees.as_tensors([rate_factor * each.learning_rate for each in self._trainings])
        for block in self._blocks(iter(clients)):
            cohort = CohortInput.of(0, block)
            own = executors.for_each_client(self, {"weights": weights, "rates": rates}, cohort).own
            for participant in cohort.participants:
                yield participant.client, list(own[participant.client.id])

    def receive(self, shared: Tree, client: ClientInfo) -> _Weights:
        return _Weights(shared["weights"], client.values, shared["rates"])

    def start(self, context: _Weights) -> EvaluationState:
        own = trees.select(context.shared, self._own) | context.personal
        optimizers = [self._new_optimizer(each, own) for each in self._trainings]
        return {"own": own, "optimizers": optimizers, "sums": trees.zeros_like(self._sums_like)}

    def start_pass(self, state: EvaluationState, phase: int) -> EvaluationState:
        if phase == _SCORE:
            return {**state, "sums": trees.zeros_like(self._sums_like)}
        optimizers = list(state["optimizers"])
        optimizers[phase - 1] = self._new_optimizer(self._trainings[phase - 1], state["own"])
        return {**state, "optimizers": optimizers}

    def step(
        self, context: _Weights, state: EvaluationState, batch: Batch, seed: Tensor, phase: int
    ) -> EvaluationState:
        task, own = self._task, state["own"]
        if phase == _SCORE:
            sums = self._sums(context.shared | own, batch)
            return {**state, "sums": trees.add(state["sums"], sums)}
        (names, optimizer, *_), optimizers = self._trainings[phase - 1], list(state["optimizers"])
        optimizer = optimizer.with_rate(context.rates[phase - 1]).constrained(task.constraints)
        grads = gradients.compute(task, context.shared | own, batch, seed, ops.sum(batch.weight))
        wanted = {name: x for name, x in grads.gradients.items() if name in names}
        optimizers[phase - 1], updated = optimizer.apply(
            optimizers[phase - 1], own | grads.state, wanted
        )
        return {**state, "own": own | trees.select(updated, names), "optimizers": optimizers}

    def finish(self, context: _Weights, state: EvaluationState) -> ClientOutput:
        return ClientOutput({}, state["sums"])

    def joined_batches(self, phase: int) -> int:
        return self._joined if phase == _SCORE else 1

    def _sums(self, weights: Weights, batch: Batch) -> Tree:
        sums = self._task.metric_sums(weights, batch)
        # Float32 would stop counting at 16 million.
        return {name: ops.cast(x, "float64") for name, x in sums.items()}

    def _new_optimizer(self, training: LocalTraining, own: Weights) -> OptState:
        trained = [name for name in training.names if name in self._task.trainable]
        return training.optimizer.initialize(trees.select(own, trained))

    def _blocks(self, clients: Iterator[ClientInput]) -> Iterator[list[ClientInput]]:
        """Groups clients so that their examples, values and results stay small together."""
        step_bytes = self._simulation.data.packing.row_bytes * self._simulation.batches.batch_size
        sums_bytes, values_bytes = 8 * trees.size(self._sums_like), 4 * trees.size(self.values_like)
        while True:
            block, size = [], 0
            for client in itertools.islice(clients, CLIENTS_AT_ONCE):
                block.append(client)
                size += sum(x.steps * step_bytes + x.reports * sums_bytes for x in client.passes)
                if (size := size + values_bytes) > WINDOW_BYTES:
                    break
            if not block:
                return
            yield block


def scoring_pass(windows: Iterable[Rows], batch_size: int) -> LocalPass:
    """Returns a pass that scores these examples once, in their stored order."""
    return LocalPass(_SCORE, windows, batches_in(windows, batch_size), shuffle=False, reports=True)


def training_pass(number: int, windows: Iterable[Rows], steps: int, stream: int) -> LocalPass:
    """Returns a pass of the training that has this `number` among the program's, from 0."""
    return LocalPass(1 + number, windows, steps, stream)


def batches_in(windows: Iterable[Rows], batch_size: int) -> int:
    return sum(-(-len(rows[0]) // batch_size) for rows in windows)
