"""Losses, metrics and predictions, against NumPy in float64."""

import numpy as np
import pytest
from keras import ops

from models import backend, losses
from models.heads import ClassHead
from pipeline.prepared.manifest import LabelInfo
from pipeline.preprocess import Batch
from training import trees

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]


@pytest.fixture
def head(make_task):
    return lambda label: make_task("linear", label)[0].head


def score(head, labels, outputs):
    """The mean loss and the metrics, from states summed over two uneven batches."""
    labels = ops.array(labels, "int32" if head.label.type == "class" else "float32")
    outputs, weights = ops.array(outputs, "float32"), ops.ones(len(labels))
    a, b = (head.sums(labels[s], outputs[s], weights[s]) for s in (slice(1), slice(1, None)))
    metrics = head.metrics({name: np.array(a[name] + b[name]) for name in a}, len(labels))
    return {"loss": np.mean(head.loss(labels, outputs)), **metrics}


def exact_auc(labels, scores):
    gaps = scores[labels == 1, None] - scores[None, labels == 0]
    return np.mean((np.sign(gaps) + 1) / 2)


def test_classes(head):
    rng = np.random.default_rng(0)
    labels, logits = rng.integers(3, size=200), rng.normal(size=(200, 3)) * 300
    loss = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(200), labels]
    expected = {"loss": loss.mean(), "accuracy": np.mean(logits.argmax(axis=1) == labels)}
    assert score(head("class"), labels, logits) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("label", ["binary", "pair"])
@pytest.mark.parametrize(
    "shape",
    [lambda x: x, lambda x: x * 200, lambda x: x - 12, np.round, lambda x: x / 10 - 3],
    ids=["plain", "saturated", "rare", "tied", "narrow"],
)
def test_two_classes(head, label, shape):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=1000)
    logits = shape(rng.normal(size=1000) + labels - 0.5)
    outputs = logits[:, None] if label == "binary" else np.stack([0 * logits, logits], axis=1)
    found = score(head(label), labels, outputs)
    assert found["loss"] == pytest.approx(np.mean(np.logaddexp(0, logits) - labels * logits), 1e-5)
    assert found["accuracy"] == pytest.approx(np.mean((logits > 0) == labels))
    assert found["auc"] == pytest.approx(exact_auc(labels, logits), abs=5e-4)


def test_one_class_alone_has_no_auc(head):
    assert "auc" not in score(head("binary"), [1, 1], [[0.3], [-1]])


def test_a_class_that_train_lacks_is_wrong_and_outside_the_auc(head):
    found = score(head("pair"), [0, 1, -1], [[2, 0], [0, 2], [0, 4]])
    loss = (2 * np.logaddexp(0, -2) + np.logaddexp(0, 4)) / 3
    assert found == pytest.approx({"loss": loss, "accuracy": 2 / 3, "auc": 1})


def test_numbers_are_scored_in_the_labels_own_units(head):
    labels, outputs = np.random.default_rng(0).normal(size=(2, 200))
    number = head("number")
    error = (outputs - labels) * number.label.statistics.std
    expected = {
        "loss": np.mean((outputs - labels) ** 2),
        "rmse": np.sqrt(np.mean(error**2)),
        "mae": np.mean(abs(error)),
    }
    assert score(number, labels, outputs[:, None]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("label", [0.0, 1.0])
def test_sigmoid_cross_entropy_is_exact_at_any_logit(label, xla):
    def total(logits):
        loss = losses.sigmoid_cross_entropy(ops.full(logits.shape, label), logits)
        return ops.sum(loss), loss

    loss_and_slope = backend.jit(lambda logits: backend.value_and_grad(total, logits), xla=xla)
    x = np.array([0, 1e-8, 1, 20, 100, 1e4, 3e38])
    x = np.concatenate([x, -x])
    loss, slope = loss_and_slope(ops.array(x, "float32"))
    np.testing.assert_allclose(loss, np.logaddexp(0, -x if label else x), rtol=1e-5, atol=1e-30)
    np.testing.assert_allclose(slope, (1 + np.tanh(x / 2)) / 2 - label, atol=1e-6)
    assert slope[0] == 0.5 - label


@pytest.mark.parametrize(
    ("label", "outputs", "expected"),
    [
        ("class", np.log([[1, 3, 1], [1, 1, 8]]), [["dog", "eel"], [0.6, 0.8]]),
        ("binary", np.log([[3], [1 / 4]]), [["yes", "no"], [0.75, 0.8]]),
        ("number", [[0], [-1.5]], [[10, 4]]),
    ],
)
def test_predictions_are_in_the_users_terms(head, label, outputs, expected):
    decoded = head(label).decode(ops.array(outputs, "float32"))
    assert [list(values) for values in decoded.values()] == [pytest.approx(x) for x in expected]


def details(head, labels, outputs, xla=False):
    """From two batches, of which the second is padded with a copy of the first."""
    labels = ops.array(labels, "int32" if head.label.type == "class" else "float32")
    outputs, odd = ops.array(outputs, "float32"), np.arange(len(labels), dtype=np.float32) % 2
    sums = backend.jit(head.detail_sums, xla=True) if xla else head.detail_sums
    a, b = (sums(labels, outputs, ops.array(weights)) for weights in (odd, 1 - odd))
    return head.details({name: np.float64(a[name] + b[name]) for name in a})


@pytest.mark.parametrize("xla", [False, True])
def test_details_of_many_classes(head, xla):
    rng = np.random.default_rng(0)
    labels, logits = rng.integers(-1, 9, size=500), rng.integers(4, size=(500, 10))  # With ties.
    logits[:, 8:] = -1  # Class 8 is never predicted, and class 9 does not occur either.
    found, order = details(head("digit"), labels, logits, xla), np.argsort(-logits, kind="stable")
    matrix = np.zeros((11, 11), int)
    np.add.at(matrix, (labels, order[:, 0]), 1)
    assert found.pop("confusion") == {"labels": [*"0123456789", None], "counts": matrix.tolist()}
    precision = [*(np.mean(labels[order[:, 0] == c] == c) for c in range(8)), 0]
    recall = [np.mean(order[labels == c, 0] == c) for c in range(9)]
    rows = [tuple(each.values()) for each in found.pop("classes")]
    assert rows == [(str(c), np.sum(labels == c), precision[c], recall[c]) for c in range(9)]
    top = {f"top_{k}_accuracy": (order[:, :k] == labels[:, None]).any(1).mean() for k in (3, 5)}
    assert found == pytest.approx(
        {"precision": np.mean(precision), "recall": np.mean(recall), **top}
    )


@pytest.mark.parametrize("label", ["binary", "pair"])
def test_details_of_two_classes_are_the_second_ones(head, label):
    logits = np.array([[1], [2], [3], [0], [-1], [-2]])
    outputs = logits if label == "binary" else np.hstack([0 * logits, logits])
    found = details(head(label), [1, 1, 0, 1, 1, 0], outputs)
    assert (found["precision"], found["recall"]) == (2 / 3, 2 / 4)
    assert found["confusion"]["counts"] == [[1, 1], [2, 2]]


def test_outputs_that_are_not_numbers_are_in_no_top_k(head):
    assert details(head("digit"), [0, 1], np.full((2, 10), np.nan))["top_5_accuracy"] == 0


def test_thousands_of_classes_do_not_cost_their_square():
    names = [f"c{n}" for n in range(5000)]
    wide = ClassHead(LabelInfo(column="y", type="class", vocabulary=names, counts=range(5000)))
    logits = ops.one_hot([4999, 4999, 7], 5000)
    sums = wide.detail_sums(ops.array([4999, 3, 7]), logits, ops.ones(3))
    assert sum(np.size(each) for each in sums.values()) < 6 * 5000
    found = details(wide, [4999, 3, 7], logits)
    assert found["confusion"]["labels"] == [*names[-100:], None]
    assert [row[-2:] for row in found["confusion"]["counts"][-2:]] == [[1, 0], [1, 1]]
    assert found["recall"] == pytest.approx(2 / 3)


def test_outputs_of_nan_are_not_right_by_chance(make_task):
    task = make_task("linear", "binary")[0]
    batch = Batch({}, ops.array([0.0, 0.0, 1.0]), ops.ones(3))
    sums = task.sums_by(lambda _: ops.full([3, 1], np.nan), batch)
    found = task.metrics(trees.map_leaves(np.asarray, sums))
    assert np.isnan([found[name] for name in ("loss", "accuracy", "auc")]).all()
