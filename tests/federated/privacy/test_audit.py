"""The audit agrees with the proof where that holds, and exposes a run where it does not."""

import pytest
from keras import ops

from federated.aggregators.base import Passed
from federated.privacy.aggregators import NoisedMean, PrivateClipping
from federated.run import train
from launch.report import write_report
from tests import oracle

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]


@pytest.fixture(scope="module")
def data(make_dataset):
    return make_dataset(
        {"item": [*"abcd"] * 25, "y": [0, 1] * 50, "user": [*range(20)] * 5},
        features={"item": {"type": "categorical", "hash_buckets": 1000}},
        label={"column": "y", "type": "binary", "above": 0.5},
        client={"column": "user"},
        split={"validation": 0, "test": 0},
    )


def audited(data, run, rounds=8, **privacy):
    privacy = {"noise_multiplier": 3.0, "seed": 0, "audit": True, **privacy}
    federated = {"rounds": rounds, "clients_per_round": 10, "xla": False, "privacy": privacy}
    return train({"model": {"name": "mlp", "hidden": 2}, "federated": federated}, data, run)[
        "privacy"
    ]


def test_it_measures_about_the_proved_epsilon_and_resumes(data, tmp_path):
    found = audited(data, tmp_path / "whole")
    assert 0.6 * found["epsilon"] < found["audit"]["epsilon"] <= found["epsilon"]
    assert found["audit"]["estimate"] == pytest.approx(found["epsilon"], rel=0.25)
    audited(data, tmp_path / "parts", rounds=3)
    assert audited(data, tmp_path / "parts") == found
    kept = oracle.last_checkpoint(tmp_path / "whole")
    assert not [name for name in kept if name.startswith("aggregator/")], "they tell of the noise"
    write_report([tmp_path / "whole"], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "measured an epsilon of at least" in page and "right at most" in page
    assert "do not rely" not in page


@pytest.mark.exhaustive
@pytest.mark.parametrize("privacy", [{"mechanism": "ftrl"}, {"clip": "adaptive"}])
def test_other_mechanisms_stay_below_their_proof(data, tmp_path, privacy):
    found = audited(data, tmp_path, **privacy)
    assert 0.2 * found["epsilon"] < found["audit"]["epsilon"] <= found["epsilon"]


@pytest.mark.parametrize("broken", ["noise", "clip"])
def test_it_exposes_a_run_without_its(broken, data, tmp_path, monkeypatch, caplog):
    finish = NoisedMean.finish

    def quiet(self, state, total, weight):
        return finish(self, state | {"noise": 0 * state["noise"]}, total, weight)

    def whole(self, state, memory, update, seed):
        return Passed(update, memory, {"clipped_clients": ops.zeros(())})

    if broken == "noise":
        monkeypatch.setattr(NoisedMean, "finish", quiet)
    else:
        monkeypatch.setattr(PrivateClipping, "apply", whole)
    found = audited(data, tmp_path)
    assert found["audit"]["epsilon"] > 5 * found["epsilon"]
    assert "above the proved" in caplog.text
    write_report([tmp_path], tmp_path / "report.html")
    assert "do not rely on the guarantee" in (tmp_path / "report.html").read_text()
