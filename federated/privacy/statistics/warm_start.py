"""Takes a warm start's encodings from its source, whose weights fit no others."""

from typing import TypeVar

from federated.privacy.statistics.features import statistics_of
from federated.privacy.statistics.scales import Scale
from pipeline.errors import InputError
from pipeline.prepared.manifest import Encoding, FeatureInfo, LabelInfo, Manifest

_Info = TypeVar("_Info", FeatureInfo, LabelInfo)
#: These say how files are read, which is the dataset's own affair.
_READING = ("format", "separator", "root")


def inherited(own: Manifest, source: Manifest, left_alone: list[str]) -> Encoding:
    """Returns the source's entries for the columns that both configure alike."""
    if not source.release and _has_same_rows(own, source):
        raise InputError(
            "federated.warm_start: its source was trained on these clients' files without privacy, "
            "so its weights and statistics would carry them past federated.privacy, whatever the "
            "epsilon. Start from a run on public data, or remove one of the two keys."
        )

    def lends(name: str, ours: dict | None, theirs: dict | None) -> bool:
        keys = [
            {key: x for key, x in (each or {}).items() if x is not None and key not in _READING}
            for each in (ours, theirs)
        ]
        return keys[0] == keys[1] and name not in left_alone

    ours, theirs = (x.config["features"] | (x.config.get("history") or {}) for x in (own, source))
    features = {
        name: _without_extremes(source.features[name]).model_copy(
            update={"format": info.format, "separator": info.separator, "missing": 0}
            | {"missing_flag": source.features[name].has_flag}
        )
        for name, info in own.features.items()
        if name in source.features
        and lends(name, ours[name], theirs[name])
        and _size(info) == _size(source.features[name])
    }
    label, sections = source.label, (own.config.get("label"), source.config.get("label"))
    if label and lends(label.column, *sections):
        return Encoding(
            features=features, label=_without_extremes(label).model_copy(update={"counts": None})
        )
    return Encoding(features=features)


def _has_same_rows(own: Manifest, source: Manifest) -> bool:
    """Of one file, a filter may keep public rows for the source. Side tables come last."""
    pairs = (own, source), (source, own)
    shares_file = any(a.sources[0].sha256 in {x.sha256 for x in b.sources} for a, b in pairs)
    keys = ("filters", "exclude_clients")
    return shares_file and all(own.config.get(key) == source.config.get(key) for key in keys)


def _size(info: FeatureInfo) -> object:
    return info.shape, len(info.means or ())


def _without_extremes(info: _Info) -> _Info:
    """The least and the greatest value are cells, and no encoder needs them."""
    held = {
        key: x
        for key in ("statistics", "log_statistics", "inliers")
        if (x := getattr(info, key, None))
    }
    return info.model_copy(
        update={key: statistics_of(Scale(x.mean, x.std)) for key, x in held.items()}
    )
