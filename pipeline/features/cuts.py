"""Reports what truncation hides from a model, and refuses a large loss that a default causes."""

from collections.abc import Callable, Iterator, Mapping

from pipeline.errors import InputError
from pipeline.features import categorical, sequence
from pipeline.features.categorical import SMALL_SHARE, Categorical
from pipeline.prepared import counters
from pipeline.prepared.manifest import Coverage, FeatureInfo, Manifest
from pipeline.questions.windows import USUAL_ANSWER_LENGTH

#: A wide table can have outliers in hundreds of columns.
_MOST_OUTLIERS_TOLD = 10
_OF_QUESTIONS = {
    counters.CUT_QUESTION: "Questions that exceed max_question_length, and lose their ends",
    counters.IN_NO_WINDOW: "Answers that no window holds whole",
    counters.LONG_ANSWER: f"Answers of over {USUAL_ANSWER_LENGTH} tokens (see max_answer_length)",
}


def check(
    key: str, feature: Categorical, info: FeatureInfo, splits: Mapping[str, Coverage]
) -> None:
    """Stops where a limit that the config did not set would lose more than a small share."""
    train, rows = splits["train"], sum(each.rows for each in splits.values())
    cut = sum(each.cut_rows for each in splits.values())
    if not getattr(feature, "max_length", True) and cut > SMALL_SHARE * rows:
        raise InputError(
            f"{key}.max_length: {cut:,} of {rows:,} rows are longer than the limit of "
            f"{sequence.MAX_LENGTH:,}. Split them into shorter rows, or set this key to keep only "
            "the start of each."
        )
    is_full = len(info.vocabulary or ()) == categorical.USUAL_MAX_SIZE
    is_given = feature.max_size or feature.vocabulary or feature.vocabulary_of
    if is_full and not is_given and train.unknown > SMALL_SHARE * train.values:
        raise InputError(
            f"{key}.max_size: a vocabulary of {categorical.USUAL_MAX_SIZE:,}, the most by default, "
            f"would leave out {percent(train.unknown, train.values)} of train's values. Set this "
            "key to the size that you can afford, or give the feature hash_buckets."
        )


def is_sized_by_data(manifest: Manifest, name: str, key: str) -> bool:
    """Returns whether the data decided the feature's `max_size` or `max_length`."""
    info = manifest.features.get(name)  # A task's own samples are no features.
    is_released = manifest.release and info and info.type in ("text", "multi")
    if not (is_released or name in (manifest.coverage or ())):
        return False
    keys = manifest.config["features"].get(name) or manifest.config["history"][name]
    if key == "max_length":
        return bool(manifest.features[name].max_length) and not (keys.get(key) or "length" in keys)
    if owner := keys.get("vocabulary_of") or keys.get("column"):
        keys = manifest.config["features"].get(owner, {}) | {k: v for k, v in keys.items() if v}
    return not any(map(keys.get, (key, "vocabulary", "hash_buckets", "dynamic")))


def has_cut_rows(manifest: Manifest, name: str) -> bool:
    """Returns whether `max_length` cut any row. A private run does not know, and so assumes it."""
    return bool(manifest.release) or any(
        each.cut_rows for each in (manifest.coverage or {}).get(name, {}).values()
    )


def served_lengths(manifest: Manifest, is_pooled: Callable[[str], bool]) -> dict[str, int]:
    """Returns how many items of a new row a model reads, where `max_length` is a default.

    A model that only pools a list can read a longer one than it has met. It does, unless its
    dataset had outliers: those were trained on and scored as cut, and must be served so too.
    """
    return {
        name: sequence.MAX_LENGTH
        if is_pooled(name) and not has_cut_rows(manifest, name)
        else info.max_length or 0
        for name, info in manifest.features.items()
        if is_sized_by_data(manifest, name, "max_length")
    }


def check_new_rows(name: str, lengths: Mapping[int, int], limit: int, remedy: str) -> None:
    """Stops where a default `limit` would lose more than a small share of new rows' items.

    Args:
        lengths: How many rows have each number of items.
        remedy: What the user does to accept the loss.
    """
    rows, cut = sum(lengths.values()), sum(k for n, k in lengths.items() if n > limit)
    items = sum(n * k for n, k in lengths.items())
    lost = sum((n - limit) * k for n, k in lengths.items() if n > limit)
    if cut > SMALL_SHARE * rows and lost > SMALL_SHARE * items:
        longest = max(lengths)
        better = f"train with this key at {longest} or more, if you can afford that"
        raise InputError(
            f"data.features.{name}.max_length: {cut:,} of {rows:,} rows are longer than the "
            f"{limit:,} items that this model reads, so it would miss {percent(lost, items)} of "
            f"'{name}'. To read them whole, "
            f"{better if longest <= sequence.MAX_LENGTH else 'split them into shorter rows'}. "
            f"To read only the start of each, {remedy}."
        )


def sentences(manifest: Manifest) -> Iterator[str]:
    """Yields a sentence for each truncation, whether the config asked for it or not."""
    for name, splits in (manifest.coverage or {}).items():
        info, train = manifest.features[name], splits["train"]
        what = "tokens" if info.type == "text" else "values"
        if rows := [f"{c.cut_rows:,} in {split}" for split, c in splits.items() if c.cut_rows]:
            lost = sum(each.cut_values for each in splits.values())
            share = percent(lost, sum(each.values for each in splits.values()))
            yield (
                f"'{name}': rows longer than the max_length of {info.max_length:,} are cut "
                f"({', '.join(rows)}), which loses {share} of the {what}."
            )
        if train.unknown:
            yield (
                f"'{name}': {train.unknown:,} of train's {train.values:,} {what} "
                f"({percent(train.unknown, train.values)}) are outside the vocabulary of "
                f"{len(info.vocabulary or ()):,}, and share one id. See min_count and max_size."
            )
    outliers = list(_outliers(manifest))
    yield from outliers[:_MOST_OUTLIERS_TOLD]
    if (more := len(outliers) - _MOST_OUTLIERS_TOLD) > 0:
        yield f"Features with outliers beside these: {more:,}. fedbeam inspect counts each one's."
    for counter, what in _OF_QUESTIONS.items():
        if count := manifest.counters.get(counter):
            yield f"{what}: {count:,}."


def _outliers(manifest: Manifest) -> Iterator[str]:
    for name, info in (manifest.as_prepared or manifest).features.items():
        if not info.overall:
            continue
        finding = f"train has outliers in {info.overall_columns:,} of its components"
        if info.statistics and info.inliers:
            total = info.statistics.count
            finding = f"outliers are {total - info.inliers.count:,} of train's {total:,} values"
        how = "twice: scaled by the other values with the outliers clipped, and scaled by all"
        if manifest.features[name].overall != info.overall:
            how = "scaled as in the warm start's source, which may clip them"
        yield f"'{name}': {finding}. A model gets it {how}."


def percent(part: int, whole: int) -> str:
    return "under 0.1%" if part < whole / 1000 else f"{part / whole:.1%}"
