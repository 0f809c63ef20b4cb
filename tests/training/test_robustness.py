"""The keys `robustness` and `adversarial`, through the trainers, the report and `evaluate`."""

import json
import logging
import shutil

import numpy as np
import pytest

import federated.run
from federated.config import FederatedConfig
from launch.cli import dispatch
from launch.report.scores import score_tables
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.reader import Reader
from pipeline.run import prepare
from tests.models import cases
from tests.models.conftest import first_batch
from training.config import CentralConfig
from training.experiment import Experiment
from training.run import train
from training.runs import served

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]

ATTACKS = [
    {"name": "fgsm", "epsilon": 0.3},
    {"name": "pgd", "epsilon": 0.3, "steps": 5, "loss": "margin"},
    {"name": "fgsm", "epsilon": 0.5, "norm": "l2", "label": "round"},
    {"name": "generator", "epsilon": 0.3, "steps": 150, "hidden": 32},
]
CENTRAL = {"steps": 60, "optimizer": {"learning_rate": 0.3}, "xla": False, "evaluate_on": []}
USERS = """
import keras
import tensorflow as tf

def build(spec, *, op):
    x = keras.layers.Lambda(lambda x: OPS[op](x), output_shape=(4,))(spec.vector())
    return keras.Model(spec.inputs, keras.layers.Dense(spec.outputs)(x))

OPS = {"round": tf.round, "igamma": lambda x: tf.raw_ops.IgammaGradA(a=x * x + 1, x=x * x + 1)}
"""


@pytest.fixture(scope="module")
def data(make_dataset):
    """`strong` is far from its class's edge but wrong one time in ten; `weak` near, and right."""
    rng = np.random.default_rng(0)
    sign = rng.choice([-1, 1], 800)
    columns = {
        "strong": sign * rng.choice([-1, 1], 800, p=[0.1, 0.9]) * rng.uniform(0.5, 2, 800),
        "weak": sign * rng.uniform(0.05, 0.2, 800),
        "noise": rng.normal(size=800),
        "bias": rng.normal(size=800),
        "y": sign > 0,
    }
    return make_dataset(
        columns,
        features={name: {"type": "numeric", "scale": "none"} for name in list(columns)[:-1]},
        label={"column": "y", "type": "binary"},
        client={"partition": "iid", "count": 4},
        split={"validation": 0, "test": 0.4},
    )


@pytest.fixture(scope="module")
def plain(data, tmp_path_factory):
    run = tmp_path_factory.mktemp("plain")
    config = {"model": "linear", "central": CENTRAL | {"robustness": {"attacks": ATTACKS}}}
    return run, train(config, data, run)


def exact(data, run, epsilon, dual, count=None):
    """The share of examples that no point of their ball gets a linear model to misread."""
    batch = first_batch(Reader(data), "test", batch_size=1000)
    x = np.hstack([batch.features[name] for name in sorted(batch.features)])
    weights = served.of_run(str(run))[1]
    w, b = weights["output/kernel"][:, 0], weights["output/bias"]
    margins = (2 * np.array(batch.label) - 1) * (x @ w + b)
    return np.mean(margins[:count] > epsilon * np.linalg.norm(w, dual))


def test_a_linear_models_scores_are_the_exact_ones(data, plain):
    run, result = plain
    scores = {name.removeprefix("accuracy_under_"): x for name, x in result["test"].items()}
    worst = exact(data, run, 0.3, 1)
    assert scores["attacked_examples"] == scores["examples"]
    assert (
        scores["no_attack"] == pytest.approx(scores["accuracy"])
        and worst < 0.7 < scores["accuracy"]
    )
    assert scores["fgsm_linf_0.3"] == scores["pgd_linf_0.3"] == scores["any_linf_0.3"] == worst
    assert scores["round"] == exact(data, run, 0.5, 2)
    assert worst <= scores["generator_linf_0.3"] < worst + 0.1
    (table,) = score_tables({"central": result})
    assert table.rows["Accuracy under pgd linf 0.3"] == [f"{worst:.2%}"]
    assert table.rows["Attacked examples"] == [str(scores["examples"])]


def test_evaluate_takes_the_runs_attacks_or_others(data, plain, tmp_path, capsys):
    run = shutil.copytree(plain[0], tmp_path / "run")
    (run / "inputs.json").unlink()  # Without it, the edit counts.
    (run / "config.yaml").write_text(
        (run / "config.yaml").read_text().replace("steps: 150", "steps: 1")
    )

    def evaluate(*flags):
        assert dispatch(["evaluate", f"--run={run}", f"--data={data}", *flags]) == 0
        return json.loads((run / "evaluations/test/0000000060.json").read_text())["metrics"]

    own = evaluate()
    assert own["accuracy_under_round"] == plain[1]["test"]["accuracy_under_round"]
    assert own["accuracy_under_generator_linf_0.3"] > own["accuracy_under_pgd_linf_0.3"] + 0.1
    other = evaluate("--attack={name: fgsm, epsilon: 0.2}", "--attack_examples=130")
    assert other["accuracy_under_fgsm_linf_0.2"] == exact(data, run, 0.2, 1, 130)
    assert other["accuracy_under_no_attack"] == exact(data, run, 0, 1, 130)
    assert "\nfgsm_linf_0.2 " in capsys.readouterr().out
    assert not [name for name in evaluate("--attack=none") if "attack" in name]


def test_other_attacks_score_a_finished_run_again_without_training(data, plain, tmp_path):
    run = shutil.copytree(plain[0], tmp_path / "run")
    attack = {"name": "fgsm", "epsilon": 0.1}
    config = {"model": "linear", "central": CENTRAL | {"robustness": {"attacks": attack}}}
    result = train(config, data, run)
    assert result["weights_sha256"] == plain[1]["weights_sha256"]
    assert result["test"]["accuracy_under_fgsm_linf_0.1"] == exact(data, run, 0.1, 1)
    assert "accuracy_under_round" not in result["test"]


@pytest.mark.parametrize("trainer", ["central", "federated"])
def test_adversarial_training_gives_up_the_weak_feature(data, plain, tmp_path, trainer):
    keys = {"adversarial": {"epsilon": 0.3, "steps": 3}, "robustness": {"attacks": ATTACKS[0]}}
    if trainer == "central":
        keys |= {"optimizer": {"learning_rate": 0.05}}
        result = train({"model": "linear", "central": CENTRAL | keys}, data, tmp_path)
    else:
        keys |= {"rounds": 5, "clients_per_round": 4, "evaluate_on": [], "xla": False}
        keys["search"] = False
        result = federated.run.train({"model": "linear", "federated": keys}, data, tmp_path)
    score = "accuracy_under_fgsm_linf_0.3"
    assert result["test"][score] > 0.85 > 0.7 > plain[1]["test"][score]


def open_task(data, model="linear", kind=CentralConfig, **keys):
    config = load_config({"model": model, "central": keys})
    return Experiment.open(config, data, config.section("central", kind)).task


@pytest.mark.tensorflow
def test_a_users_model_that_hides_its_gradient_is_named(data, tmp_path, caplog):
    (tmp_path / "own.py").write_text(USERS)
    model, keys = {"name": f"{tmp_path}/own.py:build"}, {"robustness": {"attacks": ATTACKS[0]}}
    task = open_task(data, model | {"op": "round"}, **keys)
    with caplog.at_level(logging.WARNING, "fedbeam"):
        task.audits[0](task.initial_weights())
    assert "fgsm_linf_0.3 found no gradient" in caplog.text
    with pytest.raises(InputError, match=r"^central\.robustness\.attacks\.0: .*IgammaGradA"):
        open_task(data, model | {"op": "igamma"}, **keys)


@pytest.mark.jax
def test_an_operation_that_jax_cannot_differentiate_is_named(data, tmp_path):
    lines = USERS.replace("tensorflow as tf", "jax").partition("OPS =")[0]
    (tmp_path / "own.py").write_text(
        lines + "OPS = {'next': lambda x: jax.lax.nextafter(x, 2 * x)}"
    )
    model = {"name": f"{tmp_path}/own.py:build", "op": "next"}
    with pytest.raises(InputError, match=r"^central\.robustness\.attacks\.0: .*nextafter"):
        open_task(data, model, robustness={"attacks": ATTACKS[0]})


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    prepare({"data": cases.pictures("class")(folder)}, folder / "data")
    return folder / "data"


def test_the_semantic_attack_is_accuracy_on_negatives(pictures):
    task = open_task(pictures, {"name": "mlp", "hidden": 8}, robustness="semantic")
    rng, batch = np.random.default_rng(0), next(Reader(pictures).numpy_batches())
    weights = {n: rng.normal(size=x.shape).astype("f") for n, x in task.initial_weights().items()}
    negatives = batch.features | {"front view": 255 - batch.features["front view"]}
    expected = np.mean(np.array(task.outputs(weights, negatives)).argmax(axis=1) == batch.label)
    entries, figures = task.audits[0](weights, ["train"])
    assert entries["train"]["accuracy_under_semantic"] == expected
    assert entries["train"]["accuracy_under_no_attack"] != expected
    assert np.ptp(figures["perturbations"].pixels) == 255


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"adversarial": "pgd"}, r"adversarial\.epsilon: say how far"),
        ({"adversarial": {"epsilon": 8}}, r"adversarial\.epsilon: .* write 0\.03137"),
        ({"adversarial": {"name": "fgsm", "steps": 3}}, r"adversarial\.steps: fgsm has no such"),
        ({"adversarial": "semantic"}, r"adversarial\.share: .* nothing but negatives"),
        ({"adversarial": {"epsilon": 1, "features": "input_0"}}, r"features: .* Remove 'input_0'"),
        ({"adversarial": {"epsilon": 1, "features": "front"}}, r"features: there is no feature"),
        ({"robustness": {"attacks": ["semantic"] * 2}}, r"attacks: two of them .* a label"),
        ({"robustness": "semantic", "model": "autoencoder"}, r"robustness: it needs a classifier"),
        (
            {
                "robustness": "semantic",
                "kind": FederatedConfig,
                "personal": {"variables": "output"},
            },
            r"federated\.robustness: .* no one model",
        ),
    ],
)
def test_keys_that_cannot_work_are_refused(pictures, keys, message):
    with pytest.raises(InputError, match=message):
        open_task(pictures, **keys)


def test_a_table_has_no_negative_image(data):
    with pytest.raises(InputError, match=r"attacks\.0: semantic moves only images"):
        open_task(data, robustness="semantic")
