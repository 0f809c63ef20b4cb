"""Runs the Beam job that a careful user would write: `per_row ROWS OUTPUT SHARDS [Beam's flags]`.

It turns Adult's rows into shuffled shards of train, validation and test, and does nothing else.
"""

import os
import random
import struct
import sys
from collections.abc import Iterable, Iterator

import apache_beam as beam
import google_crc32c
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from benchmarks.data.example import example_class
from benchmarks.data.tables import ADULT_COLUMNS, ADULT_NUMBERS

_SPLITS = ("train",) * 8 + ("validation", "test")


class Encode(beam.DoFn):
    """Gives each row a random shard. Overwriting one message is faster than building many."""

    def __init__(self, shards: int) -> None:
        super().__init__()
        self._shards = shards

    def setup(self) -> None:
        self._example = example_class()()
        self._slots = []
        for name in ADULT_COLUMNS:
            feature, is_number = self._example.features.feature[name], name in ADULT_NUMBERS
            values = feature.float_list.value if is_number else feature.bytes_list.value
            values.append(0.0 if is_number else b"")
            self._slots.append((values, is_number))

    def process(self, line: bytes) -> Iterator[tuple[int, bytes]]:
        cells, example = line.split(b", "), self._example
        for (values, is_number), cell in zip(self._slots, cells, strict=True):
            values[0] = float(cell) if is_number else cell
        if b"?" in cells:
            example = type(example)()
            example.CopyFrom(self._example)
            for name, cell in zip(ADULT_COLUMNS, cells, strict=True):
                if cell == b"?":
                    del example.features.feature[name]
        yield int(random.random() * self._shards), example.SerializeToString()


def write(shard: tuple[int, Iterable[bytes]], output: str) -> None:
    """Frames the records itself, since Beam's writer may compute its checksums in Python."""
    number, records = shard[0], list(shard[1])
    random.shuffle(records)
    folder = os.path.join(output, _SPLITS[number % len(_SPLITS)])
    os.makedirs(folder, exist_ok=True)
    headers: dict[int, bytes] = {}
    with open(os.path.join(folder, f"part-{number:05}.tfrecord"), "wb") as file:
        for record in records:
            if (header := headers.get(len(record))) is None:
                length = struct.pack("<Q", len(record))
                header = headers[len(record)] = length + _checksum(length)
            file.write(header + record + _checksum(record))


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def main(rows: str, output: str, train_shards: str, *flags: str) -> None:
    shards = -(-int(train_shards) // _SPLITS.count("train")) * len(_SPLITS)
    with beam.Pipeline(FnApiRunner(), PipelineOptions(list(flags))) as pipeline:
        _ = (
            pipeline
            | beam.io.ReadFromText(rows, coder=beam.coders.BytesCoder()).with_output_types(bytes)
            | beam.ParDo(Encode(shards))
            | beam.GroupByKey()
            | beam.Map(write, output)
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
