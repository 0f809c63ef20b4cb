"""A client trains beside others as it does alone, with every model, its dropout and its samples."""

import numpy as np
import pytest

from federated.executors.jax import widths
from federated.run import train
from tests import oracle
from tests.models.cases import CASES
from tests.models.test_conformance import FEDERATED

pytestmark = pytest.mark.jax


@pytest.mark.parametrize("model", CASES)
@pytest.mark.exhaustive(but=["cnn"])
def test_the_company_of_a_client_changes_nothing(subject_of, model, tmp_path, monkeypatch):
    subject, choose, chosen = subject_of(model), widths.choose, []
    monkeypatch.setattr(widths, "choose", lambda *x: chosen.append(choose(*x)) or chosen[-1])
    for lanes in (1, 2):
        keys = {"rounds": 1, "clients_per_round": 3, "parallel_clients": lanes, "evaluate_on": []}
        keys["server_optimizer"] = {"name": "sgd", "learning_rate": 1}
        train(subject.config | {"federated": FEDERATED | keys}, subject.data, tmp_path / str(lanes))
    assert chosen == [1, 2]
    alone, together = (oracle.last_checkpoint(tmp_path / name) for name in "12")
    moved = oracle.rows(tmp_path / "1")[0]["model_delta_l2_norm"]
    assert moved > 1e-4
    for name, expected in alone.items():
        np.testing.assert_allclose(together[name], expected, 1e-5, moved / 1000, err_msg=name)
