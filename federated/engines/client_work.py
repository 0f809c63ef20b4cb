"""What the clients of one chunk do, as a pure function for TensorFlow to trace."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from federated import faults
from federated.aggregators.base import StreamingCombiner
from federated.aggregators.chain import COMBINER, Chain
from federated.algorithms.fedavg import PLAIN, FedAvg
from federated.config import Faults
from federated.divergence import exploded
from federated.engines.chunks import Chunk, Segment
from federated.packing import Packing
from federated.tables import layout
from federated.tables.layout import Sizes
from federated.tables.traffic import Traffic
from pipeline.preprocess import Batch
from training import gradients, trees
from training.trees import Tree

_Step = Callable[[Tree, Batch, tf.Tensor, tf.Tensor], Tree]


class Counts(NamedTuple):
    """Of clients: those that are finite, whose update is zero, and that are not lost.

    They are summed as one vector, because each tensor adds to the time of a fast round.
    """

    kept: Any
    zero: Any
    sound: Any
    sound_examples: Any


class ClientWork:
    """Trains clients, passes their updates through the chain's stages, and sums what it can.

    Attributes:
        update: Zeros in the shape of what the chain sees of an update.
        memory: A client's first memory, the algorithm's and the chain's.
        tables: Those of which a client has only as many rows as `sizes` says.
        rows: Their leaves in the broadcast.
        given: Like what a chunk holds for each client: its memory, and then those rows.
        unsummed: The leaves of the `update` among a client's own results, after `blank`.
    """

    def __init__(
        self,
        algorithm: FedAvg,
        chain: Chain,
        packing: Packing,
        faults: Faults | None,
        server: Tree,
        sizes: Sizes = (),
        loss_type: tf.DType = tf.float64,
    ) -> None:
        self._loss_type = loss_type
        self.algorithm, self.chain, self._packing, self.faults = algorithm, chain, packing, faults
        self.phases = algorithm.preparation()
        self.tables = dict(sizes)
        server, memory = layout.resized((server, algorithm.initial_memory()), sizes)
        broadcast = algorithm.broadcast(server)
        self.rows = layout.row_leaves(broadcast, self.tables)
        self.unsummed: list[layout.Leaf] = []
        self._message = algorithm.receive(broadcast, memory, tf.constant(0))
        update = algorithm.client_finish(self._message, algorithm.client_start(self._message))
        self.update = trees.zeros_like(_without_plain(update))
        self.memory = {"algorithm": memory, "chain": chain.initial_memory(self.update)}
        self.given = {"memory": self.memory, "rows": [leaf.value for leaf in self.rows]}
        self.traffic = Traffic(algorithm.downloaded(self._message), update, chain, self.tables)

    @functools.cached_property
    def bytes_down(self) -> int:
        """What one client receives, if every table goes whole."""
        return self.traffic.down({})

    @functools.cached_property
    def bytes_up(self) -> int:
        return self.traffic.up({})

    def blank(self, state: Tree) -> tuple[Tree, Tree]:
        """What a lane carries before its first chunk, and zeros like one client's own results."""
        client = self._start(self._message)
        segment = Segment(*[tf.constant(0)] * len(Segment._fields))

        def end() -> tuple[Tree, Tree]:
            return self.end(state, self._message, self.memory, client, segment)

        traced = tf.function(end, autograph=False).get_concrete_function()
        sums, own = map(trees.zeros_like, traced.structured_outputs)
        return {"client": client, "sums": sums}, own

    def run(self, own: Tree, state: Tree, carry: Tree, chunk: Chunk) -> tuple[Tree, Tree]:
        """Trains through one chunk.

        Args:
            own: As `blank` gives it.
            carry: The sums so far, and a client that spans chunks.

        Returns:
            The next carry, and by segment what cannot be summed: whether the client's update was
            `kept`, its next `memory`, and the `update`: all of it for a combiner of whole cohorts,
            and else what its rows contribute.
        """
        broadcast = self.algorithm.broadcast(state)

        def run_segment(number: tf.Tensor, client: Tree, sums: Tree, rows: Tree) -> tuple[Any, ...]:
            segment = Segment(*tf.unstack(chunk.segments[number]))
            given = trees.unravel(self.given, chunk.memories[number])
            memory, sent = given["memory"], layout.with_rows(broadcast, self.tables, given["rows"])
            message = self.algorithm.receive(sent, memory["algorithm"], segment.staleness)
            client = tf.cond(segment.is_first == 1, lambda: self._start(message), lambda: client)
            client = self._run_phase(message, client, chunk, segment)

            def end() -> tuple[Tree, Tree]:
                added, found = self.end(state, message, memory, client, segment)
                return trees.add(sums, added), found

            sums, found = tf.cond(segment.is_last == 1, end, lambda: (sums, trees.zeros_like(own)))
            return number + 1, client, sums, {k: rows[k].write(number, found[k]) for k in rows}

        rows = rows_for(own, chunk.segments.shape[0])
        start = (tf.constant(0), carry["client"], carry["sums"], rows)
        _, client, sums, rows = tf.while_loop(lambda n, *_: n < chunk.used, run_segment, start)
        return {"client": client, "sums": sums}, {key: each.stack() for key, each in rows.items()}

    def _start(self, message: Tree) -> Tree:
        zero = tf.zeros([], self._loss_type)
        local = self.algorithm.client_start(message)
        return {"local": local, "loss": zero, "examples": zero, "first_loss": zero}

    def _run_phase(self, message: Tree, client: Tree, chunk: Chunk, segment: Segment) -> Tree:
        def prepare(step: Any, client: Tree, batch: Batch, seed: tf.Tensor, _: tf.Tensor) -> Tree:
            return {**client, "local": step(message, client["local"], batch, seed)}

        def train(client: Tree, batch: Batch, seed: tf.Tensor, count: tf.Tensor) -> Tree:
            local, loss = self.algorithm.client_step(message, client["local"], batch, seed)
            loss, count = tf.cast(loss, self._loss_type), tf.cast(count, self._loss_type)
            return {
                "local": local,
                "loss": client["loss"] + loss,
                "examples": client["examples"] + count,
                "first_loss": tf.where(client["examples"] > 0, client["first_loss"], loss / count),
            }

        steps: list[_Step] = [*(functools.partial(prepare, p.step) for p in self.phases), train]
        loops = [functools.partial(self._loop, step, client, chunk, segment) for step in steps]
        return tf.switch_case(segment.phase, loops) if self.phases else loops[0]()

    def _loop(self, step: _Step, client: Tree, chunk: Chunk, segment: Segment) -> Tree:
        task, client_seed = self.algorithm.task, tf.stack([segment.seed_high, segment.seed_low])

        def one(place: tf.Tensor, client: Tree) -> tuple[tf.Tensor, Tree]:
            seed = gradients.step_seed(client_seed, segment.done + place - segment.begin)
            batch = task.with_samples(chunk.batch(self._packing, place), seed)
            batch = faults.on_batch(self.faults, segment.faulty, batch, task)
            return place + 1, step(client, batch, seed, chunk.counts[place])

        return tf.while_loop(lambda place, _: place < segment.end, one, (segment.begin, client))[1]

    def end(
        self, state: Tree, message: Tree, memory: Tree, client: Tree, segment: Segment
    ) -> tuple[Tree, Tree]:
        """What a finished client adds to the sums, and its own results."""
        chain, combiner = self.chain, self.chain.combiner
        whole = self.algorithm.client_finish(message, client["local"])
        update = faults.on_update(self.faults, segment.faulty, _without_plain(whole))
        norm, weight = trees.norm(update), combiner.weight(tf.cast(segment.examples, tf.float32))
        seed = tf.stack([segment.seed_high, segment.seed_low])
        passed = chain.apply(state["aggregator"], memory["chain"], update, seed)
        passed_norm = trees.norm(passed.update) if chain.stages else norm
        is_lost = exploded(client["loss"], client["examples"], client["first_loss"])
        is_lost |= (norm > 0) & (passed_norm == 0)
        counts = Counts(1, norm == 0, ~is_lost, tf.where(is_lost, 0, segment.examples))
        sums = {
            "weight": weight,
            "tallies": passed.tallies,
            PLAIN: trees.scale(whole.get(PLAIN, {}), weight),
            "counts": tf.stack([tf.cast(count, self._loss_type) for count in counts]),
            "examples": client["examples"],
            "loss": client["loss"],
        }
        own: Tree = {}
        if isinstance(combiner, StreamingCombiner):
            total = combiner.contribute(state["aggregator"][COMBINER], passed.update, weight)
            # Clients' rows differ, so the host adds them. One row of zeros keeps their place.
            unsummed = layout.row_leaves(total, self.tables)
            sums["total"] = layout.resized(total, tuple((name, 1) for name in self.tables))
        else:
            unsummed, own["weight"] = layout.leaves(passed.update, self.tables), weight
        self.unsummed = unsummed
        if unsummed:
            own["update"] = trees.ravel({"leaves": [leaf.value for leaf in unsummed]})
        if trees.size(self.memory):
            remembered = self.algorithm.remember(message, client["local"])
            own["memory"] = trees.ravel({"algorithm": remembered, "chain": passed.memory})

        # A client that diverged adds nothing, and forgets this round.
        checked = [norm, passed_norm, client["loss"], *tf.nest.flatten(sums[PLAIN])]
        kept = tf.reduce_all([tf.reduce_all(tf.math.is_finite(x)) for x in checked])
        sums = trees.map_leaves(lambda x: tf.where(kept, x, tf.zeros([], x.dtype)), sums)
        return sums, own | {"kept": kept} if own else {}


def rows_for(own: Tree, size: int) -> Tree:
    """Room for the `own` results of so many clients."""
    return {key: tf.TensorArray(x.dtype, size, element_shape=x.shape) for key, x in own.items()}


def _without_plain(update: Tree) -> Tree:
    return {key: part for key, part in update.items() if key != PLAIN}
