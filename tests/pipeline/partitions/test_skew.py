import itertools
import math
from collections import Counter

import numpy as np
import pytest

from pipeline import schema
from pipeline.errors import InputError
from pipeline.partitions.dirichlet import Dirichlet
from pipeline.partitions.quantity import Quantity


def dirichlet(count, alpha, **bounds):
    return Dirichlet(partition="dirichlet", count=count, alpha=alpha, **bounds)


def holdings(runs, class_sizes, count):
    """Examples by client and class, found as a worker finds them: one place at a time."""
    assert runs.sizes.sum() == sum(class_sizes)
    table = np.zeros((count, len(class_sizes)), int)
    classes = np.repeat(np.arange(len(class_sizes)), class_sizes)
    np.add.at(table, (runs.clients_at(np.arange(len(classes))), classes), 1)
    return table


def dirichlet_multinomial(counts, alpha):
    n, total = sum(counts), alpha * len(counts)
    log = math.lgamma(total) + math.lgamma(n + 1) - math.lgamma(n + total)
    for x in counts:
        log += math.lgamma(x + alpha) - math.lgamma(alpha) - math.lgamma(x + 1)
    return math.exp(log)


@pytest.mark.parametrize("alpha", [0.03, 0.5, 20])
@pytest.mark.parametrize(("count", "size"), [(3, 5), (4, 3)], ids=["shares", "urn"])
def test_a_class_follows_the_dirichlet_multinomial(count, size, alpha):
    sizes = np.full(3000, size)
    runs = dirichlet(count, alpha).draw(sizes, np.random.default_rng(0))
    seen = Counter(map(tuple, holdings(runs, sizes, count).T.tolist()))

    outcomes = [c for c in itertools.product(range(size + 1), repeat=count) if sum(c) == size]
    expected = {c: len(sizes) * dirichlet_multinomial(c, alpha) for c in outcomes}
    chi_square = sum((seen[c] - n) ** 2 / n for c, n in expected.items())
    assert chi_square < 46  # The 0.999 quantile at 20 degrees of freedom is 45.3.


@pytest.mark.parametrize("alpha", [0.05, 1, 50])
@pytest.mark.parametrize("size", [150, 3000])
def test_the_variance_of_a_clients_part_is_as_in_theory(size, alpha):
    count, sizes = 200, np.full(300, size)
    table = holdings(dirichlet(count, alpha).deal(sizes, np.random.default_rng(1)), sizes, count)
    binomial = size / count * (1 - 1 / count)
    assert table.var() == pytest.approx(
        binomial * (size + count * alpha) / (1 + count * alpha), 0.1
    )


def test_quantity_at_alpha_one_gives_exponential_sizes():
    partition = Quantity(partition="quantity", count=5000, alpha=1)
    runs = partition.deal(np.array([5_000_000]), np.random.default_rng(0))
    sizes, shares = np.bincount(runs.clients, runs.sizes), np.array([0.25, 0.5, 0.75, 0.95])
    assert np.quantile(sizes, shares) == pytest.approx(-1000 * np.log(1 - shares), rel=0.1)


@pytest.mark.parametrize("alpha", [5e-324, 1e-300, 1e-8, 0.01, 0.1, 1, 1e9])
def test_any_bounds_that_can_be_met_are(alpha):
    rng = np.random.default_rng(2)
    for _ in range(150):
        sizes = np.append(rng.integers(0, 60, rng.integers(0, 6)), rng.integers(1, 60))
        examples = int(sizes.sum())
        count = int(rng.integers(1, rng.choice([min(8, examples), examples]) + 1))
        least = int(rng.integers(1, examples // count + 1))
        most = math.ceil(examples / count) + int(rng.choice([0, 3, 2**62]))
        partition = dirichlet(count, alpha, min_examples=least, max_examples=most)

        held = holdings(partition.deal(sizes, rng), sizes, count).sum(axis=1)
        assert least <= held.min() and held.max() <= most


def test_bounds_move_the_fewest_examples_and_keep_a_givers_mix():
    sizes, partition = np.full(10, 2000), dirichlet(50, 0.3, min_examples=300, max_examples=700)
    free, bound = (
        holdings(cut(sizes, np.random.default_rng(3)), sizes, 50)
        for cut in (partition.draw, partition.deal)
    )
    before, after = free.sum(axis=1), bound.sum(axis=1)
    needed = max(np.maximum(300 - before, 0).sum(), np.maximum(before - 700, 0).sum())
    assert np.maximum(bound - free, 0).sum() == needed > 0
    givers = after < before
    assert np.abs(bound - free * (after / before)[:, None])[givers].max() < 1


def test_filling_the_empty_clients_keeps_the_skew():
    sizes, partition = np.full(10, 6000), dirichlet(100, 1e-6, min_examples=500)
    table = holdings(partition.deal(sizes, np.random.default_rng(0)), sizes, 100)
    assert np.count_nonzero(table) < 100 + 2 * 10


@pytest.mark.parametrize("alpha", [0.01, 100])
def test_a_million_clients_and_a_thousand_classes(alpha):
    sizes = np.append(np.full(1000, 500), 1_000_000)
    runs = dirichlet(1_000_000, alpha).deal(sizes, np.random.default_rng(0))
    assert runs.sizes.sum() == sizes.sum()
    assert np.bincount(runs.clients, runs.sizes, 1_000_000).min() == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"count": 101}, "count: 101 clients cannot share 100"),
        ({"min_examples": 15}, "min_examples: .* Lower it to 14 or less"),
        ({"max_examples": 14}, "max_examples: .* Raise it to 15 or more"),
        ({"min_examples": 3, "max_examples": 2}, "max_examples: it is below min_examples"),
        ({"min_examples": 0}, "min_examples: expected greater than or equal to 1"),
        ({"alpha": 0}, "alpha: expected greater than 0"),
        ({"alpha": 1e300}, "alpha: expected less than"),
    ],
)
def test_what_cannot_be_met_is_refused(keys, message):
    with pytest.raises(InputError, match=f"data.client.{message}"):
        values = {"partition": "dirichlet", "count": 7, **keys}
        partition = schema.validate(Dirichlet, values, "data.client")
        partition.deal(np.array([60, 40]), np.random.default_rng(0))


@pytest.mark.parametrize(("name", "classes"), [("dirichlet", (1, 1.6)), ("quantity", (3.5, 4))])
def test_in_a_job(write_table, prepare_data, visits, name, classes):
    client = {"partition": name, "count": 20, "alpha": 0.01, "min_examples": 20}
    keys = {"client": client, "label": {"column": "label"}, "shard_bytes": 9000}
    data = prepare_data(write_table(**visits), **keys)

    train = {id_: [e["label"] for e in held] for id_, held in data.clients("train").items()}
    assert set(train) == set(map(str, range(20)))
    assert min(map(len, train.values())) == 20 < 200 < max(map(len, train.values()))
    assert classes[0] <= np.mean([len(set(labels)) for labels in train.values()]) <= classes[1]
    if name == "dirichlet":
        for id_, held in data.clients("test").items():
            assert {e["label"] for e in held} <= set(train[id_])
