"""Keeps what is exact out of a private run's manifest: the cells for good, and the counts apart."""

import copy
import hashlib
import json
from collections.abc import Mapping
from typing import Any

from pipeline.prepared.manifest import SPLITS, WITHHELD, Dialect, Manifest, SourceFile, Split
from pipeline.sections.labels import Label

#: A longer list of files is likely a shell's pattern over a file for each client.
_FEW_FILES = 20
#: The entries of a manifest that count or identify the data. No model and no prediction needs them.
COUNTS = {
    *("sources", "linked_sha256", "prepared_sha256", "splits", "splitting"),
    *("rows_read", "rejected", "filtered", "counters"),
}


def without_cells(section: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a `data` section without its `private_cells`, nor files that are named after clients.

    It still reads new rows.
    """
    data = copy.deepcopy(dict(section))
    files = data["source"].get("files")
    for paths in files.values() if isinstance(files, dict) else [files]:
        if isinstance(paths, list) and _may_name_clients(paths, data):
            paths[:] = [WITHHELD] * len(paths)
            data["private_cells"] = data.get("private_cells") or [WITHHELD]
    if not (cells := set(data.get("private_cells") or ())):
        return data
    data["private_cells"] = [WITHHELD]
    if markers := data["source"].get("missing"):
        data["source"]["missing"] = [marker for marker in markers if marker not in cells]
    if label := data.get("label"):
        label["map"] = dict(pair for pair in label["map"].items() if cells.isdisjoint(pair))
    for each in data["filters"]:
        if cells.intersection(each["drop"] or ()):
            each["drop"] = [*(x for x in each["drop"] if x not in cells), WITHHELD]
    return data


def prepared_sha256(manifest: Manifest) -> str:
    """Returns a checksum of all that a private run's manifest withholds of its dataset's."""
    if manifest.prepared_sha256:
        return manifest.prepared_sha256
    own, config = manifest.as_prepared or manifest, manifest.config
    learnt = own.model_dump(mode="json", include={"features", "label"}, exclude_none=True)
    quoting = [config["source"].get("missing"), config.get("label"), config["filters"]]
    sizes = [split.examples for split in manifest.splits.values()]
    return hashlib.sha256(json.dumps([learnt, quoting, sizes], sort_keys=True).encode()).hexdigest()


def with_counts_of(released: Manifest, prepared: Manifest) -> Manifest:
    """Returns the manifest with which a private run reads the dataset `prepared`."""
    counts = {key: getattr(prepared, key) for key in COUNTS}
    # A path may name a client, as `user=ann/part-0.csv` does.
    numbers = {path: n for n, path in enumerate(dict.fromkeys(x.path for x in prepared.sources))}
    counts["sources"] = [
        file
        if _is_transform(file, prepared.config)
        else file.model_copy(
            update={
                "path": f"file {numbers[file.path] + 1}",
                "dialect": _without_header(file.dialect),
            }
        )
        for file in prepared.sources
    ]
    return released.model_copy(update=counts | {"prepared_sha256": prepared_sha256(prepared)})


def without_counts(manifest: Manifest) -> Manifest:
    """Returns a private run's manifest as a model may see it, and any other as it is."""
    if not manifest.release:
        return manifest
    sources = [file for file in manifest.sources if _is_transform(file, manifest.config)]
    sources.append(SourceFile(path="", size=0, sha256="", dialect=manifest.dialect))
    train = Split(examples=manifest.release.examples, clients=manifest.splits["train"].clients)
    return manifest.model_copy(
        update=dict.fromkeys(COUNTS)
        | dict.fromkeys(("rows_read", "rejected", "filtered"), 0)
        | {"sources": sources, "counters": {}}
        | {"splits": dict.fromkeys(SPLITS, Split(examples=0)) | {"train": train}}
    )


def for_labels_of(manifest: Manifest, prepared: Manifest) -> Manifest:
    """Gives a private run's encoder every positive spelling in `prepared`, which no run stores.

    The config says of each cell alone whether it is positive, so no client bears on another's.
    """
    label, theirs = manifest.label, prepared.label
    if not (manifest.release and label and theirs and label.positive is not None):
        return manifest
    spellings = [*(theirs.vocabulary or ()), *(theirs.positive or ())]
    positive = Label.model_validate(manifest.config["label"]).positive_among(spellings)
    return manifest.model_copy(update={"label": label.model_copy(update={"positive": positive})})


def _is_transform(file: SourceFile, config: Mapping[str, Any]) -> bool:
    """Returns whether a file is the transform's code, whose changes `predict` must notice."""
    transform = config.get("transform")
    return bool(transform and transform["name"].startswith(f"{file.path}:"))


def _without_header(dialect: Dialect | None) -> Dialect | None:
    """A line that was skipped may be anything, such as a patient's name."""
    return dialect and dialect.model_copy(update={"header": None})


def _may_name_clients(paths: list[str], config: Mapping[str, Any]) -> bool:
    are_clients = "file" in (config.get("client") or {}) or any("=" in path for path in paths)
    return len(paths) > (1 if are_clients else _FEW_FILES)
