import json
import re
from pathlib import Path

import pytest

import federated.run
import training.run
from launch.experiment import run_experiment
from pipeline.config import load_config
from pipeline.data_config import data_config

ROOT = Path(__file__).resolve().parents[2]


def check(path):
    config = load_config(path)
    training.run.check(config)
    federated.run.check(config)
    return data_config(config)


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.yaml")), ids=lambda path: path.name)
def test_an_example_is_valid_and_listed(path):
    assert check(path).client is not None
    assert f"]({path.name})" in (ROOT / "examples/README.md").read_text()


def test_the_readmes_config_is_valid(tmp_path):
    (text,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "churn.yaml").write_text(text)
    assert check(tmp_path / "churn.yaml").client is not None


def test_adult_as_published(real_data, tmp_path):
    files = json.dumps(str(real_data("adult") / "adult.data"))
    config = load_config(ROOT / "examples/adult.yaml", [f"data.source.files=[{files}]"])
    central_only = {key: value for key, value in config.values.items() if key != "federated"}
    outcome = run_experiment(central_only, tmp_path)
    assert sum(split.examples for split in outcome.manifest.splits.values()) == 32_561
    assert outcome.results["central"]["test"]["auc"] > 0.90
