"""Models and tasks that were written for the first release train and score as NumPy says."""

import json
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import federated.run
import training.run
from pipeline.errors import InputError
from pipeline.reader import Reader
from tests import oracle
from tests.released import programs
from training.serving import export

TRAINERS = {"central": training.run.train, "federated": federated.run.train}
SGD = {"name": "sgd", "learning_rate": 0.5}
BRIEFLY = {
    "central": {"steps": 20, "batch_size": 32, "optimizer": SGD},
    "federated": {"rounds": 2, "clients_per_round": 2, "max_local_steps": 10},
}


@pytest.fixture(autouse=True)
def _plugins(tmp_path):
    for name in ("networks", "task"):
        programs.save(f"plugins/{name}.py", tmp_path / f"{name}.py")


def held_out(data):
    (batch,) = Reader(data).batches("test", batch_size=10_000)
    return {name: np.asarray(x) for name, x in batch.features.items()}, np.asarray(batch.label)


def cross_entropy(logits, labels):
    return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(labels)), labels])


@pytest.mark.exhaustive(but=["central"])
@pytest.mark.parametrize("trainer", TRAINERS)
def test_the_docs_model_trains_on_the_demo(demo, trainer):
    data, _ = demo
    programs.save("blocks/models-1.py", Path("wide.py"))
    result = TRAINERS[trainer](programs.keys("models") | {trainer: BRIEFLY[trainer]}, data, "run")

    features, late = held_out(data)
    entries = json.loads((data / "manifest.json").read_text())["features"]
    sizes = {name: len(x["vocabulary"]) + 2 for name, x in entries.items() if "vocabulary" in x}
    vector = np.hstack(
        [np.eye(sizes[name])[x] if name in sizes else x for name, x in sorted(features.items())]
    )
    weights = {x.shape: x for x in programs.weights_of("run").values()}
    hidden = np.maximum(vector @ weights[vector.shape[1], 32] + weights[32,], 0)
    joined = np.hstack([hidden, features["dep_delay"], weights[sizes["dest"], 4][features["dest"]]])
    logits = (joined @ weights[37, 1] + weights[1,])[:, 0]
    expected = np.mean(np.logaddexp(0, logits) - late * logits)
    assert result["test"]["loss"] == pytest.approx(expected, rel=1e-4)
    assert result["test"]["examples"] == 5834 and result["test"]["auc"] > 0.75


def test_each_member_of_the_spec_is_what_the_docs_say(make_dataset, tmp_path):
    rng, count = np.random.default_rng(0), 120
    for row in range(count):
        PIL.Image.fromarray(rng.integers(256, size=(2, 3, 3), dtype=np.uint8)).save(f"{row}.png")
    columns = {
        **{name: rng.normal(size=count) for name in ("x", "y", "size")},
        "colour": rng.choice(["red", "blue"], count),
        "tags": rng.choice(["a", "a|b", "c|b"], count),
        "words": rng.choice(["one", "one two", "two two three"], count),
        "picture": [tmp_path / f"{row}.png" for row in range(count)],
        "kind": rng.choice(["k0", "k1", "k2"], count),
    }
    features = {
        **{"x": "numeric", "y": "numeric", "colour": "categorical", "picture": "image"},
        "size": {"type": "numeric", "buckets": 3},
        "tags": {"type": "multi", "separator": "|", "max_length": 2},
        "words": {"type": "text", "max_length": 4},
    }
    data = make_dataset(columns, features=features, label={"column": "kind", "type": "class"})
    model = {"name": "networks.py:every_member", "notes": "notes.json"}
    result = training.run.train({"model": model, "central": BRIEFLY["central"]}, data, "run")

    assert json.loads(Path("notes.json").read_text()) == {
        "inputs": {"x": [1], "y": [1], "colour": [], "size": []}
        | {"tags": [2], "words": [4], "picture": [2, 3, 3]},
        "images": ["picture"],
        "sizes": {"colour": 4, "size": 5, "tags": 5, "words": 5},
        "embedded": ["tags", "words"],
        "outputs": 3,
        "examples": count - result["test"]["examples"] - result["validation"]["examples"],
    }
    (x, labels), weights = held_out(data), programs.weights_of("run")
    words, tags, size = (
        weights[f"embedding_{name}/embeddings"][x[name]] for name in ("words", "tags", "size")
    )
    present = (x["words"] != 1)[..., None]
    pooled = (words * present).sum(axis=1) / np.sqrt(present.sum(axis=1))
    parts = [x["y"], x["picture"] / 255, x["x"], np.eye(4)[x["colour"]], pooled, tags, size]
    joined = np.hstack([part.reshape(len(labels), -1) for part in parts])
    logits = joined @ weights["output/kernel"] + weights["output/bias"]
    assert result["test"]["loss"] == pytest.approx(cross_entropy(logits, labels), rel=1e-4)


def descend(trainer, model, table, output_gradient):
    """Takes three steps on all of train, and asserts that NumPy's linear model does the same.

    Returns the result, and the kernel and the bias.
    """
    x, y, _ = oracle.examples(table, "train")
    keys = {
        "central": {"steps": 3, "optimizer": SGD},
        "federated": {"rounds": 3, "client_optimizer": SGD, "clients_per_round": 8},
    }[trainer]
    keys["search"] = False  # The changelog's step for a program that counts on fixed defaults.
    result = TRAINERS[trainer](
        {"model": model, trainer: keys | {"batch_size": len(y)}}, table, "run"
    )
    kernel, bias = np.zeros((3, 3)), np.zeros(3)
    for _ in range(3):
        step = SGD["learning_rate"] * output_gradient(x @ kernel + bias, np.eye(3)[y]) / len(y)
        kernel, bias = kernel - x.T @ step, bias - step.sum(axis=0)
    weights = {name.split("/")[-1]: x for name, x in programs.weights_of("run").items()}
    np.testing.assert_allclose(weights["kernel"], kernel, atol=1e-5)
    np.testing.assert_allclose(weights["bias"], bias, atol=1e-5)
    return result, kernel, bias


@pytest.mark.exhaustive
@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_subclass_takes_the_dict_of_features(table, trainer):
    def gradient(logits, targets):
        return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True) - targets

    descend(trainer, "networks.py:subclass", table, gradient)


@pytest.mark.parametrize(("trainer", "scale"), [("central", 0.5), ("federated", 0.25)])
def test_a_task_has_its_own_loss_metrics_media_and_defaults(table, trainer, scale):
    result, kernel, bias = descend(
        trainer, "task.py:build", table, lambda outputs, targets: 2 * scale * (outputs - targets)
    )
    assert yaml.safe_load(Path("run/config.yaml").read_text())["model"]["scale"] == scale

    (x, y, _), rows = oracle.examples(table, "test"), len(oracle.examples(table, "train")[1])
    outputs = x @ kernel + bias
    loss = scale * np.square(outputs - np.eye(3)[y]).sum(axis=1).mean()
    scores = {"examples": len(y), "loss": loss, "mean_first": outputs[:, 0].mean(), "studied": rows}
    assert result["test"] == pytest.approx(scores, rel=1e-4)
    assert result["first"] == pytest.approx(outputs[0], abs=1e-5)
    with PIL.Image.open("run/figures/signs.png") as figure:
        np.testing.assert_equal(np.array(figure.convert("L")), 255 * (kernel > 0))

    events = EventAccumulator("run/tensorboard").Reload()
    assert events.Images("signs")[-1].step == events.Tensors("kernel")[-1].step == 3
    assert events.Tensors("rows")[-1].tensor_proto.string_val[0].strip() == b"%d rows" % rows
    with pytest.raises(InputError, match="as it sorts strings"):
        export("run", "lite", format="tflite")


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_task_can_refuse_to_start_on_what_it_has_studied(table, trainer):
    """`check_start` is the one member here that came after the first release."""
    config = {"model": {"name": "task.py:build", "picky": True}, trainer: BRIEFLY[trainer]}
    rows = len(oracle.examples(table, "train")[1])
    with pytest.raises(InputError, match=f"{rows} rows are too few"):
        TRAINERS[trainer](config, table, "run")
    assert not list(Path().glob("run/checkpoints/*"))
