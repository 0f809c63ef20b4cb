"""A raw row gets one answer from `predict` and from each export, alone and in company."""

import datetime
import types

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from pipeline.encoders import ENCODERS
from pipeline.in_graph.raw import RawInputs
from pipeline.preprocess import Preprocessor
from pipeline.run import prepare
from training.serving import export, predict

pytestmark = pytest.mark.filterwarnings(r"ignore:\s*Warning. tf.lite.Interpreter is deprecated")

START, NEW_ROWS = 1_700_000_000_000, 60
NEW_WORDS = ["new", "z\u0307uk", "\u200bBee\u00a0", "\\N", "-9.0", "7.0"]
FEATURES = {
    **dict.fromkeys(("number", "stamp", "changed", "added", "replaced", "side"), "numeric"),
    "count": {"type": "integer", "scale": "log"},
    "bucket": {"type": "numeric", "buckets": 5},
    **dict.fromkeys(("word", "plan"), "categorical"),
    "hashed": {"type": "categorical", "hash_buckets": 9},
    "dynamic": {"type": "categorical", "dynamic": 20},
    "tags": "multi",
    **{name: {"type": "text", "tokenizer": name} for name in ("character", "wordpiece")},
    **dict.fromkeys(("point", "far"), "vector"),
    **{"words": "text", "day": "date", "photo": "image"},
}
#: The source's markers are ordinary values in the side table, and the other way round.
MARKERS, SIDE_MARKERS = ["?", "-9", "0", "9999-12-31"], ["none", "-1"]
SIDES = [("a", "?", -9), ("b", "none", -1), ("c", "gold", 3), ("d", "basic", 0)]
TRANSFORM = """
import pyarrow.compute as pc

def clean(batch):
    x = batch["changed"]
    new = {"changed": pc.abs(x), "added": pc.negate(x), "replaced": pc.multiply(x, 2)}
    return {**new, "_row": batch["_row"]}
"""


def draw(rng, words, photos):
    """A row's cells, and what a caller passes for it: typed, but with its markers and spaces."""

    def pick(*options):
        return options[rng.integers(len(options))]

    def number(value):
        return 999999999 if rng.random() < 0.01 else pick(-9, *[value] * 6)

    def word():
        return pick("?", "none", f" {pick(*words)} ", *words)

    day = pick(
        (9999, 12, 31), (1970, 1, 1), *((2024, m, 1 + int(rng.integers(28))) for m in (3, 8))
    )
    user, plan, side = pick(*SIDES)
    x, photo = round(rng.normal(), 3), rng.integers(len(photos))
    typed = {
        "number": number(round(rng.normal(), 3)),
        "count": number(int(rng.integers(50))),
        **{name: number(START + int(rng.integers(9000))) for name in ("stamp", "bucket")},
        **{name: word() for name in ("word", "hashed", "dynamic")},
        **{name: pick("?", f"{word()}, {word()}!") for name in ("words", "character", "wordpiece")},
    }
    lists = {name: [word() for _ in range(rng.integers(5))] for name in ("tags", "earlier")}
    vectors = {"point": [x, -9], "far": [START + int(rng.integers(9000)), x]}
    cells = typed | {name: "|".join(map(str, items)) for name, items in (lists | vectors).items()}
    cells |= {"day": datetime.date(*day), "photo": f"{photo}.png", "user": user}
    cells |= {"changed": x, "replaced": 5, "time": START + int(rng.integers(10**9)), "y": x}
    seconds = int(datetime.datetime(*day, tzinfo=datetime.UTC).timestamp())
    typed |= {**lists, **vectors, "day": seconds, "photo": photos[photo], "plan": plan}
    typed |= {"side": side, "added": -x}
    if x:
        return cells, typed | {"changed_prepared": abs(x), "replaced_prepared": 2 * x}
    return draw(rng, words, photos)  # The transform would get a marker as a gap.


@pytest.fixture(scope="module")
def case(tmp_path_factory, fit, write_csv, read_csv):
    folder, rng = tmp_path_factory.mktemp("agreement"), np.random.default_rng(0)
    photos = rng.integers(256, size=(3, 2, 2, 3), dtype=np.uint8)
    for number, photo in enumerate(photos):
        Image.fromarray(photo).save(folder / f"{number}.png")
    (folder / "clean.py").write_text(TRANSFORM)
    known = ["ant", "Bee", "żuk"]
    train = write_csv(folder / "train.csv", [draw(rng, known, photos)[0] for _ in range(400)])
    sides = [dict(zip(("user", "plan", "side"), each, strict=True)) for each in SIDES]
    side = {"format": "csv", "files": str(write_csv(folder / "users.csv", sides))}
    data = {
        "source": {"format": "csv", "files": str(train), "missing": MARKERS},
        "join": {"users": {"source": side | {"missing": SIDE_MARKERS}, "column": "user"}},
        "transform": {"name": f"{folder}/clean.py:clean", "columns": ["changed"]},
        "history": {"earlier": {"column": "word", "length": 2, "time": "time"}},
        "client": {"column": "user"},
        "features": FEATURES,
        "label": {"column": "y", "type": "number"},
    }
    run = fit(data, {"name": "mlp", "hidden": 16}, steps=5, eval_batch_size=16).run
    cells, typed = zip(
        *(draw(rng, [*known, *NEW_WORDS], photos) for _ in range(NEW_ROWS)), strict=True
    )
    cells[1]["number"] = typed[1]["number"] = 1e30

    def predicted(rows):
        predict(run, write_csv(folder / "new.csv", rows), folder / "out.csv")
        return np.array([float(row["prediction"]) for row in read_csv(folder / "out.csv")])

    found = {"run": run, "data": data, "cells": cells, "typed": typed, "predicted": predicted}
    return types.SimpleNamespace(**found, expected=predicted(cells))


def columns(rows, about):
    found = {}
    for name, each in about["inputs"].items():
        values = [row[name] for row in rows]
        if each["type"] == "multi":
            values = [x + [""] * (max(map(len, values)) - len(x)) for x in values]
        found[name] = tf.constant(np.array(values).tolist(), each["dtype"])
    return found


def records(rows, about, *, exact=True):
    examples = [tf.train.Example() for _ in rows]
    for example, row in zip(examples, rows, strict=True):
        for name, each in about["inputs"].items():
            features, values = example.features.feature, np.ravel(row[name])
            feature = features[each["feature"]]
            if each["dtype"] == "string":
                feature.bytes_list.value.extend(value.encode() for value in values)
            elif each["dtype"] == "uint8":
                feature.bytes_list.value.append(values.tobytes())
            else:
                kind = feature.int64_list if each["dtype"] == "int64" else feature.float_list
                kind.value.extend(values)
            if each["dtype"] == "float64" and exact:
                features[f"{name}:float64"].bytes_list.value.append(values.astype("<f8").tobytes())
    return {"examples": tf.constant([example.SerializeToString() for example in examples])}


def check_signatures(case, about, model, answer):
    for signature, inputs in (("serving_default", columns), ("examples_prepared", records)):
        for rows in (slice(None), slice(None, None, -2), *(slice(n, n + 1) for n in range(20))):
            found = answer(model.signatures[signature](**inputs(case.typed[rows], about)))
            np.testing.assert_allclose(found, case.expected[rows], atol=2e-5, err_msg=signature)


def test_predict_answers_a_row_alone_as_in_company(case):
    covered = {each if isinstance(each, str) else each["type"] for each in FEATURES.values()}
    assert covered == ENCODERS.keys() - {"windows"}
    assert np.ptp(case.expected) > 0.1 and np.abs(case.expected).max() < 20
    np.testing.assert_allclose(case.predicted(case.cells[1:2]), case.expected[1], atol=2e-5)


def test_a_saved_model_answers_as_predict_does(case, tmp_path):
    about, model = export(case.run, tmp_path), tf.saved_model.load(str(tmp_path))
    assert {"changed", "replaced", "examples"}.isdisjoint({*about["inputs"], *model.signatures})
    wide = {name for name, each in about["inputs"].items() if each["dtype"] == "float64"}
    assert wide == {"stamp", "bucket", "far"}
    check_signatures(case, about, model, lambda answers: answers["prediction"])
    with pytest.raises(tf.errors.InvalidArgumentError, match="float32 is too coarse"):
        model.signatures["examples_prepared"](**records(case.typed, about, exact=False))


def test_tflite_answers_as_predict_does_and_its_description_is_whole(case, tmp_path):
    about = export(case.run, tmp_path, format="tflite")
    lite = tf.lite.Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()
    model, scaling = tf.saved_model.load(str(tmp_path / "preprocess")), about["outputs"]

    def answer(inputs):
        outputs = lite(**{name: x.numpy() for name, x in inputs.items()})["outputs"]
        return outputs[:, 0] * scaling["std"] + scaling["mean"]

    check_signatures(case, about, model, answer)
    encoded = model.signatures["serving_default"](**columns(case.typed, about))
    for name in ("number", "stamp", "count", "side", "far", "day"):
        each, x = about["inputs"][name], np.array([row[name] for row in case.typed], float)
        how, x = each["encoded"], x.reshape(NEW_ROWS, -1)
        z = np.sign(x) * np.log1p(abs(x)) if how.get("scale") == "log" else x
        by = how.get("overall", {"components": [], "mean": 0, "std": 1, "limit": 0})
        again = ((z[:, by["components"]] - by["mean"]) / by["std"]).clip(-by["limit"], by["limit"])
        z, far = (z - how["mean"]) / how["std"], how["outliers"]
        z = np.select([z < far["below"], z > far["above"]], [far["low"], far["high"]], z)
        z = np.where(np.isin(x[:, :1], each["missing"]), 0, np.hstack([z, again]))
        np.testing.assert_allclose(encoded[name][:, : z.shape[1]], z, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("steps", "recorded", "names"),
    [
        ({"transform": True}, True, {"changed_prepared", "number_prepared", "added"}),
        ({"transform": True}, False, {"changed_prepared", "number_prepared", "added_prepared"}),
        ({"join": MARKERS}, False, {"number", "side"}),
        ({"join": SIDE_MARKERS}, False, {"number_prepared", "side_prepared"}),
    ],
)
def test_what_may_differ_from_the_raw_column_has_another_name(
    case, tmp_path, steps, recorded, names
):
    """A run of an earlier release has no record of where its features came from."""
    data = {"features": {name.removesuffix("_prepared"): "numeric" for name in names}}
    if "transform" in steps:
        (tmp_path / "add.py").write_text("def add(b): return b.append_column('added', b['y'])")
        data["transform"] = f"{tmp_path}/add.py:add"
    else:
        join = case.data["join"]["users"]
        data["join"] = {"users": join | {"source": join["source"] | {"missing": steps["join"]}}}
    manifest = prepare({"data": {"source": case.data["source"], **data}}, tmp_path / "data")
    manifest = manifest if recorded else manifest.model_copy(update={"origins": None})
    assert RawInputs(manifest, Preprocessor(manifest).features).specs.keys() == names
