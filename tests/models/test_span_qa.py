import csv
import functools
import itertools
import json

import numpy as np
import pytest

import training.run
from launch.init import guess_config
from models.question_answering import decoding
from models.question_answering.scores import score
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.job import opening
from pipeline.questions.windows import Window
from pipeline.run import prepare
from training.experiment import Experiment
from training.serving import evaluate, predict

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]


@pytest.mark.parametrize(
    ("answer", "gold", "expected"),
    [
        ("The  Eiffel Tower.", ["eiffel tower"], (True, 1)),
        ("U.S.", ["no", "us"], (True, 1)),
        ("well-known", ["well known"], (False, 0)),
        ("theatre", ["the atre"], (False, 0)),
        ("“Hamlet”", ["Hamlet"], (False, 0)),  # Only ASCII punctuation goes.
        ("b a c", ["c b"], (False, 1)),
        ("x x x y", ["x x z", "y"], (False, 4 / 7)),
        ("", [], (True, 1)),
        ("x", [], (False, 0)),
        ("", ["x", "the"], (False, 0)),
        ("an", ["."], (True, 1)),
    ],
)
def test_scores_are_squads(answer, gold, expected):
    assert score(answer, gold) == pytest.approx(expected)


def test_the_best_spans_are_those_of_an_exhaustive_search():
    logits = np.random.default_rng(0).normal(size=(20, 9, 2)).astype(np.float32)
    found = decoding.best_spans(logits, 4, 3)
    spans = [(a, b) for a, b in itertools.product(range(1, 9), repeat=2) if 0 <= b - a < 3]
    for row, each in enumerate(logits):
        best = sorted(spans, key=lambda span: -each[span[0], 0] - each[span[1], 1])[:4]
        ends = (np.array(found[name][row]) for name in ("first_tokens", "last_tokens"))
        assert list(zip(*ends, strict=True)) == best


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [
        (None, {"Y": 5, "Y, z": 4}),
        (0, {"Y": 5, "": 4.5, "Y, z": 4}),
        (-1, {"": 5.5, "Y": 5, "Y, z": 4}),
    ],
)
def test_windows_compete_and_the_surest_speaks_for_no_answer(threshold, expected):
    offsets = [[0, 0], [0, 1], [2, 3]], [[0, 0], [2, 3], [5, 6]]
    windows = [Window(None, np.array(each)) for each in offsets]
    spans = {
        "first_tokens": np.array([[2, 1], [1, 1]]),
        "last_tokens": np.array([[2, 1], [1, 2]]),
        "scores": np.array([[4.2, 1.0], [5.0, 4.0]]),
        "null_score": np.array([9.0, 4.5]),
    }
    found = decoding.n_best("x Y, z", windows, spans, threshold)
    weights = np.exp(list(expected.values()))
    assert [each.text for each in found] == list(expected)
    assert [each.probability for each in found] == pytest.approx(weights / weights.sum())


def write(path, count, seed):
    """Asks for a word of a context of three windows. A third of the contexts lack it."""
    rng, articles, gold = np.random.default_rng(seed), [], {}
    for id in range(count):
        word, *words = (f"Wö{n}" for n in rng.permutation(40)[:13])
        qa = {"id": id, "question": word, "is_impossible": id % 3 == 0, "answers": []}
        if id % 3:
            words[place := rng.integers(12)] = word
            start = sum(len(each) + 2 for each in words[:place])
            qa["answers"] = [{"text": word, "answer_start": start}]
        gold[str(id)] = [each["text"] for each in qa["answers"]]
        paragraph = {"context": " \ufeff".join(words), "qas": [qa]}
        articles.append({"title": f"t{id % 9}", "paragraphs": [paragraph]})
    path.write_text(json.dumps({"data": articles}))
    return gold


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("questions")
    files = {split: str(folder / f"{split}.json") for split in ("train", "test")}
    write(folder / "train.json", 150, 0)
    gold = write(folder / "test.json", 45, 1)
    qa = {"type": "windows", "hash_buckets": 999, "max_length": 10, "stride": 4}
    config = {
        "data": {"source": {"format": "squad", "files": files}, "features": {"qa": qa}},
        "model": {"name": "span_qa", "embedding_size": 8, "blocks": 1, "heads": 1},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(opening, "Job", functools.partial(opening.Job, shard_bytes=4000))
        assert len(prepare(config, folder / "data").splits["test"].files) > 1
    return folder, config, gold


def rows_of(run, path):
    predict(run, path, run / "out.csv")
    with (run / "out.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_it_learns_to_answer_and_to_abstain(prepared, tmp_path):
    folder, config, gold = prepared
    central = {"steps": 150, "batch_size": 32, "eval_batch_size": 8, "xla": False}
    central |= {"optimizer": {"name": "adam", "learning_rate": 0.02}, "strategy": "mirrored"}
    result = training.run.train(config | {"central": central}, folder / "data", tmp_path)["test"]
    assert (result["questions"], result["examples"]) == (45, 135)
    assert min(result["f1_answerable"], result["exact_match_unanswerable"]) > 0.9

    articles = json.loads((folder / "test.json").read_text())["data"]
    paragraphs = [article["paragraphs"][0] for article in articles]
    for paragraph in paragraphs:
        del paragraph["qas"][0]["answers"], paragraph["qas"][0]["is_impossible"]
    paragraphs[3]["context"] = ""
    (tmp_path / "new.json").write_text(json.dumps({"data": articles}))
    rows = rows_of(tmp_path, tmp_path / "new.json")
    assert "question 1' has no text under context" in rows.pop(3)["reason"]
    assert [row["id"] for row in rows] == [id for id in gold if id != "3"]
    assert np.mean([[row["prediction"]] == (gold[row["id"]] or [""]) for row in rows]) > 0.9
    for row in filter(lambda row: row["prediction"], rows):
        context = paragraphs[int(row["id"])]["context"]
        assert context.startswith(row["prediction"], int(row["answer_start"]))
        assert json.loads(row["n_best"])[0]["text"] == row["prediction"]


def test_evaluate_scores_an_untrained_model_as_its_predictions_score(prepared, tmp_path):
    folder, config, gold = prepared
    (found,) = evaluate(tmp_path, folder / "data", config=config).values()
    rows = rows_of(tmp_path, folder / "test.json")
    expected = np.mean([score(row["prediction"], gold[row["id"]]) for row in rows], axis=0)
    assert found["step"] == 0 and 0 < expected[1] < 0.5
    assert [found["metrics"][name] for name in ("exact_match", "f1")] == pytest.approx(expected)

    with pytest.raises(InputError, match=r"^--config: .* holds another run"):
        evaluate(tmp_path, folder / "data", config=config | {"seed": 1})
    prepare(load_config(config, ["data.features.qa.lowercase=false"]), tmp_path / "cased")
    with pytest.raises(InputError, match=r"does not suit .* from the tokenizer"):
        evaluate(tmp_path, tmp_path / "cased")


def test_a_table_is_refused(table):
    with pytest.raises(InputError, match="needs a feature of type windows"):
        Experiment.open(load_config({"model": "span_qa"}), table)


def test_init_writes_a_config_for_a_squad_file(prepared, tmp_path):
    guess = guess_config(prepared[0] / "train.json")
    assert guess.config["model"] == {"name": "span_qa"} and "model.backbone" in guess.text
    training.run.check(guess.config)
    splits = prepare(guess.config, tmp_path).splits
    assert [split.clients for split in splits.values()] == [7, 1, 1]
