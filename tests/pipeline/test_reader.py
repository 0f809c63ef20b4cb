"""Which examples the reader yields, and in what order, against TensorFlow's plain reader."""

import functools
import itertools
import pickle
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from pipeline import storage
from pipeline.blocks import input_errors
from pipeline.errors import InputError, StoreError
from pipeline.in_graph import stream
from pipeline.job import opening
from pipeline.job.messages import Job
from pipeline.prepared import dataset, indexes
from pipeline.preprocess import map_batches
from pipeline.reader import Reader

ROWS, BLOCK = 500, 16
ROW = {"row": tf.io.FixedLenFeature([], tf.int64)}
SHUFFLE = {"shuffle_window": 70, "seed": 3}


@pytest.fixture(scope="module")
def data(make_dataset):
    """Train has several shards of several blocks, test has one shard, and validation is empty."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(indexes, "BLOCK_RECORDS", BLOCK)
        patch.setattr(opening, "Job", functools.partial(Job, shard_bytes=6000))
        return make_dataset(
            {"row": range(ROWS), "user": [user_of(row) for row in range(ROWS)]},
            features={"row": "integer"},
            client={"column": "user"},
            split={"validation": 0, "test": 0.1},
        )


@pytest.fixture(scope="module")
def reader(data):
    return Reader(data)


@pytest.fixture(scope="module")
def train(data):
    return stored(data.glob("train/*"))


@pytest.fixture(autouse=True)
def _as_if_large(monkeypatch):
    monkeypatch.setattr(stream, "SHORT_BYTES", 0)


@pytest.fixture
def copy(data, tmp_path):
    return shutil.copytree(data, tmp_path / "Zoë's 東京")


def user_of(row):
    return ("007", "Zoë/東京", "7", "a b")[row % 4] if row % 3 else f"u{row % 11}"


def stored(paths):
    records = tf.data.TFRecordDataset(sorted(map(str, paths))).as_numpy_iterator()
    examples = map(tf.train.Example.FromString, records)
    return [example.features.feature["row"].int64_list.value[0] for example in examples]


def batches(reader, *split, **options):
    return [batch["row"].numpy().tolist() for batch in reader.batches(*split, raw=True, **options)]


def rows(reader, *split, **options):
    return flat(batches(reader, *split, **options))


def flat(lists):
    return list(itertools.chain(*lists))


def rows_in(reader, batch):
    statistics = reader.manifest.features["row"].statistics
    values = np.asarray(batch.features["row"])[:, 0] * statistics.std + statistics.mean
    return np.rint(values).astype(int).tolist()


def numpy_rows(reader, *split, **options):
    return flat(rows_in(reader, batch) for batch in reader.numpy_batches(*split, **options))


def test_the_dataset_is_laid_out_as_these_tests_need(data, reader):
    train, validation, test = reader.manifest.splits.values()
    assert len(train.files) > 2 and len(test.files) == 1 and validation.examples == 0
    assert all(len(dataset.read_index(str(data / path))) > 2 for path in train.indexes)


@pytest.mark.parametrize("source", ["", "manifest.json", "train/*", "train/part-*.tfrecord"])
def test_a_folder_a_manifest_and_a_pattern_give_the_stored_order(data, train, source):
    assert batches(Reader(data / source), batch_size=64) == [
        train[start : start + 64] for start in range(0, len(train), 64)
    ]


def test_a_short_pass_is_read_at_once_and_is_no_different(copy, train, monkeypatch):
    reader, options = Reader(copy), {"batch_size": len(train), "raw": True}
    streamed = reader.batches(**options).element_spec
    monkeypatch.setattr(stream, "SHORT_BYTES", 1 << 20)
    assert rows(reader, batch_size=7, start_batch=3, num_examples=203) == train[21:203]
    assert batches(reader, start_batch=1000) == []
    begun = reader.batches(**options)
    assert begun.element_spec == streamed

    flip(copy / "train/part-00001.tfrecord", 20)
    assert [batch["row"].numpy().tolist() for batch in begun] == [train]
    damaged = reader.batches(**options)
    with pytest.raises(InputError, match="corrupt record at offset 0"), input_errors():
        list(damaged)


def test_a_relative_source(data, train, monkeypatch):
    monkeypatch.chdir(data)
    assert rows(Reader("manifest.json")) == rows(Reader("train/*")) == train


def test_a_pattern_over_the_grouped_copy(data, train):
    assert sorted(rows(Reader(data / "clients/train/*"))) == sorted(train)


def test_files_from_elsewhere_need_their_features(tmp_path):
    folder = tmp_path / "records"
    (folder / "subfolder").mkdir(parents=True)
    (folder / "empty").touch()
    with tf.io.TFRecordWriter(str(folder / "some")) as writer:
        for row in range(40):
            example = tf.train.Example()
            example.features.feature["row"].int64_list.value.append(row)
            writer.write(example.SerializeToString())
    with pytest.raises(InputError, match="Pass `features`"):
        Reader(folder / "*")
    (tmp_path / "manifest.json").write_text('{"name": "another program\'s"}')
    assert rows(Reader(folder / "*", ROW), batch_size=7) == list(range(40))


def test_compressed_files_are_refused(tmp_path):
    with tf.io.TFRecordWriter(str(tmp_path / "a.gz"), "GZIP") as writer:
        writer.write(b"")
    with pytest.raises(InputError, match=r"a\.gz is compressed"):
        Reader(tmp_path / "*.gz", ROW)


@pytest.mark.parametrize(
    ("source", "message"), [("", "has no manifest.json"), ("no/*", "nor a pattern that matches")]
)
def test_a_source_with_nothing_in_it(tmp_path, source, message):
    with pytest.raises(InputError, match=message):
        Reader(tmp_path / source)


def test_an_object_store(data, reader, train, monkeypatch):
    for path in filter(lambda path: path.is_file(), data.rglob("*")):
        storage.write(f"memory://reader/{path.relative_to(data)}", path.read_bytes())
    remote = Reader("memory://reader")
    assert rows(remote, **SHUFFLE) == rows(reader, **SHUFFLE)
    assert rows(remote, client="007") == rows(reader, client="007")
    assert rows(Reader("memory://reader/train/*")) == train
    assert numpy_rows(remote, epochs=2, **SHUFFLE) == numpy_rows(reader, epochs=2, **SHUFFLE)

    def no_answer(*_):
        raise StoreError("no answer")

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="no answer"):
        patch.setattr(storage, "read_range", no_answer)
        with remote.unchanged():
            rows(remote, **SHUFFLE)
    storage.write("memory://reader/train/part-00000.tfrecord", b"short")
    with pytest.raises(InputError, match="offset 0: the file ends inside it"):
        remote.batches()


def test_a_larger_window_mixes_more_blocks(reader, train):
    def neighbours(window):
        places = np.array([train.index(row) for row in rows(reader, shuffle_window=window)])
        return np.mean(abs(np.diff(places)) < BLOCK)

    assert neighbours(1) > 0.9 > 0.5 > neighbours(70) > 0.15 > neighbours(ROWS)


def test_the_order_depends_on_the_seed_alone(reader):
    order = rows(reader, epochs=2, **SHUFFLE)
    tf.random.set_seed(99)
    assert rows(reader, epochs=2, parallel_reads=1, prefetch=0, **SHUFFLE) == order
    assert rows(reader, epochs=2, parallel_reads=7, batch_size=5, **SHUFFLE) == order
    endless = reader.batches(raw=True, epochs=None, batch_size=len(order), **SHUFFLE)
    assert next(iter(endless))["row"].numpy().tolist() == order
    assert rows(reader, epochs=2, **SHUFFLE | {"seed": 4}) != order


@pytest.mark.parametrize("window", [0, 70])
def test_start_batch_equals_skipping(reader, train, window):
    options = {"batch_size": len(train) // 10, "epochs": 3, "shuffle_window": window}
    whole = batches(reader, **options)
    for start in (1, 10, 17, len(whole) - 1, 1000):
        assert batches(reader, start_batch=start, **options) == whole[start:]


def test_a_far_start_is_reached_without_reading(reader, train):
    options = {"epochs": None, "raw": True, "batch_size": 10, **SHUFFLE}
    _, second = reader.batches(start_batch=10**10, **options).take(2)
    (first,) = reader.batches(start_batch=10**10 + 1, **options).take(1)
    assert first["row"].numpy().tolist() == second["row"].numpy().tolist()


@pytest.mark.parametrize("count", [0, 1, BLOCK, 203, 10**6])
def test_num_examples_takes_the_same_ones_in_each_epoch(reader, train, count):
    first, second = np.reshape(rows(reader, num_examples=count, epochs=2, **SHUFFLE), (2, -1))
    assert sorted(first) == sorted(second) == sorted(train[:count])


@pytest.mark.parametrize(("pipelines", "replicas"), [(3, 1), (2, 4), (1, 3)])
def test_the_pipelines_slices_make_up_the_global_batches(reader, pipelines, replicas):
    options = {"batch_size": 12, "start_batch": 1, "epochs": 2, **SHUFFLE}
    contexts = [tf.distribute.InputContext(pipelines, i, replicas) for i in range(pipelines)]
    parts = [batches(reader, "test", input_context=context, **options) for context in contexts]
    whole = batches(reader, "test", **options)
    assert len(whole[-1]) < 12
    each = max(replicas // pipelines, 1)
    assert max(map(len, flat(parts))) == 12 // pipelines // each
    joined = [
        flat(flat(part[step * each : (step + 1) * each]) for part in parts)
        for step in range(len(whole) + 1)
    ]
    assert joined == [*whole, []]


@pytest.mark.parametrize("count", [1, 24, 25])
def test_padding_gives_all_pipelines_as_many_batches_of_one_shape(reader, train, count):
    real = []
    for number in range(3):
        context = tf.distribute.InputContext(3, number, 3)
        padded = reader.batches(batch_size=12, num_examples=count, pad=True, input_context=context)
        assert padded.element_spec.features["row"].shape == (4, 1)
        found = list(padded)
        assert len(found) == -(-count // 12)
        for batch in found:
            assert set(batch.weight.numpy()) <= {0, 1}
            real += itertools.compress(rows_in(reader, batch), batch.weight.numpy())
    assert sorted(real) == sorted(train[:count])


@pytest.mark.parametrize(
    "options", [{}, {"pad": True}, {"epochs": None, **SHUFFLE}, {"raw": True, "start_batch": 2}]
)
def test_an_empty_split_ends_at_once(reader, options):
    assert list(reader.batches("validation", **options)) == []


def test_no_epochs(reader):
    assert rows(reader, epochs=0) == []


def test_every_client_opens_by_its_id(reader, train):
    clients = reader.clients()
    assert sorted(client.id for client in clients) == sorted(set(map(user_of, train)))
    assert clients.most_examples() == max(client.examples for client in clients) > 2 * BLOCK
    for client in clients:
        assert clients.find(client.id) == client
        records = flat(client.records())
        found = tf.io.parse_example(records, ROW)["row"].numpy()
        assert sorted(found) == sorted(row for row in train if user_of(row) == client.id)
        assert client.examples == len(found)


def test_clients_index_as_a_sequence_does(reader):
    clients = reader.clients()
    assert clients[-1] == list(clients)[-1]
    for outside in (len(clients), -len(clients) - 1):
        with pytest.raises(IndexError):
            clients[outside]
    assert list(reader.clients("validation")) == []


@pytest.mark.parametrize("client", ["007", "7", "Zoë/東京"])
def test_the_batches_of_one_client(reader, train, client, monkeypatch):
    monkeypatch.setattr(indexes, "BLOCK_RECORDS", BLOCK)
    (batch,) = reader.batches(client=client, raw=True, **SHUFFLE)
    assert set(batch["client_id"].numpy()) == {client.encode()}
    assert sorted(batch["row"].numpy()) == sorted(row for row in train if user_of(row) == client)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 7, "epochs": 2, "start_batch": 40},
        {"split": "test", "batch_size": 12, "pad": True},
        {"batch_size": 12, "num_examples": 5, "pad": True},
        {"client": "Zoë/東京", "batch_size": np.int32(10)},
        {"split": "validation", "epochs": None},
        {"epochs": 0},
        {"batch_size": 7, "epochs": 3, "start_batch": 70, **SHUFFLE},
        {"epochs": 60, "shuffle_window": 1, "seed": 2**40},
        {
            "epochs": 10**6 + 2,
            "start_batch": 10**6,
            "batch_size": 100,
            "num_examples": 100,
            **SHUFFLE,
        },
        {"client": "Zoë/東京", "epochs": 2, "shuffle_window": 10**6},
    ],
)
def test_numpy_batches_are_those_of_tf_data(reader, options, monkeypatch):
    monkeypatch.setattr("pipeline.reader._PARSE_RECORDS", 30)
    pairs = zip(reader.numpy_batches(**options), reader.batches(**options), strict=True)
    for ours, theirs in pairs:
        assert isinstance(ours.features["row"], np.ndarray)
        map_batches(np.testing.assert_array_equal, ours, theirs)


def test_numpy_batches_shuffle_each_epoch_by_the_seed_alone(reader, train):
    order = numpy_rows(reader, epochs=2, **SHUFFLE)
    first, second = order[: len(train)], order[len(train) :]
    assert sorted(first) == sorted(second) == sorted(train) and first != second
    assert numpy_rows(reader, epochs=2, batch_size=5, **SHUFFLE) == order
    assert numpy_rows(reader, epochs=2, **SHUFFLE | {"seed": 4}) != order
    places = np.array([train.index(row) for row in first])
    assert 0.5 > np.mean(abs(np.diff(places)) < BLOCK) > 0.15


def test_numpy_batches_start_anywhere_and_run_without_end(reader, train):
    options = {"batch_size": len(train) // 10, **SHUFFLE}
    whole = numpy_rows(reader, epochs=3, **options)
    for start in (1, 10, 17, 29, 1000):
        rest = numpy_rows(reader, epochs=3, start_batch=start, **options)
        assert rest == whole[start * options["batch_size"] :]
    far, next_far = (
        reader.numpy_batches(epochs=None, start_batch=10**10 + n, **options) for n in (0, 1)
    )
    for one, other in zip(itertools.islice(far, 1, 15), next_far, strict=False):
        assert rows_in(reader, one) == rows_in(reader, other)


def test_numpy_batches_name_a_wrong_option_and_a_corrupt_record(copy):
    with pytest.raises(InputError, match=r"^batch_size: "):
        Reader(copy).numpy_batches(batch_size=0)
    flip(copy / "train/part-00001.tfrecord", 20)
    with pytest.raises(InputError, match=r"00001\.tfrecord: corrupt record at offset 0"):
        list(Reader(copy).numpy_batches())


WITHOUT_TENSORFLOW = """
import pickle, sys

sys.modules.update(dict.fromkeys(["tensorflow", "keras", "apache_beam"]))  # Importing them fails.
from pipeline.reader import Reader

reader = Reader(sys.argv[1])
with reader.unchanged():
    (shuffled,) = reader.numpy_batches(shuffle_window=9)
    (client,) = reader.numpy_batches(client=reader.clients()[0].id)
sys.stdout.buffer.write(pickle.dumps((len(shuffled.label), client)))
"""


def test_a_dataset_is_read_where_there_is_no_tensorflow_and_no_beam(make_dataset):
    texts = [f"Row {row} of Zoë's 東京" for row in range(60)]
    features = {
        "number": "numeric",
        "hashed": {"type": "categorical", "hash_buckets": 99},
        "words": "text",
        "pieces": {"type": "text", "tokenizer": "wordpiece"},
    }
    data = make_dataset(
        {**dict.fromkeys(features, texts), "number": range(60), "y": "ab" * 30, "user": "uvw" * 20},
        features=features,
        label={"column": "y", "type": "class"},
        client={"column": "user"},
    )
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, data]
    count, ours = pickle.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    reader = Reader(data)
    (theirs,) = reader.batches(client=reader.clients()[0].id)
    assert count == reader.manifest.splits["train"].examples
    map_batches(np.testing.assert_array_equal, ours, theirs)


def test_numpy_integers_are_options_too(reader, train):
    numbers = {"batch_size": np.int32(100), "start_batch": np.int64(1), "seed": np.uint8(1)}
    assert rows(reader, **numbers) == train[100:]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "tset"}, "Did you mean 'test'"),
        ({"client": "nobody"}, "no client 'nobody'"),
        ({"split": "validation", "client": "007"}, "no client '007'"),
        ({"batch_size": 0}, "^batch_size: "),
        ({"epochs": -1}, "^epochs: "),
        ({"shuffle_window": True}, "^shuffle_window: "),
        ({"parallel_reads": 0}, "^parallel_reads: "),
        ({"prefetch": -2}, "^prefetch: "),
        ({"pad": True, "raw": True}, "^pad: "),
        ({"input_context": tf.distribute.InputContext(3, 0, 3)}, "among 3 replicas"),
        ({"input_context": tf.distribute.InputContext(3, 0, 4)}, "4 replicas .* 3 pipelines"),
    ],
)
def test_a_wrong_option_is_named(reader, options, message):
    with pytest.raises(InputError, match=message):
        reader.batches(**options)


def offset_of(path, record):
    content, offset = path.read_bytes(), 0
    for _ in range(record):
        offset += struct.unpack_from("<Q", content, offset)[0] + 16
    return offset


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("record", "byte", "cause", "options"),
    [
        (0, 0, "its length fails", {}),
        (BLOCK, 9, "its length fails", {"pad": True}),
        (BLOCK + 5, 20, "its data fails", {"epochs": None, **SHUFFLE}),
    ],
)
def test_a_corrupt_record_is_reported_with_file_and_offset(copy, record, byte, cause, options):
    shard = copy / "train/part-00001.tfrecord"
    offset = offset_of(shard, record)
    flip(shard, offset + byte)
    message = f"{shard}: corrupt record at offset {offset}: {cause}"
    damaged = Reader(copy).batches(**options).take(100)
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"{shard.name}: .* {offset}: {cause}"):
        list(damaged)
    with pytest.raises(InputError) as restated, input_errors():
        list(damaged)
    assert str(restated.value).startswith(message) and "\n" not in str(restated.value)
    with pytest.raises(InputError, match=f"offset {offset}"):
        Reader(copy / "train/*")


@pytest.mark.parametrize("kept", [0, 5, 30, None], ids=["between", "header", "data", "missing"])
def test_a_short_or_missing_file_is_reported_before_and_during_reading(copy, kept):
    shard = copy / "train/part-00001.tfrecord"
    offset = offset_of(shard, BLOCK + 5)
    begun = Reader(copy).batches()
    if kept is None:
        shard.unlink()
    else:
        shard.write_bytes(shard.read_bytes()[: offset + kept])
    message = f"{shard} is missing" if kept is None else f"{shard}: .* offset {offset}: .* ends"
    with pytest.raises(InputError, match=message), input_errors():
        list(begun)
    with pytest.raises(InputError, match=message):
        Reader(copy).batches()


def test_a_corrupt_client_is_reported(copy):
    reader = Reader(copy)
    client = reader.clients().find("007")
    flip(copy / client.path, client.offset + 20)
    with pytest.raises(InputError, match=f"{client.path}: .* offset {client.offset}:"):
        reader.batches(client="007")


@pytest.mark.parametrize("name", ["manifest.json", "index/train/part-00000.arrow"])
def test_a_damaged_index_or_manifest_is_named(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-9])
    with pytest.raises(InputError, match=f"{name} is damaged"):
        Reader(copy).batches()


def test_no_flipped_bit_changes_an_index_unnoticed(data):
    content = (data / "index/train/group-00000.arrow").read_bytes()
    index = indexes.from_bytes(content)
    for place in range(len(content)):
        damaged = bytearray(content)
        damaged[place] ^= 1
        try:
            found = indexes.from_bytes(bytes(damaged))
        except ValueError:
            continue
        assert found.to_pydict() == index.to_pydict()
