import csv
import json
import math
import signal

import numpy as np
import pytest
import yaml

from launch.cli import dispatch
from launch.report.folders import find_runs
from launch.sweep import pool, space, summary, trials
from launch.sweep.folder import SweepFolder
from launch.sweep.run import run_sweep
from pipeline.config import load_config
from pipeline.errors import InputError, Terminated
from tests.folders import contents
from training.run import train
from training.runs.run_folder import RunFolder

RATE = "central.optimizer.learning_rate"


def points(grid=(), random=(), draws=None):
    return space.points(grid, random, draws, seed=0, most=1000)


def test_a_grid_is_the_product_of_yaml_values_as_typed():
    found = points(["model.hidden=[8],[8, 4]", "a.b={name: sgd, momentum: 0.9}, 'x,y' ,1.50"])
    assert [point["model.hidden"] for point in found] == ["[8]"] * 3 + ["[8, 4]"] * 3
    assert [point["a.b"] for point in found[:3]] == ["{name: sgd, momentum: 0.9}", "'x,y'", "1.50"]


def test_draws_follow_their_ranges_and_stay_when_more_are_asked_for():
    ranges = ["a=log(1e-4, 1)", "b=uniform(-1, 3)", "c=int(1, 3)", "d=x,y"]
    found = points(random=ranges, draws=1000)
    a, b, c, d = ([yaml.safe_load(point[key]) for point in found] for key in "abcd")
    quartiles = [0, 25, 50, 75, 100]
    exponents = np.log10(np.array(a, float))
    assert np.percentile(exponents, quartiles) == pytest.approx([-4, -3, -2, -1, 0], abs=0.2)
    assert np.percentile(b, quartiles) == pytest.approx([-1, 0, 1, 2, 3], abs=0.2)
    assert abs(np.corrcoef(exponents, b)[0, 1]) < 0.1
    assert (set(c), set(d)) == ({1, 2, 3}, {"x", "y"})
    assert points(random=ranges[:1], draws=5) == [{"a": point["a"]} for point in found[:5]]
    assert len(points(random=["d=x,y"], draws=50)) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"grid": ["a.b"]}, "write it as in --grid"),
        ({"grid": ["a=1,,2"]}, "--grid a, line 1"),
        ({"grid": ["a=0.1,1e-1"]}, "1e-1 is given twice"),
        ({"grid": ["a=log(1, 2)"]}, "a range is for --random"),
        ({"grid": ["seed=1,2"]}, "Use --repeats"),
        ({"grid": ["a.b=1", "a=2"]}, "a would replace a.b"),
        ({"grid": ["a=1"], "random": ["a=2"]}, "a would replace a"),
        ({"grid": [f"{key}=1,2,3,4" for key in "abcdefghijklmnop"]}, "4,294,967,296 settings"),
        ({"random": ["a=log(0, 1)"]}, "must lie above 0"),
        ({"random": ["a=int(1, 2.5)"]}, "write a range as"),
        ({"random": ["a=normal(0, 1)"]}, "write a range as"),
        ({"draws": 3}, "nothing to draw"),
    ],
)
def test_a_wrong_space_is_refused(flags, message):
    with pytest.raises(InputError, match=message):
        points(**flags)


@pytest.fixture
def config(tmp_path):
    x = np.random.default_rng(0).normal(size=200)
    (tmp_path / "rows.csv").write_text("x,y\n" + "".join(f"{v},{3 * v}\n" for v in x))
    data = {
        "source": {"format": "csv", "files": "rows.csv"},
        "features": {"x": "numeric"},
        "label": {"column": "y", "type": "number"},
    }
    central = {"steps": 30, "batch_size": 16, "optimizer": "sgd", "xla": False}
    path = tmp_path / "config.yaml"
    path.write_text(
        yaml.safe_dump({"seed": 5, "data": data, "model": "linear", "central": central})
    )
    return path


def test_settings_share_the_data_and_the_runs_that_they_agree_in(config):
    both = load_config(config, ["federated.rounds=1"])
    grid = points(["data.split.test=0.1,0.2", "federated.batch_size=1,2,3"])
    planned = trials.plan(both, grid, repeats=2)
    assert len({trial.data for trial in planned}) == 2
    assert len({trial.run for trial in planned}) == len(planned) == 2 * 2 * (1 + 3)
    seeds = {(trial.config.seed, trial.config.values["data"]["seed"]) for trial in planned}
    assert seeds == {(5, 5), (6, 5)}


@pytest.mark.exhaustive
def test_a_sigterm_lets_the_trial_write_a_checkpoint(config, tmp_path, monkeypatch):
    def stop_once_it_trains(worker):
        if list(tmp_path.glob("out/runs/*/*/metrics.csv")):
            signal.raise_signal(signal.SIGTERM)
        return []

    monkeypatch.setattr(pool._Worker, "newly_ended", stop_once_it_trains)
    endless = load_config(config, ["central.steps=1000000", "central.steps_per_checkpoint=1000000"])
    with pytest.raises(Terminated, match="checkpoint of each trial"):
        run_sweep(endless, tmp_path / "out", grid=[f"{RATE}=0.01"])
    assert len(list(tmp_path.glob("out/runs/*/*/checkpoints/*"))) == 1


def read(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_it_survives_a_failure_picks_the_best_and_resumes(config, tmp_path, capsys, monkeypatch):
    output = tmp_path / "out"
    (tmp_path / "models.py").touch()  # It must not hide ours from a trial.
    monkeypatch.chdir(tmp_path)
    flags = ["sweep", f"--config={config}", f"--output={output}", "--jobs=2"]
    assert dispatch([*flags, f"--grid={RATE}=1e9,0.1"]) == 0
    printed = capsys.readouterr()
    assert f"Best central: --set {RATE}=0.1" in printed.out and "0, 1 failed" in printed.out
    failed, good = read(output / "trials.csv")
    assert "Training diverged" in failed["error"] and "Training diverged" in printed.err
    assert (output / "report.html").exists() and len(list((output / "data").iterdir())) == 1

    started, start = [], pool._Worker.start
    monkeypatch.setattr(
        pool._Worker,
        "start",
        lambda job: (started.extend(map(pool._title, job.due.values())), start(job)),
    )
    sweep = run_sweep(config, output, grid=[f"{RATE}=1e-1"], repeats=2)
    assert (
        started == [f"central {RATE}=1e-1 seed=6"] and sweep.best["central"].runs[0] == good["run"]
    )
    found = [RunFolder(output / run).read_result()["test"] for run in sweep.best["central"].runs]
    (row,), values = read(output / "summary.csv"), [scores["rmse"] for scores in found]
    assert float(row["test/rmse/mean"]) == pytest.approx(np.mean(values))
    assert float(row["test/rmse/std"]) == pytest.approx(np.std(values, ddof=1)) != 0
    page = (output / "report.html").read_text()
    assert "<title>fedbeam: central</title>" in page and "2 seeds" in page and "mean label" in page

    before, changed = contents(output), load_config(config, ["central.batch_size=8"])
    for message, edited, flags in [
        (r"--metric: the runs have no 'rsme'.*'rmse'", config, {"metric": "rsme"}),
        (
            r"--metric: the runs have no 'rsme'.*'rmse'",
            config,
            {"metric": "rsme", "overwrite": True},
        ),
        (r"central.batch_size \(was 16, now 8\)", changed, {}),
        (r"central.batch_size \(was 16, now 8\)", changed, {"grid": [f"{RATE}=1e-5,0.1"]}),
        ("another `data` section", load_config(config, ["data.split.test=0.2"]), {}),
        ("has already trained for 30", load_config(config, ["central.steps=20"]), {}),
    ]:
        with pytest.raises(InputError, match=message):
            run_sweep(edited, output, **{"grid": [f"{RATE}=0.1"], **flags})
        assert contents(output) == before and len(started) == 1
    longer = run_sweep(load_config(config, ["central.steps=31"]), output, grid=[f"{RATE}=0.1"])
    assert RunFolder(output / longer.best["central"].runs[0]).read_result()["steps"] == 31


def test_trials_of_other_rates_share_a_process_and_come_out_as_if_alone(
    config, tmp_path, monkeypatch
):
    started, start = [], pool._Worker.start
    monkeypatch.setattr(pool._Worker, "start", lambda w: (started.append(len(w.due)), start(w)))
    sweep = run_sweep(config, tmp_path / "out", grid=[f"{RATE}=0.3,0.01,1e9,0.1"], jobs=1)
    assert started == [4, 1]  # The one after the failure gets a new process.
    assert [bool(each.failures) for each in sweep.settings] == [False, False, True, False]
    run = tmp_path / "out" / sweep.settings[1].runs[0]
    assert run.with_suffix(".log").read_text().count("training for 30 steps") == 1
    alone = train(load_config(config, [f"{RATE}=0.01"]), tmp_path / "out/data/base", tmp_path / "b")
    assert RunFolder(run).read_result()["weights_sha256"] == alone["weights_sha256"]


def test_a_trial_does_not_search(config, tmp_path):
    sweep = run_sweep(config, tmp_path, grid=["central.batch_size=8"])
    run = RunFolder(tmp_path / sweep.best["central"].runs[0])
    assert run.read_config()["central"]["optimizer"]["learning_rate"] == 0.01
    assert "search" not in run.read_result()


def test_the_best_is_by_validation_among_settings_with_all_their_repeats(config, tmp_path):
    planned = trials.plan(load_config(config), points(["model.tag=a,b,c,=1+1"]), repeats=2)
    by_trial = [0.7, 0.99, 0.99, 0.6, 0.7, math.nan, None, 0.9]
    for trial, auc in zip(planned, by_trial, strict=True):
        scores = {"validation": {"examples": 9, "auc": auc}, "test": {"auc": 1 - (auc or 0)}}
        RunFolder(tmp_path / trial.run).write_result({**scores, "seconds": 1})
    failures = {planned[6].run: "@cause"}
    sweep = summary.summarize(tmp_path, planned, failures, None, None)
    assert sweep.best["central"].point == {"model.tag": "=1+1"}
    lowest = summary.summarize(tmp_path, planned, failures, "auc", "min")
    assert lowest.best["central"].point == {"model.tag": "a"}
    sweep.write()
    assert json.loads((tmp_path / "sweep.json").read_text())["metric"] == "validation/auc"
    assert read(tmp_path / "summary.csv")[-1]["model.tag"] == "'=1+1"
    assert "'@cause" in [row["error"] for row in read(tmp_path / "trials.csv")]


def test_its_report_has_the_best_setting_at_each_epsilon(config, tmp_path):
    rounds = load_config(config, ["federated.rounds=1"])
    grid = points(["federated.max_retries=0,1,2", "federated.batch_size=1,2"])
    planned = [trial for trial in trials.plan(rounds, grid, 1) if trial.trainer == "federated"]
    for trial, auc in zip(planned, [0.9, 0.8, 0.5, 0.6, 0.7, 0.65], strict=True):
        epsilon = int(trial.point["federated.max_retries"])
        result = {"validation": {"examples": 9, "auc": auc}, "seconds": 1}
        result["privacy"] = {"epsilon": epsilon} if epsilon else None
        RunFolder(tmp_path / trial.run).write_result(result)
    SweepFolder(tmp_path).begin()
    with pytest.raises(InputError, match="no best setting yet"):
        find_runs([str(tmp_path)])
    summary.summarize(tmp_path, planned, {}, None, None).write()
    runs = [str(tmp_path / trial.run) for trial in planned]
    names = {runs[0]: "federated", runs[4]: "private ε=2", runs[3]: "private ε=1"}
    assert find_runs([str(tmp_path)]) == names

    (tmp_path / "sweep.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="Upgrade fedbeam"):
        find_runs([str(tmp_path)])


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ("central.optimizer.learning_rat=1,2", "Did you mean 'learning_rate'"),
        ("central.batch_size=8,0", "central.batch_size"),
        ("data.split={validation: 0}", "the validation split, which is empty"),
    ],
)
def test_what_would_spoil_trials_is_refused_before_any(config, tmp_path, grid, message):
    with pytest.raises(InputError, match=message):
        run_sweep(config, tmp_path / "out", grid=[grid])
    assert not (tmp_path / "out" / "runs").exists()


def test_an_edit_during_a_sweep_reaches_no_trial(config, tmp_path, monkeypatch):
    own, start = tmp_path / "own.py", pool._Worker.start
    own.write_text("from models.tabular.linear import build\n")

    def edit_and_start(job):
        own.write_text("raise ValueError\n")
        (tmp_path / "rows.csv").write_text("x,y\n")
        start(job)

    monkeypatch.setattr(pool._Worker, "start", edit_and_start)
    sweep = run_sweep(load_config(config, ["model=own.py:build"]), tmp_path / "out")
    assert len(sweep.best["central"].runs) == 1


def test_a_folder_of_other_data_is_left_alone(config, tmp_path):
    (tmp_path / "data/base").mkdir(parents=True)
    (tmp_path / "data/base/rows.csv").write_text("mine")
    with pytest.raises(InputError, match="base is not a fedbeam dataset"):
        run_sweep(config, tmp_path, overwrite=True)
    assert contents(tmp_path / "data") == {"base": None, "base/rows.csv": b"mine"}
