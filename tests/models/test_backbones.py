import csv
import importlib.util
import json
import sys

import numpy as np
import pytest

import federated.run
import training.run
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.run import prepare
from pipeline.sections.data_config import data_config
from tests.models.conftest import first_batch
from training.experiment import Experiment
from training.serving import evaluate, export, predict

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]

needs_hub = pytest.mark.skipif(
    not importlib.util.find_spec("keras_hub"), reason="the hub extra is not installed"
)
PIECES = ["[PAD]", "x", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "who", "?", "ann", "sang", "##s", "."]
CONTEXT = "Ann sang. Zed sangs."
TUNED = "hf://distilbert/distilbert-base-cased-distilled-squad"


def questions(folder, backbone, context=CONTEXT, asked=(("Who?", "Ann"),) * 4, **keys):
    qas = [
        {"question": text, "answers": [{"text": answer, "answer_start": context.index(answer)}]}
        for text, answer in asked
    ]
    text = json.dumps({"data": [{"paragraphs": [{"context": context, "qas": qas}]}]})
    (folder / "squad.json").write_text(text)
    data = {
        "source": {"format": "squad", "files": str(folder / "squad.json")},
        "features": {"qa": {"type": "windows", "vocabulary": backbone, "max_length": 16, **keys}},
        "client": {"partition": "iid", "count": 2},
        "split": {"validation": 0, "test": 0},
    }
    return {"data": data, "model": {"name": "span_qa", "backbone": backbone}}


def opened(config, folder):
    prepare(config, folder / "data")
    return Experiment.open(load_config(config), folder / "data")


def test_without_the_extra_one_message_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    remedy = r"not installed\. Run: pip install 'fedbeam\[hub\]'\.$"
    with pytest.raises(InputError, match=rf"data\.features\.qa\.vocabulary: .*{remedy}"):
        data_config(load_config(questions(tmp_path, TUNED)))
    with pytest.raises(InputError, match=rf"^model\.backbone: .*{remedy}"):
        opened(questions(tmp_path, TUNED, vocabulary=PIECES), tmp_path)


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    """A tiny preset's folder, its backbone, and keras-hub's own way to make inputs of texts."""
    import keras_hub

    folder, rng = tmp_path_factory.mktemp("preset"), np.random.default_rng(0)
    backbone = keras_hub.models.BertBackbone(len(PIECES), 1, 2, 8, 8, max_sequence_length=16)
    backbone.set_weights([rng.normal(size=each.shape) for each in backbone.weights])
    tokenizer = keras_hub.tokenizers.BertTokenizer(PIECES, lowercase=True)
    for each in (backbone, tokenizer):
        each.save_to_preset(str(folder))
    return str(folder), backbone, keras_hub.models.BertTextClassifierPreprocessor(tokenizer, 16)


def outputs_and_layer(experiment):
    task, weights = experiment.task, experiment.task.initial_weights()
    found = task.outputs(weights, first_batch(experiment.reader, batch_size=1).features)
    return np.array(found), np.array(weights["output/kernel"])


@needs_hub
def test_a_window_reaches_the_backbone_as_keras_hub_would_pack_it(bert, tmp_path):
    preset, backbone, pack = bert
    found, kernel = outputs_and_layer(opened(questions(tmp_path, preset), tmp_path))
    expected = np.array(backbone(pack(x=(["Who?"], [CONTEXT])))["sequence_output"]) @ kernel
    allowed = [0, *range(4, 11)]
    np.testing.assert_allclose(found[0, allowed], expected[0, allowed], atol=1e-4)
    assert np.delete(found[0], allowed, axis=0).max() <= -1e4


@needs_hub
def test_the_classifier_reads_a_text_as_keras_hub_would(bert, make_dataset):
    preset, backbone, pack = bert
    text = {"type": "text", "tokenizer": "wordpiece", "vocabulary": preset, "max_length": 14}
    keys = {"features": {"text": text}, "label": {"column": "y"}}
    data = make_dataset({"text": [CONTEXT] * 10, "y": list("ab" * 5)}, **keys)
    config = load_config({"model": {"name": "transformer", "backbone": preset}})
    found, kernel = outputs_and_layer(Experiment.open(config, data))
    expected = np.array(backbone(pack([CONTEXT]))["sequence_output"])[:, 0] @ kernel
    np.testing.assert_allclose(found, expected, atol=1e-4)


@needs_hub
@pytest.mark.parametrize(
    ("override", "message"),
    [
        (f"data.features.qa.vocabulary={PIECES[::-1]}", "vocabulary: it is not that of model"),
        ("data.features.qa.vocabulary=null", "vocabulary: it is not that of model"),
        ("data.features.qa.lowercase=false", "lowercase: .* needs this to be true"),
        ("data.features.qa.max_length=17", "reads 16 tokens at most"),
        ("model.blocks=3", "model.blocks: model.backbone settles this"),
        ("model.backbone=./absent", "keras-hub cannot load /.*/absent"),
    ],
)
def test_what_does_not_suit_the_backbone_is_refused(bert, tmp_path, override, message):
    with pytest.raises(InputError, match=message):
        opened(load_config(questions(tmp_path, bert[0]), [override]), tmp_path)


@needs_hub
def test_both_trainers_tune_it_and_it_exports(bert, tmp_path):
    config, data = questions(tmp_path, bert[0]), tmp_path / "data"
    keys = {"batch_size": 2, "evaluate_on": "train"}
    config["central"] = keys | {"steps": 30, "optimizer": {"name": "adam", "learning_rate": 0.05}}
    config["federated"] = keys | {"rounds": 30, "clients_per_round": 2}
    prepare(config, data)
    for name, trainer in {"central": training.run, "federated": federated.run}.items():
        trainer.train(config, data, tmp_path / name)
        *_, last = evaluate(tmp_path / name, data, split="train").values()
        assert last["metrics"]["exact_match"] == 1
    export(tmp_path / "central", tmp_path / "saved")
    about = export(tmp_path / "central", tmp_path / "lite", format="tflite", data=data)
    assert about["measured"]["largest_output_change"] < 1e-3


@needs_hub
def test_a_model_tuned_on_squad_answers_with_no_training(tmp_path):
    filler = "The river is wide, and many boats go up and down it. " * 4
    context = f"The mill was built in 1824. {filler}The bridge was designed by Ada Núñez."
    asked = ("When was the mill built?", "1824"), ("Who designed the bridge?", "Ada Núñez")
    config = questions(tmp_path, TUNED, context, asked, max_length=48, stride=24)
    assert prepare(config, tmp_path / "data").splits["train"].examples > 4
    (found,) = evaluate(tmp_path / "run", tmp_path / "data", split="train", config=config).values()
    assert found["metrics"]["exact_match"] == 1
    predict(tmp_path / "run", tmp_path / "squad.json", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8") as file:
        assert [row["prediction"] for row in csv.DictReader(file)] == ["1824", "Ada Núñez"]
