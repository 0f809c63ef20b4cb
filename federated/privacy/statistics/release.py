"""Puts together the manifest by which a private run encodes its dataset."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from federated.privacy.secret import Purpose, Secret
from federated.privacy.statistics import features, labels, scales
from federated.privacy.statistics.features import LENGTH, SCALE, VOCABULARY, FeatureRelease
from federated.privacy.statistics.plan import Key, Plan, Query
from federated.privacy.statistics.sample import MOST_CLIENTS, Sample
from pipeline.encoders.labels import LabelEncoder
from pipeline.encoders.parsing import Stored
from pipeline.errors import InputError
from pipeline.features import FEATURES
from pipeline.features.base import Feature
from pipeline.features.categorical import vocabulary_owner
from pipeline.prepared import withholding
from pipeline.prepared.manifest import Encoding, FeatureInfo, Manifest, Release
from pipeline.reader import Reader
from pipeline.sections.history import History
from pipeline.sections.labels import Label

_MEAN = "mean"
#: Stands for a column in the query for the number of examples.
_ROWS = "(rows)"
_SHOWN = 8
#: What a text or a list counts for in the size of a sample, as its real size is not public.
_ITEMS = 50
_CONSEQUENCES = {
    SCALE: "No scale showed for {}, so a fixed one stands in. Give a public mean and std.",
    LENGTH: "No length showed for {}, so a model reads 256 items. Give max_length.",
    _MEAN: "No mean showed for the example weights {}, so they count as they are.",
}


@dataclasses.dataclass(frozen=True)
class Allowance:
    """Says what a whole run may spend, of which the statistics take a part.

    Attributes:
        clients: How many the noise is planned for, which a simulation sets above the real number.
    """

    mu: float
    delta: float
    clients: int


def release(
    reader: Reader, allowance: Allowance, secret: Secret, known: Encoding, *, with_counts: bool
) -> Manifest:
    """Returns the dataset's manifest with all that a model takes from it made private.

    Args:
        known: Entries to take as they are, such as those of a warm start's source.
        with_counts: Whether to estimate how many examples there are, and of each class.
    """
    exact, clients = reader.manifest, reader.clients("train")
    keys, owners = _features(exact)
    lent = {name: info for name, info in known.features.items() if owners[name] in known.features}
    known = Encoding(features=lent, label=known.label)  # Shared ids must stay the same.
    label = Label.model_validate(exact.config["label"]) if exact.label else None
    wanted = dict(_wanted(exact, keys, known, label, with_counts=with_counts))
    planned = min(allowance.clients, MOST_CLIENTS)
    plan = Plan.of(wanted, planned, allowance.mu, allowance.delta, secret)
    plan = dataclasses.replace(plan, unit=plan.unit * planned / min(len(clients), MOST_CLIENTS))

    asked = {column for column, _ in plan.queries}
    asked |= {name for name, owner in owners.items() if (owner, VOCABULARY) in plan}
    rng = secret.generator(Purpose.STATISTICS)
    width = sum(_width(info) for name, info in exact.features.items() if name in asked)
    sample = Sample(clients if asked else (), dict(_columns(exact, asked)), width, rng)
    is_ahead = exact.config["split"].get("column") is not None
    answers = FeatureRelease(sample, plan, len(clients), is_ahead=is_ahead)
    infos = _entries(exact, keys, owners, known, plan, answers)
    _check_precision(exact, answers.blurred)

    examples = 0
    if with_counts:
        each = scales.mean(sample.sizes, plan.noise((_ROWS, _MEAN)))
        examples = math.ceil(len(clients) * (each or 1))
    label_info = known.label
    if label and exact.label:
        label_info = label_info or labels.entry(label, exact.label, sample, plan, len(clients))
        label_info = labels.with_counts(label, label_info, sample, plan, examples)
    mean_weight = None
    if name := exact.example_weight:
        if not (mean_weight := scales.mean(sample.numbers(name), plan.noise((name, _MEAN)))):
            answers.lacking[_MEAN].append(name)
        mean_weight = mean_weight or 1.0

    released = Manifest(
        config=withholding.without_cells(exact.config),
        **{key: getattr(exact, key) for key in ("imports", "transform_times", "text_form")},
        **{key: getattr(exact, key) for key in ("example_weight", "origins", *withholding.COUNTS)},
        features=infos,
        label=label_info,
        example_weight_mean=mean_weight,
        release=Release(
            spent=plan.spent(), examples=examples, warnings=list(_warnings(answers.lacking))
        ),
    )
    return withholding.with_counts_of(released, exact)


def _features(manifest: Manifest) -> tuple[dict[str, Feature], dict[str, str]]:
    """Returns each feature's and history's keys, and whose vocabulary it has."""
    keys: dict[str, Feature] = {}
    for name, section in manifest.config["features"].items():
        if section["type"] == "vector":  # Records hold no other length.
            section = section | {"length": len(manifest.features[name].means or ())}
        keys[name] = FEATURES.find(section["type"], "type").model_validate(section)
    owners = {name: vocabulary_owner(each) or name for name, each in keys.items()}
    for name, section in (manifest.config.get("history") or {}).items():
        history = History.model_validate(section)
        owners[name] = owners[history.column] if history.shares_ids(keys) else name
        keys[name] = history.feature(keys)
    return keys, owners


def _wanted(
    exact: Manifest,
    keys: Mapping[str, Feature],
    known: Encoding,
    label: Label | None,
    *,
    with_counts: bool,
) -> Iterator[tuple[Key, Query]]:
    for name, feature in keys.items():
        for key, query in features.wanted(name, feature) if name not in known.features else ():
            # Without a label, a model predicts these values, and is no better than their list.
            is_target = key[1] == VOCABULARY and not label
            yield key, query._replace(weight=query.weight * (4 if is_target else 1))
    if label:
        for key, query in labels.wanted(label, len(keys), with_counts=with_counts):
            if not known.label or query.part == "sizes":
                yield key, query
    if exact.example_weight:
        yield (exact.example_weight, _MEAN), Query("scales", 1)
    if with_counts:
        yield (_ROWS, _MEAN), Query("sizes", 0.5)


def _width(info: FeatureInfo) -> int:
    return _ITEMS if info.type in ("text", "multi", "windows") else len(info.means or [0])


def _columns(exact: Manifest, asked: set[str]) -> Iterator[tuple[str, Stored]]:
    yield from (features.stored(name, x) for name, x in exact.features.items() if name in asked)
    if exact.label and exact.label.column in asked:
        yield exact.label.column, LabelEncoder(exact.label).stored
    if exact.example_weight:
        yield exact.example_weight, Stored(np.float32)


def _entries(
    exact: Manifest,
    keys: Mapping[str, Any],
    owners: Mapping[str, str],
    known: Encoding,
    plan: Plan,
    answers: FeatureRelease,
) -> dict[str, FeatureInfo]:
    vocabularies = {name: info.vocabulary for name, info in known.features.items()}
    for owner in (name for name in keys if (name, VOCABULARY) in plan):
        # A history only repeats its feature's values.
        members = [
            n for n in keys if owners[n] == owner and (n == owner or vocabulary_owner(keys[n]))
        ]
        vocabularies[owner] = answers.vocabulary(owner, keys[owner], members)
    return {
        name: known.features.get(name)
        or answers.entry(name, keys[name], info, vocabularies.get(owners[name]))
        for name, info in exact.features.items()
    }


def _check_precision(exact: Manifest, blurred: set[str]) -> None:
    """Refuses a column that lost its differences, which a constant one had none of.

    Its float64 twin is stored or not by what other clients hold, so a private run never reads it.
    """
    for name, info in exact.features.items():
        if name in blurred and info.dtype == "float64":
            public = "boundaries" if info.boundaries else "mean and std"
            raise InputError(
                f"data.features.{name}: its values are large, and differ by less than float32 "
                f"shows, so under federated.privacy the model would lose them. Give rough public "
                f"{public} in this section, and prepare the data again."
            )


def _warnings(lacking: Mapping[str, list[str]]) -> Iterator[str]:
    for key, columns in lacking.items():
        names = [f"'{name}'" for name in dict.fromkeys(columns)]
        more = f" and {len(names) - _SHOWN:,} more" * (len(names) > _SHOWN)
        yield _CONSEQUENCES[key].format(", ".join(names[:_SHOWN]) + more)
