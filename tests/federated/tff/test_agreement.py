"""Both engines on the same config, one of them real TensorFlow Federated."""

import json
import re

import numpy as np
import pytest

from federated.engines.tff import plan
from federated.run import train
from pipeline.errors import InputError
from pipeline.run import prepare
from tests import oracle
from tests.conftest import ROOT
from tests.federated.trials import config, named, sgd
from tests.listeners import listening

pytestmark = pytest.mark.usefixtures("one_child")

COSINE = {"name": "cosine", "over": 3, "to": 0.2}
ADAPTIVE = [named("zeroing", start=0.15, increment=0), named("clipping", start=0.2)]
#: Each takes seconds to build, so each holds as many features as go together.
CASES = {
    "fedavg": {
        "client_optimizer": sgd(0.1, momentum=0.5, schedule=COSINE),
        "server_optimizer": named("adam", learning_rate=0.05, epsilon=1e-3, schedule=COSINE),
        "aggregator": ADAPTIVE,
        "local_epochs": 2,
        "faults": {"type": "flipped_labels", "share": 0.25},
    },
    "fedprox": {
        "algorithm": named("fedprox", mu=0.5),
        "client_optimizer": named("adagrad", learning_rate=0.1),
        "aggregator": [named("clipping", norm=0.3), named("secure_sum", range=0.1)],
        "freeze": "hidden_1/bias",
    },
    "fedsgd": {
        "algorithm": named("fedsgd"),
        "server_optimizer": named("yogi", learning_rate=0.05),
        "aggregator": [named("zeroing", norm=0.2), named("mean", weighting="uniform")],
        "label_smoothing": 0.1,
    },
    "mimelite": {
        "algorithm": named("mimelite"),
        "client_optimizer": sgd(0.1, momentum=0.9, schedule=COSINE),
    },
}


def weights(run):
    leaves = oracle.last_checkpoint(run)
    return np.concatenate([x.ravel() for path, x in leaves.items() if path.startswith("weights/")])


def on(engine, settings, data, run):
    train({**settings, "federated": {**settings["federated"], "engine": engine}}, data, run)
    return weights(run), oracle.rows(run)


def assert_agree(settings, data, folder, *absent):
    (ours, our_rows), (theirs, rows) = (
        on(e, settings, data, folder / e) for e in ("compiled", "tff")
    )
    np.testing.assert_allclose(theirs, ours, rtol=0, atol=1e-5)
    for row, expected in zip(rows, our_rows, strict=True):
        if row.get("zeroed_clients"):
            del row["lost_examples"], expected["lost_examples"]
        for column in ("zero_clients", *absent):
            del expected[column]
        assert row == pytest.approx(expected, rel=1e-3)
        assert row["model_delta_l2_norm"] > 1e-3
    return rows


@pytest.mark.parametrize("case", CASES)
def test_the_engines_agree(case, table, tmp_path):
    rows = assert_agree(config(rounds=3, shuffle=True, **CASES[case]), table, tmp_path)
    for column in {"zeroed_clients", "clipped_clients"} & rows[0].keys():
        assert 0 < sum(row[column] for row in rows) < 15
    if case == "mimelite":
        assert rows[0]["client_learning_rate"] > rows[2]["client_learning_rate"] > 0


@pytest.mark.parametrize("rate", [30, 1e30], ids=["exploding", "not finite"])
@pytest.mark.exhaustive(but=["exploding"])
def test_the_engines_stop_alike_when_clients_diverge(table, tmp_path, rate):
    clipping = [named("clipping", norm=0.01)]
    settings = config(rounds=2, batch_size=1, client_optimizer=sgd(rate), aggregator=clipping)
    settings["model"] = named("mlp", hidden=[32, 32], activation="elu")
    for engine in ("compiled", "tff"):
        with pytest.raises(InputError, match="diverged by round 2: 10 of the last 10 updates"):
            on(engine, settings, table, tmp_path / engine)


def test_the_engines_agree_on_a_cnn_with_dropout(tmp_path):
    rng = np.random.default_rng(0)
    for name, magic, values in (
        ("images", 0x803, rng.integers(0, 256, (60, 8, 8))),
        ("labels", 0x801, rng.integers(0, 3, 60)),
    ):
        header = np.array([magic, *values.shape], ">i4").tobytes()
        (tmp_path / name).write_bytes(header + values.astype(np.uint8).tobytes())
    data = {
        "source": {
            "format": "idx",
            "files": {"train": [f"{tmp_path}/images", f"{tmp_path}/labels"]},
        },
        "features": {"image": "image"},
        "label": {"column": "label", "type": "class"},
        "client": {"partition": "iid", "count": 5},
    }
    prepare({"data": data}, tmp_path / "data")
    model = {"name": "cnn", "filters": [3, 4], "hidden": 8, "dropout": 0.25}
    assert_agree({**config(rounds=3, shuffle=True), "model": model}, tmp_path / "data", tmp_path)


@pytest.mark.exhaustive
def test_quantization_errs_by_less_than_a_level(table, tmp_path):
    exact, _ = on("compiled", config(rounds=1), table, tmp_path / "exact")
    settings = config(rounds=1, aggregator=[named("quantization", bits=4)])
    rounded, (row,) = on("tff", settings, table, tmp_path / "tff")
    assert 1e-4 < np.abs(rounded - exact).max() < row["model_delta_l2_norm"] * 2 / 15


@pytest.mark.exhaustive
def test_a_round_with_no_clients_gets_the_stated_noise(public_table, tmp_path):
    privacy = {"noise_multiplier": 2, "clip": "adaptive"}
    settings = config(rounds=2, dropout=1.0, privacy=privacy, max_loss_growth=None)
    settings["model"] = named("mlp", hidden=600)
    noised, (row, last) = on("tff", settings, public_table, tmp_path)
    assert row["clients"] == 0
    assert row["clipping_norm"] == pytest.approx(0.1) != last["clipping_norm"]
    # 4,203 draws: 7% is over six standard errors, as TFF's noise cannot be seeded.
    for each in (row, last):
        deviation = each["clipping_norm"] / (1 / 4 - 1 / 64) ** 0.5 / 5
        assert each["model_delta_l2_norm"] / len(noised) ** 0.5 == pytest.approx(
            deviation, rel=0.07
        )
    assert not row.keys() & {"zeroed_clients", "zeroing_norm"}
    result = json.loads((tmp_path / "result.json").read_text())["privacy"]
    assert last["privacy/epsilon"] == result["epsilon"]
    assert any("TFF draws new noise" in line for line in result["not_covered"])


def test_private_rounds_clip_and_divide_as_ours_do(table, tmp_path):
    privacy = {"noise_multiplier": 1e-7, "clip": 0.05, "seed": 3}
    settings = config(rounds=3, privacy=privacy, aggregator=[named("zeroing", norm=0.2)])
    rows = assert_agree(settings, table, tmp_path, "clipped_clients")
    assert sum(row["zeroed_clients"] for row in rows) > 0


def test_an_update_whose_norm_overflows_does_not_take_the_noise_with_it(public_table, tmp_path):
    settings = config(
        rounds=1,
        max_local_steps=1,
        client_optimizer=sgd(1e25),
        privacy={"noise_multiplier": 2, "clip": 0.5, "seed": 3},
    )
    noised, (row,) = on(
        "tff", {**settings, "model": named("mlp", hidden=600)}, public_table, tmp_path
    )
    assert row["clients"] > 0 == row["nonfinite_clients"]
    assert row["model_delta_l2_norm"] / len(noised) ** 0.5 == pytest.approx(2 * 0.5 / 5, rel=0.07)


OWN = """\
def broken(model):
    return 1 / 0

def no_process(model):
    return model

def own_context(model):
    import tensorflow_federated as tff

    context = tff.backends.native.create_sync_local_cpp_execution_context()
    with tff.framework.get_context_stack().install(context):
        raise ValueError(tff.tensorflow.computation(lambda: 6 * 7)())
"""


def test_the_manuals_own_function_builds_the_process(table, tmp_path):
    section = (ROOT / "docs/tff.md").read_text().partition("## Your own process")[2]
    (tmp_path / "own.py").write_text(re.search("```python\n(.*?)```", section, re.DOTALL)[1])
    client = {"rounds": 3, "client_optimizer": sgd(0.2)}
    ours = config(
        **client, server_optimizer=sgd(0.5), aggregator=named("mean", weighting="uniform")
    )
    theirs = config(**client, algorithm=named(f"{tmp_path}/own.py:build", rate=0.5))
    found, rows = on("tff", theirs, table, tmp_path / "tff")
    np.testing.assert_allclose(found, on("compiled", ours, table, tmp_path / "c")[0], atol=1e-5)
    assert rows[0]["tff/finalizer/update_non_finite"] == 0
    assert rows[0]["train/loss"] > 0


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("broken", {}, r"own\.py, line 2: ZeroDivisionError"),
        ("no_process", {}, "returned FunctionalModel, not a"),
        ("absent", {}, "defines no function 'absent'"),
        (
            "broken",
            {"aggregator": "clipping"},
            "federated.aggregator: broken in .* would ignore it",
        ),
    ],
)
def test_a_fault_in_a_users_function_is_named(name, keys, message, table, tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    with pytest.raises(InputError, match=message):
        on("tff", config(algorithm=f"{tmp_path}/own.py:{name}", **keys), table, tmp_path / "run")


def test_no_worker_has_a_port_or_leaves_a_file(one_child, childs_tmpdir, table, tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    with pytest.raises(InputError, match="ValueError: 42"):
        on("tff", config(algorithm=f"{tmp_path}/own.py:own_context"), table, tmp_path / "run")
    assert listening(one_child._process.pid) == set()
    assert not list(childs_tmpdir.glob("tmp*"))  # AutoGraph's files have other names.


def test_what_tff_cannot_build_is_refused(table, tmp_path, monkeypatch):
    monkeypatch.setitem(plan._OPTIMIZERS, "adam", ("build_adam", {"epsilon": "no_such_option"}))
    with pytest.raises(
        InputError, match=r"^federated.algorithm: TFF cannot build .*no_such_option"
    ):
        on("tff", config(server_optimizer="adam"), table, tmp_path)
