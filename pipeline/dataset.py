"""Opens a prepared dataset for reading, through `tf.io.gfile`."""

import contextlib
import os
import posixpath
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import tensorflow as tf

from pipeline import indexes, moves, tfrecord
from pipeline.config import Config, describe_differences, differences
from pipeline.data_config import data_config
from pipeline.errors import InputError, suggest
from pipeline.manifest import MANIFEST, Manifest, Split

_REMEDY = "Copy the dataset again, or prepare it again with --overwrite."


@contextlib.contextmanager
def _open(path: str) -> Iterator[Any]:
    try:
        # A GFile costs ten times as much to open, which shows with many small clients.
        with tf.io.gfile.GFile(path, "rb") if "://" in path else open(path, "rb") as file:
            yield file
    except (FileNotFoundError, tf.errors.NotFoundError):
        raise InputError(f"{path} is missing. {_REMEDY}") from None


def read_manifest(data: str | os.PathLike[str]) -> Manifest:
    path = posixpath.join(os.fspath(data), MANIFEST)
    if not tf.io.gfile.exists(path):
        raise InputError(
            f"{os.fspath(data)} holds no prepared dataset: it has no {MANIFEST}. "
            "Run python -m pipeline.run to prepare one, or to finish it."
        )
    with _open(path) as file:
        return Manifest.from_json(file.read(), path)


def split_of(manifest: Manifest, name: str) -> Split:
    if name not in manifest.splits:
        raise InputError(f"There is no split '{name}'. {suggest(name, manifest.splits)}")
    return manifest.splits[name]


def read_index(path: str) -> pa.Table:
    with _open(path) as file:
        try:
            return indexes.from_bytes(file.read())
        except ValueError:
            raise InputError(f"{path} is damaged. {_REMEDY}") from None


def size_of(path: str) -> int:
    with _open(path) as file:
        return file.size() if "://" in path else os.fstat(file.fileno()).st_size


def read_records(path: str, offset: int = 0, size: int | None = None) -> Iterator[list[bytes]]:
    """The checked records in a range of a file, a few MiB at a time."""
    with _open(path) as file:
        file.seek(offset)
        yield from tfrecord.read_records(file.read, path, offset, size)


def content_of(manifest: Manifest) -> dict[str, Any]:
    """What decides a dataset's records: its `data` section, with checksums in place of paths."""
    checksums = {source.path: source.sha256 for source in manifest.sources}
    return {**moves.without_paths(manifest.config), "checksums": list(checksums.values())}


def check_prepared_from(config: Config, manifest: Manifest, data: str) -> None:
    """Refuses a dataset that was prepared from another `data` section than the config's."""
    if "data" not in config:
        return
    wanted = data_config(config)
    found = differences(manifest.config, wanted.model_dump(mode="json"), "data")
    if "seed" not in config.values["data"]:
        found.pop("data.seed", None)  # Another training seed needs no other dataset.
    for key in moves.moved_keys(manifest, wanted):
        found.pop(key, None)
    if found:
        raise InputError(
            f"{data} was prepared from another `data` section: {describe_differences(found)}. "
            "Prepare the data again, or train with the config that prepared it."
        )
