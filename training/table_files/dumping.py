"""Writes each table of a run as a folder of Parquet files."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from models.freezing import matching
from pipeline import storage
from pipeline.errors import InputError
from pipeline.storage import outputs
from training.serving.trained import Trained
from training.table_files import chunks, naming, parquet
from training.table_files.keys import Keys, keys_of

log = logging.getLogger("fedbeam")


def write_tables(
    run: str | os.PathLike[str], output: str | os.PathLike[str], tables: Sequence[str], shards: int
) -> dict[str, dict[str, Any]]:
    """Does `dump_tables`, once a back end has started."""
    if not 1 <= shards <= naming.MAX_SHARDS:
        raise InputError(f"--shards: expected 1 to {naming.MAX_SHARDS:,}, got {shards}.")
    trained = Trained.open(run, new_client=None)
    step, weights = trained.weights()
    origin = trained.origin(step)
    personal = matching(origin.pop("untrained_variables", []), weights, "--run")
    chosen = _chosen(trained, tables, personal)
    (dump := _Dump(output, [table.layer.name for table in chosen])).check()
    values = [np.asarray(weights[table.variable], np.float32) for table in chosen]
    if not all(np.isfinite(each).all() for each in values):
        raise InputError(
            f"{trained.folder.path} has diverged: its tables are not finite. "
            "Train again with a lower learning rate."
        )
    written = {}
    for table, vectors in zip(chosen, values, strict=True):
        directory = trained.task.directories.get(table.variable)
        keys = keys_of(table, weights[directory] if directory else None)
        about = {"table": table.name, "features": table.features, **keys.about, **origin}
        about["geometry"], name = table.layer.geometry, table.layer.name
        dump.remove(name)  # First, so that a dump that is cut short lacks a shard.
        shape = {
            "rows": dump.write_table(name, keys, vectors, shards, about),
            "width": table.layer.width,
        }
        written[table.name] = {"folder": dump / name, **shape, "kind": keys.kind}
    return written


def _chosen(trained: Trained, names: Sequence[str], personal: set[str]) -> list[naming.Named]:
    run, every = trained.folder.path, naming.tables_of(trained.task, trained.manifest)
    try:
        asked = {(named := naming.find(n, every, trained.manifest)).name: named for n in names}
    except InputError as error:
        raise InputError(f"--table: {error}") from None
    if not every:
        raise InputError(f"{run}: its model has no tables. For its weights, use `fedbeam export`.")
    tables = list(asked.values()) or every
    shared = [table for table in tables if table.variable not in personal]
    if local := ", ".join(f"'{table.name}'" for table in tables if table.variable in personal):
        cause = f"{run} left the table of {local} on its clients (federated.personal)"
        if asked or not shared:
            raise InputError(f"{cause}, so the server's is untrained. Dump a run that shares it.")
        log.warning("%s, so it is not written.", cause)
    return shared


class _Dump(outputs.Output):
    what = "a dump of tables"

    def __init__(self, path: str | os.PathLike[str], tables: Sequence[str]) -> None:
        super().__init__(path)
        self._tables = tables

    def files(self) -> Mapping[str, outputs.Proof]:
        return {f"{re.escape(t)}/{naming.SHARD.pattern}": parquet.is_ours for t in self._tables}

    def check(self, *tops: str) -> None:
        """Refuses other files in a table's folder, as `load_tables` reads all that is in it."""
        super().check(*tops)
        for folder in filter(storage.is_folder, (self / table for table in self._tables)):
            for name in storage.listing(folder):
                if not naming.SHARD.fullmatch(name):
                    raise InputError(
                        f"{folder} holds {name}, which is no shard. Choose another output."
                    )

    def write_table(
        self, table: str, keys: Keys, vectors: np.ndarray, shards: int, about: dict[str, Any]
    ) -> int:
        live, width = keys.live(), vectors.shape[1]
        size = chunks.rows_per_chunk(width)
        for shard, rows in enumerate(np.array_split(live, shards)):
            pieces = (rows[start : start + size] for start in range(0, len(rows), size))
            groups = ((keys.of(some), vectors[some]) for some in pieces)
            with self.create(f"{table}/{naming.shard_name(shard, shards)}") as file:
                parquet.write(file, groups, width, about)
        return len(live)
