"""What the report concludes, in report.json, in the terminal and on the page."""

import dataclasses
import json
import math

import numpy as np
import pytest
from scipy import stats

from launch.report.verdict import Verdict, as_text
from tests.launch.reports import Page, make_run, measured, private_run

#: `measured` gives a cost a standard error of 0.004, from ten blocks.
MARGIN = 0.004 * stats.t(9).ppf(0.975)
STEPS = np.arange(1, 21)
NOISE = np.random.default_rng(0).normal(0, 0.01, 20)


def content(*runs):
    return json.loads(Verdict.on(runs).as_json())


def pair(key, central, federated):
    scores = {"central": central, "federated": federated}
    return [measured(make_run(mode, loss=0.3, **{key: x})) for mode, x in scores.items()]


def colours(page):
    return {value for key, value in page.attributes if key == "class"} & {"better", "worse"}


@pytest.mark.parametrize(
    ("key", "central", "federated", "verdict", "words", "gain"),
    [
        ("auc", 0.9, 0.88, "worse", "worsens test AUC by about 0.020", "-0.020"),
        ("accuracy", 0.9, 0.925, "better", "improves test accuracy by about 2.5 points", "+2.5"),
        ("rmse", 3.0, 3.13, "worse", "worsens test RMSE by about 0.130", "-0.130"),
        ("rmse", 3.0, 2.0, "better", "improves test RMSE by about 1.000", "+1.000"),
        ("auc", 0.9, 0.895, "no clear difference", "any cost is likely under 0.015", "-0.005"),
    ],
)
def test_the_cost_of_federating_comes_first_and_a_gain_has_one_sign(
    key, central, federated, verdict, words, gain
):
    found, difference = content(*pair(key, central, federated)), federated - central
    expected = {"run": "federated", "against": "central", "metric": key, "verdict": verdict}
    expected |= {"difference": difference, "low": difference - MARGIN, "high": difference + MARGIN}
    assert {key: found["comparisons"][0][key] for key in expected} == pytest.approx(expected)
    first, *lines = as_text(found).splitlines()
    row = next(line for line in lines if line.startswith("federated  central"))
    assert words in first and gain in row.split() and row.endswith(verdict)


def test_only_a_clear_difference_has_a_colour():
    def page(federated):
        runs = pair("rmse", 3.0, federated)
        del runs[1].baselines["clients"]
        return Page(*runs)

    assert [colours(page(x)) for x in (2.9, 3.005, 3.1)] == [{"better"}, set(), {"worse"}]


def test_runs_that_lack_replicates_get_no_confident_verdict():
    runs = make_run("central"), make_run("federated", loss=0.6, auc=0.6)
    found = content(*runs)
    (only,) = found["comparisons"]
    assert (only["low"], only["high"], only["verdict"]) == (None, None, "no clear difference")
    assert "with --data" in as_text(found) and not colours(Page(*runs))


def with_curve(run, values, column="validation/auc"):
    rows = [{**run.rows[0], run.unit: n, column: x} for n, x in enumerate(values, 1)]
    return dataclasses.replace(run, rows=rows)


@pytest.mark.parametrize(
    ("curve", "is_unfinished"),
    [
        (0.6 + 0.01 * STEPS, True),
        (0.6 + 0.015 * STEPS + NOISE, True),
        ([0.6, 0.8], True),
        (0.8 + 0.0002 * STEPS, False),
        (0.8 - 0.3 * np.exp(-STEPS / 3), False),
        (0.8 + NOISE, False),
        (0.8 - 0.001 * (STEPS - 8) ** 2, False),
    ],
)
@pytest.mark.parametrize("place", [0, 1])
def test_a_run_that_was_still_improving_leaves_it_unfinished(curve, is_unfinished, place):
    runs = pair("auc", 0.9, 0.85)
    runs[place] = with_curve(runs[place], curve)
    found = content(*runs)
    assert found["comparisons"][0]["verdict"] == ("unfinished" if is_unfinished else "worse")
    remedy = ("Raise central.steps", "Raise federated.rounds")[place]
    assert (remedy in as_text(found)) == is_unfinished


def test_an_early_stop_and_a_privacy_budget_each_finish_a_run():
    central, plain, private = (*pair("auc", 0.9, 0.85), measured(private_run()))
    central.result["stopped_early"] = {"metric": "validation/loss", "patience": 1}
    rising = 0.6 + 0.01 * STEPS
    found = content(with_curve(central, rising), plain, with_curve(private, rising))
    assert [each["verdict"] for each in found["comparisons"][:2]] == ["worse", "worse"]


@pytest.mark.parametrize(
    ("losses", "verdict"),
    [([0.5] * 3, "unfinished"), (1 / STEPS, "unfinished"), ([0.5] * 12, "worse")],
)
def test_with_no_validation_curve_the_train_loss_decides(losses, verdict):
    central, federated = pair("auc", 0.9, 0.85)
    found = content(with_curve(central, losses, "train/loss"), federated)
    assert found["comparisons"][0]["verdict"] == verdict


@pytest.mark.parametrize(("score", "is_useless"), [(0.45, True), (0.52, True), (0.6, False)])
def test_a_run_that_is_no_better_than_the_trivial_baseline_is_said_to_be(score, is_useless):
    private = private_run()
    private.result["test"]["auc"] = score
    runs = *pair("auc", 0.9, 0.85), measured(private)
    how = "not clearly" if score > 0.5 else "no"
    found, words = content(*runs), f"private is {how} better than the majority class"
    assert len(found["summary"]) == 3
    for text in (found["summary"][-1], as_text(found), Page(*runs).text):
        assert (words in text) == is_useless


def test_a_ranking_model_stands_against_popularity():
    scores = {"loss": 1.0, "hit_rate_10": 0.3, "popularity_hit_rate_10": 0.4}
    found = content(measured(make_run("central", **scores)))
    assert found["comparisons"][0]["difference"] == pytest.approx(-0.1)
    assert "central is no better than the popularity baseline" in as_text(found)


@pytest.mark.parametrize("lost", [None, math.nan])
def test_a_score_that_is_not_a_number_is_never_passed_over(lost):
    central, federated = pair("auc", 0.9, 0.85)
    federated.result["test"]["auc"] = lost
    found = content(central, federated)
    assert "scores of federated are not finite, so not compared: test AUC." in as_text(found)
    assert "central" not in [each["against"] for each in found["comparisons"]]


def test_each_site_has_a_row_and_the_gain_over_alone_is_the_mean_within_them():
    runs = pair("auc", 0.9, 0.85)
    runs[1].baselines["clients"]["run"]["each"][0]["examples"] = 80
    alone = content(*runs)["comparisons"][1]
    shares = np.array([0.4, 0.2, 0.2, 0.2])
    assert alone["difference"] == pytest.approx(shares @ [0.2, 0.2, 0, -0.01])
    freedom = 9 * np.sum(shares**2) ** 2 / np.sum(shares**4)
    margin = stats.t(freedom).ppf(0.975) * 0.02 * np.linalg.norm(shares)
    assert alone["high"] - alone["difference"] == pytest.approx(margin)
    text = Page(*runs).text
    assert "each client alone federated central Gain over alone 95% interval Derby 1,500" in text
    assert "Bath 90 40 0.60 0.80 0.80 +0.20 +0.15 to +0.25" in text and "too few" not in text
    assert Page(measured(make_run("federated"), examples=20)).text.count("too few examples") == 4


def test_a_client_whose_own_loss_is_absurd_is_left_out():
    run = measured(make_run("federated"))
    run.baselines["clients"]["alone"]["each"][0]["loss"] = 3e29
    found = content(run)
    assert found["comparisons"][0]["difference"] == pytest.approx((0.2 + 0 - 0.01) / 3)
    assert "Training alone diverged for 1 client" in as_text(found)


def test_a_gain_over_clients_that_were_cut_short_is_unfinished():
    run = measured(make_run("federated"))
    assert content(run)["comparisons"][0]["verdict"] == "better"
    run.baselines["clients"]["alone"]["is_cut_short"] = True
    found = content(run)
    assert found["comparisons"][0]["verdict"] == "unfinished"
    assert "as the clients alone were still improving" in found["summary"][0]
    assert "training alone may be too high" in as_text(found)


@pytest.mark.parametrize("examples", [5, 40])
def test_with_class_weights_clients_are_compared_by_the_weighted_loss(examples):
    run = measured(make_run("federated"))
    for model, plain, weighted in (("run", 0.4, 0.3), ("alone", 0.05, 0.7)):
        scores = {"loss": plain, "accuracy": 1 - plain, "weighted_loss": weighted}
        run.baselines["clients"][model]["each"] = [{"examples": examples, **scores}] * 4
    alone = content(run)["comparisons"][0]
    assert (alone["metric"], alone["score"]) == ("weighted_loss", pytest.approx(0.3))
    assert "class-weighted loss within each client" in Page(run).text


def test_beside_a_private_run_sites_are_numbered():
    text = Page(*pair("auc", 0.9, 0.85), measured(private_run())).text
    assert "Site 1 1,500" in text and "Derby" not in text


def test_a_name_cannot_steer_the_terminal():
    central, federated = pair("auc", 0.9, 0.4)
    text = as_text(content(central, dataclasses.replace(federated, name="a\x1b[2J\nb")))
    assert "\x1b" not in text and r"a\x1b[2J\nb is no better" in text
