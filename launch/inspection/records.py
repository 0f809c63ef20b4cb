"""Parses a dataset's records with the `tfrecord` source's decoder, which needs no TensorFlow."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pipeline.prepared import float64
from pipeline.sources.tfrecord.examples import Examples

_BATCH_BYTES = 8 << 20


def decode(records: Sequence[bytes], only: str | None = None) -> Iterator[dict[str, list[Any]]]:
    """Yields each record's features, or `only` one of them. An empty feature is left out."""
    ends = np.cumsum(list(map(len, records)))
    cuts = [0, *np.flatnonzero(np.diff(ends // _BATCH_BYTES)) + 1, len(records)]
    for first, last in itertools.pairwise(cuts):
        examples = Examples(records[first:last])
        decoded: list[dict[str, list[Any]]] = [{} for _ in range(first, last)]
        for name in (
            examples.names if only is None else {only, only + float64.SUFFIX} & {*examples.names}
        ):
            for rows, lists in examples.feature(name):
                for row, items in zip(rows.tolist(), lists.to_pylist(), strict=True):
                    decoded[row][name] = items
        yield from map(_with_float64, decoded)


def _with_float64(example: dict[str, list[Any]]) -> dict[str, list[Any]]:
    for key in [key for key in example if key.endswith(float64.SUFFIX)]:
        example[key.removesuffix(float64.SUFFIX)] = list(np.frombuffer(example.pop(key)[0], "<f8"))
    return example
