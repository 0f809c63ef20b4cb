"""Dumps and loads of tables, against Arrow's own reader and the weights of checkpoints."""

import gzip
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import federated.run
import training.run
from launch import cli
from pipeline.config import load_config
from pipeline.encoders.base import NO_KEY
from pipeline.encoders.parsing import Texts
from pipeline.errors import InputError
from training.experiment import Experiment
from training.runs import served
from training.runs.checkpoints import Checkpoints
from training.runs.inputs import Inputs
from training.runs.run_folder import RunFolder
from training.table_files import chunks
from training.table_files.dump import dump_tables
from training.table_files.load import load_tables

MODEL = {"name": "dlrm", "embedding_size": 2, "top": []}
WORDS = ["007", "New York", "Apollo 13", "é", "unknown", "7", "a", "b"]
ITEM = "embedding_item/embeddings"


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "rows_per_chunk", lambda width: 3)


def prepared(make_dataset, items, buckets):
    hashed = {"type": "categorical", "hash_buckets": buckets}
    return make_dataset(
        {"item": items, "tag": items, "y": range(len(items))},
        features={"item": "categorical", "tag": hashed},
        label={"column": "y", "type": "number"},
        client={"partition": "iid", "count": 2},
        split={"validation": 0, "test": 0},
    )


@pytest.fixture(scope="module")
def data(make_dataset):
    return prepared(make_dataset, WORDS, 5)


@pytest.fixture(scope="module")
def other(make_dataset):
    """Its vocabulary has another order, lacks two values and has a new one."""
    return prepared(make_dataset, ["b", "b", "new", *WORDS[2:]], 6)


@pytest.fixture(scope="module")
def experiment(data):
    return Experiment.open(load_config({"model": MODEL}), data)


def make_run(folder, experiment, **sections):
    rng, like = np.random.default_rng(0), experiment.task.initial_weights()
    weights = {name: rng.normal(size=x.shape).astype("f") for name, x in like.items()}
    RunFolder(folder).begin(Inputs.of({"model": MODEL, **sections}), experiment.reader.manifest)
    Checkpoints(f"{folder}/checkpoints").save(3, {"weights": weights})
    return weights


@pytest.fixture(scope="module")
def source(experiment, tmp_path_factory):
    run = tmp_path_factory.mktemp("source")
    return run, make_run(run, experiment)


def rows_of(experiment, feature, values):
    return experiment.reader.preprocessor.features[feature](Texts.of(values))


def load(experiment, *paths, table="item"):
    manifest = experiment.reader.manifest
    report = load_tables(experiment.task, manifest, {table: list(map(str, paths))}, "central")
    weights = experiment.task.initial_weights()
    return weights[f"embedding_{table}/embeddings"].numpy(), report["tables"][table]


@pytest.mark.parametrize("shards", [1, 3, 12])
def test_a_dump_has_the_vector_that_the_model_takes_for_each_key(
    experiment, source, tmp_path, shards
):
    run, weights = source
    dump_tables(run, tmp_path, tables="item", shards=2)  # To be replaced.
    dump_tables(run, tmp_path, shards=shards)
    assert len(list((tmp_path / "embedding_item").iterdir())) == shards
    items = pq.read_table(tmp_path / "embedding_item")
    assert items.schema.field("vector").type == pa.list_(pa.float32(), 2)
    assert json.loads(items.schema.metadata[b"fedbeam"])["format_version"] == 1
    found = {(row["kind"], row["key"]): row["vector"] for row in items.to_pylist()}
    asked = {("unknown", None): "never seen", ("missing", None): ""}
    asked |= {("value", word): word for word in WORDS}
    vectors = weights[ITEM][rows_of(experiment, "item", list(asked.values()))].tolist()
    assert found == dict(zip(asked, vectors, strict=True)) and len(items) == len(asked)

    tags = pq.read_table(tmp_path / "embedding_tag").to_pylist()
    by_bucket = {row["key"]: row["vector"] for row in tags if row["kind"] == "bucket"}
    buckets = tf.strings.to_hash_bucket_fast(WORDS, 5).numpy()
    table = weights["embedding_tag/embeddings"]
    expected = table[rows_of(experiment, "tag", WORDS)].tolist()
    assert [by_bucket[str(bucket)] for bucket in buckets] == expected
    np.testing.assert_array_equal(
        load(experiment, tmp_path / "embedding_tag", table="tag")[0], table
    )


@pytest.mark.parametrize(
    ("mode", "keys"),
    [("central", {"steps": 1}), ("federated", {"rounds": 1, "clients_per_round": 1})],
)
def test_a_trainer_starts_from_a_dump_and_resumes_without_it(
    experiment, source, other, tmp_path, mode, keys, capsys
):
    run, weights = source
    flags = ["--run", str(run), "--output", str(tmp_path / "dump"), "--shards", "3"]
    assert cli.dispatch(["tables", *flags, "--table", "item"]) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[:4] == ["item", "10", "2", "value"]
    keys = keys | {"load_tables": {"item": str(tmp_path / "dump/embedding_item")}}
    config = {"model": MODEL, mode: {**keys, "freeze": "embedding_item", "xla": False}}
    config[mode]["search"] = False
    train = {"central": training.run, "federated": federated.run}[mode].train
    result = train(config, other, tmp_path / "run")

    new, shared = Experiment.open(load_config(config), other), ["?", "", *WORDS[2:]]
    expected = new.task.initial_weights()[ITEM].numpy()
    expected[rows_of(new, "item", shared)] = weights[ITEM][rows_of(experiment, "item", shared)]
    np.testing.assert_array_equal(served.of_run(str(tmp_path / "run"))[1][ITEM], expected)
    report = json.loads((tmp_path / "run/load_tables.json").read_text())["tables"]["item"]
    assert (report["rows"], report["read"], report["matched"]) == (9, 10, 8)

    if mode == "central":  # A resume is the work of the controller that both share.
        return
    for folder in ("dump", "run/checkpoints/0000000001"):
        shutil.rmtree(tmp_path / folder)
    (tmp_path / "run/result.json").unlink()
    assert train(config, other, tmp_path / "run")["weights_sha256"] == result["weights_sha256"]


TEXT = "007 1 2\nNew York -3e0 .5\nApollo 13 5 6\n. . . 0 0\n\xa0 0 0\nWeb 2.0\t0 0\né 7 +8 \n"


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        f"7 2\n{TEXT}\n".replace("\n", "\r\n").encode("utf-8-sig"),
        gzip.compress(TEXT.replace(" 1 2", "\t1\t2").encode("utf-16")),
    ],
    ids=["glove", "word2vec", "packed"],
)
def test_text_files(experiment, tmp_path, content):
    (tmp_path / "v").write_bytes(content)
    experiment.task.tables[ITEM].embeddings.assign(expected := np.full((10, 2), 9.0))
    table, report = load(experiment, tmp_path / "v")
    expected[rows_of(experiment, "item", WORDS[:4])] = [[1, 2], [-3, 0.5], [5, 6], [7, 8]]
    np.testing.assert_array_equal(table, expected)
    assert (report["read"], report["matched"]) == (7, 4)


def test_parquet_from_other_tools(experiment, tmp_path, caplog):
    (tmp_path / "_SUCCESS").touch()
    parts = {"a": [8, 7], "b": pa.array(["b", "c"]).dictionary_encode(), "c": ["x", "y"]}
    for name, keys in parts.items():
        columns = {"vector": [[1.5, ord(name)], [2.5, ord(name)]], "key": keys, "count": [1, 1]}
        pq.write_table(pa.table(columns), tmp_path / name)
    table, report = load(experiment, tmp_path)
    assert table[rows_of(experiment, "item", ["7", "b"])].tolist() == [[2.5, 97], [1.5, 98]]
    assert report["matched"] == 2 and f"No key of {tmp_path}/c " in caplog.text
    with pytest.raises(InputError, match=r"/c: no key is among the table's.*'x' on row 1"):
        load(experiment, tmp_path / "a", tmp_path / "c")


FINE = "".join(f"w{number} 0 0\n" for number in range(4))
PAIRS = [[0, 0]] * 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{FINE}a 1 2 3", "line 5: .* width of 3, and the table's rows have 2"),
        (f"{FINE}\na 1", "line 6: .* width of 1"),
        ("1 50\n", "line 1: .* width of 50"),
        (f"9 2\n{FINE}", "line 1: the header counts 9 keys, and 4 follow"),
        ("a 1,5 2", "line 1: '1,5' is not a number"),
        ("a\tabout 1\t2", "line 1: 'about' is not a number"),
        ("a,1,2", "line 1: 'a,1,2' is not a number"),
        (f"{FINE}z nan 0", "line 5: the vector of 'z' is not finite"),
        ("a 1e39 0", "line 1: .* not finite"),
        ("b 1 1\na 1 1\na 2 2", "line 3: 'a' already has a vector, from .*, line 2"),
        (f"a 1 1\n{FINE}a 2 2", "line 6: 'a' already has a vector, from .*, line 1"),
        (FINE, "no key is among the table's. The file has 'w0' on line 1, .* '007'"),
        ("\n", "holds no keys"),
        (b"1 2\na " + np.ones(2, "f").tobytes(), "line 2: this is not UTF-8"),
        (b"PAR1\x15 and no more", "damaged or cut short"),
        ({"key": list("abcde"), "vector": [*PAIRS, [1]]}, "row 5: .* width of 1"),
        ({"key": list("abcde"), "vector": [*PAIRS, [1, None]]}, "row 5: .* has a gap"),
        ({"key": [*"abcd", None], "vector": [*PAIRS, [1, 1]]}, "row 5: the key is null"),
        ({"key": [7.0], "vector": PAIRS[:1]}, "`key` holds double"),
        ({"key": ["a"], "vector": ["0 0"]}, "`vector` holds string"),
        ({"id": ["a"], "vector": PAIRS[:1]}, "needs one column `key`"),
        ({"key": ["a"], "vector": PAIRS[:1], "kind": ["noun"]}, "row 1: 'noun' is no `kind`"),
        ({"key": ["7"], "vector": PAIRS[:1], "kind": ["bucket"]}, "row 1: the key is a bucket"),
    ],
)
def test_a_faulty_file_is_refused(experiment, tmp_path, content, message):
    if isinstance(content, dict):
        pq.write_table(pa.table(content), tmp_path / "v")
    else:
        (tmp_path / "v").write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(InputError, match=f"^central.load_tables.item: {tmp_path}/v.*{message}"):
        load(experiment, tmp_path / "v")


def test_files_of_another_table_are_refused(experiment, source, other, tmp_path):
    dump_tables(source[0], tmp_path, shards=2)
    new = Experiment.open(load_config({"model": MODEL}), other)
    with pytest.raises(InputError, match="made with hash_buckets 5, and the feature has 6"):
        load(new, tmp_path / "embedding_tag", table="tag")
    with pytest.raises(InputError, match="the key is a value, and the table's rows go by bucket"):
        load(experiment, tmp_path / "embedding_item", table="tag")
    with pytest.raises(InputError, match=r"holds folders.*embedding_item"):
        load(experiment, tmp_path)
    with pytest.raises(InputError, match=r"no table 'iten'\. Did you mean 'item'"):
        load(experiment, tmp_path, table="iten")
    (tmp_path / "embedding_item/part-00001-of-00002.parquet").rename(tmp_path / "embedding_tag/x")
    with pytest.raises(InputError, match="lacks part-00001-of-00002"):
        load(experiment, tmp_path / "embedding_item")
    with pytest.raises(InputError, match="holds x, which is no shard"):
        dump_tables(source[0], tmp_path)


def test_a_dynamic_table_in_both_directions(make_dataset, experiment, tmp_path):
    data = make_dataset(
        {"item": WORDS, "tag": WORDS, "y": range(len(WORDS))},
        features={"item": {"type": "categorical", "dynamic": 128}, "tag": "categorical"},
        label={"column": "y", "type": "number"},
        split={"validation": 0, "test": 0},
    )
    dynamic = Experiment.open(load_config({"model": MODEL}), data)
    task, values = dynamic.task, [*WORDS, *map(str, range(100, 160))]
    vectors = {value: [number, -number] for number, value in enumerate(values)}
    pq.write_table(pa.table({"key": values, "vector": [*vectors.values()]}), tmp_path / "v")
    for _ in range(2):  # The second time, as after a warm start, the keys have their rows.
        table, _ = load(dynamic, tmp_path / "v")
    weights, keys = task.initial_weights(), rows_of(dynamic, "item", [*values, "other"])
    directory = weights[task.directories[ITEM]].numpy()
    *rows, absent = task.tables[ITEM].sets.find(keys, lambda rows: tf.gather(directory, rows))
    assert table[rows].tolist() == [*vectors.values()] and absent == 0

    # As after a race between workers: the later of a key's two rows counts.
    free = task.tables[ITEM].sets.candidates(keys[-2]).numpy()[-1]
    directory[free], table[free], vectors["159"] = 159, [8, 8], [8, 8]
    RunFolder(tmp_path / "run").begin(Inputs.of({"model": MODEL}), dynamic.reader.manifest)
    weights |= {ITEM: table, task.directories[ITEM]: directory}
    Checkpoints(f"{tmp_path}/run/checkpoints").save(3, {"weights": weights})
    assert dump_tables(tmp_path / "run", tmp_path, shards=2)["item"]["rows"] == 2 + len(values)
    dumped = pq.read_table(tmp_path / "embedding_item").to_pylist()
    numbers = {row["key"]: row["vector"] for row in dumped if row["kind"] == "value"}
    assert numbers == {value: vectors[value] for value in ["7", *values[len(WORDS) :]]}
    fixed, _ = load(experiment, tmp_path / "embedding_item")
    assert fixed[rows_of(experiment, "item", WORDS)].tolist() == [vectors[w] for w in WORDS]
    task.tables[ITEM].directory.assign(np.full(130, NO_KEY))
    table, _ = load(dynamic, tmp_path / "embedding_item")
    by_key = dict(zip(task.tables[ITEM].directory.numpy(), table.tolist(), strict=True))
    assert [by_key[key] for key in keys[:-1]] == [*vectors.values()]

    (tmp_path / "v").write_text("x 0 0\nx 1 1")
    with pytest.raises(InputError, match="line 2: 'x' already has a vector"):
        load(dynamic, tmp_path / "v")
    (tmp_path / "v").write_text("".join(f"w{number} 0 0\n" for number in range(61)))
    with pytest.raises(InputError, match=r"line \d+: the table has no room for 'w"):
        load(dynamic, tmp_path / "v")


def test_a_table_that_stayed_on_the_clients_is_not_dumped(experiment, tmp_path):
    make_run(tmp_path, experiment, federated={"personal": {"variables": ["embedding_item"]}})
    assert list(dump_tables(tmp_path, tmp_path / "dump")) == ["tag"]
    with pytest.raises(InputError, match="left the table of 'item' on its clients"):
        dump_tables(tmp_path, tmp_path / "dump", tables="item")
