"""Verdicts on runs that were really trained."""

import json
import shutil

import numpy as np
import pytest
import yaml
from scipy import stats

import federated.run
import training.run
from launch.cli import dispatch
from launch.experiment import run_experiment
from launch.report import scores, write_report
from launch.report.runs import StoredRun
from pipeline.errors import InputError
from tests import oracle
from tests.models.cases import CASES

ROUNDS = {"rounds": 4, "clients_per_round": 4, "xla": False, "train_alone": False}
ROUNDS |= {"client_optimizer": {"learning_rate": 0.1}, "server_optimizer": "sgd"}
CENTRAL = {"steps": 40, "xla": False, "optimizer": {"name": "adam", "learning_rate": 0.05}}


def comparisons(page):
    entries = json.loads(page.with_suffix(".json").read_text())["comparisons"]
    return {(each["run"], each["against"]): each for each in entries}


def train_both(folder, data, model, central=CENTRAL, **rounds):
    results = [
        training.run.train({"model": model, "central": central}, data, folder / "central"),
        federated.run.train(
            {"model": model, "federated": ROUNDS | rounds}, data, folder / "federated"
        ),
    ]
    write_report([folder], folder / "report.html", data=data)
    return [result["test"] for result in results]


@pytest.fixture(scope="module")
def prepare(make_dataset):
    rng, users = np.random.default_rng(0), np.repeat(np.arange(60), 50)
    x = rng.normal(size=(3, len(users))) + rng.normal(size=(3, 60))[:, users]
    columns = dict(zip("abc", x.tolist(), strict=True)) | {"user": users, "shop": users % 5}
    columns["kind"] = [f"k{n}" for n in (x + rng.normal(size=x.shape)).argmax(axis=0)]
    return lambda client: make_dataset(
        columns,
        features=dict.fromkeys("abc", "numeric"),
        label={"column": "kind", "type": "class"},
        client={"column": client},
        split={"by": "example", "within": "user", "test": 0.2},
    )


@pytest.fixture(scope="module")
def trained(prepare, tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("verdict"), prepare("user")
    train_both(folder, data, oracle.MODEL)
    return folder, data


def hits(run, x, y):
    return oracle.probabilities(oracle.final_weights(run), x)[1].argmax(axis=1) == y


def test_many_clients_are_resampled_whole(trained):
    folder, data = trained
    clients = oracle.clients(data, "test").values()
    gaps = [
        hits(folder / "federated", *c).sum() - hits(folder / "central", *c).sum() for c in clients
    ]
    sizes = np.array([len(y) for _, y in clients])
    draws = np.random.default_rng(0).integers(len(sizes), size=(4000, len(sizes)))
    bootstrap = np.take(gaps, draws).sum(axis=1) / sizes[draws].sum(axis=1)
    found = comparisons(folder / "report.html")
    cost = found["federated", "central"]
    assert (cost["difference"], cost["resampled"]) == (
        pytest.approx(sum(gaps) / sizes.sum()),
        "whole clients",
    )
    assert cost["high"] - cost["difference"] == pytest.approx(2 * bootstrap.std(), rel=0.07)
    for baseline in ("boosted trees", "majority class"):
        assert found["federated", baseline]["low"] < found["federated", baseline]["high"]
    assert found["central", "boosted trees"]["against_score"] > 0.6


def test_runs_with_other_clients_are_paired_by_row(trained, prepare, tmp_path):
    central, shops = trained[0] / "central", prepare("shop")
    federated.run.train({"model": oracle.MODEL, "federated": ROUNDS}, shops, tmp_path / "shops")
    write_report([central, tmp_path / "shops"], tmp_path / "r.html", data=shops)
    rows = oracle.examples(shops, "test")[:2]
    gaps = hits(tmp_path / "shops", *rows).astype(int) - hits(central, *rows)
    cost = comparisons(tmp_path / "r.html")["shops", "central"]
    assert cost["resampled"] == "rows"
    assert cost["high"] - cost["difference"] == pytest.approx(2 * stats.sem(gaps), rel=0.2)


def test_data_gives_older_runs_their_intervals(trained, tmp_path, capsys):
    folder, data = shutil.copytree(trained[0], tmp_path / "out"), trained[1]
    for path in folder.glob("*/baselines.json"):
        stored = json.loads(path.read_text())
        old = {key: stored[key] for key in ("format_version", "train_alone", "trivial")}
        path.write_text(json.dumps(old))
    command = ["report", str(folder), f"--output={folder}/report.html"]
    assert dispatch(command) == 0 and "There is no interval" in capsys.readouterr().out
    assert dispatch([*command, f"--data={data}"]) == 0
    assert comparisons(folder / "report.html") == comparisons(trained[0] / "report.html")


def test_a_json_file_of_the_users_is_not_replaced(trained, tmp_path):
    (tmp_path / "mine.json").write_text(mine := '{"format_version": 1, "notes": []}')
    with pytest.raises(InputError, match=r"mine\.json is there already"):
        write_report([trained[0]], tmp_path / "mine.html")
    assert [path.read_text() for path in tmp_path.iterdir()] == [mine]


@pytest.mark.parametrize("users", [100, pytest.param(300, marks=pytest.mark.exhaustive)])
def test_the_central_model_gets_the_same_knowledge_of_each_client(make_dataset, tmp_path, users):
    rng, user = np.random.default_rng(0), np.repeat(np.arange(users), 20)
    item = rng.integers(30, size=len(user))
    rating = rng.normal(size=users)[user] + rng.normal(0, 0.3, 30)[item]
    data = make_dataset(
        {"user": user, "item": item, "rating": rating + rng.normal(0, 0.2, len(user))},
        features={"user": "categorical", "item": "categorical"},
        label={"column": "rating", "type": "number"},
        client={"column": "user"},
        split={"by": "client"},
    )
    personal = {"variables": "embedding_user", "mode": "reconstruct"}
    model = {"name": "matrix_factorization", "embedding_size": 4}
    pooled, own = train_both(
        tmp_path, data, model, CENTRAL | {"steps": 150}, personal=personal, batch_size=2
    )
    assert own["examples"] == pooled["examples"] / 2 and own["rmse"] < 0.7 * pooled["rmse"]
    found = comparisons(tmp_path / "report.html")
    cost = found["federated", "central, personalized"]
    assert cost["score"] == pytest.approx(own["rmse"]) and cost["against_score"] < 0.4
    assert cost["low"] > 0 and not {("federated", "central"), ("federated", "boosted trees")} & {
        *found
    }

    (tmp_path / "central/baselines.json").unlink()
    write_report([tmp_path], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "do not show which is better" in page and "Effect of federating" not in page


@pytest.mark.parametrize("model", CASES)
@pytest.mark.exhaustive(but=["span_qa", "ncf"])
def test_every_model_has_replicates_of_the_scores_in_its_result(model, tmp_path):
    config = {
        "data": CASES[model].data(tmp_path),
        "model": {"name": model, **CASES[model].keys},
        "central": CENTRAL | {"steps": 2},
    }
    result = run_experiment(config, tmp_path / "out").results["central"]
    split, metric = scores.headline(result)
    stored = json.loads((tmp_path / "out/central/baselines.json").read_text())
    assert stored["jackknife"]
    for blocks in stored["jackknife"]:
        own, expected = blocks["estimates"]["run"], result[split][metric.key]
        assert own["scores"]["examples"] == result[split]["examples"]
        assert own["scores"][metric.key] == pytest.approx(expected, rel=1e-4)
        assert len(own["replicates"][metric.key][0]) > 1


def test_splits_are_repeats_and_their_epsilons_compose(public_table, tmp_path, capsys):
    data = json.loads((public_table / "manifest.json").read_text())["config"]
    private = ROUNDS | {"privacy": {"noise_multiplier": 2.0, "clip": 1.0}}
    config = {"data": data, "model": "linear", "federated": private}
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
    out = tmp_path / "out"
    assert dispatch(["run", f"--config={tmp_path}/c.yaml", f"--output={out}", "--splits=2"]) == 0
    assert "The 2 repeats of federated together spend epsilon" in capsys.readouterr().out
    write_report([out], tmp_path / "again.html")
    found = json.loads((out / "report.json").read_text())
    assert json.loads((tmp_path / "again.json").read_text()) == found

    ours, twins = (
        [
            json.loads((split / name / "result.json").read_text())
            for split in (out, out / "splits/2")
        ]
        for name in ("federated", "federated-plain")
    )
    gaps = [a["test"]["accuracy"] - b["test"]["accuracy"] for a, b in zip(ours, twins, strict=True)]
    cost, (together,) = found["comparisons"][0], found["composed_privacy"]
    assert (cost["run"], cost["against"], cost["resampled"]) == (
        "federated",
        "federated-plain",
        "2 splits",
    )
    assert cost["difference"] == pytest.approx(np.mean(gaps))
    assert cost["high"] - cost["difference"] > stats.t(1).ppf(0.975) * stats.sem(gaps)
    assert 1.1 < together["epsilon"] / ours[0]["privacy"]["epsilon"] < 2
    for path in (out / "federated/baselines.json", out / "report.html", out / "report.json"):
        assert "u7" not in path.read_text()


def test_a_run_names_its_back_end_and_devices_if_it_recorded_them():
    def remarks(**result):
        return StoredRun("run", {}, None, [], {"mode": "central", **result}).remarks

    devices = [f"gpu:{number} (NVIDIA L4)" for number in range(4)]
    assert remarks(backend="jax", devices=devices) == ["It ran on JAX, with 4 GPUs (NVIDIA L4)."]
    assert remarks() == []
