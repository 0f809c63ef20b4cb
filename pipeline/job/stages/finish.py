"""Merges the shards' summaries, and drafts the manifest. It is a barrier."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator

import pyarrow as pa

from pipeline.features import cuts
from pipeline.features.categorical import Categorical, vocabulary_owner, with_style
from pipeline.features.sequence import Sequence
from pipeline.features.windows import Windows
from pipeline.job import example_weights, layout
from pipeline.job.messages import Job, Key, TaskMessage
from pipeline.job.stages.deal import DealResult
from pipeline.job.stages.gather import Shard, summarized
from pipeline.job.stages.group import GroupResult
from pipeline.prepared import counters, origins
from pipeline.prepared.manifest import SPLITS, Coverage, FeatureInfo, Manifest, Split


@dataclasses.dataclass(frozen=True)
class _Summaries:
    """Iterates over one column's summaries, a shard at a time, as often as it is asked."""

    shards: list[Shard]
    name: str

    def __iter__(self) -> Iterator[pa.Table]:
        return (s.summaries[self.name].table() for s in self.shards if self.name in s.summaries)


def run(job: Job, key: Key, inbox: list[DealResult | Shard | GroupResult]) -> Iterable[TaskMessage]:
    (dealt,) = (value for value in inbox if isinstance(value, DealResult))
    shards = [value for value in inbox if isinstance(value, Shard)]
    groups = [value for value in inbox if isinstance(value, GroupResult)]
    config, plan, label = job.config, dealt.plan, dealt.label
    splits = {
        split: _split(split, shards, groups, buckets)
        for split, buckets in zip(SPLITS, plan.buckets, strict=True)
    }
    train = [shard for shard in shards if shard.split == "train"]
    features = {
        name: FeatureInfo(
            type=feature.type,
            missing=sum(shard.missing[name] for shard in train),
            **feature.describe(_Summaries(train, name), plan.types.get(name)),
        )
        for name, feature in summarized(config).items()
    }
    for name, shared in _shared_vocabularies(job, train).items():
        features[name] = features[name].model_copy(update={"vocabulary": shared})
    for name, feature in summarized(config).items():
        if isinstance(feature, Sequence):
            length = feature.length(_Summaries(shards, name), features[name].vocabulary)
            features[name] = features[name].model_copy(update={"max_length": length})
    settled = job.steps.settled(job.table)
    for name, column in config.feature_columns().items():
        # Whoever reads new rows for this dataset's model must not guess these anew.
        spelling = {"format": settled[column].format, "separator": settled[column].separator}
        features[name] = features[name].model_copy(update=spelling)
    for name, history in (config.history or {}).items():
        if history.shares_ids(config.features):
            owner = features[history.column]
            ids = {key: getattr(owner, key) for key in ("vocabulary", "hash_buckets", "dynamic")}
            features[name] = features[name].model_copy(update=ids)
    features |= {name: with_style(info) for name, info in features.items()}
    if label and label.type == "number":
        number = features.pop(label.column)
        label = label.model_copy(update={"statistics": number.statistics, "dtype": number.dtype})
    warnings = [*plan.warnings, *dealt.warnings]
    mean_weight = None
    if weight := config.weight_column():
        weights = features.pop(weight.name)
        mean_weight = example_weights.mean(weight.name, weights)
        warnings += example_weights.review(weight.name, weights)
    expanded = sum((shard.counts for shard in shards), Counter[str]())
    for name, feature in config.features.items():
        if isinstance(feature, Windows):
            questions = sum(shard.examples for shard in shards) - expanded[counters.EXTRA_WINDOWS]
            feature.check_cuts(f"data.features.{name}", expanded, questions)
    manifest = Manifest(
        config=config.model_dump(mode="json"),
        sources=plan.sources,
        imports=list(job.steps.imports),
        transform_times=job.steps.transform_times(job.table) or None,
        linked_sha256=plan.linked_sha256,
        text_form="NFC",
        splits=splits,
        splitting=plan.splitting,
        rows_read=plan.rows_read,
        rejected=plan.rejected,
        filtered=sum(counters.dropped(plan.counters).values()),
        counters=plan.counters | dict(sorted(expanded.items())),
        features=features,
        coverage=dict(_coverage(job, shards, features)),
        label=label,
        example_weight=config.example_weight,
        example_weight_mean=mean_weight,
        origins=origins.of(job, plan.counters),
        warnings=[*warnings, *_warnings(job, dealt, splits, features)],
    )
    job.layout.write(layout.DRAFT_MANIFEST, manifest.to_json().encode())
    return ()


def _shared_vocabularies(job: Job, train: list[Shard]) -> dict[str, list[str]]:
    features = summarized(job.config)
    vocabularies: dict[str, list[str]] = {}
    for name in {owner for owner in map(vocabulary_owner, features.values()) if owner is not None}:
        owner = features[name]
        assert isinstance(owner, Categorical)
        members = [
            name,
            *(other for other, each in features.items() if vocabulary_owner(each) == name),
        ]
        counts = (shard.summaries[member].table() for member in members for shard in train)
        vocabularies |= dict.fromkeys(members, owner.choose(counts))
    return vocabularies


def _coverage(
    job: Job, shards: list[Shard], features: dict[str, FeatureInfo]
) -> Iterator[tuple[str, dict[str, Coverage]]]:
    for name, feature in summarized(job.config).items():
        if not isinstance(feature, Categorical):
            continue
        info = features[name]
        if info.vocabulary is None and info.max_length is None:
            continue
        by_split = {
            split: feature.coverage(_Summaries(own, name), info)
            for split in SPLITS
            if (own := [s for s in shards if s.split == split and name in s.summaries])
        }
        section = "features" if name in job.config.features else "history"
        cuts.check(f"data.{section}.{name}", feature, info, by_split)
        yield name, by_split


def _split(split: str, shards: list[Shard], groups: list[GroupResult], group_count: int) -> Split:
    own = [shard for shard in shards if shard.split == split]
    by_number = {each.number: each.group for each in groups if each.split == split}
    return Split(
        examples=sum(shard.examples for shard in own),
        clients=sum(group.clients for group in by_number.values()),
        files=[shard.file for shard in own],
        indexes=[shard.index for shard in own],
        client_groups=list(map(by_number.get, range(group_count))) if by_number else [],
    )


def _warnings(
    job: Job, dealt: DealResult, splits: dict[str, Split], features: dict[str, FeatureInfo]
) -> Iterable[str]:
    config, own_files = job.config, dealt.plan.own_files
    for split in SPLITS[1:]:
        if splits[split].examples:
            continue
        if getattr(config.split, split) or split in own_files:
            scarce = "different times" if config.split.by == "time" else "examples"
            yield f"The {split} split is empty: there are too few {scarce} to fill it."
        elif split == "validation" and split not in config.split.model_fields_set:
            yield "The validation split is empty. To have one, set data.split.validation."
    for name, info in features.items():
        if info.missing == splits["train"].examples:
            yield f"The feature '{name}' is missing from every train example."
