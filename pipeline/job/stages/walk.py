"""Does the work of `by_client` on rows in the order of time, in one task a group of clients."""

import dataclasses
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pipeline.errors import InputError
from pipeline.job import parts, spills
from pipeline.job.by_client import runs
from pipeline.job.by_client.history import HistoryBuilder
from pipeline.job.by_client.last_rows import LastRowsSplitter
from pipeline.job.by_client.limits import ClientLimits
from pipeline.job.messages import Count, Job, JobStage, Key, TaskMessage
from pipeline.prepared import counters
from pipeline.prepared.manifest import SPLITS
from pipeline.sections.client import OwnClients

#: What it takes, beside the text, to put one value into a list.
_ITEM_BYTES = 12
#: What leave-last-out looks at, and what later stages do.
_EVENT = ["key", "split_key", "time"]
_STILL_NEEDED = ("key", "rank", "number", "split_key", "is_copy", "split", "split_time")


@dataclasses.dataclass(frozen=True)
class WalkResult:
    """Holds the rows that a walk task kept, and its counts."""

    parts: list[parts.Part]
    split_keys: list[spills.Spill]
    counters: Counter[str]


def run(job: Job, key: Key, inbox: list[runs.SortedRun]) -> Iterator[TaskMessage | Count]:
    config, most_bytes = job.config, job.shard_bytes // 2
    limits = None
    if isinstance(config.client, OwnClients) and config.client.is_limited:
        limits = ClientLimits(config.client, config.seed, runs.merge(inbox, most_bytes))

    def stays(rows: pa.Table) -> np.ndarray:
        return limits.passes(rows) if limits else np.ones(len(rows), bool)

    def is_to_split(rows: pa.Table) -> np.ndarray:
        return stays(rows) & (rows["split"].to_numpy() == SPLITS.index("train"))

    last_rows = None
    if config.split.by == "leave_last_out":
        windows = (
            rows.select(_EVENT).filter(is_to_split(rows)) for rows in runs.merge(inbox, most_bytes)
        )
        last_rows = LastRowsSplitter(config.split, windows)
    lengths = {name: history.length for name, history in (config.history or {}).items()}
    histories = {name: HistoryBuilder(length) for name, length in lengths.items()}
    of_labels = [name for name, each in (config.history or {}).items() if each.holds(config.label)]
    written, split_keys = [], []
    last: list[pa.Table] = []
    with spills.writing(job.layout.scratch("walk", *key)) as spill:
        for window in runs.merge(inbox, most_bytes):
            if of_labels:
                events = pa.concat_tables([*last, window.select(["id", "split"])])
                _check_train_is_first(of_labels[0], events)
                last = [events[-1:]]
            for rows in _slices(window, lengths, most_bytes):
                kept, splits = stays(rows), rows["split"].to_numpy().copy()
                if last_rows:
                    to_split = is_to_split(rows)
                    splits[to_split] = last_rows.splits(rows.select(_EVENT).filter(to_split))
                table = _with_histories(rows, histories)
                for split in np.unique(splits[kept]):
                    own = kept & (splits == split)
                    members = table if own.all() else table.filter(own)
                    written.append(parts.write(spill, members, SPLITS[split]))
                    split_keys += parts.count_split_keys(spill, config, members)
    counts = limits.counts if limits else Counter()
    yield TaskMessage(JobStage.DIVIDE, WalkResult(written, split_keys, counts))
    yield from (Count(f"filtered/{name}", n) for name, n in counters.dropped(counts).items())


def _check_train_is_first(history: str, events: pa.Table) -> None:
    """Refuses files by split that hold out a row before one of its client's train rows."""
    is_train = events["split"].to_numpy() == SPLITS.index("train")
    is_late = is_train[1:] & ~is_train[:-1] & ~runs.starts(events["id"])[1:]
    if is_late.any():
        client = events["id"][is_late.argmax()].as_py()
        raise InputError(
            f"data.history.{history}: the client {client[:60]!r} has a train row after one of its "
            "held-out rows, whose label it would see. List the files without their splits, and "
            "split by time or leave_last_out."
        )


def _slices(rows: pa.Table, lengths: dict[str, int], most_bytes: int) -> Iterator[pa.Table]:
    """Yields few enough rows at a time that their histories fit in about `most_bytes`."""
    added = sum(
        length * (rows["events"].chunk(0).field(name).nbytes / len(rows) + _ITEM_BYTES)
        for name, length in lengths.items()
    )
    step = max(int(most_bytes / added), 1) if added else len(rows)
    return (rows.slice(start, step) for start in range(0, len(rows), step))


def _with_histories(rows: pa.Table, histories: dict[str, HistoryBuilder]) -> pa.Table:
    examples = rows["example"].chunk(0)
    fields = dict(zip((field.name for field in examples.type), examples.flatten(), strict=True))
    for name, history in histories.items():
        values = rows["events"].chunk(0).field(name)
        fields[name] = history.lists(rows.select(["id", "time"]).append_column("value", values))
    examples = pa.StructArray.from_arrays(list(fields.values()), list(fields))
    still_needed = [name for name in _STILL_NEEDED if name in rows.column_names]
    return rows.select(still_needed).append_column("example", examples)
