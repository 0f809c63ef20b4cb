"""Cuts the local training of many clients into chunks of one static shape.

A chunk is a run of steps and a table of the segments in it, each all or part of one client's work.
Many small clients share a chunk and a huge one spans several, so one compilation serves them all.
The compiled loop stops at the last real step: the unused end of a chunk is never computed on.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from federated.local_batches import Steps
from federated.packing import Packing
from federated.sampling import Visit
from pipeline.encoders.base import ArraySpec
from pipeline.preprocess import Batch


class Segment(NamedTuple):
    """Steps `begin` to `end` of a chunk, for a client with `done` steps of its `phase` behind it.

    `is_first` and `is_last` say whether the client's whole work starts and ends with it.
    """

    begin: Any
    end: Any
    done: Any
    phase: Any
    is_first: Any
    is_last: Any
    examples: Any
    staleness: Any
    faulty: Any
    seed_high: Any
    seed_low: Any


class Chunk(NamedTuple):
    """Arrays by step (`rows`, `extras`, `counts`) and by segment, and how many of those are `used`.

    `extras` are features that depend on the step, and not on the example alone.
    """

    rows: list[Any]
    extras: dict[str, Any]
    counts: Any
    segments: Any
    memories: Any
    used: Any

    def batch(self, packing: Packing, place: Any) -> Batch:
        batch = packing.unpack([rows[place] for rows in self.rows], self.counts[place])
        extras = {name: values[place] for name, values in self.extras.items()}
        return batch._replace(features=batch.features | extras)


class Work(NamedTuple):
    """One phase of a client's work: `total` batches, which `steps` yields in runs."""

    visit: Visit
    memory: np.ndarray | None
    phase: int
    is_last: bool
    seed: np.ndarray
    total: int
    steps: Iterable[Steps]
    extras: Mapping[str, np.ndarray] = {}


#: The clients whose work ends in a chunk, by the number of the segment that ends it.
Ends = dict[int, Visit]


@dataclasses.dataclass(frozen=True)
class Chunker:
    """Makes chunks with room for `steps` batches, and for `segments` with a memory each."""

    specs: list[ArraySpec]
    batch_size: int
    steps: int
    segments: int
    memory_size: int
    extras: Mapping[str, tf.TensorSpec] = dataclasses.field(default_factory=dict)

    @property
    def spec(self) -> Chunk:
        return tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), self.empty())

    def empty(self) -> Chunk:
        shape = (self.steps, self.batch_size)
        return Chunk(
            rows=[np.empty((*shape, *s.shape), s.dtype) for s in self.specs],
            extras={
                name: np.empty((self.steps, *s.shape), s.dtype.as_numpy_dtype)
                for name, s in self.extras.items()
            },
            counts=np.zeros(self.steps, np.int32),
            segments=np.zeros((self.segments, len(Segment._fields)), np.int32),
            memories=np.empty((self.segments, self.memory_size), np.float32),
            used=np.int32(0),
        )

    def chunks(self, works: Iterable[Work]) -> Iterator[tuple[Chunk, Ends]]:
        chunk, filled = self.empty(), 0
        segments: list[Segment] = []
        ends: Ends = {}
        for work in works:
            done, begin = 0, filled
            for rows, picks, counts in work.steps:
                while len(picks):
                    taken = min(len(picks), self.steps - filled)
                    place = slice(filled, filled + taken)
                    for matrix, target in zip(rows, chunk.rows, strict=True):
                        # Any mode but the default writes straight into the target.
                        matrix.take(picks[:taken], 0, target[place], mode="clip")
                    chunk.counts[place] = counts[:taken]
                    picks, counts, filled = picks[taken:], counts[taken:], filled + taken
                    if done + filled - begin == work.total or filled == self.steps:
                        segment = _segment(work, begin, filled, done)
                        if self.memory_size:
                            chunk.memories[len(segments)] = work.memory
                        for name, target in chunk.extras.items():
                            target[begin:filled] = work.extras[name][done : done + filled - begin]
                        if segment.is_last:
                            ends[len(segments)] = work.visit
                        segments.append(segment)
                        done += filled - begin
                    if filled == self.steps or len(segments) == self.segments:
                        yield _closed(chunk, segments), ends
                        chunk, segments, ends, filled, begin = self.empty(), [], {}, 0, 0
        if segments:
            yield _closed(chunk, segments), ends


def _segment(work: Work, begin: int, end: int, done: int) -> Segment:
    is_first = not (work.phase or done)
    is_last = work.is_last and done + end - begin == work.total
    client, _, staleness, faulty = work.visit
    facts = (client.examples, staleness, faulty, *work.seed.tolist())
    return Segment(begin, end, done, work.phase, is_first, is_last, *facts)


def _closed(chunk: Chunk, segments: list[Segment]) -> Chunk:
    chunk.segments[: len(segments)] = segments
    return chunk._replace(used=np.int32(len(segments)))
