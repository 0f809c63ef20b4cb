"""What TFF cannot do is refused by its key, before anything is installed or started."""

import types

import pytest

from federated.engines.tff import engine
from federated.engines.tff.link import Packet
from federated.run import check, train
from pipeline.errors import InputError
from tests.federated.trials import config, named, sgd

PRIVATE = {"privacy": {"noise_multiplier": 1}}
BATCH_NORM = """\
import keras

def build(spec):
    x = keras.layers.BatchNormalization()(spec.vector())
    return keras.Model(spec.inputs, keras.layers.Dense(spec.outputs)(x))
"""


@pytest.mark.parametrize(
    ("key", "keys"),
    [
        ("algorithm", {"algorithm": "scaffold"}),
        ("aggregator", {"aggregator": "median"}),
        ("aggregator", {"aggregator": ["quantization", "clipping"]}),
        ("aggregator", {"aggregator": ["quantization", "secure_sum"]}),
        ("aggregator", {"aggregator": ["mean", "mean"]}),
        ("aggregator", {"aggregator": named("secure_sum", bits=16)}),
        ("aggregator", {"aggregator": "quantization", **PRIVATE}),
        ("privacy", {"algorithm": "mimelite", **PRIVATE}),
        ("privacy", {"algorithm": f"{__file__}:build", **PRIVATE}),
        ("privacy.mechanism", {"privacy": {"mechanism": "ftrl", "epsilon": 1}}),
        ("server_optimizer", {"server_optimizer": "fedadam"}),
        ("server_optimizer.moving_average", {"server_optimizer": sgd(1, moving_average=0.9)}),
        ("client_optimizer.nesterov", {"client_optimizer": named("momentum", nesterov=True)}),
        (
            "client_optimizer.schedule",
            {"algorithm": "fedprox", "client_optimizer": sgd(1, schedule={"warmup": 2})},
        ),
        (
            "client_optimizer.schedule",
            {"client_optimizer": named("rmsprop", schedule={"warmup": 2})},
        ),
        ("personal", {"personal": {"variables": "output"}}),
        ("faults.type", {"faults": "scaled_updates"}),
        ("strategy", {"strategy": "multi_worker"}),
        ("precision", {"precision": "mixed_bfloat16"}),
    ],
)
def test_a_key_that_tff_cannot_honour(key, keys):
    with pytest.raises(InputError, match=f"^federated.{key}: .*or use engine: compiled"):
        check(config(engine="tff", **keys))


def test_batch_norm_whose_statistics_tff_would_leave_behind(table, tmp_path):
    (tmp_path / "net.py").write_text(BATCH_NORM)
    with pytest.raises(InputError, match=r"^model: TFF would never update .*moving_mean"):
        train(
            {**config(engine="tff"), "model": f"{tmp_path}/net.py:build"}, table, tmp_path / "run"
        )


def test_a_client_too_large_for_one_message(table, tmp_path):
    with pytest.raises(InputError, match=r"^federated\.max_local_steps: .* 2 GB"):
        train(config(engine="tff", local_epochs=10**6), table, tmp_path / "run")


def test_a_round_that_tff_drops_ends_the_run(public_table, tmp_path, monkeypatch):
    facts = {"seconds": 0, "metrics": {"finalizer/update_non_finite": 1}}
    link = types.SimpleNamespace(
        build=lambda setup: Packet({}, {}),
        ask=lambda request: Packet(facts, request.arrays),
        close=lambda: None,
    )
    monkeypatch.setattr(engine, "Link", lambda max_restarts: link)
    with pytest.raises(InputError, match="round 1: the aggregate is not finite"):
        train(config(engine="tff", **PRIVATE), public_table, tmp_path)
    assert not list(tmp_path.glob("checkpoints/*"))
