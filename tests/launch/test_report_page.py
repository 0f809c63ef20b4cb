import dataclasses
import math

import pytest

from launch.report import charts, configs
from launch.report.plot import Axis, Line, Plot
from launch.report.runs import StoredRun
from launch.report.scores import score_tables
from launch.report.series import Point, gather
from tests.launch.reports import MANIFEST, Page, make_run, measured, private_run, repeat


def test_the_text_table_lines_up_and_marks_what_a_run_lacks():
    results = {"a": {"test": {"examples": 5, "auc": 0.5, "f1": 0.25}}, "b": {"test": {"auc": 1.0}}}
    (table,) = score_tables(results)
    assert table.as_text().splitlines() == [
        "test        a       b",
        "AUC    0.5000   1.000",
        "F1     25.00%       -",
    ]


def test_curves_run_by_passes_rounds_time_and_bytes():
    run = make_run("federated")
    assert run.curve("train/loss") == [(0.5, 0.3), (1.0, 0.3)]
    assert run.curve("test/auc") == [(1.0, 0.9)]
    along = [run.curve("test/auc", axis) for axis in ("round", "seconds", "bytes")]
    assert along == [[(20, 0.9)], [(1.0, 0.9)], [(8000, 0.9)]]
    assert not any(make_run("central").curve("test/auc", axis) for axis in ("round", "bytes"))


def test_central_stands_beside_federated_whatever_their_order():
    page = Page(make_run("federated", loss=0.4, auc=0.85), make_run("central"))
    assert "Federating gives a test AUC of 0.850, against 0.900" in page.text
    assert "AUC 0.9000 0.8500" in page.text
    assert all(f"Test AUC by {axis}" in page.text for axis in ("round", "time", "traffic"))
    for absent in ("majority class", " alone", "Client sizes", "Label skew", "Rejected rows"):
        assert absent not in page.text
    for fact in ("Train 2,000 4", "missing_label 5", "3 distinct; 9 missing", "25.0% positive"):
        assert fact in page.text


def test_a_run_says_where_it_started_and_which_weights_were_scored():
    run = make_run("federated")
    run.config["federated"]["warm_start"] = {"run": "/a/<b>"}
    run.result["stopped_early"] = {"metric": "validation/auc", "patience": 1}
    run.result["best"] = {"metric": "validation/auc", "round": 1}
    for words in ("weights of /a/<b>.", "stopped early", "of round 1, the best by validation/auc"):
        assert words in Page(run).text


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
    page = Page(StoredRun("new", {"central": {}}, MANIFEST, rows=[], result=None))
    assert "0 steps of central training" in page.text
    assert "svg" not in page.tags


def test_the_same_bytes_in_another_folder_are_the_same_data():
    config = {**MANIFEST.config, "source": {"format": "csv", "files": ["/b/x.csv"]}}
    moved = make_run("federated", manifest=MANIFEST.model_copy(update={"config": config}))
    assert moved.dataset == make_run("central").dataset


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

    assert run("/a").dataset == run("/b").dataset
    assert run("/a").dataset != run("/a", function="other").dataset
    assert run("/a").dataset != run("/a", sha256="cd").dataset


def test_the_costs_of_federating_and_of_privacy_are_told_apart():
    central, federated = make_run("central"), make_run("federated", loss=0.4, auc=0.87)
    central, federated, private = map(measured, (central, federated, private_run()))
    text = Page(private, federated, central).text
    for words in (
        "What federating and privacy cost",
        "Federating worsens test AUC by about 0.030, from 0.900 with all the data in one place to",
        "Adding privacy at epsilon 2 worsens test AUC by about 0.070, from 0.870 without it to",
        "Effect of privacy Worse private against federated",
        "The plain twin, federated, was tuned like any plain run, on exact data, and is outside",
        "It holds for these trained models",
        "Epsilon - - 2 - Delta - - 1e-05 -",
        "at delta 1e-05, for one <user>.",
        "Not covered: the tuning",
    ):
        assert words in text
    assert "imulated" not in text
    assert "with privacy at epsilon 2 worsens test AUC by about 0.1" in Page(central, private).text
    assert "What privacy costs" in Page(federated, private).text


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


@pytest.mark.parametrize("norm", ["batch", "group"])
def test_it_says_when_the_trainers_had_different_models(norm):
    runs = [make_run("central"), make_run("federated")]
    for run, own in zip(runs, ["batch", norm], strict=True):
        run.config["model"] = {"name": "resnet", "norm": own}
    assert ("model.norm (was batch, now group)" in Page(*runs).text) == (norm == "group")


def test_privacy_is_not_blamed_for_another_model():
    def run(made, model):
        return dataclasses.replace(made, config={**made.config, "model": {"name": model}})

    mlp = run(make_run("federated", name="mlp", loss=0.3, auc=0.9), "mlp")
    linear = run(make_run("federated", name="linear", loss=0.4, auc=0.81), "linear")
    private = run(private_run(), "linear")
    text = Page(mlp, linear, private).text
    assert "private against linear" in text and "the model changes too" not in text
    assert "From mlp to private the model changes too" in Page(mlp, private).text


def test_baselines_stand_beside_the_runs():
    runs = make_run("central"), make_run("federated", loss=0.4, auc=0.86)
    central, federated = map(measured, runs)
    federated.baselines["clients"]["alone"]["is_cut_short"] = True
    text = Page(central, federated).text
    for words in (
        "The task is to predict whether 'late' is above 15, from 1 feature. The data is x.csv",
        "central federated majority class AUC 0.9000 0.8600 0.5000",
        "It gives up 10% of the lead over the majority class.",
        "They were still improving: for more, raise federated.train_alone.steps.",
        "From 10 to 1,500 training examples. The median client has 90.",
        "These clients 0.300 By chance, at their sizes 0.040",
        "x: ... is not a number 1 x.csv, line 7 Other reasons 1",
    ):
        assert words in text


def test_a_client_that_diverged_ranks_last_and_is_told_of():
    splits = MANIFEST.splits | {"test": MANIFEST.splits["test"].model_copy(update={"clients": 50})}
    run = make_run("federated", manifest=MANIFEST.model_copy(update={"splits": splits}))
    run = measured(run, examples=2)
    run.baselines["clients"]["alone"]["each"][3]["loss"] = None
    text = Page(run).text
    assert "Test loss of each client" in text and "Training alone diverged for 1 client" in text
    assert "each client alone 1 diverged not finite 0.450 not finite" in text


def test_time_leaves_out_what_compiling_took_at_the_start_and_after_a_resume():
    run, seconds = make_run("central"), [9.0, 0.2, 0.3, 0.2, 7.0, 0.2, 0.1]
    rows = [{"step": n, "seconds": x, "examples": 100} for n, x in enumerate(seconds)]
    times = dataclasses.replace(run, rows=rows).along("seconds")
    assert times == pytest.approx([0.2, 0.4, 0.7, 0.9, 1.1, 1.3, 1.4])


def repeats(mode, *aucs):
    return [repeat(make_run(mode, loss=0.3, auc=auc), seed) for seed, auc in enumerate(aucs)]


def test_repeats_give_a_mean_and_a_band():
    runs = [*repeats("central", 0.88, 0.9, 0.92), *repeats("federated", 0.8, 0.86)]
    page = Page(*runs)
    assert "Test central federated AUC 0.9000 0.8300" in page.text and "polygon" in page.tags
    assert gather(runs)[0].curve("test/auc", "passes") == [pytest.approx((1, 0.9, 0.88, 0.92))]


def test_only_finished_runs_that_differ_in_nothing_but_the_seed_are_repeats():
    first, second, other, running = repeats("federated", 0.8, 0.8, 0.8, 0.8)
    other.config["federated"] = {"rounds": 5}
    copy = dataclasses.replace(first, name="copy")
    found = gather([first, second, other, dataclasses.replace(running, result=None), copy])
    names = ["federated", "federated/seed-2", "federated/seed-3", "copy"]
    assert [(each.name, len(each.runs)) for each in found] == [
        *zip(names, [2, 1, 1, 1], strict=True)
    ]


def test_repeats_may_differ_in_what_the_search_chose_and_in_nothing_else():
    runs = repeats("federated", 0.8, 0.8, 0.8)
    for run, rate, size in zip(runs, (1, 2, 3), (8, 8, 16), strict=True):
        run.config["federated"] = {"server_optimizer": {"learning_rate": rate}, "batch_size": size}
        run.result["search"] = {"chosen": ["server_optimizer", "batch"], "trials": 15}
    assert [len(each.runs) for each in gather(runs)] == [2, 1]
    assert "chosen by 15 trials on validation: server_optimizer, batch." in Page(*runs).text


def test_a_repeat_that_diverged_is_not_averaged_away():
    good = repeats("federated", 0.8)
    text = Page(make_run("central"), *good, repeat(make_run("federated", loss=math.nan), 1)).text
    assert "federated/seed-1 diverged" in text and "Federating" not in text


@pytest.mark.parametrize(
    ("client", "split", "counters", "is_same"),
    [
        ({}, "example", {}, True),
        ({}, "time", {}, True),
        ({}, "client", {}, False),
        ({}, "leave_last_out", {}, False),
        ({"max_examples": 5}, "example", {}, False),
        ({}, "example", {"missing_client": 3}, False),
    ],
)
def test_other_clients_compare_only_where_they_choose_no_rows(client, split, counters, is_same):
    def run(mode, column):
        config = {**MANIFEST.config, "split": {"by": split}, "client": {"column": column, **client}}
        changed = MANIFEST.model_copy(update={"config": config, "counters": counters})
        return make_run(mode, manifest=changed)

    text = Page(run("central", "carrier"), run("federated", "aircraft")).text
    assert ("Federating" in text, "differently prepared" in text) == (is_same, not is_same)


def test_final_scores_stand_at_their_epsilon_and_a_simulated_one_apart():
    simulated = {"epsilon": 0.5, "cohort": 5000, "population": 10**6}
    private = [private_run(epsilon=8), private_run(epsilon=None, simulated=simulated)]
    runs = [dataclasses.replace(run, name=name) for run, name in zip(private, "ab", strict=True)]
    final, along = charts.epsilon_charts(gather([make_run("central"), *runs]))
    assert [(line.name, line.points[0][:2], line.hollow) for line in final.lines] == [
        ("a", (8, 0.8), False),
        ("b (simulated epsilon, no guarantee)", (0.5, 0.8), True),
    ]
    assert [(level.name, level.value) for level in final.levels] == [("central", 0.9)]
    assert [line.name for line in along.lines] == ["a"]


def test_only_the_keys_that_differ_are_listed():
    central, one, two = make_run("central"), *repeats("federated", 0.8, 0.8)
    central.config["central"] = {"epochs": 3}
    one.config["federated"] = {
        "rounds": 5,
        "optimizer": {"name": "sgd", "rate": 1},
        "x": [{"k": 1}],
    }
    two.config["federated"] = {
        "rounds": 5,
        "optimizer": {"name": "sgd", "rate": 2},
        "x": [{"k": 3}],
    }
    two.config["federated"] |= {"privacy": {"epsilon": 2, "seed": None}, "new": {"key": None}}
    found = configs.differing(gather([central, one, two]))
    assert {key: [text for text, _ in values] for key, values in found.items()} == {
        "seed": ["0", "1"],
        "federated.optimizer.rate": ["1", "2"],
        "federated.x.k": ["1", "3"],
        "federated.privacy": ["not set", "epsilon: 2"],
    }


def test_scores_from_client_eval_are_shown():
    run = make_run("federated")
    seen = {"clients": 3, "examples": 9, "loss": {"mean": 0.3, "median": 0.2, "worst_tenth": None}}
    run.result["test"] |= {"seen": seen, "unseen": {"clients": 0}}
    assert "Seen 3 0.3000 0.2000 not finite A seen client" in Page(run).text


@pytest.mark.parametrize(
    ("values", "log"),
    [
        *(([0.0], False), ([0.9, 0.9], False), ([-3, 1e-9], False), ([0.90001, 0.90003], False)),
        *(([0.3, 1e38], False), ([1], True), ([2e-3, 5e11], True)),
    ],
)
def test_an_axis_holds_its_values_under_a_few_distinct_ticks(values, log):
    axis = Axis.over(values, log=log)
    places, labels = zip(*axis.ticks, strict=True)
    assert all(0 <= place <= 100 for place in (*places, *map(axis.place, values)))
    assert 2 <= len(set(labels)) == len(labels) <= 7


def test_a_long_curve_is_thinned_and_keeps_its_end():
    points = [Point(x, x, x, x) for x in range(1, 100_002)]
    (line,) = Plot.of("", "", [Line("", "", points)]).lines
    assert 100 < len(line.points) <= 300 and line.points[-1] == points[-1]
