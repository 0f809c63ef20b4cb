"""Sampling, noise and epsilon of the two mechanisms, without training."""

import math

import dp_accounting as dp
import numpy as np
import pytest
from scipy import stats

from federated.privacy.ftrl import Ftrl
from federated.privacy.gaussian import Gaussian
from federated.privacy.secret import Secret

SECRET = Secret(0)


@pytest.mark.parametrize(
    ("population", "cohort", "rounds", "published"),
    [(10**5, 100, 10**3, 1.07), (10**5, 100, 10**4, 1.18), (10**6, 10**4, 10**3, 3.06)],
)
def test_epsilon_is_dp_accountings_and_below_mcmahans(population, cohort, rounds, published):
    delta, one = population**-1.1, dp.GaussianDpEvent(1.0)
    direct = dp.pld.PLDAccountant().compose(
        dp.PoissonSampledDpEvent(cohort / population, one), rounds
    )
    epsilon = Gaussian(population, cohort, SECRET).epsilon(1.0, rounds, delta)
    assert epsilon == pytest.approx(direct.get_epsilon(delta), rel=1e-4)
    assert epsilon <= published


@pytest.mark.parametrize(("rounds", "trees"), [(7, [7]), (10, [10]), (33, [10, 10, 10, 3])])
def test_every_tree_that_a_client_is_in_costs_its_own_epsilon(rounds, trees):
    def rdp(*events):
        accountant = dp.rdp.RdpAccountant(None, dp.NeighboringRelation.REPLACE_SPECIAL)
        return accountant.compose(dp.ComposedDpEvent(list(events))).get_epsilon(1e-5)

    epsilon = Ftrl(105, 10, SECRET).epsilon(5.0, rounds, 1e-5)
    direct = rdp(*(dp.SingleEpochTreeAggregationDpEvent(5.0, leaves) for leaves in trees))
    # From first principles: a client is in one node of each level, and each node is a Gaussian.
    nodes = sum(leaves.bit_length() for leaves in trees)
    assert epsilon == pytest.approx(direct) == rdp(dp.GaussianDpEvent(5 / math.sqrt(nodes)))


@pytest.mark.parametrize(("kind", "target"), [(Gaussian, 0.5), (Ftrl, 0.5), (Ftrl, 300)])
def test_calibration_finds_the_least_noise(kind, target):
    mechanism = kind(1000, 50, SECRET)
    noise = mechanism.calibrate(target, 100, 1e-5)
    assert (
        mechanism.epsilon(noise, 100, 1e-5) <= target < mechanism.epsilon(noise / 1.002, 100, 1e-5)
    )


@pytest.mark.parametrize("kind", [Gaussian, Ftrl])
def test_extremes_give_numbers_in_order(kind, caplog):
    mechanism = kind(1000, 500, SECRET)
    spent = [mechanism.epsilon(noise, 10**7, 1e-9) for noise in (1e-12, 0.01, 1e4, 1e9)]
    assert np.isfinite(spent).all() and spent == sorted(spent, reverse=True)
    assert mechanism.calibrate(1e-9, 10**7, 1e-9) is None
    assert mechanism.calibrate(1e300, 10, 1e-9) == 0.01
    assert not caplog.records


def test_each_client_takes_part_by_a_coin_of_its_own():
    sampler, taken = Gaussian(6, 2, SECRET), np.zeros((6000, 6), int)
    for round, row in enumerate(taken, 1):
        np.add.at(row, sampler(round), 1)
    assert taken.max() == 1
    # Every one of the 64 possible cohorts, the empty one too, comes as often as coins would give.
    sizes = np.array([cohort.bit_count() for cohort in range(64)])
    expected = len(taken) * (1 / 3) ** sizes * (2 / 3) ** (6 - sizes)
    found = np.bincount(taken @ 2 ** np.arange(6), minlength=64)
    assert stats.chisquare(found, expected).pvalue > 0.01
    assert abs(np.corrcoef(taken[1:].ravel(), taken[:-1].ravel())[0, 1]) < 0.02


def test_ftrl_takes_a_client_at_most_once_a_tree():
    sampler = Ftrl(23, 5, SECRET)
    epochs = np.array([sampler(round) for round in range(1, 41)]).reshape(10, 20)
    assert all(len(set(epoch)) == 20 for epoch in epochs) and len(np.unique(epochs)) == 23


def test_a_prefix_sum_has_the_noise_of_its_nodes_alone():
    tree = Ftrl(13, 1, SECRET)
    noise = np.array([tree.noise(round, 40_000) for round in range(1, 27)]).reshape(2, 13, -1)
    sums = noise.cumsum(axis=1).reshape(26, -1)
    nodes = [{(b, n >> b) for b in range(4) if n >> b & 1} for n in range(1, 14)]
    shared = np.kron(np.eye(2), [[len(a & b) for a in nodes] for b in nodes])
    np.testing.assert_allclose(np.cov(sums), shared, atol=0.08)


def test_gaussian_noise_is_normal_and_fresh_each_round():
    first, second = (Gaussian(10, 1, SECRET).noise(round, 40_000) for round in (1, 2))
    assert stats.kstest(first, "norm").pvalue > 0.01
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02
