"""What a model does not see of the data: refuses a large loss by default, and words every other."""

from collections import Counter
from collections.abc import Iterator, Mapping

import pyarrow as pa

from pipeline import counters
from pipeline.errors import InputError
from pipeline.features import categorical, sequence
from pipeline.features.base import Feature
from pipeline.features.categorical import SMALL_SHARE, Categorical
from pipeline.manifest import Coverage, FeatureInfo, Manifest
from pipeline.questions.windows import USUAL_ANSWER_LENGTH

_OF_QUESTIONS = {
    counters.CUT_QUESTION: "Questions that exceed max_question_length, and lose their ends",
    counters.IN_NO_WINDOW: "Answers that no window holds whole",
    counters.LONG_ANSWER: f"Answers of over {USUAL_ANSWER_LENGTH} tokens (see max_answer_length)",
}


def check(key: str, feature: Categorical, info: FeatureInfo, train: Coverage) -> None:
    """Stops where a limit that the config did not set would lose more than a small share."""
    if not getattr(feature, "max_length", True) and train.cut_rows > SMALL_SHARE * train.rows:
        raise InputError(
            f"{key}.max_length: {train.cut_rows:,} of train's {train.rows:,} rows are longer than "
            f"the limit of {sequence.MAX_LENGTH:,}. Split them into shorter rows, or set this key "
            "to keep only the start of each."
        )
    is_full = len(info.vocabulary or ()) == categorical.USUAL_MAX_SIZE
    is_given = feature.max_size or feature.vocabulary or feature.vocabulary_of
    if is_full and not is_given and train.unknown > SMALL_SHARE * train.values:
        raise InputError(
            f"{key}.max_size: a vocabulary of {categorical.USUAL_MAX_SIZE:,}, the most by default, "
            f"would leave out {_share(train.unknown, train.values)} of train's values. Set this "
            "key to the size that you can afford, or give the feature hash_buckets."
        )


def is_sized_by_data(manifest: Manifest, name: str, key: str) -> bool:
    """Whether the feature's `max_size` or `max_length` is as large as train made it."""
    if name not in (manifest.coverage or ()):
        return False
    keys = manifest.config["features"].get(name) or manifest.config["history"][name]
    if key == "max_length":
        return not keys.get(key)
    if lender := keys.get("vocabulary_of") or keys.get("column"):
        keys = manifest.config["features"].get(lender, {}) | {k: v for k, v in keys.items() if v}
    return not any(map(keys.get, (key, "vocabulary", "hash_buckets", "dynamic")))


def sentences(manifest: Manifest) -> Iterator[str]:
    """One for each cut, whether the config asked for it or not."""
    for name, splits in (manifest.coverage or {}).items():
        info, train = manifest.features[name], splits["train"]
        what = "tokens" if info.type == "text" else "values"
        if rows := [f"{c.cut_rows:,} in {split}" for split, c in splits.items() if c.cut_rows]:
            lost = sum(each.cut_values for each in splits.values())
            share = _share(lost, sum(each.values for each in splits.values()))
            yield (
                f"'{name}': rows longer than the max_length of {info.max_length:,} are cut "
                f"({', '.join(rows)}), which loses {share} of the {what}."
            )
        if train.unknown:
            yield (
                f"'{name}': {train.unknown:,} of train's {train.values:,} {what} "
                f"({_share(train.unknown, train.values)}) are outside the vocabulary of "
                f"{len(info.vocabulary or ()):,}, and share one id. See min_count and max_size."
            )
    for name, info in (manifest.as_prepared or manifest).features.items():
        if not info.overall:
            continue
        found = f"train has outliers in {info.overall_columns:,} of its components"
        if info.statistics and info.inliers:
            total = info.statistics.count
            found = f"outliers are {total - info.inliers.count:,} of train's {total:,} values"
        how = "twice: scaled by the other values with the outliers clipped, and scaled by all"
        if manifest.features[name].overall != info.overall:
            how = "scaled as in the warm start's source, which may clip them"
        yield f"'{name}': {found}. A model gets it {how}."
    for counter, what in _OF_QUESTIONS.items():
        if count := manifest.counters.get(counter):
            yield f"{what}: {count:,}."


class Overlong:
    """Counts the new rows that are too long for a run's model.

    Attributes:
        counts: What `Feature.expand` is to add to.
    """

    def __init__(self, manifest: Manifest, features: Mapping[str, Feature]) -> None:
        self._infos, self._features = manifest.features, features
        self._rows, self.counts = Counter[str](), Counter[str]()

    def add(self, examples: pa.StructArray) -> None:
        for name, feature in self._features.items():
            if isinstance(feature, sequence.Sequence):
                info, summary = self._infos[name], feature.summarize(examples.field(name))
                lengths = feature.lengths([summary], info.vocabulary)
                self._rows[name] += sum(k for n, k in lengths.items() if n > (info.max_length or 0))

    def warning(self) -> str | None:
        found = [
            f"{rows:,} in '{name}', whose max_length is {self._infos[name].max_length:,}"
            for name, rows in (+self._rows).items()
        ]
        if questions := self.counts[counters.CUT_QUESTION]:
            found.append(f"{questions:,} whose question exceeds max_question_length")
        return f"The model saw only part of some rows: {'; '.join(found)}." if found else None


def _share(part: int, whole: int) -> str:
    return "under 0.1%" if part < whole / 1000 else f"{part / whole:.1%}"
