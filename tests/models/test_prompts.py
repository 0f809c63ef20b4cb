"""A language model is served as it was scored, and refuses a wrong size or vocabulary."""

import csv
import json

import numpy as np
import pytest
import tensorflow as tf

from launch.report import write_report
from models.language import task as language
from pipeline.config import load_config
from pipeline.encoders.parsing import Texts
from pipeline.errors import InputError
from pipeline.in_graph.raw import RawInputs
from pipeline.new_rows.reader import NewRows
from pipeline.preprocess import Preprocessor
from pipeline.run import prepare
from pipeline.storage import checked_json
from training.experiment import Experiment
from training.run import train
from training.serving import export, predict

LSTM = {"name": "lstm_lm", "embedding_size": 3, "hidden": 4, "samples": {"count": 0}}
CHARACTERS = {"type": "text", "tokenizer": "character"}
TEXTS = ["ab cd ", " a b", "c  d", "ab cd ab cd"]


def write(path, texts):
    with open(path, "w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows([["text"], *([text] for text in texts)])
    return str(path)


def test_predict_and_the_export_give_the_runs_perplexity_and_keep_a_prompts_end(tmp_path):
    files = {split: write(tmp_path / f"{split}.csv", TEXTS) for split in ("train", "test")}
    features = {"text": CHARACTERS | {"max_length": 8}}
    data = {"source": {"format": "csv", "files": files}, "features": features}
    central = {"steps": 10, "batch_size": 4, "optimizer": {"name": "adam", "learning_rate": 0.1}}
    config, run = {"data": data, "model": LSTM, "central": central}, tmp_path / "run"
    prepare(config, tmp_path / "data")
    result = train(config, tmp_path / "data", run)
    classes = export(run, tmp_path / "saved")["outputs"]["classes"]
    model = tf.saved_model.load(str(tmp_path / "saved"))

    def served(prompts):
        return model.signatures["serving_default"](text=tf.constant(prompts))["probabilities"]

    steps = [(t[:n], token) for t in TEXTS for n, token in enumerate([*t, "[END]"][:8])]
    found = served([prompt for prompt, _ in steps]).numpy()
    chances = found[range(len(steps)), [classes.index(token) for _, token in steps]]
    assert np.exp(-np.log(chances).mean()) == pytest.approx(result["test"]["perplexity"], 1e-4)

    prompts = ["ab ", "ab", "dd ab cd", "ccccc ab cd ab ", "b cd a"]
    found = served(prompts).numpy()
    np.testing.assert_allclose(found, served([prompt[-7:] for prompt in prompts]), rtol=1e-5)
    predict(run, write(tmp_path / "new.csv", prompts), tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="") as file:
        chances = [float(row["probability"]) for row in csv.DictReader(file)]
    np.testing.assert_allclose(chances, found[:, 1:].max(axis=1), rtol=1e-5)

    write_report([run], tmp_path / "report.html")
    assert "are cut (1 in train, 1 in test)" in (tmp_path / "report.html").read_text()


def opened(make_dataset, texts, keys, model=LSTM, **data):
    data = {"split": {"validation": 0, "test": 0}, **data}
    folder = make_dataset({"text": texts, "y": range(len(texts))}, features={"text": keys}, **data)
    return Experiment.open(load_config({"model": model}), folder)


@pytest.mark.parametrize("keys", [{}, {"tokenizer": "wordpiece"}])
@pytest.mark.parametrize(("given", "filling"), [(None, "abc"), (3, "bc")])
def test_only_the_length_at_which_all_of_train_ended_ends_a_prompt(
    make_dataset, keys, given, filling
):
    task = opened(make_dataset, ["a b c", "a"], {"type": "text", "max_length": given, **keys}).task
    ids = task.serving_encoders()["text"](Texts.of(["", "a b", "a b c", "c c c c a b"]))
    spelt = [task.head.spell(row).replace(" ", "") for row in ids]
    assert spelt == ["", "ab", filling, "ab"]


@pytest.mark.parametrize("format", ["csv", "jsonl", "text"])
@pytest.mark.parametrize("is_old", [False, True])
def test_characters_are_read_alike_in_train_and_in_serving(tmp_path, format, is_old):
    texts, path = [" a", "a  ", "\ta b ", " ? "], tmp_path / "rows"
    lines = [json.dumps({"text": text}) if format == "jsonl" else text for text in texts]
    path.write_bytes("\r\n".join(["text"] * (format == "csv") + lines).encode("utf-8-sig"))
    source = {"format": format, "files": {"train": str(path)}}
    source |= {} if format == "text" else {"missing": ["?"]}
    manifest = prepare(
        {"data": {"source": source, "features": {"text": CHARACTERS}}}, tmp_path / "d"
    )
    assert manifest.features["text"].max_length == 5
    if is_old:
        stored = checked_json.loads(manifest.to_json())
        del stored["features"]["text"]["verbatim"]
        manifest = type(manifest).model_validate(stored)
    inputs = RawInputs(manifest, Preprocessor(manifest).features)
    (piece,) = NewRows(manifest, [str(path)], [])
    records = [record for _, some in piece.records for record in some.to_pylist()]
    letters = ["?", "", *manifest.features["text"].vocabulary]
    expected = [text.strip() if is_old else text for text in texts]
    expected[-1] *= format == "text"
    for found in (
        inputs.from_stored(inputs.parse(records)),
        inputs.from_stored(inputs.read_columns({"text": tf.constant(texts)})),
    ):
        assert ["".join(letters[id] for id in row) for row in found["text"].numpy()] == expected


def test_a_model_that_would_never_see_an_unknown_word_is_refused(make_dataset):
    texts, split = [f"a w{n}" for n in range(100)], {"validation": 0, "test": 0.3}
    opened(make_dataset, texts, "text", split=split)
    with pytest.raises(InputError, match=r"text\.min_count: .* held-out tokens are unknown"):
        opened(make_dataset, texts, {"type": "text", "min_count": 1}, split=split)


@pytest.mark.parametrize("name", ["transformer", "transformer_lm"])
def test_attention_asks_for_a_length_that_costs_much(make_dataset, name):
    model, texts = {"name": name, "embedding_size": 2, "heads": 1, "blocks": 1}, ["a " * 600] * 2
    label = {"column": "y", "type": "number"} if name == "transformer" else None
    with pytest.raises(InputError, match=r"text\.max_length: there are texts of 600 tokens"):
        opened(make_dataset, texts, "text", model, label=label)
    opened(make_dataset, texts, {"type": "text", "max_length": 600}, model, label=label)


def test_a_softmax_asks_for_a_size_that_costs_much(make_dataset, monkeypatch):
    monkeypatch.setattr(language, "_MOST_LOGITS", 10)
    monkeypatch.setattr(language, "CHEAP_SIZE", 3)
    with pytest.raises(InputError, match=r"text\.max_size: the data has 4 different tokens"):
        opened(make_dataset, ["a b c d"], "text")
    opened(make_dataset, ["a b c d"], {"type": "text", "max_size": 4})
    opened(make_dataset, ["a b c d"], "text", LSTM | {"sampled_softmax": 2})
