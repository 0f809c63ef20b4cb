"""Reads a sample of the files, and profiles each column of it."""

import contextlib
import dataclasses
import functools
import os
import tempfile
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from launch.init import columns, sources
from launch.init.excerpt import names_by_path, read_start
from launch.init.profile import Profile, missing_markers
from pipeline.errors import InputError, suggest
from pipeline.prepared.manifest import SPLITS
from pipeline.sources.base import Column, Input, Kind, Source
from pipeline.sources.names import loose
from pipeline.sources.table import SourceTable
from pipeline.sources.values import DecimalMark

#: How much of train is read. Other formats than CSV cost more for each byte.
CSV_BYTES, OTHER_BYTES = 32 << 20, 8 << 20
HELD_OUT_BYTES, PROBE_BYTES = 4 << 20, 1 << 18


@dataclasses.dataclass
class DataSample:
    """Holds what the start of the train files shows.

    Attributes:
        names: Every column, in order. Each is in one of `profiles`, `compound` and `faults`.
        faults: Why a column cannot be read.
        is_whole: Whether train has no further rows.
        has_classes: Whether the files declare that the label's numbers stand for classes.
        splits: The held-out splits that have files.
        held_out: The label's profile in validation and test, by split.
        unlabelled: The held-out splits whose files lack the label.
        ranks: The rank of each row's input.
    """

    inputs: list[Input]
    names: list[str]
    label: str | None
    client: str | None
    profiles: dict[str, Profile]
    compound: dict[str, tuple[Kind, pa.Array]]
    faults: dict[str, str]
    missing: list[str]
    rows: int
    is_whole: bool
    has_classes: bool
    splits: set[str] = dataclasses.field(default_factory=set)
    held_out: dict[str, Profile] = dataclasses.field(default_factory=dict)
    unlabelled: list[str] = dataclasses.field(default_factory=list)
    ranks: list[int] = dataclasses.field(default_factory=list)

    @property
    def folder(self) -> str:
        return os.path.dirname(self.inputs[0].paths[0])


def train_bytes(source: Source) -> int:
    return CSV_BYTES if source.format in ("csv", "xlsx") else OTHER_BYTES


def take_sample(keys: dict[str, Any], label: str | None, client: str | None) -> DataSample:
    source = sources.build(keys)
    inputs = source.inputs()
    train = [input for input in inputs if input.split in (None, "train")]
    by_path = names_by_path(source, train)
    usable, faults = columns.shared_names(by_path)
    if len(by_path) > 1 and len(faults) >= len(usable) and source.format != "jsonl":
        name, fault = next(iter(faults.items()))
        raise InputError(
            f"The files hold different tables: '{name}' {fault}. Name the files of one table. "
            "data.join can bring the others in."
        )
    # A column of JSON may first occur below so short an excerpt.
    lenient = source.model_copy(update={"optional": usable})
    probe = functools.partial(read_start, lenient, train[:1], size=PROBE_BYTES)
    non_scalar = {} if source.format in ("csv", "xlsx", "text") else columns.compound(probe, usable)
    faults |= {
        n: "holds values that no type of feature takes" for n in non_scalar if not non_scalar[n]
    }
    single = [name for name in usable if name not in non_scalar]
    unfit = faults | dict.fromkeys(non_scalar, "holds lists or images")
    if label and source.format == "jsonl" and label not in usable:  # The rows may be wrapped.
        lenient.model_copy(update={"optional": [label]}).check(train[0], [Column(label, "text")])
    label, client = _pick("--label", label, single, unfit), _pick("--client", client, single, unfit)
    asked = [Column(name, "text", verbatim=None if name == label else False) for name in single]
    read = read_start(source, train, asked, train_bytes(source))
    if not read.rows:
        path, cause = read.rejected[0] if read.rejected else (train[0].paths[0], None)
        fault = f", line {cause.line}: {cause.reason}" if cause else " has no rows"
        raise InputError(f"{path}{fault}. No row can be read. Check the file.")

    profiles = {name: Profile(name, cells) for name, cells in read.columns.items()}
    missing = []
    if hasattr(source, "missing") and "missing" not in keys:
        missing = missing_markers(profiles.values(), {label, client})
    decimal = _decimal_mark(source, train[0], profiles.values())
    if missing or decimal == ",":
        profiles = {n: Profile(n, cells, missing, decimal) for n, cells in read.columns.items()}
    names = list(dict.fromkeys([*next(iter(by_path.values())), *faults]))
    compound = {name: each for name, each in non_scalar.items() if each}
    has_classes = bool(label and source.declares_classes(train[0], label))
    sample = DataSample(
        *(train, names, label, client, profiles, compound, faults, missing),
        *(read.rows, read.is_whole, has_classes),
    )
    sample.ranks = read.ranks
    for split in SPLITS[1:]:
        if own := [input for input in inputs if input.split == split]:
            sample.splits.add(split)
            _add_held_out(sample, split, source, own)
    return sample


def _decimal_mark(source: Source, first: Input, profiles: Iterable[Profile]) -> DecimalMark:
    """Returns the decimal mark that the job will find in the columns that may be numbers."""
    columns = [
        Column(each.name, "number") for each in profiles if len(each.words) <= len(each.finite)
    ]
    table = SourceTable(source, dict(zip(columns, columns, strict=True)))
    with tempfile.TemporaryDirectory(prefix="fedbeam-") as scratch, contextlib.suppress(InputError):
        for piece in table.cut(first, f"{scratch}/", PROBE_BYTES):
            dialect = table.dialect_of(piece)
            return (dialect and dialect.decimal) or "."
    return "."


def _add_held_out(sample: DataSample, split: str, source: Source, inputs: Sequence[Input]) -> None:
    by_path = {path: set(map(loose, own)) for path, own in names_by_path(source, inputs).items()}
    if label := sample.label:
        if any(loose(label) not in names for names in by_path.values()):
            sample.unlabelled.append(split)
            return
        cells = read_start(source, inputs, [Column(label, "text")], HELD_OUT_BYTES).columns[label]
        sample.held_out[split] = Profile(label, cells, sample.missing)
    for path, names in by_path.items():
        lacking = (name for name in sample.names if loose(name) not in names)
        sample.faults = dict.fromkeys(lacking, f"is not in {path}") | sample.faults


def _pick(flag: str, name: str | None, names: Sequence[str], unfit: dict[str, str]) -> str | None:
    """Returns the column that the user means, as the file spells it."""
    if name is None or name in names:
        return name
    if name in unfit:
        raise InputError(f"{flag}: '{name}' {unfit[name]}. Name another column.")
    if len(near := [each for each in names if loose(each) == loose(name)]) == 1:
        return near[0]
    raise InputError(f"{flag}: there is no column '{name}'. {suggest(name, names)}")
