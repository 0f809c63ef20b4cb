import functools

import numpy as np
import pytest

from pipeline.features import quantiles
from pipeline.features.quantiles import Sketch


def sketch(values, shards):
    return functools.reduce(Sketch.merge, map(Sketch.of, np.array_split(values, shards)))


@pytest.mark.parametrize("seed", range(10))
def test_few_values_give_numpys_quantiles(seed):
    rng = np.random.default_rng(seed)
    values, buckets = rng.normal(size=rng.integers(200, 2000)).round(1), 2 ** rng.integers(1, 5)
    expected = np.quantile(values, np.arange(1, buckets) / buckets, method="inverted_cdf")
    assert sketch(values, 7).boundaries(buckets) == np.unique(expected).tolist()


def test_many_values_keep_their_ranks_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(quantiles, "_MERGED_POINTS", 1 << 14)
    values = np.random.default_rng(0).lognormal(size=1_000_000)
    merged = sketch(values, 40)
    assert len(merged.points) <= 1 << 16
    ranks = np.searchsorted(np.sort(values), merged.boundaries(100)) / len(values)
    np.testing.assert_allclose(ranks, np.arange(1, 100) / 100, atol=5e-4)


@pytest.mark.parametrize(
    ("values", "expected"),
    [([], []), ([3] * 9, []), ([0] * 98 + [1, 2], [0]), ([1, 2] + [5] * 98, [2])],
)
def test_ties_make_fewer_buckets_and_no_empty_one(values, expected):
    assert sketch(np.array(values, float), 3).boundaries(4) == expected


def test_a_common_value_keeps_apart_from_those_below():
    values = np.append(np.arange(20_000.0), np.full(500_000, 1e6))
    assert Sketch.of(values).boundaries(4) == [19_999]
