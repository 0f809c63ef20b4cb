"""This module cuts the work of many clients into chunks of one static shape.

A chunk is a run of steps and a table of the segments in it, each all or part of one client's pass.
Many small clients share a chunk and a huge one spans several, so one compilation serves them all.
The compiled loop stops at the last real step: the unused end of a chunk is never computed on.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from federated.executors import ClientInput, OwnOutputs
from federated.local_batches import LocalBatches
from federated.packing import Packing
from federated.programs import ClientInfo
from models import backend
from pipeline.preprocess import Batch
from training import trees

CHUNK_BYTES = 16 << 20

#: The ids of the clients that report in a chunk, by the number of the segment that they end.
Reports = dict[int, str]


class Segment(NamedTuple):
    """Covers steps `begin` to `end` of a chunk, for a client that has `done` steps of its pass."""

    begin: Any
    end: Any
    done: Any
    phase: Any
    starts_client: Any
    reports: Any
    examples: Any
    staleness: Any
    faulty: Any
    seed_high: Any
    seed_low: Any

    def client(self, values_like: Any, values: Any) -> ClientInfo:
        seed, own = ops.stack([self.seed_high, self.seed_low]), trees.unravel(values_like, values)
        return ClientInfo(self.examples, self.staleness, self.faulty, seed, own)


class Chunk(NamedTuple):
    """Holds arrays by step (`rows`, `extras`, `counts`), and by segment for the first `used`."""

    rows: list[Any]
    extras: dict[str, Any]
    counts: Any
    segments: Any
    values: Any
    used: Any

    def batch(self, packing: Packing, place: Any) -> Batch:
        batch = packing.unpack([rows[place] for rows in self.rows], self.counts[place])
        extras = {name: values[place] for name, values in self.extras.items()}
        return batch._replace(features=batch.features | extras)

    def joined_batch(self, packing: Packing, place: Any, count: int, end: Any) -> Batch:
        """Joins `count` batches from `place` on. From `end` on, the last repeats at weight 0.

        What lies beyond `end` may be another client's, or not even finite.
        """
        places = place + ops.arange(count, dtype="int32")
        inside = ops.minimum(places, end - 1)

        def joined(by_step: Any) -> Any:
            return ops.reshape(backend.gather(by_step, inside), (-1, *by_step.shape[2:]))

        counts = ops.where(places < end, backend.gather(self.counts, inside), 0)
        is_real = ops.arange(self.rows[0].shape[1], dtype="int32") < counts[:, None]
        batch = packing.unpack(list(map(joined, self.rows)), 0)
        features = batch.features | trees.map_leaves(joined, self.extras)
        return Batch(features, batch.label, ops.reshape(ops.cast(is_real, "float32"), (-1,)))


@dataclasses.dataclass(frozen=True)
class Chunker:
    """Makes chunks of `steps` batches, and of `segments` with `value_count` numbers each."""

    packing: Packing
    batches: LocalBatches
    steps: int
    segments: int
    value_count: int
    extras_like: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def empty(self) -> Chunk:
        steps, batch_size = self.steps, self.batches.batch_size
        return Chunk(
            rows=[np.empty((steps, batch_size, *s.shape), s.dtype) for s in self.packing.specs],
            extras={n: np.empty((steps, *x.shape), x.dtype) for n, x in self.extras_like.items()},
            counts=np.zeros(steps, np.int32),
            segments=np.zeros((self.segments, len(Segment._fields)), np.int32),
            values=np.empty((self.segments, self.value_count), np.float32),
            used=np.int32(0),
        )

    def chunks(self, round: int, clients: Iterable[ClientInput]) -> Iterator[tuple[Chunk, Reports]]:
        chunk, filled, used, reports = self.empty(), 0, 0, Reports()
        for (client, _, staleness, faulty), passes, values, extras in clients:
            behind = 0  # The client's steps in earlier segments.
            for phase, windows, total, stream, shuffle, is_reported, skipped in passes:
                seed, runs = self.batches.plan(
                    round, client, windows, total, stream, shuffle, skipped
                )
                info, done, begin = (client.examples, staleness, faulty, *seed.tolist()), 0, filled
                for rows, picks, counts in runs:
                    while len(picks):
                        taken = min(len(picks), self.steps - filled)
                        place = slice(filled, filled + taken)
                        for matrix, target in zip(rows, chunk.rows, strict=True):
                            # Any mode but the default writes straight into the target.
                            matrix.take(picks[:taken], 0, target[place], mode="clip")
                        chunk.counts[place] = counts[:taken]
                        picks, counts, filled = picks[taken:], counts[taken:], filled + taken
                        length = filled - begin
                        if done + length < total and filled < self.steps:
                            continue

                        if ends := is_reported and done + length == total:
                            reports[used] = client.id
                        chunk.segments[used] = begin, filled, done, phase, not behind, ends, *info
                        if self.value_count:
                            chunk.values[used] = values
                        for name, target in chunk.extras.items():
                            target[begin:filled] = extras[name][behind : behind + length]
                        done, behind, used = done + length, behind + length, used + 1
                        if filled == self.steps or used == self.segments:
                            yield chunk._replace(used=np.int32(used)), reports
                            chunk, filled, begin, used, reports = self.empty(), 0, 0, 0, {}
        if used:
            yield chunk._replace(used=np.int32(used)), reports


def add_own_outputs(own: OwnOutputs, by_segment: Mapping[str, Any], reports: Reports) -> None:
    """Adds to `own` the outputs of the clients that report in one chunk."""
    arrays = {name: np.asarray(x) for name, x in by_segment.items()}
    for number, client_id in reports.items() if arrays else ():
        own.setdefault(client_id, []).append({name: x[number] for name, x in arrays.items()})
