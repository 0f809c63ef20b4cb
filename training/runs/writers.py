"""Writes metrics. Each writer starts from the rows that a resume keeps, and forgets any others."""

import contextlib
import csv
import functools
import io
import itertools
import re
import time
from collections.abc import Mapping, Sequence
from typing import Protocol

from tensorboard.compat.proto import event_pb2

from models.media import Media
from pipeline import storage
from pipeline.errors import InputError
from pipeline.prepared import tfrecord
from pipeline.storage.outputs import Output
from pipeline.storage.spreadsheet import as_text, from_text
from training.runs import summaries

#: Numbers by column name. The first is the row's `step` or `round`.
Row = Mapping[str, float]
#: The names of our event files.
EVENTS = r"events\.out\.tfevents\.[\d.]+\.fedbeam"

_heading = functools.cache(as_text)


class Writer(Protocol):
    def write(self, row: Row, media: Media | None = None) -> None: ...

    def close(self) -> None: ...


class CsvWriter:
    """Appends each row at once. A row that brings a new column rewrites the file.

    A column may be named after a user's feature or metric, so the header is made safe as text.
    """

    def __init__(self, folder: Output, name: str, rows: Sequence[Row]) -> None:
        self._folder, self._name, self._open = folder, name, contextlib.ExitStack()
        self._rewrite(rows)

    def write(self, row: Row, media: Media | None = None) -> None:
        if set(map(_heading, row)) <= set(self._columns):
            self._append(self._format([row]))
        else:
            self._rewrite([*read_csv(self._folder / self._name), row])

    def close(self) -> None:
        self._open.close()

    def _rewrite(self, rows: Sequence[Row]) -> None:
        self.close()
        self._columns = list(dict.fromkeys(_heading(name) for row in rows for name in row))
        if rows:
            header = {name: name for name in self._columns}
            self._folder.write(self._name, self._format([header, *rows]))
            self._append = self._open.enter_context(storage.appending(self._folder / self._name))
        else:
            self._folder.remove(self._name)

    def _format(self, rows: Sequence[Mapping[str, object]]) -> bytes:
        text = io.StringIO()
        renamed = ({_heading(name): cell for name, cell in row.items()} for row in rows)
        csv.DictWriter(text, self._columns, lineterminator="\n").writerows(renamed)
        return text.getvalue().encode()


def read_csv(path: str) -> list[dict[str, float]]:
    """Returns the rows of a metrics file, without their empty cells."""
    text = (storage.read_if_present(path) or b"").decode("utf-8-sig", errors="replace")
    whole = text[: text.rfind("\n") + 1]  # What follows the last newline is torn.
    reader = csv.DictReader(io.StringIO(whole, newline=""))
    try:
        reader.fieldnames = list(map(from_text, reader.fieldnames or ()))
        return [{name: _number(cell) for name, cell in row.items() if cell} for row in reader]
    except (ValueError, AttributeError, csv.Error):
        raise InputError(
            f"{path}, line {reader.line_num}: not a row of numbers. Mend or delete that line."
        ) from None


def _number(cell: str) -> float:
    return int(cell) if cell.isdecimal() else float(cell)


class TensorBoardWriter:
    """Writes every column as a scalar, and the media of each row, to one event file."""

    def __init__(self, folder: Output, name: str, rows: Sequence[Row]) -> None:
        old = [each for each in folder.written(name) if re.fullmatch(f"{name}/{EVENTS}", each)]
        media = _media_in([folder / each for each in old])  # Unlike scalars, they have no copy.
        # This version, with the START below, makes an open TensorBoard drop what it had loaded.
        events = [
            event_pb2.Event(file_version="brain.Event:2"),
            event_pb2.Event(session_log={"status": "START"}),
        ]
        for scalars in map(self._scalars, rows):
            events += (scalars, *media.get(scalars.step, {}).values())
        new = f"{name}/events.out.tfevents.{time.time():.6f}.fedbeam"
        folder.write(new, _records(events))
        folder.delete(old)
        self._open = contextlib.ExitStack()
        self._append = self._open.enter_context(storage.appending(folder / new))

    def write(self, row: Row, media: Media | None = None) -> None:
        scalars = self._scalars(row)
        shown = (summaries.summary(tag, item) for tag, item in (media or {}).items())
        events = (event_pb2.Event(step=scalars.step, summary=summary) for summary in shown)
        self._append(_records([scalars, *events]))

    def close(self) -> None:
        self._open.close()

    @staticmethod
    def _scalars(row: Row) -> event_pb2.Event:
        (_, step), *scalars = row.items()
        values = [{"tag": name, "simple_value": value} for name, value in scalars]
        return event_pb2.Event(step=int(step), summary={"value": values})


def _records(events: Sequence[event_pb2.Event]) -> bytes:
    for event in events:
        event.wall_time = time.time()
    return b"".join(tfrecord.frame(event.SerializeToString()) for event in events)


def _media_in(paths: Sequence[str]) -> dict[int, dict[str, event_pb2.Event]]:
    """Returns the events that are not scalars, by step and tag."""
    media: dict[int, dict[str, event_pb2.Event]] = {}
    for path in paths:
        # A kill can tear the last record.
        with storage.open_binary(path) as file, contextlib.suppress(tfrecord.CorruptRecordError):
            for record in itertools.chain.from_iterable(tfrecord.read_records(file.read, path)):
                event = event_pb2.Event.FromString(record)
                for value in event.summary.value[:1]:
                    if not value.HasField("simple_value"):
                        media.setdefault(event.step, {})[value.tag] = event
    return media
