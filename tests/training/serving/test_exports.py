import json
import re
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import federated.run
from launch.cli import dispatch
from pipeline import storage
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.run import prepare
from training.run import train
from training.serving import evaluate, export, predict

pytestmark = pytest.mark.filterwarnings(r"ignore:\s*Warning. tf.lite.Interpreter is deprecated")

ONLY_TENSORFLOW = """
import json, sys
for name in ("keras", "pyarrow", "pipeline", "models", "training", "federated", "launch"):
    sys.modules[name] = None
import tensorflow as tf

serve = tf.saved_model.load(sys.argv[1]).signatures["serving_default"]
columns = {name: tf.constant(x, dtype) for name, (x, dtype) in json.load(sys.stdin).items()}
print(json.dumps(serve(**columns)["probability"].numpy().tolist()))
"""


def tensors(mixed, about):
    return {
        name: tf.constant(np.array(mixed.columns[each["feature"]]).tolist(), each["dtype"])
        for name, each in about["inputs"].items()
    }


@pytest.fixture(scope="module")
def expected(mixed, tmp_path_factory, read_csv):
    output = tmp_path_factory.mktemp("expected") / "out.csv"
    predict(mixed.run, mixed.test, output)
    rows = read_csv(output)
    return [r["prediction"].lstrip("'") for r in rows], [float(r["probability"]) for r in rows]


def test_a_saved_model_takes_every_type_as_columns_or_examples(mixed, expected, tmp_path):
    about = export(mixed.run, "memory://exports/mixed")
    for name in about["files"]:
        storage.write(f"{tmp_path}/{name}", storage.read(f"memory://exports/mixed/{name}"))
    assert {"size__m__", "Count", "count_", "class_", "shopId"} < about["inputs"].keys()
    model = tf.saved_model.load(str(tmp_path))
    found = model.signatures["serving_default"](**tensors(mixed, about))
    assert [label.decode() for label in found["prediction"].numpy()] == expected[0]
    np.testing.assert_allclose(found["probability"], expected[1], atol=1e-5)
    best = np.array(about["outputs"]["classes"])[np.argmax(found["probabilities"], axis=1)]
    assert best.tolist() == expected[0]

    records = list(
        tf.data.TFRecordDataset(list(map(str, (mixed.data / "test").glob("*.tfrecord"))))
    )
    found = model.signatures["examples"](examples=tf.stack(records))
    np.testing.assert_allclose(np.sort(found["probability"]), np.sort(expected[1]), atol=1e-5)


@pytest.mark.exhaustive
def test_adult_from_raw_rows_to_a_process_with_only_tensorflow(
    real_data, tmp_path, read_csv, request
):
    raw = real_data("adult") / "adult.test"
    config = load_config(
        request.config.rootpath / "examples/adult.yaml",
        [
            f"data.source.files={{train: {raw.with_name('adult.data')}, test: {raw}}}",
            *(
                "data.client=null",
                "data.split.validation=0",
                "central.epochs=1",
                "central.xla=false",
            ),
        ],
    )
    prepare(config, tmp_path / "data")
    result = train(config, tmp_path / "data", tmp_path / "run")
    rows = [line.split(",") for line in raw.read_text().splitlines()[1:] if line]
    assert predict(tmp_path / "run", raw, tmp_path / "out.csv") == (len(rows), 0)
    pairs = zip(read_csv(tmp_path / "out.csv"), rows, strict=True)
    accuracy = np.mean([f" {found['prediction']}." == row[-1] for found, row in pairs])
    assert accuracy == pytest.approx(result["test"]["accuracy"], abs=1e-9) and accuracy > 0.84

    rows = [row[:-1] for row in rows]  # With no header, and now no label.
    rows[0][1], rows[1][6], rows[2][0] = " Astronaut", " Poet", " ?"
    (tmp_path / "new.csv").write_text("\n".join(map(",".join, rows)))
    assert predict(tmp_path / "run", tmp_path / "new.csv", tmp_path / "out.csv") == (len(rows), 0)
    cells = dict(
        zip(config.values["data"]["source"]["columns"], zip(*rows, strict=True), strict=False)
    )
    columns = {}
    for name, each in export(tmp_path / "run", tmp_path / "model")["inputs"].items():
        read = str if each["dtype"] == "string" else lambda cell: float(cell.replace("?", "nan"))
        columns[name] = list(map(read, cells[name])), each["dtype"]
    command = [sys.executable, "-I", "-c", ONLY_TENSORFLOW, tmp_path / "model"]
    done = subprocess.run(command, input=json.dumps(columns), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    probabilities = [float(row["probability"]) for row in read_csv(tmp_path / "out.csv")]
    np.testing.assert_allclose(json.loads(done.stdout), probabilities, atol=1e-5)


def test_tflite_can_be_fed_from_what_is_beside_it_and_its_loss_is_measured(
    mixed, expected, tmp_path, capsys
):
    def outputs(inputs):
        lite = tf.lite.Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()
        return lite(**inputs)["outputs"]

    plain = export(mixed.run, tmp_path, format="tflite")
    assert "measured" not in plain
    encode = tf.saved_model.load(str(tmp_path / "preprocess")).signatures["serving_default"]
    inputs = {name: x.numpy() for name, x in encode(**tensors(mixed, plain)).items()}
    exact = outputs(inputs)
    np.testing.assert_allclose(np.max(tf.nn.softmax(exact), axis=1), expected[1], atol=1e-5)

    how = plain["inputs"]["size__m__"]["encoded"]
    x = np.array(mixed.columns["size (m²)"])
    scaled = (np.sign(x) * np.log1p(abs(x)) - how["mean"]) / how["std"]
    by_hand = np.stack([np.where(x == -9, 0, scaled), x == -9], axis=1)
    np.testing.assert_allclose(inputs["size__m__"], by_hand, atol=1e-5)
    ids = {"?": 1} | {
        v: n for n, v in enumerate(plain["inputs"]["class_"]["encoded"]["vocabulary"], 2)
    }
    assert inputs["class_"].tolist() == [ids.get(v.strip(), 0) for v in mixed.columns["class"]]

    flags = [f"--run={mixed.run}", f"--output={tmp_path}", "--format=tflite", "--quantize"]
    assert dispatch(["export", *flags]) == 0
    assert not re.search(r"%|move by", capsys.readouterr().out)
    assert dispatch(["export", *flags, f"--data={mixed.data}"]) == 0
    assert re.search(r"On 70 test examples, outputs move by", capsys.readouterr().out)
    small = json.loads((tmp_path / "export.json").read_text())
    measured, rough = small["measured"], outputs(inputs)
    assert small["bytes"] < plain["bytes"]
    assert measured["original"] == pytest.approx(mixed.result["test"], rel=1e-5)
    assert measured["largest_output_change"] == pytest.approx(abs(rough - exact).max(), rel=0.01)
    classes = small["outputs"]["classes"]
    truth = [classes.index(row["y"]) for row in mixed.rows]
    assert measured["tflite"]["accuracy"] == pytest.approx(np.mean(rough.argmax(axis=1) == truth))
    loss = np.mean(tf.nn.sparse_softmax_cross_entropy_with_logits(truth, rough))
    assert measured["tflite"]["loss"] == pytest.approx(loss, rel=1e-5)


RECURRENT = """
import keras

def build(spec):
    state = keras.layers.LSTM({units})(spec.embed("note", 4))
    return keras.Model(spec.inputs, keras.layers.Dense(spec.outputs)(state))
"""


def test_a_recurrent_model_converts_for_one_example_a_call(mixed, tmp_path):
    (tmp_path / "own.py").write_text(RECURRENT.format(units=2))
    config = {
        "model": f"{tmp_path}/own.py:build",
        "central": {"steps": 1, "search": False, "xla": False},
    }
    result = train(config, mixed.data, tmp_path / "run")
    about = export(tmp_path / "run", tmp_path / "lite", format="tflite", data=mixed.data)
    assert about["inputs"]["note"]["encoded"]["shape"] == [1, 4]
    assert about["measured"]["tflite"] == pytest.approx(result["test"], rel=1e-5)

    (tmp_path / "own.py").write_text(RECURRENT.format(units=3))
    (tmp_path / "run/inputs.json").unlink()  # It holds the code as it was.
    with pytest.raises(InputError, match="Undo the change to the model"):
        export(tmp_path / "run", tmp_path / "lite")


def test_what_cannot_work_is_refused_and_no_file_is_lost(mixed, tmp_path):
    with pytest.raises(InputError, match="--quantize needs --format tflite"):
        export(mixed.run, tmp_path, quantize=True)
    (tmp_path / "saved_model.pb").write_text("mine")
    with pytest.raises(InputError, match="is not part of an export"):
        export(mixed.run, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_private_run_with_personal_variables(table, tmp_path, read_csv):
    settings = {
        **{"rounds": 2, "clients_per_round": 4, "xla": False, "personal": {"variables": "*/bias"}},
        "privacy": {"noise_multiplier": 0.1, "clip": 1.0, "delta": 1e-3, "seed": 918273645},
    }
    run, rows = tmp_path / "run", table.parent / "rows.csv"
    federated.run.train({"model": "linear", "federated": settings}, table, run)
    for call, *arguments in (
        (evaluate, table),
        (predict, rows, "out.csv"),
        (export, tmp_path / "m"),
    ):
        with pytest.raises(InputError, match=r"left \*/bias on its clients.*--new_client"):
            call(run, *arguments)

    (scores,) = evaluate(run, table, new_client=True).values()
    about = export(run, tmp_path / "model", new_client=True)
    for each in (scores, about):
        assert (each["round"], each["untrained_variables"]) == (2, ["*/bias"])
    assert predict(run, rows, tmp_path / "out.csv", new_client=True) == (600, 0)

    leaves = np.load(next(run.glob("checkpoints/*/arrays.npz")))
    (key,) = (leaves[name].tobytes() for name in leaves if "key" in name or "secret" in name)
    content = b"".join(p.read_bytes() for p in (tmp_path / "model").rglob("*") if p.is_file())
    assert leaves["weights/output/kernel"].tobytes() in content
    assert key not in content and b"918273645" not in content
