import gzip
import shutil

import pytest

from launch.cli import dispatch
from launch.demo import CONFIG, run_demo
from launch.demo.make_sample import make_sample

SAMPLE = CONFIG.with_name("flights.csv.gz")


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return tmp_path_factory.mktemp("demo")


@pytest.fixture(scope="module")
def outcome(output):
    return run_demo(output)


def test_the_sample_is_what_its_script_draws(real_data):
    drawn = make_sample(real_data("nycflights") / "nycflights.csv.gz")
    assert gzip.decompress(drawn) == gzip.decompress(SAMPLE.read_bytes())


def test_the_sample_is_small_and_does_not_give_the_answer_away():
    with gzip.open(SAMPLE, "rt") as file:
        columns = set(file.readline().strip().split(","))
    assert "arr_delay" in columns and not columns & {"arr_time", "air_time"}
    assert SAMPLE.stat().st_size < 1_500_000


def test_federating_costs_little_and_privacy_costs_more(outcome):
    rmse = {name: result["test"]["rmse"] for name, result in outcome.results.items()}
    assert max(rmse["central"], rmse["federated-plain"]) < min(17.4, rmse["federated"])
    assert rmse["federated"] < 19.5


def test_the_private_run_protects_aircraft(outcome):
    privacy = outcome.results["federated"]["privacy"]
    assert privacy["epsilon"] <= 1 and "'tailnum'" in privacy["unit"]
    assert not any("train split:" in words for words in privacy["not_covered"])


def test_the_report_has_every_part_and_no_caution(outcome, output):
    page = (output / "report.html").read_text()
    for part in ("each client alone", "RMSE by epsilon"):
        assert part in page
    assert 'class="caution"' not in page


def test_the_command_prints_the_finished_demo_again(outcome, output, capsys):
    assert dispatch(["demo", "--output", str(output)]) == 0
    errors = [f"{result['test']['rmse']:.2f}" for result in outcome.results.values()]
    assert ["RMSE", *errors] in [line.split() for line in capsys.readouterr().out.splitlines()]
    assert all(error in (output / "report.html").read_text() for error in errors)


def test_a_report_needs_only_the_runs_and_tells_namesakes_apart(outcome, output, tmp_path):
    runs = [shutil.copytree(output / "federated", tmp_path / top / "run") for top in "ab"]
    (runs[1] / "result.json").unlink()
    report = tmp_path / "new" / "both.html"
    assert dispatch(["report", *map(str, runs), f"{runs[0]}/", "--output", str(report)]) == 0
    assert "<title>fedbeam: a/run, b/run</title>" in report.read_text()
    assert "b/run has not finished" in report.read_text()


def test_a_report_takes_the_folder_of_an_experiment(outcome, output, tmp_path):
    assert dispatch(["report", str(output), "--output", str(tmp_path / "all.html")]) == 0
    title = "<title>fedbeam: central, federated-plain, federated</title>"
    assert title in (tmp_path / "all.html").read_text()


@pytest.mark.parametrize(
    ("run", "file", "message"),
    [
        ("absent", "r.html", "absent is not a run's folder"),
        ("data", "r.html", "and holds none"),
        ("central", "config.yaml", "one HTML file"),
    ],
)
def test_report_refuses_wrong_paths(outcome, output, tmp_path, capsys, run, file, message):
    assert dispatch(["report", str(output / run), "--output", str(tmp_path / file)]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / file).exists()
