"""Opens a prepared dataset for reading."""

import contextlib
import copy
import os
import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from pipeline import storage
from pipeline.config import Config, describe_differences, differences
from pipeline.errors import InputError, StoreError, suggest
from pipeline.features.date import DEFAULT_PARTS
from pipeline.job.opening import source_paths
from pipeline.job.output import MARKER
from pipeline.prepared import held_out, indexes, source_files, tfrecord, withholding
from pipeline.prepared.manifest import FORMER_DEFAULTS, MANIFEST, Manifest, Split
from pipeline.sections import relocation
from pipeline.sections.data_config import DataConfig, data_config
from pipeline.storage import outputs

_REMEDY = "Copy the dataset again, or prepare it again with --overwrite."


@contextlib.contextmanager
def _needing(path: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        if storage.exists(path):
            raise
        raise InputError(f"{path} is missing. {_REMEDY}") from None


def read_manifest(data: str | os.PathLike[str]) -> Manifest:
    path = posixpath.join(os.fspath(data), MANIFEST)
    if (content := storage.read_if_present(path)) is None:
        raise InputError(
            f"{os.fspath(data)} holds no prepared dataset: it has no {MANIFEST}. "
            "Run python -m pipeline.run to prepare one, or to finish it."
        )
    return Manifest.from_json(content, path)


def locked(data: str | os.PathLike[str]) -> contextlib.AbstractContextManager[None]:
    """Keeps a job from replacing the dataset during the block, where there are locks."""
    busy = f"A job is preparing {os.fspath(data)}. Wait for it."
    return outputs.locked(posixpath.join(os.fspath(data), MARKER), busy, shared=True)


def split_of(manifest: Manifest, name: str) -> Split:
    if name not in manifest.splits:
        raise InputError(f"There is no split '{name}'. {suggest(name, manifest.splits)}")
    return manifest.splits[name]


def read_index(path: str) -> pa.Table:
    with _needing(path):
        content = storage.read(path)
    try:
        return indexes.from_bytes(content)
    except ValueError:
        raise InputError(f"{path} is damaged. {_REMEDY}") from None


def size_of(path: str) -> int:
    with _needing(path):
        return storage.status(path).size


def read_records(path: str, offset: int = 0, size: int | None = None) -> Iterator[list[bytes]]:
    """Yields the checked records in a range of a file, a few MiB at a time."""
    position = offset

    def read(count: int) -> bytes:
        nonlocal position
        content = storage.read_range(path, position, count)
        position += len(content)
        return content

    with _needing(path):
        yield from tfrecord.read_records(read, path, offset, size)


def spelt_like(manifest: Manifest, section: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a `data` section as `manifest` would hold it.

    A dataset with no `splitting` spells out the defaults that are now left to the job.
    """
    spelt = copy.deepcopy(dict(section))
    if manifest.splitting is None:
        spelt["split"]["by"] = spelt["split"]["by"] or "example"
        defaults = FORMER_DEFAULTS | {"parts": DEFAULT_PARTS}
        for keys in (*spelt["features"].values(), *(spelt.get("history") or {}).values()):
            keys |= {key: keys[key] or usual for key, usual in defaults.items() if key in keys}
    return spelt


def content_of(manifest: Manifest, *, without_cells: bool = False) -> dict[str, Any]:
    """Returns what decides a dataset's records: its `data` section, with checksums for paths."""
    checksums = {source.path: source.sha256 for source in manifest.sources}
    config = withholding.without_cells(manifest.config) if without_cells else manifest.config
    content = {**relocation.without_paths(config), "checksums": list(checksums.values())}
    content.pop("private_cells", None)  # It changes no record.
    reached = [manifest.linked_sha256, *(file.sha256 for file in manifest.imports)]
    return content | ({"reached": reached} if any(reached) else {})


def compare(old: Manifest, new: Manifest) -> dict[str, tuple[Any, Any]]:
    """Returns the keys in which two datasets differ, or `data.checksums` if only their files do."""
    is_private = bool(old.release or new.release)
    before = spelt_like(new, content_of(old, without_cells=is_private))
    after = spelt_like(old, content_of(new, without_cells=is_private))
    if not (old.sources[0].stamp and new.sources[0].stamp):  # The first release recorded neither.
        before["reached"] = after["reached"] = None
    changed = differences(before, after, "data")
    read = [changed.pop(key, None) for key in ("data.checksums", "data.reached")]
    methods = held_out.method(old), held_out.method(new)
    if not (changed or any(read)) and methods[0] != methods[1]:
        return {"data.split": methods}
    made = list(map(withholding.prepared_sha256 if is_private else _made, (old, new)))
    return changed or ({"data.checksums": (None, None)} if any(read) or made[0] != made[1] else {})


def _made(manifest: Manifest) -> object:
    """Returns what its job learnt, but for two keys that follow from the rest and came later."""
    own, later = manifest.as_prepared or manifest, {"outliers": None, "style": None}
    features = {name: info.model_copy(update=later) for name, info in own.features.items()}
    return features, own.label, [split.examples for split in manifest.splits.values()]


def check_prepared_from(config: Config, manifest: Manifest, data: str) -> None:
    """Refuses a dataset of another `data` section, or of files that have changed since."""
    if "data" not in config:
        return
    wanted = data_config(config)
    changed = differences(
        manifest.config, spelt_like(manifest, wanted.model_dump(mode="json")), "data"
    )
    if "seed" not in config.values["data"]:
        changed.pop("data.seed", None)  # Another training seed needs no other dataset.
    for key in (moved := relocation.moved_keys(manifest, wanted)):
        changed.pop(key, None)
    if changed:
        raise InputError(
            f"{data} was prepared from another `data` section: {describe_differences(changed)}. "
            "Prepare the data again, or train with the config that prepared it."
        )
    with contextlib.suppress(StoreError):  # A machine that only trains need not reach the sources.
        for change in _visible_changes(manifest, wanted, data, has_moved=bool(moved)):
            raise InputError(
                f"{change} since {data} was prepared. Prepare the data again with --overwrite. To "
                "train on it as it is, leave the `data` section out of the config."
            )


def _visible_changes(
    manifest: Manifest, wanted: DataConfig, data: str, *, has_moved: bool
) -> Iterator[str]:
    paths = None
    if not getattr(wanted.source, "name", None):  # To list its files, TFDS would make them.
        with contextlib.suppress(InputError):
            paths = source_paths(wanted)
    if not has_moved:
        return source_files.changes(manifest, data, paths)
    return source_files.linked_changes(manifest, data, paths[0]) if paths else iter(())
