"""Checks that weights trained on one dataset mean the same on another, and remaps table rows."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from models import spec
from pipeline.encoders.base import FIRST_KNOWN_ID
from pipeline.prepared.manifest import FeatureInfo, LabelInfo, Manifest

# These decide what an input or an output stands for. For statistics, see `rescaling`.
_MEANING = (
    *("vocabulary", "hash_buckets", "capacity", "boundaries", "has_flag", "scale", "parts"),
    *("tokenizer", "above", "positive"),
)


def vocabulary(manifest: Manifest, table: str, features: Collection[str]) -> list[str] | None:
    """Returns the values that the rows of `table` stand for, if a vocabulary alone says.

    It is that of the feature after which the table is named, or else the one that `features` share.
    """
    named = [name for name in manifest.features if table == f"{spec.table_name(name)}/embeddings"]
    infos = [manifest.features[name] for name in named or features if name in manifest.features]
    if not infos or any(x.hash_buckets or x.vocabulary != infos[0].vocabulary for x in infos):
        return None
    return infos[0].vocabulary


def remap_rows(
    source: np.ndarray, old: list[str], fresh: np.ndarray, new: list[str]
) -> tuple[np.ndarray, int] | None:
    """Returns `fresh` with the source's row for each value in both vocabularies, and their count.

    It returns None unless the two are tables of one width with a row for each id.
    """
    wanted = [(FIRST_KNOWN_ID + len(values), *fresh.shape[1:]) for values in (old, new)]
    if [source.shape, fresh.shape] != wanted:
        return None
    ids = {value: id for id, value in enumerate(old, FIRST_KNOWN_ID)}
    shared = {id: ids[value] for id, value in enumerate(new, FIRST_KNOWN_ID) if value in ids}
    table = fresh.copy()
    table[:FIRST_KNOWN_ID] = source[:FIRST_KNOWN_ID]
    table[list(shared)] = source[list(shared.values())]
    return table, len(shared)


def changes(old: Manifest, new: Manifest) -> Iterator[tuple[str, str]]:
    """Yields each feature or label whose numbers mean something else, and the key that differs."""
    for name, before, after in _pairs(old, new):
        if before is None or after is None:
            yield name, "presence"
        else:
            a, b = _meaning(before), _meaning(after)
            if key := next((key for key in a if a[key] != b[key]), None):
                yield name, key


def rescaled(old: Manifest, new: Manifest) -> list[str]:
    """Lists the columns that the two standardize differently, where `old` saw them vary."""
    names = []
    for name, before, after in _pairs(old, new):
        a, b = (np.array(scaling(info) if info else ()) for info in (before, after))
        if not (a.size and b.size):
            continue
        is_same = getattr(before, "overall", None) == getattr(after, "overall", None)
        if not is_same or a.shape != b.shape or (a != b)[:, a[1] > 0].any():
            names.append(name)
    return names


def _pairs(old: Manifest, new: Manifest) -> Iterator[tuple[str, Any, Any]]:
    for name in sorted(old.features.keys() | new.features.keys()):
        yield name, old.features.get(name), new.features.get(name)
    if label := new.label or old.label:
        yield label.column, old.label, new.label


def _meaning(info: FeatureInfo | LabelInfo) -> dict[str, Any]:
    keys = {key: getattr(info, key, None) for key in _MEANING}
    if info.type not in ("numeric", "integer", "vector", "date") or keys["boundaries"]:
        keys["has_flag"] = None  # A gap has an id of its own there, whether train had one or not.
    return {"type": "numeric" if info.type == "integer" else info.type, **keys}


def scaling(info: FeatureInfo | LabelInfo) -> tuple[list[float], ...]:
    """Returns the means and standard deviations that a column is standardized by, if any."""
    if isinstance(info, LabelInfo):
        return ([info.statistics.mean], [info.statistics.std]) if info.statistics else ()
    if (
        info.scale == "none"
        or info.boundaries is not None
        or "trend" not in (info.parts or ["trend"])
    ):
        return ()
    if info.statistics:
        return [info.scaling.mean], [info.scaling.std]
    return (info.means, info.stds) if info.means and info.stds else ()
