"""The programs in the first release's docs run unchanged, and give what their pages say."""

import gzip
import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import training.run
from pipeline.errors import InputError
from pipeline.reader import Reader
from pipeline.run import prepare
from tests.released import programs
from tests.released.demo_data import FLIGHTS
from training.serving import export
from training.table_files.dump import dump_tables

STEPS = {"steps": 5, "batch_size": 16, "xla": False, "optimizer": {"learning_rate": 0.1}}


def manifest_of(data):
    return json.loads(Path(data, "manifest.json").read_text())


def test_the_stored_programs_have_not_been_edited():
    """A rename across the repository would otherwise carry them along, and hide what it broke."""
    lines = (programs.FOLDER / "SHA256SUMS").read_text().splitlines()
    assert {name: digest for digest, name in map(str.split, lines)} == {
        f"{path.parent.name}/{path.name}": hashlib.sha256(path.read_text().encode()).hexdigest()
        for path in programs.FOLDER.glob("*/*.txt")
    }


def write_census(folder):
    """Made-up rows in the layout of Adult's two files. Years of education decide the income."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    for name, count, stop in (("adult.data", 1000, ""), ("adult.test", 200, ".")):
        lines = [
            f"{age}, Private, 1, School, {years}, Single, ?, Own, Any, Any, 0, 0, 40, Here, "
            f"{'>50K' if years > 9 else '<=50K'}{stop}\n"
            for age, years in rng.integers([17, 1], [90, 17], (count, 2))
        ]
        (folder / name).write_text("".join(lines))


@pytest.mark.exhaustive
@pytest.mark.parametrize("rows", ["made-up", "real"])
def test_the_api_prepares_and_trains_an_example(rows, real_data, tmp_path, monkeypatch, capsys):
    for folder in ("shared/data", "fedbeam/examples"):
        Path(folder).mkdir(parents=True)
    if rows == "real":
        Path("shared/data/adult").symlink_to(real_data("adult"))
    else:
        write_census(Path("shared/data/adult"))
    monkeypatch.chdir(tmp_path / "fedbeam")
    programs.save("blocks/adult.yaml", Path("examples/adult.yaml"))
    result = programs.run("api-1")["result"]
    clients, auc = capsys.readouterr().out.split()[-2:]
    assert clients == "50" and float(auc) > {"made-up": 0.97, "real": 0.89}[rows]
    assert result == json.loads(Path("out/federated/result.json").read_text())
    assert result["rounds"] == 20


@pytest.mark.exhaustive
def test_an_experiment_runs_with_overrides(capsys):
    lines = gzip.decompress(FLIGHTS.read_bytes()).splitlines(keepends=True)
    Path("flights.csv.gz").write_bytes(gzip.compress(b"".join(lines[::10])))
    programs.save("blocks/config.yaml", Path("flights.yaml"))
    programs.run("config-1")
    result = json.loads(Path("out/federated/result.json").read_text())
    assert float(capsys.readouterr().out.split()[-1]) == result["test"]["auc"] > 0.8
    for trainer in ("central", "federated"):
        assert programs.weights_of(f"out/{trainer}")["hidden_2/kernel"].shape == (128, 32)
    assert Path("out/report.html").exists()


@pytest.fixture
def flights(demo):
    """Puts a copy of the demo's dataset where `fedbeam demo` leaves it. Returns rows by split."""
    shutil.copytree(demo[0], "fedbeam-demo/data")
    return demo[1]


def test_the_reader_gives_the_demos_batches_and_clients(flights, capsys):
    names = programs.run("reader-1", "reader-2", "reader-3", "reader-4")
    train = flights["train"]
    assert len(names["label"]) == len(train) % 512 and names["count"] == len(train) == 46_604

    late = [float(row["arr_delay"]) > 15 for row in flights["test"]]
    labels = np.concatenate([batch.label for batch in names["batches"]])
    assert len(labels) == 12 * 512 and labels[: len(late)].tolist() == late

    delays = np.array([float(row["dep_delay"]) for row in train])
    expected = (delays - delays.mean())[[row["carrier"] == "UA" for row in train]] / delays.std()
    assert capsys.readouterr().out.split() == ["16", "DL", str(len(expected))]
    united = [batch.features["dep_delay"] for batch in names["united"]]
    assert united[0].shape == (32, 1)
    np.testing.assert_allclose(np.concatenate(united)[:, 0], expected, atol=1e-5)


def test_a_corrupt_record_is_restated_as_an_input_error(flights):
    with open("fedbeam-demo/data/train/part-00000.tfrecord", "r+b") as file:
        file.seek(20)
        file.write(b"damage")
    with pytest.raises(InputError, match=r"part-00000\.tfrecord: corrupt record at offset 0"):
        programs.run("reader-4", reader=Reader("fedbeam-demo/data"))


@pytest.fixture(scope="module")
def people(make_dataset):
    """A dataset whose rows are all in train, and their ages, of which one is missing."""
    ages = [np.nan, *range(20, 79)]
    columns = {
        "age": ["", *ages[1:]],
        "job": ["Sales", "Crafts", "Sales"] * 20,
        "rich": ["yes" if age > 50 else "no" for age in ages],
    }
    features, label = {"age": "numeric", "job": "categorical"}, {"column": "rich", "type": "class"}
    split = {"validation": 0, "test": 0}
    return make_dataset(columns, features=features, label=label, split=split), ages


def test_tensorflow_alone_reads_the_records(people):
    Path("DATA").symlink_to(people[0])
    (batch,) = programs.run("dataset-format-1", tf=tf)["batches"]
    np.testing.assert_equal(np.sort(batch["age"]), np.sort(people[1]))


@pytest.mark.exhaustive
def test_a_clients_group_follows_from_its_id(make_dataset):
    rows = range(600_000)  # Fewer would all be in one group.
    data = make_dataset(
        {"x": rows, "user": [f"ü{row % 60}" for row in rows]},
        features={"x": "numeric"},
        client={"column": "user"},
    )
    groups = manifest_of(data)["splits"]["train"]["client_groups"]
    assert len(groups) > 1
    for id in (f"ü{number}" for number in range(60)):
        names = programs.run("dataset-format-2", hashlib=hashlib, id=id, client_groups=groups)
        index = pa.ipc.open_file(data / names["group"]["index"]).read_all().to_pydict()
        assert index["key"][index["id"].index(id)] == names["key"]


def test_an_export_answers_through_both_signatures(people):
    data, ages = people
    training.run.train({"model": "linear", "central": STEPS}, data, "run")
    export("run", "model")
    stored = {"age": {"float_list": {"value": [70]}}, "job": {"bytes_list": {"value": [b"Crafts"]}}}
    names = programs.run("serving-1", example=tf.train.Example(features={"feature": stored}))
    serve = names["model"].signatures["serving_default"]
    first = serve(age=tf.constant([39.0]), job=tf.constant(["Sales"]))

    weights = programs.weights_of("run")
    for answers, age, job, label in ((first, 39, 2, b"no"), (names["answers"], 70, 3, b"yes")):
        x = [(age - np.nanmean(ages)) / np.nanstd(ages), 0, *np.eye(4)[job]]
        odds = np.exp(x @ weights["output/kernel"] + weights["output/bias"])
        np.testing.assert_allclose(answers["probabilities"], [odds / odds.sum()], rtol=1e-5)
        np.testing.assert_allclose(answers["probability"], [odds.max() / odds.sum()], rtol=1e-5)
        assert answers["prediction"].numpy().tolist() == [label]


def test_pandas_reads_a_dumped_table(make_dataset):
    pytest.importorskip("pandas", reason="the program needs pandas, which fedbeam does not")
    rng = np.random.default_rng(0)
    columns = {name: rng.integers(1, 12, 200) for name in ("userId", "movieId", "rating")}
    data = make_dataset(
        columns,
        features=dict.fromkeys(("userId", "movieId"), "categorical"),
        label={"column": "rating", "type": "number"},
        client={"column": "userId"},
    )
    training.run.train({"model": "matrix_factorization", "central": STEPS}, data, "run")
    dump_tables("run", "vectors", shards=4)
    names = programs.run("table-files-1")
    assert list(names["keys"]) == manifest_of(data)["features"]["movieId"]["vocabulary"]
    table = programs.weights_of("run")["embedding_movieId/embeddings"]
    np.testing.assert_equal(names["matrix"], table[2:])


def test_a_transform_adds_a_column_and_drops_rows():
    programs.save("blocks/logs-1.py", Path("clean.py"))
    Path("rows.csv").write_text("weight,y\n70 kg,a\n301 kg,b\n,a\n300 kg,b\n999 kg,a\n2.5 kg,a\n")
    data = {"source": {"format": "csv", "files": "rows.csv"}, "split": {"validation": 0, "test": 0}}
    manifest = prepare({"data": data | programs.keys("logs")}, "data")
    assert manifest.counters["transform"] == manifest.counters["transform/too_heavy"] == 2
    records = list(tf.data.TFRecordDataset("data/train/part-00000.tfrecord"))
    kilos = tf.io.parse_example(records, {"kilos": tf.io.FixedLenFeature([], tf.float32, -1)})
    assert sorted(kilos["kilos"].numpy()) == [-1, 2.5, 70, 300]
