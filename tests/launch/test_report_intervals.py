"""The jackknife and its intervals, against SciPy, DeLong's variance and a known gap."""

import math

import numpy as np
import pytest
from scipy import stats

from benchmarks import coverage
from federated.evaluation import jackknife
from federated.evaluation.jackknife import Tally
from federated.privacy.composition import composed
from launch.report import intervals
from launch.report.intervals import Gap, Uncertainty
from launch.report.metrics import Digits, metrics_among
from models.metrics import auc


def replicates_of_mean(*strata):
    def mean(sums):
        return {"mean": float(sums["total"]) / float(sums["count"])}

    tally = Tally(mean, list(map(len, strata)))
    for block, value in enumerate(np.concatenate(strata)):
        tally.add(block, {"total": value / 2, "count": 1})
        tally.add(block, {"total": value / 2})
    return tally.estimates()["replicates"]["mean"]


def test_for_a_mean_it_is_the_paired_t_interval():
    ours, theirs = np.random.default_rng(0).uniform(size=(2, 7))
    found = intervals.paired(replicates_of_mean(ours), replicates_of_mean(theirs))
    low, high = stats.ttest_rel(ours, theirs).confidence_interval()
    assert found.margin == pytest.approx((high - low) / 2)


def test_sites_count_as_given_however_far_apart_they_lie():
    one, other = np.random.default_rng(0).normal([[0], [100]], 1, size=(2, 200))
    found = intervals.jackknife(replicates_of_mean(one, other))
    assert found.variance == pytest.approx((stats.sem(one) ** 2 + stats.sem(other) ** 2) / 4, 0.01)


def test_sites_too_small_to_cut_are_resampled_among_themselves():
    values = np.random.default_rng(0).normal(size=(9, 1))
    found = intervals.jackknife(replicates_of_mean(*values))
    assert found.variance == pytest.approx(stats.sem(values.ravel()) ** 2)


def test_the_aucs_own_sums_give_delongs_error():
    rng, rows = np.random.default_rng(0), 20_000
    labels, common = rng.random(rows) < 0.2, rng.normal(size=rows)
    models = (labels + common + rng.normal(0, [[0.1], [0.2]], (2, rows))).astype(np.float32)
    (sizes,), sides, placements = jackknife.blocks_of_rows([rows]), [], []
    for scores in models:
        tally = Tally(lambda sums: {"auc": auc.area(sums["scores"])}, [len(sizes)])
        for block, part in enumerate(np.split(np.arange(rows), np.cumsum(sizes)[:-1])):
            ones = np.ones(len(part), np.float32)
            tally.add(block, {"scores": auc.histogram(labels[part], scores[part], ones)})
        sides.append(tally.estimates()["replicates"]["auc"])
        classes = scores[labels], scores[~labels]
        pairs = zip(classes, classes[::-1], strict=True)
        placements.append([np.searchsorted(np.sort(b), a) / len(b) for a, b in pairs])
    delong = math.hypot(*(stats.sem(a - b) for a, b in zip(*placements, strict=True)))
    assert math.sqrt(intervals.paired(*sides).variance) == pytest.approx(delong, rel=0.15)


def test_there_is_no_interval_where_one_block_holds_all_of_a_class():
    assert intervals.paired([[0.5, None, 0.6]], [[0.5, 0.5, 0.5]]) is None


def test_no_block_of_a_site_is_a_single_row():
    blocks = jackknife.blocks_of_rows([5, 30, 10_000])
    assert list(map(sum, blocks)) == [5, 30, 10_000] and min(map(min, blocks)) == 3


@pytest.mark.parametrize(
    "name", ["40 uneven clients", "4 sites, 185 rows", "Within each of 4 sites"]
)
def test_a_known_gap_is_covered(name):
    regime = next(each for each in coverage.REGIMES if each.name == name)
    truth = coverage.true_gap(regime, rows=400_000)
    share, _ = coverage.coverage(regime, truth, 200, np.random.default_rng(0))
    assert 0.91 <= share <= 0.985


def test_splits_get_the_corrected_variance_and_no_less_than_their_rows_show():
    def margin(differences, error):
        gaps = [Gap([x], [0.0], Uncertainty(error**2, 1e9)) for x in differences]
        return intervals.over_splits(gaps, held_out_per_train=0.25).margin

    spread = [0.01, 0.05, -0.02, 0.03]
    corrected = math.sqrt((1 / 4 + 0.25) * np.var(spread, ddof=1))
    assert margin(spread, 0.02) == pytest.approx(stats.t(3).ppf(0.975) * corrected)
    assert margin([0.01] * 4, 0.02) == pytest.approx(1.96 * 0.02 * math.sqrt(0.5), rel=1e-3)


def test_seeds_on_the_same_rows_do_not_shrink_the_error_of_those_rows():
    ours = [0.80, 0.83, 0.86]
    found = intervals.on_fixed_rows([Gap(ours, [0.7] * 3, Uncertainty(0.02**2, 99))])
    assert found.variance == pytest.approx(0.02**2 + stats.sem(ours) ** 2)


@pytest.mark.parametrize(
    ("key", "margin", "value", "shown"),
    [
        ("auc", 0.04, 0.86551, "0.87"),
        ("auc", 0.016, 0.86551, "0.866"),
        ("accuracy", 0.06, 0.7872, "79%"),
        ("rmse", 450.0, 12_345.6, "12,300"),
        ("rmse", 4e-7, 1.234e-5, "0.0000123"),
        ("loss", 1e28, 0.0441, "0.044"),
        ("loss", 1e27, 5.43e27, "5.4e+27"),
        ("rmse", 4e-17, 1.234e-15, "1.23e-15"),
        ("rmse", None, 1.234e-5, "0.0000123"),
    ],
)
def test_no_more_digits_are_shown_than_the_margin_supports(key, margin, value, shown):
    assert Digits(metrics_among({key})[0], margin).score(value) == shown


def test_neither_a_bound_nor_an_end_of_an_interval_is_rounded_to_zero():
    rmse, accuracy = (metrics_among({key})[0] for key in ("rmse", "accuracy"))
    assert [Digits(rmse, 0.01).bound(x) for x in (0.00021, 0.0141)] == ["0.0003", "0.015"]
    assert Digits(accuracy, 0.01).bound(0.014) == "1.4 points"
    assert Digits(rmse, 7400).interval(7700) == "+300 to +15,000"
    assert Digits(rmse, 8000).interval(7960) == "\N{MINUS SIGN}40 to +16,000"


@pytest.mark.parametrize(("mechanism", "rate"), [("gaussian", 0.1), ("ftrl", 1.0)])
def test_repeated_private_runs_compose_as_the_accountant_has_it(mechanism, rate):
    import dp_accounting as dp

    def epsilon(repeats, statistics):
        rounds = dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(8.0))
        accountant = dp.pld.PLDAccountant().compose(rounds, 20 * repeats)
        if statistics:
            accountant.compose(dp.GaussianDpEvent(9.0), repeats)
        return accountant.get_epsilon(1e-5 * repeats)

    rounds = {"noise_multiplier": 8.0, "rounds": 20, "sampling_rate": rate}
    shares = {"rounds": rounds | {"epsilon_alone": epsilon(1, False)}}
    shares["scales"] = {"noise_multiplier": 9.0, "threshold_delta": 0.0}
    old = {"epsilon": epsilon(1, True), "delta": 1e-5, "mechanism": mechanism}
    together = composed([old | {"shares": shares}] * 3)
    assert together == pytest.approx(
        {"repeats": 3, "epsilon": epsilon(3, True), "delta": 3e-5}, 2e-3
    )
    assert composed([old] * 3)["epsilon"] == pytest.approx(3 * old["epsilon"])
