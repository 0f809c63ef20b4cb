"""Cuts the local training of many clients into chunks of one static shape.

A chunk is a run of steps and a table of the segments in it, each all or part of one client's work.
Many small clients share a chunk and a huge one spans several, so one compilation serves them all.
The compiled loop stops at the last real step: the unused end of a chunk is never computed on.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from federated.local_batches import Steps
from pipeline.clients import Client


class Segment(NamedTuple):
    """Steps `begin` to `end` of a chunk, for a client that has `done` steps behind it."""

    begin: Any
    end: Any
    done: Any
    is_last: Any
    examples: Any
    seed_high: Any
    seed_low: Any


class Chunk(NamedTuple):
    """Arrays by step (`rows`, `counts`) and by segment (`segments`), and the `used` segments."""

    rows: list[Any]
    counts: Any
    segments: Any
    used: Any


class Work(NamedTuple):
    """One client's local training: `total` batches, which `steps` yields in runs."""

    client: Client
    seed: np.ndarray
    total: int
    steps: Iterable[Steps]


@dataclasses.dataclass(frozen=True)
class Chunker:
    """Makes chunks with room for `steps` batches and `segments` clients."""

    specs: list[tf.TensorSpec]
    batch_size: int
    steps: int
    segments: int

    @property
    def spec(self) -> Chunk:
        shape = [self.steps, self.batch_size]
        return Chunk(
            rows=[tf.TensorSpec(shape + spec.shape, spec.dtype) for spec in self.specs],
            counts=tf.TensorSpec([self.steps], tf.int32),
            segments=tf.TensorSpec([self.segments, len(Segment._fields)], tf.int32),
            used=tf.TensorSpec([], tf.int32),
        )

    def chunks(self, works: Iterable[Work]) -> Iterator[Chunk]:
        chunk, filled = self._empty(), 0
        segments: list[Segment] = []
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
                    is_last = done + filled - begin == work.total
                    if is_last or filled == self.steps:
                        examples = work.client.examples
                        segments.append(Segment(begin, filled, done, is_last, examples, *work.seed))
                        done += filled - begin
                    if filled == self.steps or len(segments) == self.segments:
                        yield self._closed(chunk, segments)
                        chunk, segments, filled, begin = self._empty(), [], 0, 0
        if segments:
            yield self._closed(chunk, segments)

    def _empty(self) -> Chunk:
        shape = (self.steps, self.batch_size)
        rows = [np.empty((*shape, *s.shape), s.dtype.as_numpy_dtype) for s in self.specs]
        table = np.zeros((self.segments, len(Segment._fields)), np.int32)
        return Chunk(rows, np.zeros(self.steps, np.int32), table, 0)

    @staticmethod
    def _closed(chunk: Chunk, segments: list[Segment]) -> Chunk:
        chunk.segments[: len(segments)] = segments
        return chunk._replace(used=np.int32(len(segments)))
