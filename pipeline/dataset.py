"""Opens a prepared dataset for reading, through `tf.io.gfile`."""

import contextlib
import hashlib
import os
import posixpath
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import tensorflow as tf

from pipeline import indexes, tfrecord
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
    return {**_without_paths(manifest.config), "checksums": list(checksums.values())}


def check_prepared_from(config: Config, manifest: Manifest, data: str) -> None:
    """Refuses a dataset that was prepared from another `data` section than the config's."""
    if "data" not in config:
        return
    wanted = data_config(config).model_dump(mode="json")
    found = differences(manifest.config, wanted, "data")
    if "seed" not in config.values["data"]:
        found.pop("data.seed", None)  # Another training seed needs no other dataset.
    moved = {key: pair for key, pair in found.items() if key.startswith("data.source.files")}
    if moved and _same_files(manifest, wanted):
        found = {key: pair for key, pair in found.items() if key not in moved}
    if found:
        raise InputError(
            f"{data} was prepared from another `data` section: {describe_differences(found)}. "
            "Prepare the data again, or train with the config that prepared it."
        )


def _without_paths(section: dict[str, Any]) -> dict[str, Any]:
    files = section["source"].get("files")
    shape = {k: len(v or ()) for k, v in files.items()} if isinstance(files, dict) else None
    return {**section, "source": {**section["source"], "files": shape}}


def _patterns(section: dict[str, Any]) -> list[str]:
    files = section["source"].get("files") or []
    return [p for v in files.values() for p in v or ()] if isinstance(files, dict) else files


def _same_files(manifest: Manifest, section: dict[str, Any]) -> bool:
    """Whether `section` names the dataset's source files, in another folder."""
    if _without_paths(section)["source"] != _without_paths(manifest.config)["source"]:
        return False
    patterns = _patterns(section)
    paths = [path for pattern in patterns for path in sorted(tf.io.gfile.glob(pattern))]
    if not paths:  # A machine that only trains need not have the raw files.
        names = [[posixpath.basename(p) for p in _patterns(s)] for s in (section, manifest.config)]
        return names[0] == names[1]
    return [_sha256(path) for path in paths] == [source.sha256 for source in manifest.sources]


def _sha256(path: str) -> str:
    digest = hashlib.sha256()
    with _open(path) as file:
        while chunk := file.read(1 << 22):
            digest.update(chunk)
    return digest.hexdigest()
