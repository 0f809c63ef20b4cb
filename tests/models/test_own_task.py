"""What a task of its own can declare and report, through the real trainers and commands."""

import sys

import pytest

import federated.run
import training.run
from pipeline.errors import InputError
from training.serving import export, predict

FILE = """import keras
from models.media import Findings
from models.task import Task

class Odd(Task):
    unfit_for = dict.fromkeys(["xla", "tff", "tflite", "saved_model", "predict"], "it is odd")

    def findings(self, weights):
        return Findings({"test": {"weights": len(weights)}, "note": "odd"})

def build(spec):
    # XLA has no kernel for this, so a run ends well only if `auto` does without.
    import tensorflow as tf
    x = keras.layers.Lambda(lambda x: tf.strings.to_number(tf.as_string(x)), (3,))(spec.vector())
    return Odd(keras.Model(spec.inputs, keras.layers.Dense(spec.outputs)(x)), spec.head)
"""


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "odd.py").write_text(FILE)
    return {"model": f"{tmp_path}/odd.py:build"}


@pytest.mark.parametrize(
    ("trainer", "section", "key", "value"),
    [
        (training.run, "central", "xla", True),
        (federated.run, "federated", "xla", True),
        (federated.run, "federated", "engine", "tff"),
    ],
)
def test_a_trainer_refuses_before_it_writes(model, table, tmp_path, trainer, section, key, value):
    keys = {key: value} | ({"clients_per_round": 2} if section == "federated" else {})
    with pytest.raises(InputError, match=f"^{section}.{key}: this model cannot .*, as it is odd"):
        trainer.train(model | {section: keys}, table, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_its_findings_join_the_result_and_the_commands_refuse(model, table, tmp_path):
    run = tmp_path / "run"
    result = training.run.train(model | {"central": {"steps": 1, "search": False}}, table, run)
    assert result["note"] == "odd" and result["test"]["weights"] == 2
    assert "accuracy" in result["test"] and "figures" not in result
    for format in ("saved_model", "tflite"):
        with pytest.raises(InputError, match=f"^--format {format}: .*, as it is odd"):
            export(run, tmp_path / "export", format=format)
    with pytest.raises(InputError, match="cannot predict from files, as it is odd"):
        predict(run, table.parent / "rows.csv", tmp_path / "out.csv")
