"""The mechanisms of the statistics, attacked on neighbouring datasets and held against NumPy."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from federated.privacy.statistics import mechanisms, scales
from federated.privacy.statistics.mechanisms import Column, Noise
from federated.privacy.statistics.scales import Scale

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]

MU, DELTA, TRIALS = 1.0, 0.01, 600
SURE = 5 / MU  # The count at which a bin begins to show.


def column(*clients):
    owners = np.repeat(np.arange(len(clients)), list(map(len, clients)))
    values = [value for own in clients for value in own]
    return Column(pa.array(values) if isinstance(values[0], str) else np.array(values), owners)


def selected(texts, noise):
    return mechanisms.select(texts, noise, DELTA).get("a", 0)


def spread(numbers, noise):
    found, _ = scales.scale(numbers, 1000, noise)
    return found.spread if found else 0


#: Each has a score, some clients that stand on the edge of another answer, and one who tips it.
ATTACKS = {
    "histogram": (lambda x, noise: mechanisms.histogram(x, 2, noise)[0], [[1]], [0] * 50),
    "median": (lambda x, noise: mechanisms.median(x, noise)[0], [[0.0], [9.0]] * 99, [9.0] * 50),
    "select": (selected, [["a"]] * 30, ["a"] * 50),
    "scale": (spread, [[0.0]] * 400 + [[1.0]] * 50 + [[8.0]] * 6, [8.0] * 50),
    "boundaries": (
        lambda x, noise: scales.boundaries(x, Scale(0, 1), 2, noise)[0],
        [[-1.0], [1.0]] * 99,
        [1.0] * 200,
    ),
    "mean": (lambda x, noise: scales.mean(x, noise), [[1.0]] * 50 + [[64.0]] * 20, [64.0] * 50),
    "is_common": (scales.is_common, [[True]] * 3, [True] * 50),
    "length": (lambda x, noise: scales.length(x, noise) or 0, [[9]] * 5, [9] * 50),
}
#: A client's repeats of a value count once in these, with or without the scaling of its weights.
BOUNDED_TWICE = ("select", "length")


def proved_mu(score, without, with_):
    """Returns the `mu` that the best threshold on `score` shows the mechanism to have at least."""
    rng = np.random.default_rng(0)
    out, in_ = (
        np.array([score(data, Noise(MU, rng)) for _ in range(TRIALS)], float)
        for data in (without, with_)
    )
    cuts = np.quantile([*out, *in_], [0.1, 0.3, 0.5, 0.7, 0.9], method="lower")
    false, true = ((each[:, None] > cuts).sum(axis=0) for each in (out, in_))
    # Clopper and Pearson's bounds.
    most_false = np.nan_to_num(stats.beta.isf(1e-3, false + 1, TRIALS - false), nan=1)
    least_true = np.nan_to_num(stats.beta.ppf(1e-3, true, TRIALS - true + 1))
    return np.max(stats.norm.ppf(least_true) - stats.norm.ppf(most_false))


def attack(name):
    score, others, one = ATTACKS[name]
    return proved_mu(score, column(*others), column(*others, one))


@pytest.fixture
def no_noise(monkeypatch):
    monkeypatch.setattr(Noise, "added_to", lambda self, sums: np.asarray(sums))


@pytest.fixture
def no_bound(monkeypatch):
    monkeypatch.setattr(mechanisms, "_bounded", lambda amounts, owners, norm: amounts)


@pytest.mark.parametrize("name", ATTACKS)
def test_no_attack_learns_more_than_the_share(name):
    found = attack(name)
    assert found <= MU
    if name in ("histogram", "select", "is_common"):  # There the attack is the best possible.
        assert found > MU / 2


@pytest.mark.parametrize("name", ATTACKS)
def test_the_attack_succeeds_without_the_noise(name, no_noise):
    assert attack(name) > MU


@pytest.mark.parametrize("name", [name for name in ATTACKS if name not in BOUNDED_TWICE])
def test_the_attack_succeeds_without_the_bound(name, no_bound):
    assert attack(name) > MU


def of_many_values():
    def total(texts, noise):
        return sum(mechanisms.select(texts, noise, DELTA).values())

    values = list("abcdefghijklmnop")
    others = [[value] for value in values] * 20
    return proved_mu(total, column(*others), column(*others, values))


def of_many_lengths():
    others = [[2**k] for k in range(15)] * 5
    without, with_ = column(*others), column(*others, [2**k for k in range(15)])
    seen = []

    def total(lengths, noise):
        scales.length(lengths, noise)
        return seen.pop().sum()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scales, "_denoised", lambda counts, _: seen.append(counts) or counts)
        return proved_mu(total, without, with_)


@pytest.mark.parametrize("spread_out", [of_many_values, of_many_lengths])
def test_a_client_gains_nothing_by_many_values_unless_the_bound_is_gone(spread_out, request):
    assert MU / 2 < spread_out() <= MU
    request.getfixturevalue("no_bound")
    assert spread_out() > MU


@pytest.mark.parametrize("count", [1, 30, 2000])
def test_a_clients_own_values_come_out_no_more_often_than_delta(count):
    rng, own = np.random.default_rng(0), column([f"v{n}" for n in range(count)])
    out = sum(bool(mechanisms.select(own, Noise(MU, rng), DELTA)) for _ in range(1500))
    assert stats.binomtest(out, 1500, DELTA, alternative="greater").pvalue > 0.01
    if count == 2000:  # The threshold is no higher than it must be.
        assert out > 1500 * DELTA / 3


@pytest.mark.parametrize(
    ("deviation", "delta", "passed"), [(1.0, 0.01, 4.151043), (20.0, 3e-7, 121.649595)]
)
def test_the_threshold_is_where_opendp_gives_this_delta(deviation, delta, passed):
    """`make_gaussian_threshold` of OpenDP maps these back to delta, for 500 values a client."""
    assert mechanisms.threshold(deviation, delta) == pytest.approx(passed, abs=1e-5)


def one_row_each(values):
    return Column(np.asarray(values, float), np.arange(len(values)))


DISTRIBUTIONS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "uniform": lambda rng, n: rng.uniform(size=n),
    "exponential": lambda rng, n: rng.exponential(size=n),
    "coin": lambda rng, n: rng.integers(2, size=n),
    "rare flag": lambda rng, n: rng.random(n) < 0.1,
    "half zeros": lambda rng, n: rng.integers(2, size=n) * rng.uniform(1, 2, n),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-20, 0), (1e25, -1e26), (1e4, 1.7e9)])
def test_a_scale_is_found_in_any_unit_beside_an_extreme_client(name, unit, offset):
    rng = np.random.default_rng(0)
    for _ in range(10):
        values = DISTRIBUTIONS[name](rng, 3000) * unit + offset
        found, has_gaps = scales.scale(one_row_each([*values, 3e38]), 3000, Noise(0.05, rng))
        assert abs(found.centre - values.mean()) < 1.2 * values.std()
        others = values[values != found.centre] - found.centre
        assert 0.5 < found.spread / np.sqrt(np.mean(others**2)) < 2
        assert not has_gaps


def test_a_sentinel_does_not_flatten_the_rest_and_gaps_are_noticed():
    rng = np.random.default_rng(0)
    values = rng.choice([0, 99999, np.nan], 5000, p=[0.8, 0.1, 0.1]) + rng.normal(size=5000)
    found, has_gaps = scales.scale(one_row_each(values), 5000, Noise(0.1, rng))
    assert 0.7 < found.spread < 1.4 and found.reach < 32 and has_gaps


@pytest.mark.parametrize("size", [1e-3, 1e4])
def test_a_column_that_is_nearly_always_zero_has_the_scale_of_the_rest(size):
    rng = np.random.default_rng(0)
    values = (rng.random(60_000) < 0.02) * rng.uniform(size / 100, size, 60_000)
    found, _ = scales.scale(Column(values, np.arange(60_000) // 20), 3000, Noise(0.04, rng))
    assert found.centre == 0 and size / 3 < found.spread < size


def test_too_few_clients_give_no_scale_rather_than_a_wrong_one():
    rng = np.random.default_rng(0)
    for clients in (4, 40, 100, 200, 400):
        for _ in range(40):
            numbers = one_row_each(rng.normal(1000, 10, clients))
            found, _ = scales.scale(numbers, clients, Noise(0.1, rng))
            assert not (found and found.spread) or abs(found.centre - 1000) + found.spread < 2000


def test_boundaries_part_a_skewed_column_into_equal_shares():
    rng = np.random.default_rng(0)
    numbers = one_row_each(rng.lognormal(size=20_000))
    found, _ = scales.scale(numbers, 20_000, Noise(0.1, rng))
    edges = scales.boundaries(numbers, found, 5, Noise(0.1, rng))
    shares = np.bincount(np.searchsorted(edges, numbers.values)) / 20_000
    np.testing.assert_allclose(shares, 0.2, atol=0.03)


def test_a_mean_and_a_length_ignore_one_extreme_client():
    rng = np.random.default_rng(0)
    weights = rng.uniform(500, 1500, 2000)
    mean = scales.mean(one_row_each([*weights, 1e30]), Noise(0.1, rng))
    assert mean == pytest.approx(weights.mean(), rel=0.1)
    lengths = Column(np.append(rng.integers(1, 30, 2000), 9999), np.arange(2001))
    assert scales.length(lengths, Noise(0.1, rng)) == 64
