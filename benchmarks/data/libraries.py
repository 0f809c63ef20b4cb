"""Sets the plumbing that is our own beside the libraries that could replace it, in CPU time."""

import contextlib
import datetime
import functools
import io
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dateutil.parser  # type: ignore[import-untyped]
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.data import per_row, tables
from benchmarks.data.example import example_class
from pipeline.job import encoding
from pipeline.prepared import example_proto, tfrecord
from pipeline.sources import kinds
from pipeline.sources.base import Column
from pipeline.sources.csv.records import CsvDialect, Records

_Sides = dict[str, Callable[[], Any]]

_EXCEL = "%m/%d/%Y %H:%M:%S"
#: None of these is a date with the month first.
_JUNK = ["02/31/2020 10:00:00", "31/12/2020 10:00:00", "12/31/20200", "5", "1.5", "Sat", "10:00"]


def compare(scratch: Path, datasets: Path, copies: int, repeats: int) -> list[str]:
    """our records, framing, dates and quotes against libraries"""
    tables.adult(scratch, datasets, copies)
    lines = (scratch / tables.ROWS).read_bytes().replace(b"?", b"x").splitlines()
    examples = _examples(lines)
    report = ["| Work | By | CPU microseconds a row | Times ours |", "|---|---|---|---|"]
    works: dict[str, tuple[_Sides, Callable[[Any], Any]]] = {
        "Writing records": (_writers(examples, lines), _contents),
        "Reading records": (_readers(_write(examples)), list),
        "Reading dates": (_date_readers(_dates(len(lines))), list),
    }
    for work, (sides, canonical) in works.items():
        costs = {name: _cost(side, repeats) for name, side in sides.items()}
        ours, result = costs["fedbeam"]
        for name, (seconds, output) in costs.items():
            if canonical(output) != canonical(result):
                raise AssertionError(f"{work}: {name} gives another result than fedbeam")
            each = 1e6 * seconds / len(lines)
            report.append(f"| {work} | {name} | {each:.2f} | {seconds / ours:.1f} |")
    report.append("")
    for name, side in _date_readers(pa.array(_JUNK)).items():
        taken = [cell for cell, read in zip(_JUNK, side(), strict=True) if read.is_valid]
        report.append(f"{name} makes a date of {len(taken)} of {len(_JUNK)} wrong cells: {taken}.")
    return report + _after_a_stray_quote(b"\n".join(lines).replace(b", ", b","))


def _after_a_stray_quote(data: bytes) -> list[str]:
    """Reports how many rows each parser finds after a quote that never closes."""
    data = data.replace(b",>50K", b',">50K', 1)
    table = pyarrow.csv.read_csv(
        io.BytesIO(data),
        pyarrow.csv.ReadOptions(column_names=tables.ADULT_COLUMNS, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
    )
    counts = {"fedbeam": len(Records(data, CsvDialect(",", '"'))), "Arrow's CSV parser": len(table)}
    total = len(data.splitlines())
    return [f"After a stray quote, {by} finds {n:,} of {total:,} rows." for by, n in counts.items()]


def _cost(side: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    seconds = []
    for _ in range(repeats):
        started, result = time.process_time(), side()
        seconds.append(time.process_time() - started)
    return float(np.median(seconds)), result


def _examples(lines: list[bytes]) -> pa.StructArray:
    table = pyarrow.csv.read_csv(
        io.BytesIO(b"\n".join(lines).replace(b", ", b",")),
        pyarrow.csv.ReadOptions(column_names=tables.ADULT_COLUMNS),
        convert_options=pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(tables.ADULT_NUMBERS, pa.float32())
        ),
    )
    return table.to_struct_array().combine_chunks()


def _write(examples: pa.StructArray) -> bytes:
    return b"".join(map(encoding.content, encoding.encode(examples)))


def _writers(examples: pa.StructArray, lines: list[bytes]) -> _Sides:
    from apache_beam.io.tfrecordio import _TFRecordUtil  # Beam has no public one outside a job.

    def framed(records: Any) -> bytes:
        file = io.BytesIO()
        for record in records:
            _TFRecordUtil.write_record(file, record)
        return file.getvalue()

    def with_ptars() -> bytes:
        entries = [
            encoding._entries(each.name, examples.field(each.name)) for each in examples.type
        ]
        joined = pc.binary_join_element_wise(*entries, pa.scalar(b"", pa.large_binary()))
        lists = pa.ListArray.from_arrays(np.arange(len(joined) + 1), joined.cast(pa.binary()))
        serialize = example_proto.converter("Envelope").record_batch_to_array
        return framed(serialize(pa.record_batch({"features": lists})).to_pylist())

    def with_protobuf() -> bytes:
        encode = per_row.Encode(shards=1)
        encode.setup()
        return framed(record for line in lines for _, record in encode.process(line))

    return {
        "fedbeam": functools.partial(_write, examples),
        "no reuse of repeated values, framed by Beam": with_ptars,
        "protobuf, a row at a time, framed by Beam": with_protobuf,
    }


def _records(data: bytes) -> list[bytes]:
    return list(itertools.chain.from_iterable(tfrecord.read_records(io.BytesIO(data).read, "")))


def _contents(data: bytes) -> list[bytes]:
    parse = example_class().FromString
    return [parse(record).SerializeToString(deterministic=True) for record in _records(data)]


def _readers(data: bytes) -> _Sides:
    from apache_beam.io.tfrecordio import _TFRecordUtil

    def with_beam() -> list[bytes]:
        return list(iter(functools.partial(_TFRecordUtil.read_record, io.BytesIO(data)), None))

    return {"fedbeam": functools.partial(_records, data), "Beam": with_beam}


def _dates(count: int) -> pa.Array:
    """Returns moments of one year, as Excel writes them in the United States."""
    seconds = np.random.default_rng(0).integers(365 * 86_400, size=count) + 1_600_000_000
    return pc.strftime(pa.array(seconds, pa.timestamp("s")), _EXCEL)


def _date_readers(cells: pa.Array) -> _Sides:
    def with_dateutil() -> pa.Array:
        distinct = cells.dictionary_encode()
        dates: list[datetime.datetime | None] = [None] * len(distinct.dictionary)
        for place, cell in enumerate(distinct.dictionary.to_pylist()):
            with contextlib.suppress(ValueError, OverflowError):
                dates[place] = dateutil.parser.parse(cell)
        return pa.array(dates, pa.timestamp("s")).cast(pa.int64()).take(distinct.indices)

    def with_arrow() -> pa.Array:
        return pc.strptime(cells, _EXCEL, "s", error_is_null=True).cast(pa.int64())

    column = Column("at", "time", format="month_first")
    return {
        "fedbeam": lambda: kinds.convert(cells, column, kinds.Spelling()).values,
        "dateutil, on distinct cells": with_dateutil,
        "Arrow's strptime, given the one pattern": with_arrow,
    }
