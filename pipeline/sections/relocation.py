"""Tells a `data` section whose files have only moved from one that names other data."""

import contextlib
import copy
import posixpath
from collections.abc import Iterable, Mapping
from typing import Any

from pipeline import storage
from pipeline.config import differences
from pipeline.errors import InputError
from pipeline.job.opening import source_paths
from pipeline.prepared.manifest import Manifest
from pipeline.sections.data_config import DataConfig

_TFDS_FOLDERS = ("directory", "data_dir", "manual_dir")


def without_paths(section: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a manifest's `data` section, less all that changes when the project moves."""
    data = copy.deepcopy(dict(section))
    # No checksum covers the images under a root, so its place beside the table must vouch for them.
    tables = _listed(data["source"].get("files"))
    for feature in data["features"].values():
        if feature.get("root") and tables:
            feature["root"] = posixpath.relpath(feature["root"], posixpath.dirname(tables[0]))
    for source in (data["source"], *(join["source"] for join in (data.get("join") or {}).values())):
        files = source.get("files")
        source["files"] = {k: len(v) for k, v in files.items()} if isinstance(files, dict) else None
        source.update({key: True for key in _TFDS_FOLDERS if source.get(key)})
        if ".py:" in (source.get("name") or ""):
            source["name"] = source["name"].rpartition(":")[2]
    if data.get("transform"):
        data["transform"]["name"] = data["transform"]["name"].rpartition(":")[2]
    if data.get("exclude_clients"):
        data["exclude_clients"]["file"] = None
    return data


def moved_keys(manifest: Manifest, data: DataConfig) -> set[str]:
    """Returns the keys in which `data` differs from the dataset's only by where files are."""
    old, new = manifest.config, data.model_dump(mode="json")
    changed = differences(without_paths(old), without_paths(new), "data")
    moved = {key: pair for key, pair in differences(old, new, "data").items() if key not in changed}
    return set(moved) if moved and _same_files(manifest, data, moved) else set()


def _same_files(manifest: Manifest, data: DataConfig, moved: Mapping[str, tuple[Any, Any]]) -> bool:
    known = {source.path: source.sha256 for source in manifest.sources}
    if not getattr(data.source, "name", None):  # To list its files, a TFDS builder would make them.
        with contextlib.suppress(InputError):
            paths = dict.fromkeys(source_paths(data))
            return list(map(storage.sha256, paths)) == list(known.values())
    # A machine that only trains need not have the raw files. Those that it has must be the same.
    pairs = [pair for key, pair in moved.items() if not key.startswith("data.features.")]
    patterns = [path for _, new in pairs for path in _listed(new) if storage.is_local(path)]
    if data.transform and "data.transform.name" in moved:
        patterns.append(data.transform.path)
    present = (path for pattern in patterns for path in storage.match(pattern))
    return all(_names(old) == _names(new) for old, new in pairs) and (
        set(map(storage.sha256, present)) <= set(known.values())
    )


def _listed(paths: str | Iterable[str] | None) -> list[str]:
    if isinstance(paths, Mapping):
        return [path for own in paths.values() for path in own]
    return [paths] if isinstance(paths, str) else list(paths or ())


def _names(paths: str | Iterable[str] | None) -> list[str]:
    return [posixpath.basename(path) for path in _listed(paths)]
