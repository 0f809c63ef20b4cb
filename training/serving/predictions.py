"""`fedbeam predict` reads raw files, and writes one row of a CSV for each of their rows."""

import csv
import io
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from models.heads import Classifier
from models.metrics.joining import JoiningHead
from pipeline import storage
from pipeline.errors import InputError
from pipeline.new_rows.reader import NewRowBatch, NewRows
from pipeline.storage.outputs import Proof, create_file
from pipeline.storage.spreadsheet import as_text
from training.serving.trained import Trained

log = logging.getLogger("fedbeam")

#: Some rows, whether the model's outputs for each are finite, and the predictions' columns.
_Decoded = tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]

#: Up to this many classes each get a column.
MOST_CLASS_COLUMNS = 20

_ROWS_A_WRITE = 8192
_SECONDS_BETWEEN_LINES = 10


def write_predictions(
    run: str,
    paths: Sequence[str],
    output: str,
    overrides: Sequence[str],
    new_client: bool,
    keep: Sequence[str],
) -> tuple[int, int]:
    """Does `training.serving.predict`, once Keras is on TensorFlow."""
    trained = Trained.open(run, new_client=new_client)
    trained.task.require("predict", "--run")
    joins = isinstance(trained.task.head, JoiningHead)
    predictor = (_JoiningPredictor if joins else _Predictor)(trained)
    prompts = trained.task.serving_encoders()  # They keep a long text's end, by design.
    limits = {name: limit for name, limit in trained.lengths.items() if name not in prompts}
    pieces = NewRows(trained.manifest, paths, overrides, keep, limits)
    sources = [*pieces.paths, *(source.path for source in trained.manifest.sources)]
    if storage.resolve(output) in map(storage.resolve, sources):
        raise InputError(f"--output: {output} holds input rows, which would be lost. Name another.")
    rows, unpredicted, first, last_line = 0, 0, "", time.monotonic()
    names: list[str] = []
    with create_file(output, "a file of predictions", _is_ours(predictor.columns, keep)) as file:
        for piece in pieces:
            columns = predictor(piece)
            if not names:
                names = list(columns)
                file.write(_as_csv([map(as_text, names)]))
            count, reasons = len(piece.reasons), list(filter(None, columns["reason"]))
            for start in range(0, count, _ROWS_A_WRITE):
                cells = (_cells(columns[name][start : start + _ROWS_A_WRITE]) for name in names)
                file.write(_as_csv(zip(*cells, strict=True)))
            rows, unpredicted = rows + count, unpredicted + len(reasons)
            first = first or "".join(reasons[:1])
            if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                log.info("predict: %s rows so far", f"{rows:,}")
        if not rows:
            raise InputError(f"--input: {pieces.paths[0]} has no rows. Give a file that has some.")
    if unpredicted:
        share = f"{unpredicted:,} of {rows:,}"
        log.warning("%s rows have a reason and no prediction. The first: %r", share, first)
    return rows, unpredicted


def _is_ours(columns: Sequence[str], keep: Sequence[str]) -> Proof:
    """Returns a test for a file of predictions. A user's own notes in it make it theirs."""
    own = {*map(as_text, columns), *map(as_text, keep), "probability", "file", "line"}

    def proof(path: str) -> bool:
        head = storage.read_range(path, 0, 1 << 16).partition(b"\n")[0].decode(errors="replace")
        names = [] if "\r" in head or "\0" in head else next(csv.reader([head]), [])
        is_known = (name in own or name.startswith(("probability_", "input_")) for name in names)
        return names[:1] == [as_text(columns[0])] and "reason" in names and all(is_known)

    return proof


class _Predictor:
    def __init__(self, trained: Trained) -> None:
        inputs, (_, weights) = trained.raw_inputs(), trained.weights()
        self._head = trained.task.head
        self._batch_size = trained.batch_size(trained.preprocessor.example_bytes)
        classes = self._head.classes if isinstance(self._head, Classifier) else ()
        has_columns = len(classes) <= MOST_CLASS_COLUMNS
        self._by_class = [f"probability_{name}" for name in classes if has_columns]

        def encode(records: tf.Tensor) -> dict[str, tf.Tensor]:
            # Splitting a text counts its words, for which a GPU has no deterministic kernel.
            with tf.device("/CPU:0"):
                return inputs.from_stored(inputs.parse(records), trained.task.layout)

        self._outputs = tf.function(
            lambda records: trained.outputs(weights, encode(records)),
            input_signature=[tf.TensorSpec([None], tf.string)],
            autograph=False,
        )
        self._kinds = {name: values.dtype for name, values in self._blank().items()}
        self.columns = [*(name for name in self._kinds if name not in self._by_class), "reason"]

    def __call__(self, piece: NewRowBatch) -> dict[str, np.ndarray]:
        """Returns the output's columns. A row with a reason has None or NaN in the model's."""
        reasons = piece.reasons.copy()
        columns = {
            name: np.full(len(reasons), np.nan, kind)
            if kind.kind == "f"
            else np.full_like(reasons, None)
            for name, kind in self._kinds.items()
        }
        for rows, finite, decoded in self._decoded(piece):
            reasons[rows[finite]] = ""
            reasons[rows[~finite]] = "the model's output is not finite"
            for name, values in decoded.items():
                columns[name][rows[finite]] = values[finite]
        files = {} if piece.files is None else {"file": np.array(piece.files, object)}
        by_class = {name: columns.pop(name) for name in self._by_class}
        own = {**columns, "reason": reasons, **files, "line": piece.lines, **by_class}
        for name, cells in piece.kept.items():
            while name in own:
                name = f"input_{name}"
            own[name] = cells
        return own

    def _decode(self, outputs: Any) -> dict[str, np.ndarray]:
        columns = self._head.decode(outputs)
        if self._by_class:
            probabilities = np.asarray(self._head.interpret(outputs)["probabilities"])
            columns |= dict(zip(self._by_class, probabilities.T, strict=True))
        return columns

    def _blank(self) -> dict[str, np.ndarray]:
        """Predicts for an empty example, which shows the columns even if no row can be read."""
        return self._decode(self._outputs([b""]))

    def _decoded(self, piece: NewRowBatch) -> Iterator[_Decoded]:
        for rows, _, finite, outputs in self._batches(piece):
            yield rows, finite, self._decode(outputs)

    def _batches(
        self, piece: NewRowBatch
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, Any]]:
        """Yields each record's row, the records, whether their outputs are finite, and those."""
        for numbers, records in piece.records:
            for start in range(0, len(numbers), self._batch_size):
                part = slice(start, start + self._batch_size)
                some = records[part].to_numpy(zero_copy_only=False)
                outputs = self._outputs(tf.constant(some))
                finite = np.isfinite(outputs.numpy()).reshape(len(some), -1).all(axis=1)
                yield numbers[part], some, finite, outputs


class _JoiningPredictor(_Predictor):
    """Takes a piece's records together, as those of one row may lie in several batches."""

    _head: JoiningHead

    def _blank(self) -> dict[str, np.ndarray]:
        return self._head.join([], {})

    def _decoded(self, piece: NewRowBatch) -> Iterator[_Decoded]:
        parts = [(*rest, self._head.interpret(outputs)) for *rest, outputs in self._batches(piece)]
        if parts:
            numbers, records, finite, answers = tf.nest.map_structure(_end_to_end, *parts)
            rows, firsts = np.unique(numbers, return_index=True)
            yield rows, np.logical_and.reduceat(finite, firsts), self._head.join(records, answers)


def _end_to_end(*arrays: Any) -> np.ndarray:
    return np.concatenate(arrays)


def _cells(values: np.ndarray) -> Any:
    if values.dtype.kind == "i":
        return values.tolist()
    if values.dtype.kind == "f":
        return np.where(np.isnan(values), "", values.astype(str)).tolist()
    safe = {value: as_text("" if value is None else str(value)) for value in set(values)}
    return map(safe.get, values)


def _as_csv(rows: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")
