"""Each aggregator's arithmetic, on the classes themselves."""

import numpy as np
import pytest
from keras import ops

from federated import columns
from federated.aggregators import AGGREGATORS
from federated.aggregators.base import CohortCombiner, Wire
from federated.aggregators.chain import COMBINER, Chain
from pipeline.errors import InputError
from pipeline.plugins.registry import Choice
from tests.federated import papers
from tests.federated.trials import named
from training import trees

pytestmark = pytest.mark.backends

#: A `control` a thousand times the size of `delta`, in another number of tensors.
LIKE = {
    "control": {"a": np.zeros(12, np.float32)},
    "delta": {"a": np.zeros((2, 4), np.float32), "b": np.zeros(4, np.float32)},
}
SCALES = np.repeat([1, 1e-3], 12)

VARIANTS = {
    "zeroing": [{"norm": 2}, {"start": 0.5, "quantile": 0.6, "multiplier": 1.5, "increment": 0}],
    "clipping": [{"norm": 3}, {}, {"start": 9, "quantile": 0.3, "rate": 1}],
    "top_k": [{"share": 0.25}, {"share": 0.01}, {"share": 0.5, "error_feedback": False}],
    "quantization": [{"bits": 16}],
    "mean": [{}, {"weighting": "uniform"}],
    "secure_sum": [{}, {"range": 2, "bits": 9}],
    "median": [{}],
    "trimmed_mean": [{}, {"share": 0}, {"share": 0.49}],
    "krum": [{}, {"faulty": 2, "keep": 3}],
    "geometric_median": [{}, {"iterations": 2, "weighting": "examples", "smoothing": 3}],
}


def chain_of(*choices):
    return Chain.of([AGGREGATORS.bind(Choice(**each), "aggregator")() for each in choices])


def as_tree(row):
    return trees.unravel(LIKE, ops.array(row, "float32"))


def combined(chain, rows, examples=None, cohort_size=9):
    combiner, state = chain.combiner, chain.initialize(LIKE, cohort_size)[COMBINER]
    weights = combiner.weight(
        ops.ones((len(rows),)) if examples is None else ops.array(examples, "float32")
    )
    if isinstance(combiner, CohortCombiner):
        return np.asarray(combiner.combine(ops.array(rows, "float32"), weights))
    parts = [combiner.contribute(state, as_tree(r), w) for r, w in zip(rows, weights, strict=True)]
    total = trees.map_leaves(lambda *leaves: sum(leaves), *parts)
    return np.asarray(trees.ravel(combiner.finish(state, total, ops.sum(weights))))


def test_every_aggregator_has_an_oracle():
    assert VARIANTS.keys() == AGGREGATORS.entries.keys() == {*papers.STAGES, *papers.COMBINERS}


@pytest.mark.parametrize("name", papers.COMBINERS)
def test_a_combiner_equals_its_paper_on_any_number_of_clients(name):
    rng = np.random.default_rng(0)
    for options in VARIANTS[name]:
        chain = chain_of(named(name, **options))
        weighting = options.get("weighting", "examples" if name == "mean" else "uniform")
        more = {"cohort_size": 9} if name == "secure_sum" else {}
        for clients in (1, 2, 5, 8, 9):
            rows, examples = rng.normal(size=(clients, 24)), rng.integers(1, 99, clients)
            weights = examples if weighting == "examples" else np.ones(clients)
            expected = papers.COMBINERS[name](rows, weights, **options, **more)
            np.testing.assert_allclose(combined(chain, rows, examples), expected, atol=1e-5)
        np.testing.assert_array_equal(combined(chain, np.zeros((3, 24))), 0)


@pytest.mark.parametrize(
    "choices",
    [
        *([named(name, **options)] for name in papers.STAGES for options in VARIANTS[name]),
        [named("zeroing", norm=4), named("top_k", share=0.5), named("clipping", start=2)],
    ],
    ids=str,
)
def test_stages_equal_their_papers_over_rounds(choices):
    rng, chain = np.random.default_rng(0), chain_of(*choices)
    stages = [papers.STAGES[c["name"]](**{k: c[k] for k in c if k != "name"}) for c in choices]
    state, memories = chain.initialize(LIKE, 5), [chain.initial_memory(LIKE)] * 5
    for _ in range(4):
        rows = rng.normal(size=(5, 24)) * SCALES * [[0], [0.1], [0.5], [1], [5]]
        expected, metrics = {n: dict(enumerate(np.split(r, 2))) for n, r in enumerate(rows)}, {}
        for stage in stages:
            expected = stage(expected, metrics)
        passed = [chain.apply(state, memories[n], as_tree(rows[n]), [n, 0]) for n in range(5)]
        for n, each in enumerate(passed):
            found = trees.ravel(each.update) / SCALES
            np.testing.assert_allclose(found, papers.joined(expected[n]) / SCALES, atol=1e-3)
        memories = [each.memory for each in passed]
        tallies = trees.map_leaves(lambda *x: sum(x), *(each.tallies for each in passed))
        state, found = chain.finish_stages(state, {}, tallies, ops.array(5.0))
        row = columns.shortened({name: float(x) for name, x in found.items()})
        assert row == pytest.approx(metrics, 1e-5)


@pytest.mark.parametrize("name", ["clipping", "zeroing"])
def test_an_empty_round_leaves_an_adaptive_bound_alone(name):
    chain = chain_of(named(name))
    state = chain.initialize(LIKE, 5)
    tallies = trees.zeros_like(chain.apply(state, {"0": {}}, LIKE, [0, 0]).tallies)
    assert chain.finish_stages(state, {}, tallies, ops.array(0.0))[0] == state


@pytest.mark.parametrize("bits", [2, 3, 8])
def test_quantization_takes_a_neighbouring_level_without_bias(bits):
    values, draws = np.array([-2, -1.3, -0.01, 0, 0.4, 1.99], np.float32), 20_000
    update = {"delta": {key: ops.array(np.tile(values, (draws, 1))) for key in "ab"}}
    (stage,) = chain_of(named("quantization", bits=bits)).stages
    a, b = (np.asarray(x) for x in stage.apply({}, {}, update, [1, 2]).update["delta"].values())
    step = 2 / (2 ** (bits - 1) - 1)
    np.testing.assert_allclose(a / step, np.rint(a / step), atol=1e-4)
    assert np.abs(a - values).max() < step and not a[:, 3].any() and (a != b).any()
    np.testing.assert_allclose(a.mean(axis=0, dtype=float), values, atol=2 * step / draws**0.5)


@pytest.mark.parametrize("bits", [5, 8, 32])
@pytest.mark.parametrize("sign", [-1, 1])
def test_a_secure_sum_of_the_largest_entries_does_not_wrap_around(bits, sign):
    chain = chain_of(named("secure_sum", bits=bits, range=0.1))
    np.testing.assert_allclose(combined(chain, np.full((9, 24), 7.0 * sign)), sign / 10, rtol=1e-6)


@pytest.mark.parametrize("name", ["median", "trimmed_mean", "krum", "geometric_median"])
@pytest.mark.parametrize("scale", [0, -10, 1e17])
def test_a_robust_combiner_stays_with_the_honest(name, scale):
    rows = 1 + np.random.default_rng(0).normal(size=(10, 24)) / 20
    rows[:2] *= scale
    np.testing.assert_allclose(combined(chain_of(named(name)), rows), 1, atol=0.2)


def test_a_trimmed_share_is_counted_exactly():
    rows = np.arange(100.0)[:, None] ** 2 * np.ones(24)
    found = combined(chain_of(named("trimmed_mean", share=0.29)), rows)
    np.testing.assert_allclose(found, rows[29:71].mean(axis=0), rtol=1e-6)


def test_the_geometric_median_is_not_held_by_zeroed_updates():
    rows = 0.7 + np.random.default_rng(0).normal(size=(10, 24))
    rows[:3] = 0
    found = combined(chain_of(named("geometric_median")), rows)
    # At the least summed distance, the unit vectors toward the updates cancel.
    pulls = (rows - found) / np.linalg.norm(rows - found, axis=1, keepdims=True)
    assert np.linalg.norm(pulls.sum(axis=0)) < 0.05


TOP, EIGHT = named("top_k", share=0.01), named("quantization", bits=8)


@pytest.mark.parametrize(
    ("choices", "bits"),
    [
        ([named("clipping"), named("median")], 1000 * 32),
        ([EIGHT], 1000 * 8 + 2 * 32),
        ([TOP], 10 * (32 + 10)),
        ([named("top_k", share=0.5)], 500 * 32 + 1000),
        ([TOP, EIGHT], 10 * (8 + 10) + 2 * 32),
        ([EIGHT, TOP | {"error_feedback": False}], 10 * (8 + 10) + 2 * 32),
        ([EIGHT, TOP], 10 * (32 + 10)),
        ([TOP, EIGHT, named("secure_sum", bits=20)], 1000 * 20),
    ],
)
def test_bytes_up_of_each_part(choices, bits):
    part, chain = Wire(tensors=2, entries=1000, values=1000), chain_of(*choices)
    assert chain.bytes_up([part]) == np.ceil(bits / 8)
    assert chain.bytes_up([part, part]) == 2 * np.ceil(bits / 8)


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ([named("median"), named("clipping")], "only the last entry may combine"),
        ([named("krum", faulty=4)], "needs 11 clients a round"),
        ([named("secure_sum", bits=4)], "no room for 9 clients. Set bits to 5"),
        ([named("clipping", norm=0)], "a number above 0, or adaptive"),
        ([named("trimmed_mean", share=0.5)], "aggregator.share"),
    ],
)
def test_what_cannot_work_is_refused(choices, message):
    with pytest.raises(InputError, match=message):
        chain_of(*choices).initialize(LIKE, 9)
