"""Language models against NumPy and plain counting. The conformance suite has the trainers."""

import collections
import itertools
import math

import keras
import numpy as np
import pytest
from keras import ops

from models import backend
from models.language.bigram import Bigram
from models.language.config import Samples
from models.language.sampling import continued
from models.language.softmax import Softmax
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.prepared.manifest import FeatureInfo
from tests.models.conftest import first_batch
from training import trees
from training.experiment import Experiment

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]

SEED = np.array([1, 2], np.int32)
BLOCKS = {"embedding_size": 4, "blocks": 2, "heads": 2}
FAMILIES = {"lstm_lm": {"embedding_size": 3, "hidden": [4, 5]}, "transformer_lm": BLOCKS}
TEXTS = ["abc", "cab", "b", "aabbc", "abcabc", "ba"]


@pytest.fixture(scope="module")
def open_model(make_dataset):
    """On texts of a, b and c, whose ids are 3, 2 and 4."""
    text = {"type": "text", "tokenizer": "character", "max_length": 5}
    keys = {"features": {"text": text}, "split": {"validation": 0, "test": 0}}
    data = make_dataset({"text": TEXTS}, **keys)
    return lambda **model: Experiment.open(load_config({"model": model}), data)


@pytest.fixture(scope="module", params=FAMILIES)
def case(request, open_model):
    samples = {"prompts": ["", "Ca"], "count": 1, "temperature": 0}
    experiment = open_model(name=request.param, samples=samples, **FAMILIES[request.param])
    task = experiment.task
    return task, shaken(task.initial_weights()), first_batch(experiment.reader)


def shaken(weights):
    rng = np.random.default_rng(0)
    return {name: x + rng.normal(0, 0.5, x.shape) for name, x in weights.items()}


def padded(rows, length=5):
    return ops.array([[*row, *[1] * (length - len(row))] for row in rows], "int32")


def metrics(task, sums):
    return task.metrics(trees.map_leaves(np.asarray, sums))


def test_scores_are_those_of_each_token_given_only_what_is_before_it(case):
    task, weights, batch = case
    texts = [[id for id in row if id != 1] for row in np.array(batch.features["text"])]
    steps = [(text[:n], id) for text in texts for n, id in enumerate([*text, 1][:5])]
    assert len(steps) == 4 + 4 + 2 + 5 + 5 + 3
    logits = np.array(task.outputs(weights, {"text": padded(before for before, _ in steps)}))
    targets = [id for _, id in steps]
    losses = np.log(np.exp(logits).sum(axis=1)) - logits[range(len(steps)), targets]
    expected = {
        "loss": losses.sum() / len(texts),
        "perplexity": np.exp(losses.mean()),
        "accuracy": np.mean(1 + logits[:, 1:].argmax(axis=1) == targets),
    }
    for sums in (
        task.metric_sums(weights, batch),
        task.sums_by(lambda features: task.outputs(weights, features), batch),
    ):
        assert {name: metrics(task, sums)[name] for name in expected} == pytest.approx(
            expected, 1e-5
        )
    assert np.array(task.loss(weights, batch, SEED).total) == pytest.approx(losses.sum(), 1e-5)


def test_its_probabilities_of_all_texts_add_up_to_one(case):
    """They would not if a later token leaked, or if an end were counted twice or never."""
    task, weights, _ = case
    texts = [text for n in range(6) for text in itertools.product([0, 2, 3, 4], repeat=n)]
    losses = task.apply(weights, {"text": padded(texts)}, SEED, training=True)[0]
    assert np.exp(-np.array(losses)).sum() == pytest.approx(1, 1e-4)


def test_a_text_that_fills_max_length_can_only_end(case):
    task, weights, _ = case
    answers = task.head.decode(task.outputs(weights, {"text": padded([[2, 3, 4, 2, 3]])}))
    assert (answers["prediction"].tolist(), answers["probability"].tolist()) == (["[END]"], [1])


def test_samples_at_no_temperature_follow_the_predictions(case):
    task, weights, _ = case
    weights = weights | {"output/bias": weights["output/bias"] - np.float32([0, 9, 0, 0, 0])}
    expected = ["", "ca"]
    for _ in range(5):
        ids = padded([task.head.classes.index(c) for c in text] for text in expected)
        tokens = task.head.decode(task.outputs(weights, {"text": ids}))["prediction"]
        expected = [a + b.replace("[END]", "") for a, b in zip(expected, tokens, strict=True)]
    assert task.findings(weights).entries == {"samples": expected} and len(expected[0]) == 5
    assert task.media(weights)["samples"].content == "\n".join(expected)


@pytest.mark.parametrize(
    ("keys", "odds"),
    [({}, [1, 2, 3]), ({"temperature": 0.5}, [1, 4, 9]), ({"top_k": 2}, [0, 2, 3])],
)
def test_tokens_are_drawn_by_their_probability(keys, odds):
    logits = np.tile(np.log([50, 1, 2, 3]), (4000, 1))
    ids = continued(lambda _: logits, np.ones((4000, 2), np.int32), Samples(**keys))
    shares = np.bincount(ids[:, 0], minlength=4) / 4000
    np.testing.assert_allclose(shares, np.array([0, *odds]) / sum(odds), atol=0.025)
    assert (ids[ids[:, 0] == 1] == 1).all()


@pytest.mark.parametrize("model", ["transformer", *FAMILIES])
def test_more_padding_changes_nothing(make_task, model):
    def answers(length):
        text = FeatureInfo(
            type="text", tokenizer="character", vocabulary=["a", "b"], max_length=length
        )
        keys = {"name": model, **FAMILIES.get(model, BLOCKS)}
        task, batch = make_task(
            keys, "class" if model == "transformer" else None, features={"text": text}, rows=3
        )
        like = task.initial_weights()
        weights.update({} if weights else shaken(like))
        fitting = {name: weights[name][: x.shape[0]] for name, x in like.items()}
        ids = padded([[2, 0, 3], [], [3]], length)
        batch = batch._replace(features={"text": ids}, label=ops.arange(3))
        found = metrics(task, task.metric_sums(fitting, batch))
        found.pop("bigram_perplexity", None)
        return found | {"train": float(task.loss(fitting, batch, SEED).total)}

    weights = {}
    assert answers(7) == pytest.approx(answers(4), 1e-5)


def test_the_sampled_softmax_estimates_the_full_one():
    keras.utils.set_random_seed(0)
    rng, layer = np.random.default_rng(0), Softmax(300, 4, 60)
    layer.bias.assign(-np.log(np.arange(1, 301)))
    states, targets = rng.normal(0, 4, (2, 3, 4)).astype("f"), np.array([[0, 1, 7], [50, 298, 299]])
    logits = states @ np.array(layer.kernel).T + np.array(layer.bias)
    own = np.take_along_axis(logits, targets[..., None], -1)[..., 0]
    draws = np.exp([layer(states, targets.astype(np.int32)) for _ in range(40)])
    assert draws.std(axis=0).min() > 0
    np.testing.assert_allclose(draws.mean(axis=0), np.exp(logits).sum(-1) / np.exp(own), rtol=0.02)


def test_only_training_samples_the_softmax(open_model):
    full, sampled = (open_model(name="lstm_lm", hidden=2, sampled_softmax=n) for n in (None, 2))
    weights, batch = shaken(full.task.initial_weights()), first_batch(full.reader)
    found, expected = (metrics(e.task, e.task.metric_sums(weights, batch)) for e in (sampled, full))
    assert found == expected
    loss = backend.jit(lambda seed: sampled.task.loss(weights, batch, seed).total)
    first, again, other = (float(loss(ops.array([n, 0]))) for n in (1, 1, 2))
    assert first == again != other


def kneser_ney(texts, size):
    """Chen and Goodman's equations, one count at a time."""

    def discount_of(counts):
        n = collections.Counter(counts.values())
        y = n[1] / (n[1] + 2 * n[2])
        return {k: k - (k + 1) * y * n[k + 1] / n[k] for k in (1, 2, 3)} | {0: 0}

    def smoothed(counts, discounts, id, lower):
        if not counts:
            return lower
        spare = sum(discounts[min(count, 3)] for count in counts.values())
        return (counts[id] - discounts[min(counts[id], 3)] + spare * lower) / counts.total()

    pairs = collections.Counter(pair for text in texts for pair in itertools.pairwise(text))
    contexts = collections.Counter(second for _, second in pairs)
    after = collections.defaultdict(collections.Counter)
    for (first, second), count in pairs.items():
        after[first][second] = count
    high, low = discount_of(pairs), discount_of(contexts)
    return lambda a, b: smoothed(after[a], high, b, smoothed(contexts, low, b, 1 / size))


def test_the_bigram_is_kneser_neys():
    rng, size = np.random.default_rng(0), 200
    texts = [(2 + rng.zipf(1.4, rng.integers(8)) % 190).tolist()[:5] for _ in range(500)]
    bigram = Bigram((padded(texts[n : n + 70]) for n in range(0, 500, 70)), size)
    oracle = kneser_ney([[1, *text, 1][:6] for text in texts], size)
    pairs = list(itertools.product([0, 1, 2, 3, 4, 17, 191, 199], range(size)))
    found = np.exp(-bigram.cross_entropy(ops.array(pairs))[:, 1])
    np.testing.assert_allclose(found, [oracle(*pair) for pair in pairs], rtol=1e-4)
    np.testing.assert_allclose(found.reshape(-1, size).sum(axis=1), 1, rtol=1e-4)


def test_the_bigram_is_scored_on_the_models_tokens(case):
    task, weights, batch = case
    ids = batch.features["text"]
    losses = np.array(Bigram([ids], 5).cross_entropy(ids))
    counted = [
        x
        for row, text in zip(losses, np.array(ids), strict=True)
        for x in row[: sum(text != 1) + 1]
    ]
    found = metrics(task, task.metric_sums(weights, batch))["bigram_perplexity"]
    assert found == pytest.approx(math.exp(np.mean(counted)), 1e-5) and 1 < found < 4


TEXT = FeatureInfo(type="text", tokenizer="character", vocabulary=["a"], max_length=3)
IDS = FeatureInfo(type="categorical", vocabulary=["a"])


@pytest.mark.parametrize(
    ("keys", "features", "label", "message"),
    [
        ({}, {"t": TEXT}, "class", "model: .* would ignore the label 'y'"),
        ({}, {"c": IDS}, None, "model: .* needs a feature of type text"),
        ({}, {"t": TEXT, "c": IDS}, None, "model.text: .* as in text: t"),
        ({"text": "c"}, {"t": TEXT, "c": IDS}, None, "model.text: 'c' is no feature of type text"),
        ({}, {"t": TEXT.model_copy(update={"hash_buckets": 9})}, None, "t.hash_buckets: "),
        ({}, {"t": TEXT.model_copy(update={"vocabulary": []})}, None, "t: train has no token"),
        ({"sampled_softmax": 3}, {"t": TEXT}, None, "model.sampled_softmax: there are only 3"),
        ({"samples": {"prompts": "aaa"}}, {"t": TEXT}, None, "prompts: 'aaa' leaves no room"),
        ({"heads": 5}, {"t": TEXT}, None, "model.heads: 5 heads cannot share"),
        ({"name": "transformer"}, {"c": IDS}, "class", "needs a feature of type text"),
    ],
)
def test_refusals(make_task, keys, features, label, message):
    with pytest.raises(InputError, match=message):
        make_task({"name": "transformer_lm", "blocks": 1, **keys}, label, features=features)
