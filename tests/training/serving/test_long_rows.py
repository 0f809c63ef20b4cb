"""New rows that are longer than any of the dataset's are read whole, or refused by name."""

import numpy as np
import pytest
import tensorflow as tf

from pipeline.encoders import ENCODERS
from pipeline.errors import InputError
from pipeline.prepared.manifest import FeatureInfo
from pipeline.run import prepare
from training.serving import evaluate, export, predict
from training.serving.grouping import call_by_length
from training.serving.trained import Trained

pytestmark = pytest.mark.filterwarnings(r"ignore:\s*Warning. tf.lite.Interpreter is deprecated")

WORDS = {"bad": -1, "fine": 0, "good": 1}
LIST = {"type": "multi", "separator": " "}
OWN = """
import keras

def pooled(spec):
    return keras.Model(spec.inputs, keras.layers.Dense(1)(spec.pool("x", 4)))

def in_order(spec):
    vectors = keras.layers.Flatten()(spec.embed("x", 4))
    return keras.Model(spec.inputs, keras.layers.Dense(1)(vectors))

def both(spec):
    ids = keras.ops.mean(keras.ops.cast(spec.inputs["x"], "float32"), axis=1, keepdims=True)
    return keras.Model(spec.inputs, keras.layers.Dense(1)(spec.pool("x", 4)) + ids)
"""


def draw(lengths, seed=0):
    rng = np.random.default_rng(seed)
    texts = [rng.choice(list(WORDS), length).tolist() for length in lengths]
    return [
        {
            "x": " ".join(text),
            "user": f"u{n % 7}",
            "item": f"i{n % 5}",
            "y": sum(map(WORDS.get, text)),
        }
        for n, text in enumerate(texts)
    ]


SHORT, LONG = draw([1, 2, 3, 4] * 25), draw([2, 5, 40, 3, 700, 9], seed=1)


@pytest.fixture
def data(tmp_path, write_csv):
    def data(feature="text", others=(), train=SHORT, test=SHORT[:9]):
        test = [row | {"y": row["y"] + 0.5} for row in test]
        files = {
            name: str(write_csv(tmp_path / f"{name}{len(rows)}.csv", rows))
            for name, rows in (("train", train), ("test", test))
        }
        return {
            "source": {"format": "csv", "files": files},
            "features": {"x": feature, **dict.fromkeys(others, "categorical")},
            "label": {"column": "y", "type": "number"},
        }

    return data


@pytest.fixture
def ask(tmp_path, write_csv, read_csv):
    def ask(run, rows, *overrides):
        new = write_csv(tmp_path / "new.csv", rows)
        predict(run, new, tmp_path / "out.csv", overrides=overrides)
        return np.array([float(row["prediction"]) for row in read_csv(tmp_path / "out.csv")])

    return ask


def columns(rows, about):
    cells = {name: [row[name] for row in rows] for name in about["inputs"]}
    if about["inputs"]["x"]["type"] == "multi":
        cells["x"] = tf.strings.split(cells["x"]).to_tensor()
    return {name: tf.constant(values) for name, values in cells.items()}


def test_a_linear_model_sums_every_word_of_a_long_row(fit, data, ask, caplog):
    trained = Trained.open(run := fit(data()).run, new_client=False)
    weights = {name: value.numpy().ravel() for name, value in trained.weights()[1].items()}
    table, bias = weights.pop("embedding_x/embeddings"), *weights.values()
    known, label = trained.manifest.features["x"].vocabulary, trained.manifest.label.statistics
    terms = [table[[2 + known.index(word) for word in row["x"].split()]] for row in LONG]
    expected = [(x.sum() / len(x) ** 0.5 + bias[0]) * label.std + label.mean for x in terms]
    assert trained.manifest.features["x"].max_length == 4 and np.ptp(expected) > 0.01
    np.testing.assert_allclose(ask(run, LONG), expected, atol=1e-5)
    assert "only part" not in caplog.text


@pytest.mark.parametrize(
    ("model", "feature"),
    [
        ("mlp", {"type": "text", "tokenizer": "wordpiece"}),
        ("deepfm", LIST | {"dynamic": 20}),
        ({"name": "two_tower", "user": "user", "item": "item", "item_features": ["x"]}, LIST),
    ],
)
def test_a_model_that_pools_is_served_as_if_it_had_room(fit, data, ask, tmp_path, model, feature):
    run = fit(data(feature, ["user", "item"]), model).run
    roomy = fit(data(feature | {"max_length": 2800}, ["user", "item"]), model).run
    expected = ask(roomy, LONG)
    assert np.ptp(expected) > 1e-3
    np.testing.assert_allclose(ask(run, LONG), expected, atol=2e-5)
    about = export(run, tmp_path / "saved"), export(run, tmp_path / "lite", format="tflite")
    saved, encode = (tf.saved_model.load(str(tmp_path / x)) for x in ("saved", "lite/preprocess"))
    lite = tf.lite.Interpreter(str(tmp_path / "lite/model.tflite")).get_signature_runner()
    assert about[1]["inputs"]["x"]["encoded"]["longest_list"] == 16_384
    for rows in (slice(None), slice(1), slice(2, 3)):
        given, label = columns(LONG[rows], about[0]), about[1]["outputs"]
        answers = saved.signatures["serving_default"](**given)
        np.testing.assert_allclose(answers["prediction"], expected[rows], atol=2e-5)
        assert not answers["truncated"].numpy().any()
        inputs = encode.signatures["serving_default"](**given)
        outputs = lite(**{name: x.numpy() for name, x in inputs.items()})["outputs"][:, 0]
        np.testing.assert_allclose(
            outputs * label["std"] + label["mean"], expected[rows], atol=2e-5
        )


@pytest.mark.parametrize("model", ["linear", "transformer"])
@pytest.mark.parametrize("longest", [30, 300], ids=["longer", "outlier"])
def test_long_held_out_rows_are_predicted_as_the_run_scored_them(fit, data, ask, model, longest):
    test = draw([longest, *[3] * 120], seed=2)
    made = fit(data(test=test), model, evaluate_on=["test"])
    errors = ask(made.run, test) - [row["y"] + 0.5 for row in test]
    (scores,) = evaluate(made.run, made.data).values()
    assert np.abs(errors).mean() == pytest.approx(scores["metrics"]["mae"], abs=1e-5)


@pytest.mark.backends
@pytest.mark.exhaustive(on="jax")
def test_evaluate_reads_another_datasets_long_rows_as_predict_does(fit, data, ask, tmp_path):
    run, rows = fit(data()).run, [*LONG, *SHORT, *SHORT]
    prepare({"data": data(test=rows)}, tmp_path / "other")
    errors = ask(run, rows) - [row["y"] + 0.5 for row in rows]
    (scores,) = evaluate(run, tmp_path / "other").values()
    assert np.abs(errors).mean() == pytest.approx(scores["metrics"]["mae"], abs=1e-5)
    measured = export(run, tmp_path / "lite", format="tflite", data=tmp_path / "other")["measured"]
    assert measured["tflite"]["mae"] == pytest.approx(scores["metrics"]["mae"], abs=1e-5)


def test_a_model_that_reads_in_order_stops_at_a_large_loss(fit, data, ask, tmp_path, caplog):
    run, key = fit(data(), "transformer").run, "data.features.x.max_length"
    with pytest.raises(InputError, match=rf"{key}: 4 of 6 rows .* 97\.2% .* 700 or more.*{key}=4"):
        ask(run, LONG)
    assert not (tmp_path / "out.csv").exists()
    with pytest.raises(InputError, match="settled this at 4"):
        ask(run, LONG, f"{key}=700")
    starts = ask(run, [row | {"x": " ".join(row["x"].split()[:4])} for row in LONG])
    np.testing.assert_allclose(ask(run, LONG, f"{key}=4"), starts, atol=1e-6)
    assert "only part of some rows: 4 in 'x'" in caplog.text
    ask(run, [*SHORT, LONG[2]])
    assert "only part of some rows: 1 in 'x'" in caplog.text

    about, model = export(run, tmp_path / "saved"), tf.saved_model.load(str(tmp_path / "saved"))
    answers = model.signatures["serving_default"](**columns(LONG, about))
    assert answers["truncated"].numpy().tolist() == [False, True, True, False, True, True]
    np.testing.assert_allclose(answers["prediction"], starts, atol=1e-5)

    prepare({"data": data(test=LONG)}, tmp_path / "whole")
    with pytest.raises(InputError, match=rf"{key}: 4 of 6 rows .* prepare --data with it at 4"):
        evaluate(run, tmp_path / "whole")
    prepare({"data": data({"type": "text", "max_length": 4}, test=LONG)}, tmp_path / "cut")
    (scores,) = evaluate(run, tmp_path / "cut").values()
    errors = starts - [row["y"] + 0.5 for row in LONG]
    assert np.abs(errors).mean() == pytest.approx(scores["metrics"]["mae"], abs=1e-5)


@pytest.mark.parametrize(("name", "reads"), [("pooled", 16_384), ("in_order", 4), ("both", 4)])
def test_a_users_model_reads_more_only_if_it_does_nothing_but_pool(
    fit, data, tmp_path, name, reads
):
    (tmp_path / "own.py").write_text(OWN)
    run = fit(data(), f"{tmp_path}/own.py:{name}", steps=1).run
    assert Trained.open(run, new_client=False).lengths == {"x": reads}


def test_a_length_that_was_asked_for_is_kept(fit, data, ask):
    run = fit(data({"type": "text", "max_length": 2})).run
    starts = [row | {"x": " ".join(row["x"].split()[:2])} for row in LONG]
    np.testing.assert_allclose(ask(run, LONG), ask(run, starts), atol=1e-6)


@pytest.mark.parametrize("lengths", [[], [0], [3] * 999 + [16_000, 0, 900] + [2] * 99])
def test_one_long_row_does_not_pad_all_others(lengths):
    encoder = ENCODERS["multi"](FeatureInfo(type="multi", hash_buckets=9, max_length=3))
    ids = tf.where(tf.sequence_mask(tf.constant(lengths, tf.int32), 16_000), 5, encoder.padding)
    sizes = []

    def model(features):
        sizes.append(int(tf.size(features["x"])))
        return tf.stack(
            [tf.math.count_nonzero(features["x"] == 5, 1, dtype="float32"), features["row"]], 1
        )

    features = {"x": ids, "row": tf.range(len(lengths), dtype="float32")}
    outputs = call_by_length(model, features, {"x": encoder})
    assert outputs.numpy().tolist() == [[n, row] for row, n in enumerate(lengths)]
    assert sum(sizes) < 300_000
