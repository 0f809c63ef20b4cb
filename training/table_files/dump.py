"""`fedbeam tables` writes a run's tables to files. Importing this leaves Keras's back end open."""

import os
from collections.abc import Sequence
from typing import Any

from training.runs.backend import start_for_model


def dump_tables(
    run: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    tables: str | Sequence[str] = (),
    shards: int = 1,
) -> dict[str, dict[str, Any]]:
    """Writes a run's tables as keys and vectors, in place of any earlier dump of the same tables.

    Args:
        tables: Features or layers. By default all tables, but for those that stayed on clients.
        shards: How many files each table is cut into.

    Returns:
        For each table its `folder`, `rows` and `width`, and the `kind` of its keys.
    """
    start_for_model(run)
    from training.table_files.dumping import write_tables

    return write_tables(run, output, [tables] if isinstance(tables, str) else tables, shards)
