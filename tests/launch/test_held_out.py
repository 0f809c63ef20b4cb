"""What `inspect`, the report and a privacy guarantee say of the split."""

import numpy as np
import pytest

from federated.config import FederatedConfig
from federated.privacy.scope import not_covered
from launch.inspection import inspect_dataset
from launch.report.scores import score_tables
from models.task import Task
from pipeline.prepared.dataset import read_manifest
from tests.launch.reports import make_run, measured, page_of


@pytest.fixture(scope="module")
def prepare(make_dataset):
    rng, user = np.random.default_rng(0), np.arange(400) % 40
    columns = {"user": user, "y": user % 2, "x": rng.normal(size=400), "z": rng.normal(size=400)}
    columns["day"] = np.datetime64("2025-01-01") + np.arange(400)
    usual = {"features": {"x": "numeric"}, "label": {"column": "y"}, "client": {"column": "user"}}
    return lambda **keys: make_dataset(columns, **usual | keys)


@pytest.mark.parametrize(
    ("split", "answer"),
    [
        ({}, "test split asks how a model does on new clients"),
        ({"by": "example"}, "test split asks how a model does on new rows of known clients"),
        (
            {"by": "time", "column": "day", "test": 0},
            "validation split asks how a model does on the future",
        ),
    ],
)
def test_each_says_which_question_is_answered_and_whether_the_labels_chose(prepare, split, answer):
    data = prepare(split=split)
    manifest = read_manifest(data)
    assert answer in inspect_dataset(data).as_text()
    assert answer in page_of(make_run("central", manifest=manifest))
    privacy = {"noise_multiplier": 1, "clip": 1}
    settings = FederatedConfig(rounds=1, clients_per_round=1, privacy=privacy)
    assert any(
        "split.by" in line for line in not_covered(settings, manifest, Task.__new__(Task))
    ) == (not split)


def test_scores_on_different_examples_get_no_verdict():
    runs = [make_run("central", loss=0.5, auc=0.7), make_run("federated", loss=0.3, auc=0.9)]
    runs = list(map(measured, runs))
    assert "Federating improves" in page_of(*runs) and "the same 100 examples" in page_of(*runs)
    runs[1].result["test"]["examples"] = 50
    page = page_of(*runs)
    assert "Federating improves" not in page and "the same 100 examples" not in page
    assert "on 100 test examples and federated on 50" in page
    (table,) = score_tables({run.name: run.result for run in runs})
    assert table.rows["examples (not the same)"] == ["100", "50"]


def test_runs_are_compared_only_on_the_same_rows(prepare):
    def held_out(**keys):
        return make_run("central", manifest=read_manifest(prepare(**keys))).held_out

    by_example = {"split": {"by": "example"}}
    assert held_out() == held_out(split={"by": "client"}, features={"z": "numeric"})
    assert held_out(**by_example) == held_out(**by_example, features={"z": "numeric"})
    assert held_out(client=None) == held_out(client={"partition": "iid", "count": 3})
    assert held_out(client=None) != held_out(**by_example)
