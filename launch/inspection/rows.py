"""Reads the first examples of a split or of one client, as they are stored."""

import itertools
import os
from typing import Any

import numpy as np
import pyarrow.compute as pc

from launch import terminal
from launch.inspection import records
from launch.inspection.folder import DatasetFiles
from pipeline.errors import InputError, suggest
from pipeline.prepared import indexes
from pipeline.prepared.manifest import CLIENT_ID, Manifest

MAX_ROWS = 10_000
_CELL_WIDTH = 60
_LISTS = ("multi", "vector")


def read_rows(
    data: str | os.PathLike[str], rows: int = 10, *, split: str = "train", client: str | None = None
) -> list[dict[str, Any]]:
    """Returns up to `rows` examples, in their shuffled order, with the same keys in each.

    A value is a number, text, a list of either, an image's uint8 array, or None where missing.

    Raises:
        InputError: There is no such dataset, split or client, or a file is damaged.
    """
    if not 1 <= rows <= MAX_ROWS:
        raise InputError(f"--rows: expected from 1 to {MAX_ROWS:,}, got {rows:,}.")
    folder = DatasetFiles(data)
    splits = folder.manifest.splits
    if split not in splits:
        raise InputError(f"--split: there is no split {split!r}. {suggest(split, splits)}")
    if not splits[split].examples:
        raise InputError(f"--split: the {split} split of {folder.root} is empty. Choose another.")
    if client is None:
        every = itertools.chain.from_iterable(map(folder.records, splits[split].files))
        serialized = list(itertools.islice(every, rows))
    else:
        serialized = _of_client(folder, split, client, rows)
    return _decode(folder.manifest, serialized)


def as_text(rows: list[dict[str, Any]]) -> str:
    cells = ([terminal.shorten(_show(v), _CELL_WIDTH) for v in row.values()] for row in rows)
    return terminal.table([list(rows[0]), *cells])


def _of_client(folder: DatasetFiles, split: str, client: str, rows: int) -> list[bytes]:
    groups = folder.manifest.splits[split].client_groups
    if not folder.groups(split):
        raise InputError(f"--client: {folder.root} has no clients. Prepare it with data.client.")
    client = client.encode(errors="replace").decode()  # A command line may hold any bytes.
    if group := groups[indexes.group_of(indexes.client_keys([client]), len(groups))[0]]:
        for entry in folder.index(group).filter(pc.field("id") == client).to_pylist():
            return folder.client_records(group, entry, rows)
    some = folder.index(folder.groups(split)[0])["id"][:3].to_pylist()
    raise InputError(
        f"--client: the {split} split has no client {client!r}. Try another --split, or an id "
        f"such as {', '.join(repr(id_[:_CELL_WIDTH]) for id_ in some)}."
    )


def _decode(manifest: Manifest, serialized: list[bytes]) -> list[dict[str, Any]]:
    examples = list(records.decode(serialized))
    first = [CLIENT_ID] if manifest.config.get("client") else []
    if manifest.label:
        first.append(manifest.label.column)
    rows: list[dict[str, Any]] = [{} for _ in examples]
    for name in dict.fromkeys(itertools.chain(first, manifest.features, *map(sorted, examples))):
        info = manifest.features.get(name)
        for row, example in zip(rows, examples, strict=True):
            values = example.get(name)
            if not values:
                row[name] = None
            elif info and info.type == "image" and info.shape:
                row[name] = np.frombuffer(values[0], np.uint8).reshape(info.shape)
            else:
                items = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in values]
                is_list = len(items) > 1 or (info and info.type in _LISTS)
                row[name] = items if is_list else items[0]
    return rows


def _show(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"<image {'x'.join(map(str, value.shape))}>"
    if isinstance(value, list):
        return f"[{', '.join(map(_show, value[:_CELL_WIDTH]))}]"
    if isinstance(value, float):
        return str(value if isinstance(value, np.float64) else np.float32(value)).removesuffix(".0")
    return "" if value is None else str(value)
