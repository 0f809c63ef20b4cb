"""Guesses clients, a model and trainers that are modest enough for a first run."""

import os
import re
from typing import Any

from launch.init.document import Commented
from launch.init.sampling import DataSample
from launch.terminal import plural


def guess_clients(sample: DataSample, source: dict[str, Any]) -> tuple[Commented, int]:
    """Returns `data.client`, and how many clients train is all but sure to have."""
    if sample.client:
        profile = sample.profiles[sample.client]
        # A client with few rows may have them all held out.
        sure = max(int((profile.counts >= 10).sum()), len(profile.values) // 3, 1)
        return Commented({"column": sample.client}, profile.describe()), sure
    names = {re.sub(r"[\d\W_]", "", os.path.basename(each.paths[0])) for each in sample.inputs}
    if len(names) == len(sample.inputs) > 1 and isinstance(source.get("files"), list):
        note = f"each of the {plural(len(names), 'file')}; or {{column: NAME}}"
        return Commented({"file": True}, note), max(len(names) - (sample.rows < 50 * len(names)), 1)
    count = min(max(sample.rows // 50, 1), 100)
    note = "dealt at random; if a column says whose a row is, write {column: NAME}"
    return Commented({"partition": "iid", "count": count}, note), count


def guess_trainers(rows: int, types: set[str]) -> dict[str, Any]:
    """Returns the `model`, `central` and `federated` sections for features of these `types`.

    Rates, lengths, the cohort and the server's optimizer are left to the run, which searches
    for them. Written here, they would pass for the user's choice.
    """
    has_image = "image" in types
    return {
        "model": Commented({"name": "cnn"} if has_image else {"name": "mlp", "hidden": [64, 32]}),
        "central": {"batch_size": 32 if rows < 10_000 else 256},
        "federated": {"batch_size": 20},
    }
