"""Takes a warm start's encodings from its source, whose weights fit no others."""

from typing import TypeVar

from federated.privacy.statistics.features import statistics_of
from federated.privacy.statistics.scales import Scale
from pipeline.prepared.manifest import Encoding, FeatureInfo, LabelInfo, Manifest

_Info = TypeVar("_Info", FeatureInfo, LabelInfo)
#: These say how files are read, which is the dataset's own affair.
_READING = ("format", "separator", "root")


def inherited(own: Manifest, source: Manifest, left_alone: list[str]) -> Encoding:
    """Returns the source's entries for the columns that both configure alike.

    A source that was trained without privacy on the same files lends no vocabulary and no bucket
    boundaries, which would spell out their cells.
    """
    shares_files = not {x.sha256 for x in own.sources}.isdisjoint(x.sha256 for x in source.sources)
    is_exact = shares_files and not source.release

    def lends(
        name: str, ours: dict | None, theirs: dict | None, info: FeatureInfo | LabelInfo
    ) -> bool:
        keys = [
            {key: x for key, x in (each or {}).items() if x is not None and key not in _READING}
            for each in (ours, theirs)
        ]
        is_alike = keys[0] == keys[1] and name not in left_alone
        has_cells = info.vocabulary is not None or bool(getattr(info, "boundaries", None))
        return is_alike and not (is_exact and has_cells)

    ours, theirs = (x.config["features"] | (x.config.get("history") or {}) for x in (own, source))
    features = {
        name: _without_extremes(source.features[name]).model_copy(
            update={"format": info.format, "separator": info.separator, "missing": 0}
            | {"missing_flag": source.features[name].has_flag}
        )
        for name, info in own.features.items()
        if name in source.features
        and lends(name, ours[name], theirs[name], source.features[name])
        and _size(info) == _size(source.features[name])
    }
    label, sections = source.label, (own.config.get("label"), source.config.get("label"))
    if label and lends(label.column, *sections, label):
        return Encoding(
            features=features, label=_without_extremes(label).model_copy(update={"counts": None})
        )
    return Encoding(features=features)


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
