"""Measures, as the job will, whether the sample's label is mostly decided by the client."""

import numpy as np
import pyarrow as pa

from launch.init.sampling import DataSample
from pipeline.job import ownership
from pipeline.sections.labels import Label

#: Above this share, whatever tells clients apart also seems to give the label away.
_ONE_LABEL_EACH = 0.9


def label_owners(sample: DataSample, *, is_number: bool, by_file: bool) -> np.ndarray | None:
    """Returns each row's client, or -1, if each client has about one label."""
    if not sample.label or not (sample.client or by_file):
        return None
    clients = sample.profiles[sample.client].codes if sample.client else np.array(sample.ranks)
    column = sample.profiles[sample.label]
    truth = column.row_numbers() if is_number else np.where(column.codes < 0, np.nan, column.codes)
    if not (rows := np.isfinite(truth) & (clients >= 0)).any():
        return None
    keys, places = np.unique(clients[rows], return_inverse=True)
    label = Label(column=sample.label, type="number" if is_number else "class")
    stored = pa.array(truth[rows]) if is_number else column.values.take(column.codes[rows])
    tallies = ownership.tally(label, stored, keys.astype(np.uint64), places, truth[rows][0])
    spread, classes, _ = ownership.measure(tallies)
    return clients if (spread.share(classes) or 0) > _ONE_LABEL_EACH else None
