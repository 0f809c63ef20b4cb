"""Lays whole rounds out in lanes, as the numbers of rows that lie on the devices already."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from federated.executors.chunks import Chunk, Segment
from federated.executors.jax import orders, placement
from federated.sampling import Cohort
from federated.simulation import Simulation
from models import backend
from pipeline.prepared.clients import Client, Clients
from training.distribution.jax.mesh import Mesh

#: Rounds are laid out together as long as their examples and picks have about this size.
_BLOCK_BYTES = 256 << 20
#: A larger round goes through the executor, which holds only a chunk of it at a time.
_ROUND_BYTES = 1 << 30


class Lane(NamedTuple):
    """Holds the `picks` and `counts` of batches by step, and a segment for each client."""

    picks: Any
    counts: Any
    segments: Any

    def chunk(self, rows: Sequence[Any]) -> Chunk:
        return Chunk([_Picked(x, self.picks) for x in rows], {}, self.counts, self.segments, (), ())

    def segment(self, number: Any) -> Segment:
        """Each is a client's only pass, and so needs no branch."""
        return Segment(*self.segments[number])._replace(done=0, phase=0, starts_client=1)


class Block(NamedTuple):
    """Holds the first `used` of `rounds`. Round n has the segments from `bounds[n]` to the next."""

    rows: list[Any]
    lanes: Lane
    rounds: Any
    bounds: Any
    used: Any


#: How a block lies on the devices.
SPECS = Block(placement.WHOLE, placement.BY_DEVICE, *[placement.WHOLE] * 3)


class _Picked(NamedTuple):
    matrix: Any
    picks: Any

    def __getitem__(self, place: Any) -> Any:
        return backend.gather(self.matrix, self.picks[place])


class Layout:
    """Lays rounds out in so many `lanes`.

    Args:
        everyone: All clients, if their examples are to stay on the devices. Otherwise each block
            brings those of its own.
    """

    def __init__(
        self, simulation: Simulation, mesh: Mesh, lanes: int, everyone: Clients | None
    ) -> None:
        self._simulation, self._mesh, self._lanes = simulation, mesh, lanes
        self._everyone = everyone
        self._resident: tuple[list[Any], dict[Client, int]] | None = None
        self._capacities = collections.Counter[str]()

    def fitting(self, cohorts: Sequence[Cohort]) -> Sequence[Cohort]:
        """Returns as many of the first cohorts as make one block, which may be none."""
        batch_size, total = self._simulation.batches.batch_size, 0
        for count, (_, participants, _) in enumerate(cohorts):
            steps = sorted([each.steps for each in participants], reverse=True)
            picks = 4 * batch_size * self._lanes * sum(steps[:: self._lanes])
            examples = sum([each.client.examples for each in participants])
            rows = examples * self._simulation.data.packing.row_bytes
            total += picks + (0 if self._everyone else rows)
            if picks + rows > _ROUND_BYTES or (count and total > _BLOCK_BYTES):
                return cohorts[:count]
        return cohorts

    def block(self, cohorts: Sequence[Cohort], most: int) -> Block:
        """Lays out these cohorts, in a block that has room for `most`, and sends it off."""
        simulation, batches = self._simulation, self._simulation.batches
        rows, firsts = self._rows(cohorts)
        passes, begins, bounds = self._passes(cohorts, firsts)
        # Room for a usual block at once, as each new shape is compiled anew.
        scale = most / len(cohorts) if self._everyone else 1
        steps = self._capacity("steps", begins[-1], scale)
        count = self._capacity("segments", bounds[-1], scale)

        picks = np.zeros((self._lanes, steps, batches.batch_size), np.int32)
        counts = np.zeros((self._lanes, steps), np.int32)
        window = simulation.data.window
        seeds = orders.fill(passes, picks, counts, batches.seed, window, batches.shuffle)
        segments = np.zeros((self._lanes, count, len(Segment._fields)), np.int32)
        segments[:, : bounds[-1], :2] = begins[:-1, None]  # An idle lane ends where it begins.
        known = (passes[name] for name in ("examples", "staleness", "faulty"))
        own = Segment(
            passes["begin"], passes["begin"] + passes["steps"], 0, 0, 1, 1, *known, *seeds.T
        )
        segments[passes["lane"], passes["segment"]] = np.stack(np.broadcast_arrays(*own), 1)

        rounds, edges = np.zeros(most, np.int32), np.zeros(most + 1, np.int32)
        rounds[: len(cohorts)], edges[: len(bounds)] = [each.round for each in cohorts], bounds
        lanes = self._mesh.divided(Lane(picks, counts, segments), 0)
        return Block(rows, lanes, rounds, edges, np.int32(len(cohorts)))

    def _passes(
        self, cohorts: Sequence[Cohort], firsts: dict[Client, int]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the clients' passes, each segment's first step and each round's first segment."""
        passes = np.array(
            [
                (steps, client.examples, firsts[client], stale, faulty, client.key, round, 0, 0, 0)
                for round, participants, _ in cohorts
                for client, steps, stale, faulty in participants
            ],
            orders.PASS,
        )
        passes = passes[np.lexsort((-passes["steps"], passes["round"]))]
        sizes = np.array([len(each.participants) for each in cohorts])
        bounds = np.concatenate([[0], np.cumsum(-(-sizes // self._lanes))])
        ranks = np.arange(len(passes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        passes["lane"] = ranks % self._lanes
        passes["segment"] = np.repeat(bounds[:-1], sizes) + ranks // self._lanes
        begins = np.concatenate([[0], np.cumsum(passes["steps"][passes["lane"] == 0])])
        passes["begin"] = begins[passes["segment"]]
        return passes, begins, bounds

    def _rows(self, cohorts: Sequence[Cohort]) -> tuple[list[Any], dict[Client, int]]:
        """Returns matrices on the devices that hold these cohorts, and each client's first row."""
        if self._everyone:
            self._resident = self._resident or self._joined(list(self._everyone), is_last=True)
            return self._resident
        clients = dict.fromkeys(client for cohort in cohorts for client in cohort.clients)
        return self._joined(list(clients), is_last=False)

    def _joined(
        self, clients: list[Client], *, is_last: bool
    ) -> tuple[list[Any], dict[Client, int]]:
        data, examples = self._simulation.data, sum(client.examples for client in clients)
        length = examples if is_last else self._capacity("rows", examples)
        matrices = [np.zeros((length, *spec.shape), spec.dtype) for spec in data.packing.specs]
        firsts, filled = {}, 0
        for client, windows in zip(clients, data.windows(clients), strict=True):
            firsts[client] = filled
            for rows in windows:
                for matrix, part in zip(matrices, rows, strict=True):
                    matrix[filled : filled + len(part)] = part
                filled += len(rows[0])
        return self._mesh.replicated(matrices), firsts

    def _capacity(self, name: str, needed: int, scale: float = 1) -> int:
        """Returns a static length for an axis. It only grows, and then by much."""
        if self._capacities[name] < max(needed, 1):
            self._capacities[name] = int(1.5 * scale * needed) + 1
        return self._capacities[name]
