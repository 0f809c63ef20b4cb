from collections import Counter, defaultdict

import numpy as np
import pytest

from pipeline.errors import InputError
from pipeline.job import client_ids, splitting
from pipeline.partitions.shards import Shards
from pipeline.prepared import indexes
from pipeline.prepared.manifest import SPLITS
from pipeline.sections.data_config import SplitShares
from pipeline.sources.base import Input

LABEL = {"column": "label"}


@pytest.mark.parametrize(
    "client", [{"column": "user"}, {"file": True}, {"partition": "iid", "count": 400}]
)
def test_grouped_copy_holds_each_clients_records_in_shard_order(
    write_table, prepare_data, visits, client
):
    data = prepare_data(write_table(**visits), client=client, shard_bytes=8000)

    for split in SPLITS:
        expected = defaultdict(list)
        for example in data.examples(split):
            expected[example["client_id"].decode()].append(example)
        assert data.clients(split) == expected
        assert data.manifest.splits[split].clients == len(expected)
    groups = data.manifest.splits["train"].client_groups
    assert len(groups) > 3
    for number, group in enumerate(groups):
        if group:
            index = indexes.from_bytes((data.folder / group.index).read_bytes())
            keys = indexes.client_keys(index["id"].to_pylist())
            assert index["key"].to_pylist() == sorted(keys.tolist())
            assert set(indexes.group_of(keys, len(groups))) == {number}


def test_the_client_column_may_be_a_feature(write_table, prepare_data):
    path, features = write_table(user=["007", "007"]), {"user": "categorical"}
    data = prepare_data(path, features=features, client={"column": "user"})
    assert data.examples("train")[0] == {"user": b"007", "client_id": b"007"}


@pytest.mark.parametrize(
    ("paths", "ids"),
    [
        (["/x/ann.csv"], ["ann"]),
        (["/x/ann.csv.gz", "/y/bob.1.csv"], ["ann", "bob.1"]),
        (["gs://b/ann/rows.csv", "gs://b/bob/rows.csv"], ["ann", "bob"]),
        (["/x/a/1.csv", "/x/a/2.csv", "/x/b/1.csv"], ["a/1", "a/2", "b/1"]),
        (["/x/site.1", "/x/site.2"], ["site.1", "site.2"]),
    ],
)
def test_ids_of_files(paths, ids):
    inputs = [Input(rank, None, (path,)) for rank, path in enumerate(paths)]
    assert list(client_ids.of_inputs(inputs).values()) == ids


def test_a_file_name_is_one_client_across_splits(write_table, prepare_data):
    files = {s: [write_table(f"{s}/{name}.csv", row=[1]) for name in "ab"] for s in SPLITS}
    data = prepare_data(files, client={"file": True})
    assert [set(data.clients(split)) for split in SPLITS] == [{"a", "b"}] * 3


def test_split_by_client_keeps_clients_whole(write_table, prepare_data):
    path = write_table(row=range(900), user=[row % 30 for row in range(900)])
    split = {"by": "client", "validation": 0.2}
    data = prepare_data(path, client={"column": "user"}, split=split, piece_bytes=1000)

    sizes = [list(map(len, data.clients(split).values())) for split in SPLITS]
    assert sizes == [[30] * 21, [30] * 6, [30] * 3]


@pytest.mark.parametrize(
    ("clients", "validation", "test", "counts"),
    [
        (4, 0.1, 0.1, [2, 1, 1]),
        (3, 0.6, 0.3, [1, 1, 1]),
        (2, 0.9, 0, [1, 1, 0]),
        (2, 0, 0.1, [1, 0, 1]),
        (1, 0, 0, [1, 0, 0]),
    ],
)
def test_few_clients_still_fill_every_split(clients, validation, test, counts):
    draws = np.uint64(2**63) + np.arange(clients, dtype=np.uint64)
    cuts = splitting.by_client(SplitShares(validation=validation, test=test), draws)
    assert np.bincount(cuts.splits(draws), minlength=3).tolist() == counts


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {
                "client": {"column": "label"},
                "split": {"by": "client", "validation": 0.1, "test": 0.1},
            },
            "need 3 clients.* has 2",
        ),
        ({"client": {"partition": "iid", "count": 11}}, "11 clients cannot share"),
        ({"client": {"partition": "shards", "count": 6}, "label": LABEL}, "2 shards each"),
    ],
)
def test_too_little_data_for_the_clients(write_table, prepare_data, keys, message):
    with pytest.raises(InputError, match=message):
        prepare_data({"train": write_table(row=range(10), label="ab" * 5)}, **keys)


@pytest.mark.parametrize("partition", ["iid", "shards"])
def test_partitions_give_equal_sizes(write_table, prepare_data, visits, partition):
    client = {"partition": partition, "count": 13}
    data = prepare_data(write_table(**visits), client=client, label=LABEL, shard_bytes=9000)

    clients = data.clients("train")
    assert set(clients) == set(map(str, range(13)))
    assert np.ptp(list(map(len, clients.values()))) == 1
    classes = np.mean([len({e["label"] for e in examples}) for examples in clients.values()])
    assert classes == 4 if partition == "iid" else classes <= 2 + 3 / 13


def test_held_out_examples_follow_each_clients_label_mix(write_table, prepare_data, visits):
    client = {"partition": "shards", "count": 10, "shards_per_client": 1}
    data = prepare_data(write_table(**visits), client=client, label=LABEL, shard_bytes=9000)

    def pairs(split):
        return Counter((e["client_id"], e["label"]) for e in data.examples(split))

    train_labels = Counter(data.values("train", "label"))
    for split in SPLITS[1:]:
        found, labels = pairs(split), Counter(data.values(split, "label"))
        assert found.keys() <= pairs("train").keys()
        for (client, label), count in pairs("train").items():
            assert abs(found[client, label] - labels[label] * count / train_labels[label]) < 1


def test_a_class_that_train_lacks_is_dealt_evenly():
    shards, rng = Shards(partition="shards", count=4), np.random.default_rng(0)
    train_sizes = np.array([0, 20, 0, 20, 0])
    runs = shards.follow(shards.deal(train_sizes, rng), train_sizes, np.array([8, 4, 0, 0, 1]), rng)

    assert runs.sizes.sum() == 13
    assert np.bincount(runs.clients_at(np.arange(8))).tolist() == [2, 2, 2, 2]
