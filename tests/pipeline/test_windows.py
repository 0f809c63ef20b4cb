import collections
import json
import random

import pytest

from pipeline.config import load_config
from pipeline.encoders.windows import questions_in
from pipeline.errors import InputError
from pipeline.new_rows.reader import NewRows
from pipeline.prepared import dataset
from pipeline.questions.question import Answer, Question
from pipeline.questions.windows import Cutter, Tokenizer
from pipeline.reader import Reader
from pipeline.run import prepare, summary
from pipeline.sections.data_config import data_config
from training.experiment import Experiment

PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "b", "c", "d", "e", "un", "##do", "?"]


def cut(context, answers=(), question="a?", max_length=8, stride=2):
    cutter = Cutter(Tokenizer(PIECES, None, lowercase=True), max_length, stride, 2)
    return cutter(Question("", question, context, tuple(Answer(*each) for each in answers)))


def spelt(window):
    return " ".join(PIECES[id] for id in window.ids)


def test_windows_overlap_and_only_those_with_the_whole_answer_point_to_it():
    windows = cut("a b  C d e a", [("C d", 5)], "b? and more")
    assert [(spelt(window), window.answer) for window in windows] == [
        ("[CLS] b ? [SEP] a b c [SEP]", (0, 0)),
        ("[CLS] b ? [SEP] c d e [SEP]", (4, 5)),
        ("[CLS] b ? [SEP] e a [SEP]", (0, 0)),
    ]


def test_an_answer_inside_a_token_takes_all_of_it():
    (window,) = cut("a Úndo", [("nd", 3)])
    assert (window.answer, window.trim) == ((5, 6), (1, 1))
    assert "a Úndo"[window.characters(*window.answer)] == "Úndo"


def test_no_stride_skips_a_token_or_adds_a_window_with_nothing_new():
    rng = random.Random(0)
    for _ in range(200):
        count, length, stride = rng.randrange(1, 30), rng.randrange(8, 16), rng.randrange(1, 20)
        seen = set()
        for window in cut(" ".join("a" * count), max_length=length, stride=stride):
            starts = {start for start, end in window.offsets if end}
            assert len(window.ids) <= length and starts - seen
            seen |= starts
        assert seen == set(range(0, 2 * count, 2))


def stored(folder, split):
    for file in dataset.read_manifest(folder).splits[split].files:
        for records in dataset.read_records(f"{folder}/{file}"):
            yield from records


def pieces_of(text):
    """Common words whole, and letters for the rest, but none beyond Latin."""
    words = [w for w, _ in collections.Counter(text.split()).most_common(20_000) if w.isalpha()]
    letters = sorted({c for c in text if "!" <= c <= "ÿ" and not c.isspace()})
    return [*PIECES[:4], *words, *letters, *(f"##{c}" for c in letters)]


@pytest.mark.parametrize(("language", "has_pieces"), [("en", False), ("de", True)])
def test_every_gold_answer_of_xquad_decodes_to_its_own_text(
    real_data, tmp_path, language, has_pieces
):
    path = real_data("xquad") / f"xquad.{language}.json"
    paragraphs = [p for each in json.loads(path.read_text())["data"] for p in each["paragraphs"]]
    gold = {q["id"]: (p["context"], q["answers"][0]) for p in paragraphs for q in p["qas"]}
    assert sum("\ufeff" in p["context"] for p in paragraphs) == (6 if language == "de" else 0)
    qa = {"type": "windows", "max_length": 256, "stride": 64}
    if has_pieces:
        qa["vocabulary"] = pieces_of(" ".join(p["context"] for p in paragraphs))
    source, split = {"format": "squad", "files": str(path)}, {"validation": 0, "test": 0}
    data = {"source": source, "features": {"qa": qa}, "split": split}
    manifest = prepare({"data": data}, tmp_path)
    widened = 0
    for question, windows in questions_in(stored(tmp_path, "train"), "qa"):
        context, answer = gold.pop(question.id)
        holding = [window for window in windows if window.answer != (0, 0)]
        (part,) = {(p.start, p.stop) for p in (w.characters(*w.answer, w.trim) for w in holding)}
        assert (part[0], context[slice(*part)]) == (answer["answer_start"], answer["text"])
        widened += context[holding[0].characters(*holding[0].answer)] != answer["text"]
    assert not gold and manifest.rows_read == 1190
    assert widened == manifest.counters.get("questions/answer_inside_token", 0) < 12


def write(folder, lengths=(1, 2) * 20, question="a?", context="abcde" * 3, **data):
    context = " ".join(context)
    qas = [
        {
            "id": n,
            "question": question,
            "answers": [{"text": context[: 2 * length - 1], "answer_start": 0}],
        }
        for n, length in enumerate(lengths)
    ]
    text = json.dumps({"data": [{"paragraphs": [{"context": context, "qas": qas}]}]})
    (folder / "squad.json").write_text(text)
    qa = {"type": "windows", "max_length": 8, "stride": 3}
    source = {"format": "squad", "files": str(folder / "squad.json")}
    return {"data": {"source": source, "features": {"qa": qa}, **data}}


def test_a_questions_windows_share_a_split_and_a_client(tmp_path):
    config = write(tmp_path, client={"partition": "iid", "count": 3})
    manifest, ids = prepare(config, tmp_path / "data"), []
    for split in ("train", "validation", "test"):
        for client in Reader(tmp_path / "data").clients(split):
            records = (record for some in client.records() for record in some)
            for question, windows in questions_in(records, "qa"):
                assert len(windows) == 5
                ids.append(int(question.id))
    assert sorted(ids) == list(range(40))
    assert manifest.counters["questions/extra_windows"] == 160


def test_by_default_windows_overlap_by_half():
    context = " ".join("a" * 40)
    for start in range(0, 70, 2):
        windows = cut(context, [("a a a a a a", start)], max_length=16, stride=None)
        assert any(window.answer[0] and window.trim == (0, 0) for window in windows)


def test_an_answer_that_fits_no_window_is_not_taught_as_no_answer():
    context = "a b c d e a b"
    (window,) = (w for w in cut(context, [("b c d e", 2)]) if w.answer[0])
    assert context[window.characters(*window.answer)] == "c d e"
    assert context[window.characters(*window.answer, window.trim)] == "b c d e"


def test_few_answers_may_fit_no_window(tmp_path):
    manifest = prepare(write(tmp_path, [4, *[1] * 99]), tmp_path / "few")
    assert "no window holds whole: 1." in summary(manifest)
    with pytest.raises(InputError, match=r"qa\.max_length: 2 of 100 questions have no window"):
        prepare(write(tmp_path, [4, 4, *[1] * 98]), tmp_path / "many")


def test_questions_are_cut_only_on_request(tmp_path):
    config = write(tmp_path, [1] * 9, "a b c d e?")
    with pytest.raises(InputError, match=r"qa\.max_question_length: 9 of 9 questions"):
        prepare(config, tmp_path / "data")
    asked = load_config(config, ["data.features.qa.max_question_length=2"])
    assert "and lose their ends: 9." in summary(prepare(asked, tmp_path / "data"))


def test_new_questions_are_cut_only_on_request(tmp_path, caplog):
    manifest = prepare(write(tmp_path, [1] * 9), tmp_path / "data")
    path = write(tmp_path, [1] * 9, "a b c d e?")["data"]["source"]["files"]

    def read(*overrides):
        return [list(piece.records) for piece in NewRows(manifest, [path], overrides)]

    with pytest.raises(InputError, match=r"qa\.max_question_length: 9 of 9 questions"):
        read()
    assert read("data.features.qa.max_question_length=2")
    assert "only part of some rows: 9 whose question" in caplog.text


def test_a_model_that_could_not_give_the_answers_is_refused(tmp_path):
    config = write(tmp_path, [31] * 9, context="abcde" * 8, features={"qa": "windows"})
    prepare(config, tmp_path / "data")
    with pytest.raises(InputError, match=r"model\.max_answer_length: 9 of 9 questions"):
        Experiment.open(load_config({"model": "span_qa"}), tmp_path / "data")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("features.qa.vocabulary=[a, b]", r"vocabulary: it has no \[UNK\]"),
        ("features.qa.max_question_length=5", "leaves the context no room"),
        ("features.title=categorical", "features.title: the windows of 'qa' hold"),
        ("label.column=answer", "label: the windows of 'qa' hold"),
    ],
)
def test_keys_that_cannot_work_are_refused(tmp_path, override, message):
    with pytest.raises(InputError, match=message):
        data_config(load_config(write(tmp_path), [f"data.{override}"]))


def test_a_column_of_plain_text_is_refused(tmp_path):
    with pytest.raises(InputError, match="takes the column qa of a squad source"):
        prepare(write(tmp_path, features={"context": "windows"}), tmp_path / "data")
