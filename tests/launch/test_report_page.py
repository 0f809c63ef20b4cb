import math
from html.parser import HTMLParser

import pytest

from launch.report.page import render
from launch.report.runs import Run
from launch.report.scores import describe_gap, score_tables
from pipeline.manifest import Manifest

MANIFEST = Manifest(
    config={"source": {"format": "csv", "files": ["/a/x.csv"]}, "seed": 0},
    sources=[{"path": "/a/x.csv", "size": 1, "sha256": "ab"}],
    splits={"train": {"examples": 2000, "clients": 4}, "test": {"examples": 100}},
    rows_read=2107,
    rejected=2,
    filtered=5,
    counters={"missing_label": 5},
    features={"plan": {"type": "categorical", "vocabulary": ["a", "b", "c"], "missing": 9}},
    label={"column": "late", "type": "binary", "counts": [1500, 500], "above": 15},
)


class Page(HTMLParser):
    """A report as a browser would take it apart."""

    def __init__(self, *runs):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(render(runs))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += f" {data}"


def make_run(mode, *, name=None, manifest=MANIFEST, finished=True, split="test", **scores):
    scores = scores or {"loss": 0.3, "auc": 0.9}
    unit = "round" if mode == "federated" else "step"
    evaluation = {f"{split}/{key}": value for key, value in scores.items()} if split else {}
    row = {"seconds": 0.5, "examples": 1000, "train/loss": scores["loss"]}
    rows = [{unit: 1, **row}, {unit: 2, **row, **evaluation}]
    result = {"mode": mode, **({split: {"examples": 100, **scores}} if split else {})}
    return Run(name or mode, {mode: {}}, manifest, rows, result if finished else None)


@pytest.mark.parametrize(
    ("central", "federated", "words"),
    [
        ({"auc": 0.9, "accuracy": 0.5}, {"auc": 0.88, "accuracy": 0.9}, "worsens test AUC by 0.02"),
        ({"accuracy": 0.9}, {"accuracy": 0.925}, "improves test accuracy by 2.50 points"),
        ({"rmse": 2000.0}, {"rmse": 3500.0}, "worsens test RMSE by 1,500"),
        ({"rmse": 3.0}, {"rmse": 2.0}, "improves test RMSE by 1.000"),
        ({"auc": 0.90001}, {"auc": 0.90002}, "leaves test AUC unchanged"),
    ],
)
def test_the_gap_is_told_in_the_metrics_own_direction(central, federated, words):
    assert words in describe_gap({"test": central}, {"test": federated})


def test_the_text_table_lines_up_and_marks_what_a_run_lacks():
    results = {"a": {"test": {"examples": 5, "auc": 0.5, "f1": 0.25}}, "b": {"test": {"auc": 1.0}}}
    (table,) = score_tables(results)
    assert table.as_text().splitlines() == [
        "test        a       b",
        "AUC    0.5000   1.000",
        "F1     0.2500       -",
    ]


def test_curves_run_by_passes_over_the_train_split():
    run = make_run("federated")
    assert run.curve("train/loss") == [(0.5, 0.3), (1.0, 0.3)]
    assert run.curve("test/auc") == [(1.0, 0.9)]


def test_central_stands_beside_federated_whatever_their_order():
    page = Page(make_run("federated", loss=0.4, auc=0.85), make_run("central"))
    assert "worsens test AUC by 0.0500" in page.text
    assert "AUC 0.9000 0.8500" in page.text
    assert page.tags.count("svg") == 3
    for fact in ("Train 2,000 4", "missing_label 5", "3 distinct; 9 missing", "25.0% positive"):
        assert fact in page.text


def test_the_page_refers_to_nothing_outside_itself_and_has_no_id_twice():
    page = Page(make_run("central"), make_run("federated"))
    links = [value for key, value in page.attributes if key.endswith(("href", "src"))]
    ids = [value for key, value in page.attributes if key == "id"]
    assert links and all(link.startswith(("#", "data:")) for link in links)
    assert len(ids) == len(set(ids))


@pytest.mark.parametrize("text", ["<script>alert(1)</script>", r"$\frac{$ & $x$", '_a"b', "航班"])
def test_a_users_text_stays_text(text):
    manifest = MANIFEST.model_copy(
        update={"features": {text: MANIFEST.features["plan"]}, "warnings": [f"see {text}"]}
    )
    page = Page(make_run("central", name=text, manifest=manifest, loss=0.1, **{text: 0.5}))
    assert "script" not in page.tags
    for place in (f"{text} categorical", f"see {text}", f"Test {text}"):
        assert place in page.text


def test_one_regression_run_with_only_validation():
    page = Page(make_run("central", split="validation", loss=4.0, rmse=2.0, mae=1.5))
    assert "Validation central RMSE 2.000 MAE 1.500" in page.text
    assert "Federating" not in page.text


@pytest.mark.parametrize(
    ("settings", "caution"),
    [
        ({"loss": math.nan, "auc": 0.5}, "federated diverged"),
        ({"loss": math.inf, "auc": math.nan}, "federated diverged"),
        ({"finished": False}, "federated has not finished"),
        ({"split": None}, "no validation or test split"),
        ({"manifest": MANIFEST.model_copy(update={"config": {"seed": 1}})}, "differently prepared"),
    ],
)
def test_no_gap_is_claimed_where_it_would_mislead(settings, caution):
    page = Page(make_run("central"), make_run("federated", **settings))
    assert caution in page.text
    assert "Federating" not in page.text


def test_a_run_that_has_only_just_started():
    page = Page(Run("new", {"central": {}}, MANIFEST, rows=[], result=None))
    assert "0 steps of central training" in page.text
    assert "svg" not in page.tags


def test_the_same_bytes_in_another_folder_are_the_same_data():
    config = {**MANIFEST.config, "source": {"format": "csv", "files": ["/b/x.csv"]}}
    moved = make_run("federated", manifest=MANIFEST.model_copy(update={"config": config}))
    assert moved.shares_data_with(make_run("central"))


def test_side_files_in_another_folder_are_the_same_data_too():
    def run(folder, function="clean", sha256="ab"):
        config = {
            **MANIFEST.config,
            "join": {"plans": {"source": {"files": [f"{folder}/plans.csv"]}, "column": ["plan"]}},
            "transform": {"name": f"{folder}/clean.py:{function}"},
            "exclude_clients": {"file": f"{folder}/gone.txt"},
        }
        sources = [MANIFEST.sources[0].model_copy(update={"sha256": sha256})]
        changed = MANIFEST.model_copy(update={"config": config, "sources": sources})
        return make_run("central", manifest=changed)

    assert run("/a").shares_data_with(run("/b"))
    assert not run("/a").shares_data_with(run("/a", function="other"))
    assert not run("/a").shares_data_with(run("/a", sha256="cd"))


def private_run(split="test", **keys):
    run = make_run("federated", name="private", split=split, loss=0.5, auc=0.8)
    run.result["privacy"] = {
        "epsilon": 1.9921,
        "delta": 1e-5,
        "noise_multiplier": 1.5,
        "mechanism": "gaussian",
        "unit": "one <user>",
        "not_covered": ["the tuning"],
        **keys,
    }
    return run


def test_the_costs_of_federating_and_of_privacy_are_told_apart():
    central, federated = make_run("central"), make_run("federated", loss=0.4, auc=0.87)
    text = Page(private_run(), federated, central).text
    for words in (
        "What federating and privacy cost",
        "federated beside central. Federating worsens test AUC by 0.0300",
        "private beside federated. Adding privacy at epsilon 2 worsens test AUC by 0.0700",
        "Epsilon - - 2 Delta - - 1e-05",
        "at delta 1e-05, for one <user>.",
        "Not covered: the tuning",
    ):
        assert words in text
    assert "imulated" not in text
    assert "with privacy at epsilon 2 worsens test AUC by 0.1" in Page(central, private_run()).text
    assert "What privacy costs" in Page(federated, private_run()).text


def test_a_simulated_epsilon_is_marked_wherever_it_stands():
    simulated = {"epsilon": 1.234, "cohort": 5000, "population": 10**6}
    text = Page(make_run("central"), private_run(epsilon=None, simulated=simulated)).text
    assert text.count("1.24") == 3
    for words in (
        "a simulated epsilon 1.24 (really unbounded)",
        "Simulated epsilon (no guarantee) - 1.24",
        "Simulated, and not a guarantee. This run has the noise that 5,000 clients",
    ):
        assert words in text


@pytest.mark.parametrize("split", ["test", None])
def test_the_printed_summary_states_epsilon_even_without_scores(split):
    table = score_tables({"federated": private_run(split).result})[0]
    assert table.as_text().split()[-4:] == ["Epsilon", "2", "Delta", "1e-05"]
