"""Measures, as the job will, whether the sample's label is mostly decided by the client."""

import dataclasses

import numpy as np
import pyarrow as pa

from launch.init.sampling import DataSample
from pipeline.job import ownership
from pipeline.sections.labels import Label

#: Above this share, whatever tells clients apart also seems to give the label away.
_ONE_LABEL_EACH = 0.9


@dataclasses.dataclass(frozen=True)
class Ownership:
    """Holds what the job's choice of a split means for the rest of a config.

    Attributes:
        owners: Each row's client, or -1, if each client has about one label.
        train_clients: How many train is sure to have, if the job may hold out whole clients.
    """

    owners: np.ndarray | None = None
    train_clients: int | None = None


def measure_ownership(sample: DataSample, *, is_number: bool, by_file: bool) -> Ownership:
    if not sample.label or not (sample.client or by_file):
        return Ownership()
    clients = sample.profiles[sample.client].codes if sample.client else np.array(sample.ranks)
    column = sample.profiles[sample.label]
    truth = column.row_numbers() if is_number else np.where(column.codes < 0, np.nan, column.codes)
    if not (rows := np.isfinite(truth) & (clients >= 0)).any():
        return Ownership()
    keys, places = np.unique(clients[rows], return_inverse=True)
    label = Label(column=sample.label, type="number" if is_number else "class")
    stored = pa.array(truth[rows]) if is_number else column.values.take(column.codes[rows])
    tallies = ownership.tally(label, stored, keys.astype(np.uint64), places, truth[rows][0])
    spread, classes, _ = ownership.measure(tallies)
    if (share := spread.share(classes) or 0) <= ownership.MOST_OF_IT:
        return Ownership()
    count = spread.clients
    may_hold_out = ownership.can_hold_out(count, len(classes), share) or not sample.is_whole
    return Ownership(
        clients if share > _ONE_LABEL_EACH else None,
        # Validation and test take a tenth each, and three between them if there are so many.
        max(min(count - 3, count * 3 // 4), 2) if may_hold_out else None,
    )
