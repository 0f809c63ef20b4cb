"""What the first release wrote opens, resumes, predicts and exports as it did then."""

import csv
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import federated.run
from launch.inspection import inspect_dataset
from launch.report import write_report
from launch.sweep import pool
from launch.sweep.run import run_sweep
from models import backend
from pipeline.errors import InputError
from pipeline.preprocess import map_batches
from pipeline.reader import Reader
from pipeline.run import prepare
from tests.folders import contents
from tests.format_1.write import GRID, PLACE, RUNS, config_of, relocate, train
from training.runs import served
from training.runs.checkpoints import Checkpoints
from training.runs.run_folder import RunFolder
from training.serving import evaluate, export, predict
from training.table_files.dump import dump_tables


@pytest.fixture
def project(tmp_path):
    with tarfile.open(Path(__file__).with_name("project.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    relocate(tmp_path, PLACE, bytes(tmp_path))
    return tmp_path


def column(path, name):
    with open(path, newline="") as file:
        return [row[name] for row in csv.DictReader(file)]


def test_all_that_was_done_is_done_and_stays_as_it_is(project):
    before = contents(project)
    assert b"fedbeam_sha256" not in before["data/manifest.json"]
    manifest = prepare(config_of(project, "central"), project / "data")
    assert manifest == inspect_dataset(project / "data").manifest and manifest.rows_read == 200
    for name in RUNS:
        result = train(config_of(project, name), project / "data", project / name)
        assert result == json.loads(before[f"{name}/result.json"])
    assert contents(project) == before


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.backends
@pytest.mark.exhaustive(on="jax")
def test_a_run_predicts_as_it_did(project, name):
    run, output = project / name, project / f"{name}.csv"
    classes, chances = column(output, "prediction"), np.array(column(output, "probability"), float)
    predict(run, project / "rows.csv", output)
    assert column(output, "prediction") == classes
    np.testing.assert_allclose(np.array(column(output, "probability"), float), chances, atol=1e-5)


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.backends
@pytest.mark.exhaustive(on="jax", but=["federated"])
def test_a_run_resumes_as_it_did(project, name):
    run = project / name
    if name == "central":  # This release holds out other rows, some of which the run has seen.
        prepare(config_of(project, name), project / "again")
        with pytest.raises(InputError, match=r"data.split .was by example, now by example within"):
            train(config_of(project, name, 8), project / "again", run)
    train(config_of(project, name, 8), project / "data", run)
    _, found = served.of_run(str(run))
    expected = json.loads((project / "later.json").read_text())[name]
    if name == "averaged":  # It served the latest statistics, which are now averaged too.
        latest = Checkpoints(str(run / "checkpoints")).load(8)
        for key in ("norm/moving_mean", "norm/moving_variance"):
            assert not np.allclose(found[key], expected[key], atol=1e-3)
            found[key] = latest[f"weights/{key}"]
    assert found.keys() == expected.keys()
    for key, value in found.items():
        if (name, backend.NAME) == ("private", "jax"):  # JAX draws other noise from the same key.
            assert np.isfinite(value).all() and value.shape == np.shape(expected[key])
        else:
            np.testing.assert_allclose(value, expected[key], atol=2e-5, err_msg=key)


def test_a_private_run_says_what_is_exact_and_moves_its_key(project, caplog):
    run, exact = project / "private", "'x' (mean, std, missing_flag)"
    about = export(run, project / "model")["privacy"]
    assert exact in about["exact"] and "'colour' (vocabulary)" in caplog.text
    key = Checkpoints(str(run / "checkpoints")).held_key()
    result = train(config_of(project, "private", 8), project / "data", run)
    assert exact in result["privacy"]["not_covered"][0]
    assert [name for name, x in contents(run).items() if key in (x or b"")] == []
    assert RunFolder(run).read_key() == key

    (run / "checkpoints/0000000008/arrays.npz").write_bytes(b"damaged")
    with pytest.raises(InputError, match="its statistics have no noise"):
        train(config_of(project, "private", 9), project / "data", run)


def test_a_run_keeps_the_defaults_that_it_was_trained_with(project):
    config = config_of(project, "federated")
    for overwrite, rate in ((False, 0.1), (True, 0.05)):
        manifest = Reader(project / "data").manifest
        asked = federated.run.request(config, manifest, project / "federated", overwrite=overwrite)
        assert asked.config["federated"]["client_optimizer"]["learning_rate"] == rate


def test_an_export_answers_as_the_old_one_and_replaces_it(project):
    def answers():
        model = tf.saved_model.load(str(project / "saved"))
        inputs = {"x": [0.5, -1.0], "colour": ["red", "green"], "item": [["a", "b"], ["c", ""]]}
        serve = model.signatures["serving_default"]
        return serve(**{name: tf.constant(x) for name, x in inputs.items()})["probabilities"]

    before = answers()
    for name in ("saved", "lite"):
        (project / name / "notes.txt").write_text("mine")
        about = export(project / "central", project / name)
        found = {key for key, value in contents(project / name).items() if value is not None}
        assert found == {*about["files"], "export.json", "notes.txt"}
    np.testing.assert_allclose(answers(), before, atol=1e-6)


@pytest.mark.backends
def test_scores_tables_and_the_report_are_made_again_in_place(project):
    stored = json.loads((project / "central/evaluations/test/0000000004.json").read_text())
    scores = evaluate(project / "central", project / "data")
    for key in ("loss", "accuracy", "auc"):
        assert scores[max(scores)]["metrics"][key] == pytest.approx(stored["metrics"][key])
    tables = contents(project / "tables")
    dump_tables(project / "central", project / "tables")
    assert contents(project / "tables").keys() == tables.keys()
    write_report([project / "private"], project / "report.html", data=project / "data")
    assert "<title>fedbeam: private" in (project / "report.html").read_text()


def test_a_sweep_keeps_its_trials(project, monkeypatch):
    summary = (project / "sweep/summary.csv").read_text()
    monkeypatch.setattr(pool._Worker, "start", None)
    run_sweep(config_of(project, "central"), project / "sweep", grid=GRID)
    assert (project / "sweep/summary.csv").read_text() == summary


def test_overwriting_leaves_nothing_of_an_old_run(project):
    from training.run import train

    config, data = config_of(project, "central", 2), project / "data"
    for name in ("federated", "new"):
        train(config, data, project / name, overwrite=True)
    old, new = (
        {key for key in contents(project / name) if "tfevents" not in key}
        for name in ("federated", "new")
    )
    assert old == new


def test_its_example_weights_are_relative_too(project):
    reader = Reader(project / "weighted")
    assert reader.manifest.example_weight_mean is None
    (raw,), (batch,) = reader.batches(batch_size=999, raw=True), reader.batches(batch_size=999)
    np.testing.assert_allclose(batch.features["w"], raw["w"] / np.mean(raw["w"]), rtol=1e-5)


@pytest.mark.parametrize("name", ["data", "weighted"])
def test_numpy_and_tf_data_read_its_datasets_alike(project, name):
    reader = Reader(project / name)
    clients = [{"client": client.id} for client in reader.clients()][:2]
    for options in (*({"split": split} for split in reader.manifest.splits), *clients):
        pairs = zip(reader.numpy_batches(**options), reader.batches(**options), strict=True)
        for ours, theirs in pairs:
            map_batches(np.testing.assert_array_equal, ours, theirs)
