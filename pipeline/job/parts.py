"""Spills and reads the examples that wait for their split and their place in the shuffled order."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from pipeline.job import dictionaries, draws, encoding, splitting
from pipeline.job.spills import Spill, SpillWriter
from pipeline.prepared.manifest import SPLITS
from pipeline.sections.data_config import DataConfig


@dataclasses.dataclass(frozen=True)
class Part:
    """Refers to some examples, all from files that the config gives to one `split`, or to none.

    Attributes:
        table: Each `example` and its `number`. For a split by time, its `split_time` too. For
            histories, its `time`, and the values that it adds to them as `events`. With
            `split.within`, that column.
        rank: Their input's rank. None if they have several, and the table has a column `rank`.
        first: What makes a `number` the row's place among its input's data rows.
    """

    split: str | None
    examples: int
    record_bytes: int
    table: Spill
    rank: int | None = None
    first: int = 0

    @property
    def is_to_split(self) -> bool:
        """Returns whether validation and test take their shares of this part."""
        return self.split in (None, "train")


def write(spill: SpillWriter, table: pa.Table, split: str | None) -> Part:
    record_bytes = encoding.estimate_bytes(table["example"].chunk(0))
    return Part(split, len(table), record_bytes, spill.add_table(table))


def read(parts: Iterable[Part]) -> pa.Table:
    """Returns the parts' rows, each with its `rank`, its `number` in its input, and `split`.

    The split is a place in `SPLITS`, and train's for a row that is still to be split.
    """
    tables = []
    for part in parts:
        table = part.table.table()
        new = {"split": np.full(len(table), SPLITS.index(part.split or "train"), np.int8)}
        if part.rank is not None:
            new["rank"] = np.full(len(table), part.rank, np.uint64)
            new["number"] = part.first + table["number"].to_numpy()
        tables.append(with_columns(table, new))
    return dictionaries.concatenated(tables)


def with_columns(table: pa.Table, columns: Mapping[str, np.ndarray | pa.ChunkedArray]) -> pa.Table:
    return pa.table({**dict(zip(table.column_names, table.columns, strict=True)), **columns})


def split_keys(by: str, seed: int, rows: pa.Table) -> np.ndarray:
    """Returns each row's split key, which decides its split."""
    if by == "time":  # Only a row that is not to be split can lack its time.
        return splitting.time_keys(rows["split_time"].fill_null(0).to_numpy())
    if by == "client":
        return draws.for_clients(seed, rows["key"].to_numpy())
    return rows["split_key"].to_numpy()


def count_split_keys(spill: SpillWriter, config: DataConfig, rows: pa.Table) -> list[Spill]:
    """Spills the `examples` of each `split_key`, if the split may go by client or time."""
    is_to_split = rows["split"].to_numpy() == 0
    by = "client" if config.may_split_by_client else config.split.by
    if by not in ("client", "time") or not is_to_split.any():
        return []
    distinct, examples = np.unique(
        split_keys(by, config.seed, rows)[is_to_split], return_counts=True
    )
    return [spill.add_table(pa.table({"split_key": distinct, "examples": examples}))]


def batches(parts: Iterable[Part], most_bytes: int) -> Iterator[list[Part]]:
    """Joins small parts, lest each of many small files send a few rows to every bucket."""
    batch: list[Part] = []
    size = 0
    for part in parts:
        if batch and size + part.table.size > most_bytes:
            yield batch
            batch, size = [], 0
        batch.append(part)
        size += part.table.size
    yield batch
