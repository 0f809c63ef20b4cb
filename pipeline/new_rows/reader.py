"""Makes records of new files' rows, a piece at a time, and accounts for every row that has none."""

import contextlib
import dataclasses
import logging
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import InputError
from pipeline.job import encoding
from pipeline.job.rows import steps
from pipeline.job.rows.batch import RowBatch, Tally
from pipeline.new_rows.overlong import TruncationCheck
from pipeline.new_rows.settings import HISTORY_SEPARATOR, NewRowsConfig, by_spelling, narrow
from pipeline.new_rows.unseen import UnseenValues
from pipeline.prepared import tfrecord
from pipeline.prepared.manifest import Manifest
from pipeline.prepared.source_files import has_changed
from pipeline.sources import base
from pipeline.sources.base import Input, Rows

log = logging.getLogger("fedbeam")


@dataclasses.dataclass(frozen=True)
class NewRowBatch:
    """Holds consecutive data rows.

    Attributes:
        records: Some rows' places, and their serialized examples, in order. A place repeats
            where its row makes several.
        reasons: For each row, why it is unreadable; else what can keep it out of `records`.
        lines: Each row's line in its file. In a binary file, its number.
        files: Each row's file, where the input is a folder or several files.
        kept: The cells of the columns to keep, by name.
    """

    records: Iterator[tuple[np.ndarray, pa.Array]]
    reasons: np.ndarray
    lines: np.ndarray
    files: list[str] | None
    kept: dict[str, np.ndarray]


class NewRows:
    """Reads the files at `paths`, with the joins and the transform of a dataset, but no filters.

    Args:
        limits: How many items the model reads of each feature with a default `max_length`.
    """

    def __init__(
        self,
        manifest: Manifest,
        paths: Sequence[str],
        overrides: Sequence[str],
        keep: Sequence[str] = (),
        limits: Mapping[str, int] | None = None,
    ) -> None:
        with _rewording_errors(manifest):
            runs = by_spelling(manifest, paths, overrides)
            self._runs = [narrow(manifest, own, overrides, keep) for own in runs]
            self._open(*self._runs[0])
        self._inputs = [input for _, inputs in self._runs for input in inputs]
        self._manifest, self._tally, self._unseen = manifest, Tally(), UnseenValues(manifest)
        self._overlong = TruncationCheck(manifest, self._settings.features, limits or {})
        known = {source.sha256 for source in manifest.sources}
        is_chosen = any(each.strip().startswith("data.transform") for each in overrides)
        code = self._settings.transform and self._settings.transform.path
        edited = [f for f in self._steps.files if f.path == code and f.sha256 not in known]
        edited += [file for file in manifest.imports if code and has_changed(file)]
        if edited and not is_chosen:
            raise InputError(
                f"{edited[0].path} has changed since the run's data was prepared, so the model "
                "would get other values than it learnt from. Undo the change, or name the "
                "transform to use with --set data.transform=FILE.py:NAME."
            )
        for file in self._steps.files if not manifest.release else ():  # It keeps no checksum.
            if file.sha256 not in known and file.path != code:
                log.warning("%s is not as it was when the run's data was prepared.", file.path)

    @property
    def paths(self) -> list[str]:
        return [path for input in self._inputs for path in input.paths]

    def __iter__(self) -> Iterator[NewRowBatch]:
        for settings, input in ((own, input) for own, inputs in self._runs for input in inputs):
            with tempfile.TemporaryDirectory(prefix="fedbeam-") as scratch:
                with _rewording_errors(self._manifest):
                    if settings is not self._settings:
                        self._open(settings, next(i for own, i in self._runs if own is settings))
                    pieces = list(self._table.cut(input, f"{scratch}/"))
                for piece in pieces:
                    yield self._read(input, piece)
        self._overlong.check()
        for warning in filter(None, (*self._unseen.warnings(), self._overlong.warning())):
            log.warning("%s", warning)
        for side in self._steps.sides:
            unmatched = self._tally.counts[f"join/{side.name}/unmatched"]
            if unmatched and side.join.unmatched == "keep":
                log.warning(
                    "data.join.%s: %s rows have no match, and lack its columns.",
                    *(side.name, f"{unmatched:,}"),
                )

    def _open(self, settings: NewRowsConfig, inputs: Sequence[Input]) -> None:
        table, self._steps = steps.open_rows(settings, inputs)
        self._settings, self._table = settings, table.keeping(inputs, settings.kept)

    def _read(self, input: Input, piece: Any) -> NewRowBatch:
        with _rewording_errors(self._manifest):
            rows = self._table.read(piece)
        causes = [
            f"has no match in data.join.{side.name}"
            for side in self._steps.sides
            if side.join.unmatched == "drop"
        ] + ["was dropped by data.transform"] * bool(self._steps.transformer)
        reasons = np.empty(rows.count, object)
        reasons.fill(f"the row {' or '.join(causes)}")
        files = self._table.files_of(piece)
        where = f"{input.paths[0]}, " if len(self._inputs) > 1 else ""
        reasons[np.setdiff1d(np.arange(rows.count), rows.numbers)] = [
            row.reason if files else f"{where}line {row.line}: {row.reason}"
            for row in rows.rejected
        ]
        if where and not files:
            files = [input.paths[0]] * rows.count
        lines = np.fromiter(map(rows.line, range(rows.count)), np.int64, rows.count)
        kept = self._table.copy(piece, self._settings.kept, rows.count)
        return NewRowBatch(self._records(rows), reasons, lines, files, kept)

    def _records(self, rows: Rows) -> Iterator[tuple[np.ndarray, pa.Array]]:
        with _rewording_errors(self._manifest):
            for batch in self._steps.apply(rows, base.PIECE_BYTES, self._tally):
                done, examples, numbers = 0, self._examples(batch), batch.numbers
                self._unseen.add(examples)
                self._overlong.add(examples)
                for name, feature in self._settings.features.items():
                    if expanded := feature.expand(name, examples, self._overlong.counts):
                        examples, numbers = expanded[0], numbers[expanded[1]]
                for framed in encoding.encode(examples):
                    records = pc.binary_slice(framed, tfrecord.HEADER.size, -tfrecord.FOOTER.size)
                    yield numbers[done : done + len(records)], records
                    done += len(records)

    def _examples(self, batch: RowBatch) -> pa.StructArray:
        features = self._settings.features
        fields = {name: batch.columns[column] for name, column in self._settings.wanted.items()}
        label = self._settings.label
        for name in self._settings.label_histories():
            assert label is not None
            lists = fields[name]
            items = label.store(lists.values)
            fields[name] = pa.ListArray.from_arrays(lists.offsets, items, mask=lists.is_null())
        stored = [features[n].store(x) if n in features else x for n, x in fields.items()]
        return pa.StructArray.from_arrays(stored, list(fields))


@contextlib.contextmanager
def _rewording_errors(manifest: Manifest) -> Iterator[None]:
    """Rewords the sources' remedies, which speak of a config that a run's user no longer edits."""
    try:
        yield
    except InputError as error:
        message = str(error).replace("data.source.files", "--input")
        for name, history in (manifest.config.get("history") or {}).items():
            if f"data.history.{name}" in message and f"'{name}'" in message:
                raise InputError(
                    f"data.history.{name}: new rows do not show what came before them. Give each "
                    f"a column '{name}' with its client's earlier values of '{history['column']}', "
                    f"oldest first, as in a{HISTORY_SEPARATOR}b{HISTORY_SEPARATOR}c."
                ) from None
        if re.search(r"data\.(source|join)\.", message) and "--set" not in message:
            message += " For predict, give a key with --set KEY=VALUE."
        raise InputError(message) from error
