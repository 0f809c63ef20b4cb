"""Writes a bucket's shard, summarizes it, and scatters its records by client, in one task each."""

import dataclasses
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.features.base import Feature
from pipeline.features.categorical import Categorical
from pipeline.features.date import Date
from pipeline.features.numbers import Numeric
from pipeline.features.sequence import Sequence
from pipeline.job import client_ids, dictionaries, draws, encoding, layout, spills
from pipeline.job.messages import Job, JobStage, Key, TaskMessage
from pipeline.job.spills import Spill, SpillWriter
from pipeline.job.stages import scatter
from pipeline.job.stages.deal import GatherTask
from pipeline.partitions.base import Runs
from pipeline.prepared import indexes
from pipeline.prepared.manifest import CLIENT_ID, SPLITS
from pipeline.sections.data_config import DataConfig


@dataclasses.dataclass(frozen=True)
class Shard:
    """Describes a written shard.

    Outside train, only lists and texts have `missing` and `summaries`.
    """

    split: str
    file: str
    index: str
    examples: int
    missing: dict[str, int]
    summaries: dict[str, Spill]
    counts: Counter[str]


@dataclasses.dataclass(frozen=True)
class ClientFragment:
    """Refers to one shard's records of one group's clients, and a client index into them."""

    records: Spill
    index: Spill


def run(job: Job, key: Key, inbox: list[Spill | GatherTask]) -> Iterator[TaskMessage]:
    task = inbox[-1]
    if not isinstance(task, GatherTask):  # The barrier has failed the job.
        return
    config, split = job.config, SPLITS[key[0]]
    examples, keys = _shuffled([value for value in inbox if isinstance(value, Spill)])
    if task.runs:
        examples = _with_clients(config, examples, task.starts.table(), task.runs.table())
    if task.runs or (config.client and config.split.within is not None):
        keys = client_ids.keys(examples.field(CLIENT_ID))
    examples = _narrowed(config, examples)
    rows, counts = examples, Counter[str]()
    for name, feature in config.features.items():
        if expanded := feature.expand(name, examples, counts):
            examples, keys = expanded[0], keys[expanded[1]]
    file, index = layout.shard(split, task.shard)
    sizes, kept = [], []
    with job.layout.create(file) as shard:
        for batch in encoding.encode(examples):
            shard.write(encoding.content(batch))
            sizes.append(np.diff(encoding.offsets(batch)))
            if config.client:
                kept.append(batch)
    job.layout.write(index, indexes.to_bytes(indexes.block_index(np.concatenate(sizes))))

    missing, summaries, fragments = {}, {}, {}
    with spills.writing(job.layout.scratch("gather", *key)) as spill:
        for name, feature in summarized(config).items():
            if split != "train" and not (isinstance(feature, Sequence) and name in config.features):
                continue
            missing[name] = rows.field(name).null_count
            summaries[name] = spill.add_table(feature.summarize(rows.field(name)))
        if config.client:
            records = pa.concat_arrays(kept)
            kept.clear()
            fragments = _by_group(spill, records, examples.field(CLIENT_ID), keys, task.groups)
    written = Shard(split, file, index, len(examples), missing, summaries, counts)
    yield TaskMessage(JobStage.FINISH, written)
    for group, fragment in fragments.items():
        yield TaskMessage(JobStage.GROUP, fragment, (key[0], group))


def summarized(config: DataConfig) -> dict[str, Feature]:
    """Returns the features, the histories, the weight, and the label if it is a number."""
    features = dict(config.features)
    if config.split.column is not None:
        features |= {
            name: each.ahead() for name, each in features.items() if isinstance(each, Date)
        }
    for name, history in (config.history or {}).items():
        features[name] = history.feature(config.features)
    if not config.label:
        features |= {
            n: f.without_label() for n, f in features.items() if isinstance(f, Categorical)
        }
    if config.label and config.label.type == "number":
        given = {"mean": config.label.mean, "std": config.label.std}
        features[config.label.column] = Numeric(type="numeric", **given)
    if weight := config.weight_column():
        features[weight.name] = Numeric(type="numeric", scale="none")
    return features


def _narrowed(config: DataConfig, examples: pa.StructArray) -> pa.StructArray:
    fields = dict(zip(examples.type.names, examples.flatten(), strict=True))
    for name, feature in summarized(config).items():
        fields[name] = feature.for_shard(fields[name])
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))


def _shuffled(fragments: list[Spill]) -> tuple[pa.StructArray, np.ndarray]:
    """Returns the examples in order, and their clients' keys where the data has clients."""
    # The fragments and their rows come in the sources' order, which settles any tie.
    rows = dictionaries.concatenated(fragment.table() for fragment in fragments)
    order = draws.order(rows["order"].to_numpy())
    return rows["example"].combine_chunks().take(order), rows["key"].take(order).to_numpy()


def _with_clients(
    config: DataConfig, examples: pa.StructArray, starts: pa.Table, runs: pa.Table
) -> pa.StructArray:
    classes = pc.index_in(scatter.classes(config, examples), starts["class"]).to_numpy()
    sizes = np.bincount(classes)
    shifts = starts["place"].to_numpy() - (np.cumsum(sizes) - sizes)
    places = np.empty(len(examples), np.int64)
    places[np.argsort(classes, kind="stable")] = np.arange(len(examples)) + shifts.repeat(sizes)
    clients = Runs(runs["sizes"].to_numpy(), runs["clients"].to_numpy()).clients_at(places)
    return pa.StructArray.from_arrays(
        [*examples.flatten(), pa.array(clients).cast(pa.string())],
        [*(field.name for field in examples.type), CLIENT_ID],
    )


def _by_group(
    spill: SpillWriter, records: pa.LargeBinaryArray, ids: pa.Array, keys: np.ndarray, groups: int
) -> dict[int, ClientFragment]:
    rows = pa.table(
        {
            "key": keys,
            "id": ids,
            "size": pc.binary_length(records),
            "examples": np.ones(len(ids), np.int64),
        }
    )
    order = client_order(rows)
    numbers, firsts = np.unique(
        indexes.group_of(rows["key"].to_numpy()[order], groups), return_index=True
    )
    return {
        number: ClientFragment(
            spill.add(encoding.content(records.take(members))),
            spill.add_table(client_index(rows.take(members))),
        )
        for number, members in zip(numbers.tolist(), np.split(order, firsts[1:]), strict=True)
    }


def client_order(stretches: pa.Table) -> np.ndarray:
    """Returns the order of the grouped copy. It is stable, so a client's records keep theirs."""
    order = draws.order(stretches["key"].to_numpy())
    keys, ids = stretches["key"].to_numpy()[order], stretches["id"].take(order)
    if (
        np.asarray(pc.not_equal(ids[1:], ids[:-1]), bool) & (keys[1:] == keys[:-1])
    ).any():  # Two clients have one key.
        return pc.sort_indices(stretches, [("key", "ascending"), ("id", "ascending")]).to_numpy()
    return order


def client_index(stretches: pa.Table) -> pa.Table:
    """Indexes stretches of records, each of one client, that lie end to end in that order."""
    ids = stretches["id"].combine_chunks()
    firsts = np.flatnonzero(np.concatenate([[True], np.asarray(pc.not_equal(ids[1:], ids[:-1]))]))
    sizes, examples = (
        np.add.reduceat(stretches[name].to_numpy(), firsts) for name in ("size", "examples")
    )
    keys = stretches["key"].take(firsts)
    columns = [keys, ids.take(firsts), np.cumsum(sizes) - sizes, sizes, examples]
    return pa.table(columns, schema=indexes.CLIENTS)
