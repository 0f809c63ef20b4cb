"""The commands on JAX: with neither TensorFlow nor Beam, and with a run crossing to TensorFlow."""

import csv
import json
import logging
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from pipeline import config_yaml
from pipeline.errors import InputError
from training import serving
from training.runs import served
from training.runs.inputs import Inputs
from training.runs.run_folder import RunFolder

pytestmark = pytest.mark.jax

PROGRAM = """
import atexit, runpy, sys
sys.modules.update(dict.fromkeys({absent!r}))
atexit.register(lambda: print("Imported TensorFlow:", bool(sys.modules.get("tensorflow"))))
runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
"""
#: Batch norm gives Keras a shape as a list, at which that would import TensorFlow.
OWN = """import keras
def build(spec):
    x = keras.layers.BatchNormalization()(spec.vector())
    return keras.Model(spec.inputs, keras.layers.Dense(spec.outputs)(x))
"""
CENTRAL = {"steps": 20, "search": False}
ROUNDS = {"rounds": 2, "clients_per_round": 4, "search": False, "train_alone": {"steps": 2}}
PRIVACY = {"noise_multiplier": 0.1, "clip": 1, "delta": 1e-3}


def command(*arguments, absent=(), status=0, **variables):
    """Runs `python -m` with these arguments, where the `absent` modules cannot be imported."""
    env = {name: x for name, x in os.environ.items() if name != "KERAS_BACKEND"} | variables
    program = [sys.executable, "-c", PROGRAM.format(absent=absent), *map(str, arguments)]
    done = subprocess.run(program, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def bare(*arguments, **keys):
    return command(*arguments, absent=("tensorflow", "apache_beam"), **keys)


def written(path, config):
    path.write_text(config_yaml.dump(config))
    return f"--config={path}"


def read(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def runs(public_table, tmp_path_factory):
    """A central, a federated and a private run, each trained with no TensorFlow and no Beam."""
    folder = tmp_path_factory.mktemp("runs")
    for name, module, section in [
        ("central", "training.run", {"central": CENTRAL}),
        ("federated", "federated.run", {"federated": ROUNDS}),
        ("private", "federated.run", {"federated": ROUNDS | {"privacy": PRIVACY}}),
    ]:
        config = written(folder / "config.yaml", {"model": "linear", **section})
        bare(module, config, f"--data={public_table}", f"--output={folder / 'out' / name}")
    return folder / "out"


def test_runs_are_scored_and_reported_with_no_tensorflow_and_no_beam(runs, public_table):
    bare("launch", "evaluate", f"--run={runs}/private", f"--data={public_table}")
    scores, result = (
        read(runs / "private" / x) for x in ("evaluations/test/0000000002.json", "result.json")
    )
    assert scores["backend"] == result["backend"] == "jax" and result["privacy"]["epsilon"] > 0
    assert scores["metrics"]["loss"] == pytest.approx(result["test"]["loss"], rel=1e-5)

    page = runs.parent / "report.html"
    printed = bare("launch", "report", runs, f"--data={public_table}", f"--output={page}")
    assert "goes without" not in printed
    assert page.read_text().count("It ran on JAX, with 1 CPU.") == 3
    assert {"trivial", "trees"} <= read(runs / "central/baselines.json").keys()
    assert read(runs / "federated/baselines.json")["clients"]["alone"]
    comparisons = read(page.with_suffix(".json"))["comparisons"]
    assert comparisons and all(x["low"] < x["difference"] < x["high"] for x in comparisons)


def test_what_needs_tensorflow_says_so(runs, public_table, tmp_path):
    run, output = f"--run={runs}/central", f"--output={tmp_path}/out"
    for flags in (["export", output], ["predict", "--input=rows.csv", output]):
        assert "TensorFlow is not installed" in bare("launch", *flags, run, status=2)
    flags = run, f"--data={public_table}", "--backend=tensorflow"
    assert "Install tensorflow" in bare("launch", "evaluate", *flags, status=2)


def test_tensorflow_scores_a_run_of_jax_alike(runs, public_table):
    flags = f"--run={runs}/federated", f"--data={public_table}", "--backend=tensorflow"
    command("launch", "evaluate", *flags, KERAS_BACKEND="jax")  # The flag comes first.
    scores = read(runs / "federated/evaluations/test/0000000002.json")
    trained = read(runs / "federated/result.json")["test"]
    assert scores["backend"] == "tensorflow"
    assert {name: scores["metrics"][name] for name in trained} == pytest.approx(trained, rel=1e-5)


def test_a_process_on_jax_predicts_what_it_trained(runs, public_table, tmp_path, caplog):
    (tmp_path / "new.csv").write_text("a,b,c\n0.5,-1,2\nwrong,0,0\n")
    with caplog.at_level(logging.WARNING, "fedbeam"):
        counts = serving.predict(runs / "central", tmp_path / "new.csv", tmp_path / "out.csv")
    assert (counts.rows, counts.unpredicted) == (
        2,
        1,
    ) and "1 of 2 rows have a reason" in caplog.text
    features = read(public_table / "manifest.json")["config"]["features"]
    x = [
        (x - features[n]["mean"]) / features[n]["std"]
        for n, x in zip("abc", (0.5, -1, 2), strict=True)
    ]
    weights = served.of_run(str(runs / "central"))[1]
    odds = np.exp(x @ weights["output/kernel"] + weights["output/bias"])
    with (tmp_path / "out.csv").open() as file:
        row = next(csv.DictReader(file))
    found = [float(row[f"probability_k{number}"]) for number in range(3)]
    np.testing.assert_allclose(found, odds / odds.sum(), atol=1e-5)


def test_a_mistake_in_an_export_arrives_as_it_does_on_tensorflow(runs, tmp_path):
    with pytest.raises(InputError, match=r"is not a run, but holds one\. Give .*/central\.$"):
        serving.export(runs, tmp_path / "model")


def test_stored_code_that_calls_tensorflow_is_not_scored_on_jax(runs, public_table, tmp_path):
    run, own = RunFolder(shutil.copytree(runs / "central", tmp_path / "run")), tmp_path / "own.py"
    own.write_text(f"import tensorflow\n{OWN}")
    config = run.read_config() | {"model": {"name": f"{own}:build"}}
    run.begin(Inputs.of(config), run.read_manifest())
    own.unlink()
    with pytest.raises(InputError, match=r"JAX cannot run this, as own\.py imports TensorFlow"):
        serving.evaluate(run.path, public_table, backend="jax")


@pytest.mark.exhaustive
def test_a_whole_experiment_imports_no_tensorflow(table, tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    data = {
        "source": {"format": "csv", "files": str(table.parent / "rows.csv")},
        "features": {
            "a": "numeric",
            "b": "numeric",
            "c": {"type": "categorical", "hash_buckets": 300},
        },
        "label": {"column": "kind", "type": "class"},
        "client": {"column": "user"},
    }
    out, start = tmp_path / "out", {"warm_start": {"run": str(tmp_path / "out/central")}}
    config = {"backend": "jax", "data": data, "model": "own.py:build", "central": CENTRAL}
    config = written(tmp_path / "config.yaml", config | {"federated": ROUNDS | start})
    printed = command("launch", "run", config, f"--output={out}")
    assert "Imported TensorFlow: False" in printed and "goes without" not in printed
    assert (out / "report.html").read_text().count("It ran on JAX") == 2
    bare("launch", "tables", f"--run={out}/federated", f"--output={tmp_path}/tables")
    assert list((tmp_path / "tables/embedding_c").glob("*.parquet"))
    flags = f"--run={out}/federated", f"--output={tmp_path}/lite", f"--data={out}/data"
    command("launch", "export", *flags, "--format=tflite", KERAS_BACKEND="jax")
    lite = read(tmp_path / "lite/export.json")["measured"]["tflite"]
    assert lite["loss"] == pytest.approx(read(out / "federated/result.json")["test"]["loss"], 1e-4)


@pytest.mark.exhaustive
def test_a_model_that_calls_jax_is_scored_there_and_not_exported(table, tmp_path):
    (tmp_path / "own.py").write_text(
        "import jax, keras\n\ndef build(spec):\n"
        "    x = keras.layers.Lambda(jax.nn.gelu, output_shape=(3,))(spec.vector())\n"
        "    return keras.Model(spec.inputs, keras.layers.Dense(spec.outputs)(x))\n"
    )
    config = written(tmp_path / "config.yaml", {"model": "own.py:build", "federated": ROUNDS})
    run, data = tmp_path / "run", f"--data={table}"
    command("federated.run", config, data, f"--output={run}")
    command("launch", "evaluate", f"--run={run}", data)
    command("launch", "report", run, data, f"--output={tmp_path}/report.html")
    with pytest.raises(InputError, match=r"cannot hold the calls of JAX in own\.py"):
        serving.export(run, tmp_path / "model")
