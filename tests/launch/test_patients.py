"""From `init` to the report, on data in which each client has one label."""

import csv
import json

import numpy as np
import pytest

import federated.run
from launch.cli import dispatch
from launch.init import guess_config
from pipeline.config import load_config
from pipeline.run import prepare


def write(folder, patients, rows=60):
    """`height` only tells the patients apart, and `ward` is the label under other names."""
    rng = np.random.default_rng(0)
    heights = rng.normal(170, 10, patients).round(3)
    with open(folder / "rows.csv", "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["patient", "height", "pulse", "ward", "ill"])
        for n in rng.permutation(np.arange(patients).repeat(rows)):
            writer.writerow([f"p{n}", heights[n], rng.normal(70 + n % 2), "AB"[n % 2], n % 2])
    return folder / "rows.csv"


@pytest.mark.parametrize("patients", [4, 5, 8, 12, 15, 60])
def test_init_keeps_a_patients_own_column_and_asks_for_no_more_than_train_has(tmp_path, patients):
    config = guess_config(write(tmp_path, patients), label="ill", client="patient").config
    assert config["data"]["features"].keys() == {"height", "pulse"}
    manifest = prepare(config, tmp_path / "data")
    in_train = manifest.splits["train"].clients
    assert manifest.splitting.by == "client"
    asked = federated.run.request(load_config(config), manifest, tmp_path / "run")
    assert asked.settings.clients_per_round == (in_train if in_train <= 20 else 10)


def test_the_report_has_no_baseline_that_recalls_the_label_and_says_if_test_has_one(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(guess_config(write(tmp_path, 8), label="ill", client="patient").text)
    brief = ["central.epochs=1", "federated.rounds=1", "federated.train_alone.steps=5"]
    for name, keys in (("chosen", brief), ("given", [*brief, "data.split.by=client"])):
        flags = [f"--config={config}", f"--output={tmp_path / name}"]
        assert dispatch(["run", *flags, *(f"--set={key}" for key in keys)]) == 0
        baselines = json.loads((tmp_path / name / "federated/baselines.json").read_text())
        assert ("alone" in baselines["clients"]) == (name == "given")
        head = (tmp_path / name / "report.html").read_text().partition("<h2")[0]
        assert ("test split has a single class" in head) == (name == "given")
