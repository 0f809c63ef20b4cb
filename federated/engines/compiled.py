"""The `compiled` engine: the local training of many clients in one TensorFlow call.

A cohort is dealt to a few lanes, each a thread that feeds chunks to the same compiled function
and carries a running sum of contributions. Memory therefore does not grow with the cohort.
"""

import functools
import heapq
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import tensorflow as tf

from federated.aggregators.base import Aggregator
from federated.algorithms.fedavg import FedAvg
from federated.client_data import ClientData
from federated.engines.chunks import Chunk, Chunker, Segment, Work
from federated.local_batches import LocalBatches
from federated.sampling import Cohort
from pipeline.clients import Client
from training import gradients, trees
from training.trees import Tree

CHUNK_BYTES = 16 << 20
_MAX_LANES = 16
_TALLIES = ("clients", "nonfinite_clients", "examples", "loss")


class CompiledEngine:
    """Runs rounds of about `cohort_size` clients with `mean_examples` examples each."""

    def __init__(
        self,
        algorithm: FedAvg,
        aggregator: Aggregator,
        data: ClientData,
        batches: LocalBatches,
        *,
        cohort_size: int,
        mean_examples: float,
        xla: bool,
    ) -> None:
        self._algorithm, self._aggregator, self._data = algorithm, aggregator, data
        self._batches, self._xla = batches, xla
        self._lanes = min(_cores(), _MAX_LANES, cohort_size)
        self._pool = ThreadPoolExecutor(self._lanes, "fedbeam-lane")

        # One chunk should hold a lane's usual share of a round, and little more.
        clients = math.ceil(cohort_size / self._lanes)
        usual = clients * batches.epochs * math.ceil(mean_examples / batches.batch_size)
        most = CHUNK_BYTES // (data.packing.row_bytes * batches.batch_size)
        steps = max(1, min(math.ceil(usual * 1.25), most))
        self._chunker = Chunker(
            data.packing.specs, batches.batch_size, steps, segments=min(steps, 2 * clients)
        )

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def initialize(self) -> Tree:
        server = self._algorithm.initialize()
        message = self._algorithm.broadcast(server)
        update = self._algorithm.client_finish(message, self._algorithm.client_start(message))
        return {**server, "aggregator": self._aggregator.initialize(update)}

    def next(self, state: Tree, cohort: Cohort) -> tuple[Tree, dict[str, float]]:
        blank, work, finish = self._compiled

        def run_lane(clients: Sequence[Client]) -> Tree:
            carry = blank
            for chunk in self._chunker.chunks(self._works(cohort.round, clients)):
                carry = work(state, carry, chunk)
            return carry["sums"]

        first, *others = self._deal(cohort.clients)
        futures = [self._pool.submit(run_lane, clients) for clients in others]
        try:
            sums = [run_lane(first)]
        finally:
            wait(futures)  # A retry must not overlap a lane of the failed attempt.
        state, tally = finish(state, sums + [future.result() for future in futures])
        clients, nonfinite, examples, loss, moved = tally.numpy().tolist()
        return state, {
            "clients": round(clients),
            "nonfinite_clients": round(nonfinite),
            "examples": round(examples),
            "train/loss": loss / examples if examples else math.nan,
            "model_delta_l2_norm": moved,
        }

    def _works(self, round: int, clients: Sequence[Client]) -> Any:
        for client, windows in zip(clients, self._data.windows(clients), strict=True):
            seed, steps = self._batches.plan(round, client, windows)
            yield Work(client, seed, self._batches.count(client), steps)

    def _deal(self, clients: Sequence[Client]) -> list[list[Client]]:
        """Largest first, each client goes to the lane that has the fewest steps so far."""
        lanes: list[list[Client]] = [[] for _ in range(self._lanes)]
        loads = [(0, lane) for lane in range(self._lanes)]
        for client in sorted(clients, key=lambda client: -client.examples):
            load, lane = loads[0]
            lanes[lane].append(client)
            heapq.heapreplace(loads, (load + self._batches.count(client) + 1, lane))
        return lanes

    @functools.cached_property
    def _compiled(self) -> tuple[Tree, Callable[..., Tree], Callable[..., tuple[Tree, tf.Tensor]]]:
        state = self.initialize()
        message = self._algorithm.broadcast(state)
        client = self._start_client(message)
        sums = self._contribution(state, message, client, tf.ones([]))
        blank = {"client": client, "sums": trees.zeros_like(sums)}
        work = _compile(self._work, state, blank, self._chunker.spec, xla=self._xla)
        finish = _compile(self._finish, state, [blank["sums"]] * self._lanes, xla=self._xla)
        return blank, work, finish

    def _work(self, state: Tree, carry: Tree, chunk: Chunk) -> Tree:
        """Trains through one chunk. `carry` holds the sums, and a client that spans chunks."""
        message = self._algorithm.broadcast(state)

        def run_segment(number: tf.Tensor, client: Tree, sums: Tree) -> tuple[Any, ...]:
            segment = Segment(*tf.unstack(chunk.segments[number]))
            client = tf.cond(segment.done == 0, lambda: self._start_client(message), lambda: client)
            client = self._run_steps(message, client, chunk, segment)
            examples = tf.cast(segment.examples, tf.float32)
            sums = tf.cond(
                segment.is_last == 1,
                lambda: trees.add(sums, self._contribution(state, message, client, examples)),
                lambda: sums,
            )
            return number + 1, client, sums

        start = (tf.constant(0), carry["client"], carry["sums"])
        _, client, sums = tf.while_loop(lambda n, *_: n < chunk.used, run_segment, start)
        return {"client": client, "sums": sums}

    def _start_client(self, message: Tree) -> Tree:
        zero = tf.zeros([], tf.float64)
        return {"local": self._algorithm.client_start(message), "loss": zero, "examples": zero}

    def _run_steps(self, message: Tree, client: Tree, chunk: Chunk, segment: Segment) -> Tree:
        client_seed = tf.stack([segment.seed_high, segment.seed_low])

        def step(place: tf.Tensor, client: Tree) -> tuple[tf.Tensor, Tree]:
            count = chunk.counts[place]
            batch = self._data.packing.unpack([rows[place] for rows in chunk.rows], count)
            seed = gradients.step_seed(client_seed, segment.done + place - segment.begin)
            local, loss = self._algorithm.client_step(message, client["local"], batch, seed)
            return place + 1, {
                "local": local,
                "loss": client["loss"] + tf.cast(loss, tf.float64),
                "examples": client["examples"] + tf.cast(count, tf.float64),
            }

        return tf.while_loop(lambda place, _: place < segment.end, step, (segment.begin, client))[1]

    def _contribution(self, state: Tree, message: Tree, client: Tree, examples: tf.Tensor) -> Tree:
        """What a finished client adds to the sums. One that diverged is only counted."""
        update = self._algorithm.client_finish(message, client["local"])
        finite = tf.math.is_finite(trees.norm(update)) & tf.math.is_finite(client["loss"])
        kept = {
            "total": self._aggregator.contribute(state["aggregator"], update, examples),
            "examples": client["examples"],
            "loss": client["loss"],
        }
        return {
            **trees.map_leaves(lambda x: tf.where(finite, x, tf.zeros([], x.dtype)), kept),
            "clients": tf.ones([], tf.float64),
            "nonfinite_clients": tf.cast(~finite, tf.float64),
        }

    def _finish(self, state: Tree, lanes: list[Tree]) -> tuple[Tree, tf.Tensor]:
        sums = functools.reduce(trees.add, lanes)
        aggregator, update = self._aggregator.finish(state["aggregator"], sums["total"])
        new = {**self._algorithm.server_update(state, update), "aggregator": aggregator}
        names = self._algorithm.task.trainable
        moved = trees.subtract(*(trees.select(side["weights"], names) for side in (new, state)))
        tally = [*(sums[name] for name in _TALLIES), tf.cast(trees.norm(moved), tf.float64)]
        return new, tf.stack(tally)


def _compile(function: Callable[..., Any], *like: Any, xla: bool) -> Callable[..., Any]:
    """Traces `function` once, for arguments like `like`.

    The traced function takes and returns flat lists, because TensorFlow's matching of nested
    arguments costs more than a small client's training.
    """
    returned = []

    def flat(*leaves: tf.Tensor) -> list[tf.Tensor]:
        returned.append(function(*tf.nest.pack_sequence_as(like, leaves)))
        return tf.nest.flatten(returned[0])

    specs = [tf.TensorSpec(leaf.shape, leaf.dtype) for leaf in tf.nest.flatten(like)]
    traced = tf.function(flat, jit_compile=xla, autograph=False).get_concrete_function(*specs)

    def call(*arguments: Any) -> Any:
        leaves = [x if tf.is_tensor(x) else tf.constant(x) for x in tf.nest.flatten(arguments)]
        return tf.nest.pack_sequence_as(returned[0], traced(*leaves))

    return call


def _cores() -> int:
    if tf.config.get_visible_devices("GPU"):
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
