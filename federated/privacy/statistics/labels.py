"""Says what the label asks of the data, and builds its entry from the answers."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from federated.privacy.statistics import mechanisms
from federated.privacy.statistics.features import SCALE, VOCABULARY, is_blurred, statistics_of
from federated.privacy.statistics.mechanisms import Column
from federated.privacy.statistics.plan import Key, Plan, Query
from federated.privacy.statistics.sample import MOST_CLIENTS, Sample, items
from federated.privacy.statistics.scales import Scale, scale
from pipeline.encoders.labels import LabelEncoder
from pipeline.encoders.parsing import Texts
from pipeline.errors import InputError
from pipeline.prepared.manifest import LabelInfo
from pipeline.sections.labels import Label

_COUNTS = "counts"


def wanted(label: Label, features: int, *, with_counts: bool) -> Iterator[tuple[Key, Query]]:
    """Yields the label's queries. No model does without them, however many `features` there are."""
    weight, absent = max(4, features / 2), label.left_to_train()
    if "std" in absent:
        yield (label.column, SCALE), Query("scales", weight)
    if VOCABULARY in absent:  # Those of a binary label only name its sides.
        yield (
            (label.column, VOCABULARY),
            Query("vocabularies", weight if label.type == "class" else 1),
        )
    if with_counts and label.type != "number":
        yield (label.column, _COUNTS), Query("sizes", weight / 2)


def entry(label: Label, exact: LabelInfo, sample: Sample, plan: Plan, clients: int) -> LabelInfo:
    """Returns the label's entry, which has no counts yet."""
    info = LabelInfo(column=label.column, type=label.type, above=label.above)
    if label.type == "number":
        found = (
            Scale(label.mean or 0.0, label.std)
            if label.std
            else _scale(label, sample, plan, clients)
        )
        given = {"mean": label.mean, "std": label.std, "dtype": exact.dtype} if label.std else {}
        return info.model_copy(update={"statistics": statistics_of(found), **given})
    if not label.is_text:
        return info
    if label.vocabulary:
        return info.model_copy(update={VOCABULARY: exact.vocabulary, "positive": exact.positive})
    texts, noise = items(sample.texts(label.column)), plan.noise((label.column, VOCABULARY))
    values = sorted(mechanisms.select(texts, noise, plan.delta))
    if label.type == "binary":
        values = label.with_both_sides(values)
        return info.model_copy(
            update={VOCABULARY: values, "positive": label.positive_among(values)}
        )
    if len(values) < 2:
        least = mechanisms.threshold(noise.deviation, plan.delta)
        raise InputError(
            f"data.label.vocabulary: under federated.privacy a class is named only if about "
            f"{least:,.0f} clients or more have it, and fewer than two classes of '{label.column}' "
            "are that common. List the classes in this key, and prepare the data again."
        )
    return info.model_copy(update={VOCABULARY: values, "is_partial": True})


def with_counts(
    label: Label, info: LabelInfo, sample: Sample, plan: Plan, examples: int
) -> LabelInfo:
    """Adds about how many of the `examples` each class has, if every client weighed the same."""
    if (label.column, _COUNTS) not in plan:
        return info
    values, owners = (sample.texts if label.is_text else sample.numbers)(label.column)
    if label.is_text and label.type == "binary":
        ids = np.asarray(label.classes(values.cast(pa.string()))).astype(np.int64)
    else:
        stored = Texts.from_arrow(values.cast(pa.string())) if label.is_text else np.float32(values)
        ids = np.asarray(LabelEncoder(info)(stored), np.int64)
    size = len(info.vocabulary or ()) if label.type == "class" else 2
    noise = plan.noise((label.column, _COUNTS))
    counts = mechanisms.histogram(Column(ids[ids >= 0], owners[ids >= 0]), size, noise, norm=1)
    counts = np.maximum(counts, noise.deviation)  # Or a rare class could get any weight.
    return info.model_copy(
        update={_COUNTS: np.ceil(counts / counts.sum() * examples).astype(int).tolist()}
    )


def _scale(label: Label, sample: Sample, plan: Plan, clients: int) -> Scale:
    numbers, noise = sample.numbers(label.column), plan.noise((label.column, SCALE))
    found, _ = scale(numbers, min(clients, MOST_CLIENTS), noise)
    if not found or not found.spread or is_blurred(found):
        cause = "there are too few clients, or too few whose values differ"
        if found and abs(found.centre) > 1000 * max(found.spread, 1):
            cause = "its values are large, and differ by less than float32 shows"
        raise InputError(
            f"data.label: under federated.privacy the scale of '{label.column}' does not show, as "
            f"{cause}. Give a rough public mean and std in this section, and prepare the data "
            "again."
        )
    return found
