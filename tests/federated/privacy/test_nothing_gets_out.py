"""One client's own text and number are in no file of a private run, its export or its report."""

import csv
import json
import shutil
import stat

import numpy as np
import pytest
import yaml

from federated.privacy.secret import Secret
from federated.privacy.statistics.release import Allowance, release
from federated.privacy.statistics.warm_start import inherited
from federated.run import train
from launch.experiment import run_experiment
from launch.init import guess_config
from launch.report import write_report
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.reader import Reader
from pipeline.run import prepare
from tests.federated.privacy import canary
from tests.federated.privacy.canary import NUMBER, TEXT, holders
from tests.folders import contents
from tests.models.cases import CASES
from training.control.controller import Controller
from training.runs.run_folder import RunFolder
from training.serving import evaluate, export, predict

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]

#: With so little noise, only the threshold keeps a value of one client in.
PRIVACY = {"noise_multiplier": 0.02}
ROUNDS = {"rounds": 2, "clients_per_round": 20, "xla": False, "train_alone": False}


def run_all(config, folder):
    """Returns what a user would hand on: the private run, its export and its report."""
    run_experiment(config, folder / "out")
    run = folder / "out/federated"
    evaluate(run, folder / "out/data")
    try:
        export(run, folder / "export")
    except InputError as error:
        assert "cannot be exported" in str(error)
    assert holders(folder / "out/data"), "the search must find what is there"
    return run, folder / "export", folder / "out/report.html"


@pytest.fixture(scope="module")
def every_type(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("every"), np.random.default_rng(1)
    own = [canary.marked(canary.row(rng, 0)) | {"when": "2015-01-01"} for _ in range(30)]
    rejected = own[0] | {"amount": f'{TEXT} "it\'s" {TEXT}'}
    federated = ROUNDS | {"privacy": PRIVACY, "clients_per_round": canary.CLIENTS}
    config = {
        "data": canary.every_type(folder, [*own, rejected]),
        "model": {"name": "mlp", "hidden": 4},
        "central": {"steps": 1, "search": False, "xla": False},
        # Each client then keeps what it has not sent, under its id.
        "federated": federated | {"aggregator": "top_k", "max_loss_growth": None},
    }
    config["data"]["split"]["copies"] = "apart"
    return folder, config, run_all(config, folder)


def test_every_type_of_feature(every_type):
    folder, _config, handed_on = every_type
    assert holders(folder / "out/central/dataset.json") and not holders(*handed_on)
    assert any(handed_on[0].rglob("attachment.bin"))
    about = json.loads((folder / "export/export.json").read_text())["privacy"]
    assert about["exact"] == [] and about["epsilon"] > 0
    assert "outside any epsilon" in handed_on[2].read_text()


def test_a_report_without_privacy_quotes_no_rejected_row(every_type, tmp_path):
    write_report([every_type[0] / "out/central"], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "amount: ... is not a" in page and "zanzibar" not in page


def test_predictions_need_neither_the_counts_nor_the_key(every_type, tmp_path):
    folder, _config, (run, *_) = every_type
    rng = np.random.default_rng(3)
    rows = [canary.row(rng, n) | {"colours": ["red"], "texts": []} for n in range(5)]
    canary.write(tmp_path / "new.jsonl", rows)
    kept = ("dataset.json", "config.yaml", "checkpoints")
    shutil.copytree(
        run,
        tmp_path / "bare",
        ignore=lambda at, names: set(names) - set(kept) if at == str(run) else (),
    )
    for name, each in (("whole", run), ("bare", tmp_path / "bare")):
        predict(each, tmp_path / "new.jsonl", tmp_path / f"{name}.csv")
    assert (tmp_path / "whole.csv").read_text() == (tmp_path / "bare.csv").read_text()
    public = (run / "dataset.json").read_text()
    exact = RunFolder(folder / "out/central").read_manifest()
    assert exact.sources[0].sha256 not in public and f'": {exact.rows_read},' not in public


@pytest.mark.exhaustive
def test_a_tflite_export_shows_exact_scores_and_stores_none(every_type, tmp_path):
    folder, _, (run, *_) = every_type
    about = export(run, tmp_path, format="tflite", data=folder / "out/data")
    assert about["measured"] and "measured" not in (tmp_path / "export.json").read_text()
    assert not holders(tmp_path)


def test_the_key_is_its_owners_alone_and_a_resume_needs_it(every_type, tmp_path):
    folder, config, (run, *_) = every_type
    assert stat.S_IMODE((run / "privacy.key").stat().st_mode) == 0o600
    copy, data = shutil.copytree(run, tmp_path / "run"), folder / "out/data"
    longer, key = load_config(config, ["federated.rounds=3"]), RunFolder(run).read_key()
    RunFolder(copy).write_key(b"k" * 32)
    with pytest.raises(InputError, match="is not the key that its checkpoints"):
        train(longer, data, copy)
    (copy / "privacy.key").unlink()
    with pytest.raises(InputError, match=r"privacy\.key is missing"):
        train(longer, data, copy)
    RunFolder(copy).write_key(key)
    (copy / "result.json").unlink()
    for arrays in copy.rglob("arrays.npz"):
        arrays.write_bytes(b"damaged")
    train(config, data, copy)
    assert RunFolder(copy).read_key() not in (None, key), "a fresh start has a new key"


def with_canary(case, folder):
    """Gives a model's data a dozen owners of all its rows, and one more with rows of its own."""
    section = case.data(folder)
    if section["source"]["format"] == "squad":
        articles = json.loads((folder / "squad.json").read_text())["data"]
        articles = [each | {"title": f"{each['title']}{n}"} for each in articles for n in range(6)]
        qas = [{"question": TEXT, "answers": [{"text": TEXT, "answer_start": 0}]}]
        articles.append({"title": TEXT, "paragraphs": [{"context": TEXT, "qas": qas * 9}]})
        (folder / "squad.json").write_text(json.dumps({"data": articles}))
        return section | {"split": {"copies": "apart"}}
    rows = list(map(json.loads, (folder / "rows.jsonl").read_text().splitlines()))
    rows = [row | {"owner": f"owner{n}"} for n in range(24) for row in rows]
    canary.write(folder / "rows.jsonl", rows + [canary.marked(rows[1])] * 9)
    split = {"by": "example", "validation": 0, "copies": "apart"}
    return section | {"client": {"column": "owner"}, "split": split}


@pytest.mark.parametrize("model", CASES)
@pytest.mark.exhaustive(but=["autoencoder", "lstm_lm"])
def test_every_model(model, tmp_path):
    config = {
        "data": with_canary(CASES[model], tmp_path),
        "model": {"name": model, **CASES[model].keys},
        "federated": ROUNDS | {"privacy": PRIVACY, "batch_size": 32},
    }
    run, *others = run_all(config, tmp_path)
    # The error on one client's extreme label is about that label. It is an exact score.
    assert not holders(run, *others, with_number=False)
    assert set(holders(run, *others)) <= {run / "baselines.json"}
    assert not any(b"PNG" in (content or b"") for content in contents(run).values())


def test_through_init(tmp_path):
    rng, files = np.random.default_rng(0), [tmp_path / "train.csv", tmp_path / "test.csv"]
    for path, rows, label in zip(files, (150, 40), (TEXT, f"{TEXT}."), strict=True):
        table = [
            [f"u{n % 50}", f"{rng.normal():.3f}", rng.integers(99), *rng.choice(canary.KINDS, 2)]
            for n in range(rows)
        ]
        with path.open("w", newline="") as file:
            header = ["user", "size", "count", "pet", "kind"]
            csv.writer(file).writerows([header, *table, [TEXT, TEXT, NUMBER, TEXT, label]])
    for path in files:  # Or the text would be a value of `pet`, and could be no marker for a gap.
        path.write_text(path.read_text().replace(f"{TEXT},{NUMBER}", f"{TEXT}x,{NUMBER}"))
    guess = guess_config(files, label="kind", client="user")
    assert guess.config["data"]["source"]["missing"] == [f"{TEXT}x"]
    assert guess.config["data"]["label"]["map"] == {f"{TEXT}.": TEXT}
    assert (
        not {"rounds", "clients_per_round", "client_optimizer"} & guess.config["federated"].keys()
    )
    config = guess.config | {"federated": ROUNDS | {"privacy": PRIVACY}}
    run, *others = run_all(config, tmp_path)
    assert holders(tmp_path / "out/central/config.yaml") and not holders(run, *others)

    before = contents(run)
    run_experiment(config, tmp_path / "out")
    assert contents(run) == before
    with pytest.raises(InputError, match="comes from a private run"):
        prepare(yaml.safe_load((run / "config.yaml").read_text()), tmp_path / "again")


def test_files_that_are_clients_keep_their_names_and_skipped_lines(tmp_path):
    files = [tmp_path / f"{name}.csv" for name in (TEXT, *"abcdefgh")]
    for number, path in enumerate(files):
        rows = "".join(f"{number + n / 7},{n % 2}\n" for n in range(20))
        path.write_text(f"Patient {path.stem},born long ago\n{rows}")
    source = {
        "format": "csv",
        "files": list(map(str, files)),
        "skip_lines": 1,
        "columns": ["x", "y"],
    }
    data = {"source": source, "features": {"x": "numeric"}, "client": {"file": True}}
    data["label"] = {"column": "y", "type": "binary"}
    federated = ROUNDS | {"privacy": PRIVACY, "clients_per_round": 4}
    config = {"data": data, "model": "linear", "federated": federated}
    run, *others = run_all(config, tmp_path)
    assert not holders(run, *others) and (run / "evaluations/test").is_dir()
    assert predict(run, files[1], tmp_path / "predictions.csv")
    assert (
        train(load_config(config, ["federated.rounds=3"]), tmp_path / "out/data", run)["rounds"]
        == 3
    )


def test_statistics_that_were_drawn_before_another_command_trained_are_not_used(
    every_type, tmp_path, monkeypatch
):
    folder, config, (run, *_) = every_type
    check = Controller._check

    def overtaken(controller):
        shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("result.json"))
        check(controller)

    monkeypatch.setattr(Controller, "_check", overtaken)
    with pytest.raises(InputError, match="Another command has trained"):
        train(config, folder / "out/data", tmp_path / "run")
    assert contents(tmp_path / "run")["dataset.json"] == contents(run)["dataset.json"]


def test_a_warm_start_takes_encodings_unless_they_are_exact_ones_of_the_same_rows(every_type):
    folder, _, (run, *_) = every_type
    own, central = Reader(folder / "out/data").manifest, RunFolder(folder / "out/central")
    with pytest.raises(InputError, match="these clients' files without privacy"):
        inherited(own, central.read_manifest(), [])
    public = central.read_manifest()
    public.config["filters"] = [{"name": "opted_in"}]
    lent = inherited(own, public, ["count"])
    assert lent.features.keys() == own.features.keys() - {"count"} and lent.label
    assert lent.features["amount"].scaling.mean == public.features["amount"].scaling.mean
    private = RunFolder(run).read_manifest()
    lent = inherited(own, private, ["colour"])
    again = release(
        Reader(folder / "out/data"), Allowance(9, 1e-5, 150), Secret(1), lent, with_counts=False
    )
    assert again.features["words"].vocabulary == private.features["words"].vocabulary
    assert again.features["shade"].vocabulary == again.features["colour"].vocabulary
    assert again.release.spent["vocabularies"].columns == ["colour"]
