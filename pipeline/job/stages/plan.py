"""A barrier: accounts for every row, numbers the rows, and sizes the splits and their shards."""

import dataclasses
import logging
import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pipeline.errors import InputError
from pipeline.job import draws, layout, splitting
from pipeline.job.messages import Job, Key, Message, Stage
from pipeline.job.spills import Spill
from pipeline.job.stages.cut import Fingerprint
from pipeline.job.stages.read import Piece
from pipeline.manifest import SPLITS, SourceFile
from pipeline.sources.base import Input

log = logging.getLogger("fedbeam")

#: Past this many, a split's shards grow instead: references number scatter tasks times shards.
MAX_SHARDS = 4096
#: Bounds a client index, however small the records are.
_SHARD_EXAMPLES = 1 << 18


@dataclasses.dataclass(frozen=True)
class Census:
    """What reading found.

    Attributes:
        own_files: The splits that the config gives files to.
        buckets: For each split, into how many ranges its shuffled order is cut, and its clients.
    """

    sources: list[SourceFile]
    own_files: set[str]
    rows_read: int
    rejected: int
    counters: dict[str, int]
    types: dict[str, pa.DataType]
    buckets: list[int]
    warnings: list[str]


@dataclasses.dataclass(frozen=True)
class Numbered:
    """A piece's examples, and how many data rows of its input come before it."""

    input: Input
    first: int
    table: Spill

    @property
    def is_carved(self) -> bool:
        """Whether validation and test take their shares of it."""
        return self.input.split in (None, "train")

    def draw(self, seed: int, purpose: draws.Purpose, table: pa.Table) -> np.ndarray:
        numbers = self.first + table["number"].to_numpy()
        return draws.for_rows(seed, purpose, self.input.rank, numbers)


@dataclasses.dataclass(frozen=True)
class Scattering:
    pieces: list[Numbered]
    cuts: splitting.Cuts
    buckets: list[int]


def run(job: Job, key: Key, inbox: list[Fingerprint | Piece]) -> Iterator[Message]:
    fingerprints = [value for value in inbox if isinstance(value, Fingerprint)]
    pieces = [value for value in inbox if isinstance(value, Piece)]
    warnings = _keep_rejected(job, pieces)
    rows: Counter[int] = Counter()
    counters: Counter[str] = Counter()
    filled: list[tuple[Piece, Numbered]] = []
    for piece in pieces:
        if piece.examples:
            filled.append((piece, Numbered(piece.input, rows[piece.input.rank], piece.table)))
        rows[piece.input.rank] += piece.rows
        counters.update(piece.filtered)
    warnings += [f"{f.input.paths[0]} has no rows." for f in fingerprints if not rows[f.input.rank]]
    if not any(numbered.is_carved for _, numbered in filled):
        raise _empty_train(pieces)
    log.info("read %s rows; shuffling", f"{rows.total():,}")

    cuts, examples = _split(job, filled)
    record_bytes = sum(piece.record_bytes for piece in pieces) / sum(p.examples for p in pieces)
    shard_examples = min(max(job.shard_bytes / record_bytes, 1), _SHARD_EXAMPLES)
    buckets = [min(max(math.ceil(count / shard_examples), 1), MAX_SHARDS) for count in examples]
    census = Census(
        sources=[file for fingerprint in fingerprints for file in fingerprint.files],
        own_files={f.input.split for f in fingerprints if f.input.split},
        rows_read=rows.total(),
        rejected=sum(piece.rejected for piece in pieces),
        counters=dict(counters),
        types=_common_types([piece for piece, _ in filled]),
        buckets=buckets,
        warnings=warnings,
    )
    yield Message(Stage.DEAL, census)
    for number, batch in enumerate(_batches([each for _, each in filled], job.shard_bytes // 2)):
        yield Message(Stage.SCATTER, Scattering(batch, cuts, buckets), (number,))


def _keep_rejected(job: Job, pieces: list[Piece]) -> list[str]:
    """Writes the rejected rows, and returns a warning of them unless they are too many."""
    firsts = [(piece.input, piece.first_rejected) for piece in pieces if piece.first_rejected]
    if not firsts:
        return []
    with job.layout.create(layout.REJECTED) as file:
        for piece in pieces:
            if piece.rejected:
                file.write(piece.rejections.read())
    rejected, rows = sum(p.rejected for p in pieces), sum(p.rows for p in pieces)
    input, first = firsts[0]
    found = f"{rejected:,} of {rows:,} rows could not be read"
    example = f"The first is {input.paths[0]}, line {first.line}: {first.reason.rstrip('.')}."
    if rejected / rows > job.config.max_rejected:
        raise InputError(
            f"{found}, more than the share data.max_rejected ({job.config.max_rejected:g}). "
            f"{example} All are in {job.layout.path(layout.REJECTED)}. "
            "Mend the rows or the config, or raise data.max_rejected."
        )
    return [f"{found}. {example} All are in {layout.REJECTED}."]


def _empty_train(pieces: list[Piece]) -> InputError:
    lost: Counter[str] = Counter()
    for piece in pieces:
        if piece.input.split in (None, "train"):
            lost["rejected"] += piece.rejected
            lost.update({f"filtered by {name}": count for name, count in piece.filtered.items()})
    causes = ", ".join(f"{count:,} {cause}" for cause, count in lost.items() if count)
    if not causes:
        return InputError("The train split is empty: data.source.files holds no rows for it.")
    return InputError(
        f"The train split is empty. Of its {lost.total():,} rows: {causes}. "
        "Check data.filters, and the columns that the config names."
    )


def _common_types(pieces: list[Piece]) -> dict[str, pa.DataType]:
    first = pieces[0]
    for piece in pieces:
        for name, found in piece.types.items():
            if found != first.types[name]:
                here, there = (getattr(t, "shape", t) for t in (found, first.types[name]))
                raise InputError(
                    f"data.features.{name}: it is {here} in {piece.input.paths[0]}, but {there} "
                    f"in {first.input.paths[0]}. Use files that agree."
                )
    return first.types


def _split(job: Job, filled: list[tuple[Piece, Numbered]]) -> tuple[splitting.Cuts, list[float]]:
    """The cuts between the splits, and about how many examples each will have."""
    shares, seed = job.config.split, job.config.seed
    carved = [(piece, numbered) for piece, numbered in filled if numbered.is_carved]
    if shares.by == "client":
        lots, sizes = _clients(seed, [piece.clients for piece, _ in carved if piece.clients])
        cuts = splitting.by_client(shares, lots)
        examples = np.bincount(cuts.splits(lots), sizes, len(SPLITS)).tolist()
    else:
        lazily = (each.draw(seed, draws.Purpose.SPLIT, each.table.table()) for _, each in carved)
        cuts = splitting.by_example(shares, lazily)
        total = sum(piece.examples for piece, _ in carved)
        parts = (1 - shares.validation - shares.test, shares.validation, shares.test)
        examples = [total * part for part in parts]
    for place, split in enumerate(SPLITS[1:], 1):
        examples[place] += sum(piece.examples for piece, _ in filled if piece.input.split == split)
    return cuts, examples


def _clients(seed: int, spills: list[Spill]) -> tuple[np.ndarray, np.ndarray]:
    """Every client's draw, sorted, and its number of examples."""
    lots: list[np.ndarray] = []
    sizes: list[np.ndarray] = []
    for spill in spills:
        table = spill.table()
        lots.append(draws.for_clients(seed, table["key"].to_numpy()))
        sizes.append(table["examples"].to_numpy())
        # Merging only once the rest outgrows the total keeps time and memory linear.
        if spill is spills[-1] or sum(map(len, lots[1:])) >= len(lots[0]):
            distinct, places = np.unique(np.concatenate(lots), return_inverse=True)
            lots, sizes = [distinct], [np.bincount(places, np.concatenate(sizes))]
    return lots[0], sizes[0]


def _batches(pieces: list[Numbered], most_bytes: int) -> Iterator[list[Numbered]]:
    """Joins small pieces, lest each of many small files send a few rows to every bucket."""
    batch: list[Numbered] = []
    size = 0
    for piece in pieces:
        if batch and size + piece.table.size > most_bytes:
            yield batch
            batch, size = [], 0
        batch.append(piece)
        size += piece.table.size
    yield batch
