"""Native training, against TensorFlow's gradients on the batches that NumPy's generator deals."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from federated.executors.native import trainer
from federated.executors.native.descent import EXAMPLES, LOSS, NORM, WEIGHT
from federated.executors.native.network import recognise
from federated.executors.native.trainer import Broadcast, NativeTrainer
from federated.local_batches import LocalBatches
from federated.sampling import Participant
from pipeline.prepared.clients import Client
from tests.federated.native import networks
from training import trees

RATE, ROUND = 0.05, 3
#: The term's slopes for kernels and for biases.
SLOPES = 3.0, 1.0
SAME, VALID = ("same", "same"), ("valid", "valid")
NETWORKS = {
    "logistic": {"image": (5, 7, 1), "outputs": 10},
    "one_input": {"numbers": 1, "label": "number"},
    "mixed": {"numbers": 3, "image": (2, 3, 3), "ids": 5, "hidden": [17, 5], "label": "binary"},
    "wide": {"numbers": 300, "hidden": [16, 290, 33], "outputs": 40},
    "regression": {"ids": 70, "hidden": [64], "label": "number"},
    "one_block": {"image": (6, 6, 1), "blocks": [(4, 3, *SAME)]},
    "odd_sizes": {"image": (9, 7, 3), "blocks": [(20, 5, *SAME), (70, 2, *SAME)], "hidden": [20]},
    "unpadded": {"image": (13, 16, 2), "blocks": [(3, (3, 2), *VALID), (40, 1, *VALID)]},
    "tiny_image": {"image": (1, 3, 1), "blocks": [(17, 4, *SAME)] * 3, "label": "binary"},
}


class Case:
    """A network with random weights, and clients with one window or several.

    With `slopes`, each client adds a term with random offsets of its own to its gradients.
    """

    def __init__(self, network, batch_size=4, *, seed=0, shuffle=True, slopes=None):
        self.rng, self.slopes = np.random.default_rng(seed), slopes
        self.task, self.packing, self._specs = networks.build(**network)
        self.batches = LocalBatches(seed, batch_size, 1, shuffle)
        given = self.task, self.packing, self.batches
        self.trainer = NativeTrainer(recognise(self.task), *given, has_term=bool(slopes))
        self.weights = {
            name: self.rng.normal(0, np.prod(x.shape[:-1], initial=4) ** -0.5, x.shape).astype("f")
            for name, x in self.task.initial_weights().items()
        }

    def lesson(self, sizes, steps, key=2**63 + 5, weight=1):
        given = self.task, self.packing, self._specs
        windows = [networks.examples(*given, size, self.rng) for size in sizes]
        participant, offsets = Participant(Client("a", key, "", 0, 0, sum(sizes)), steps), None
        if self.slopes:
            drawn = trees.map_leaves(lambda x: self.rng.normal(0, 0.1, x.shape), self.weights)
            offsets = self.trainer.padded(drawn)
        return participant, windows, -1, weight, offsets

    def train(self, clients, summed=False, **options):
        weights = self.trainer.padded(self.weights)
        broadcast = Broadcast(ROUND, weights, RATE, *self.slopes or (), **options)
        return self.trainer.train(broadcast, clients, len(clients), summed=summed)

    def expected(self, lesson):
        """The client's weights end to end, its summed loss, examples, seed and mean gradient."""
        (participant, windows, *_), weights = lesson, trees.map_leaves(tf.constant, self.weights)
        seed, runs = self.batches.plan(ROUND, participant.client, windows, participant.steps)
        loss = examples = gradients = 0
        for rows, all_picks, counts in runs:
            for picks, count in zip(all_picks, counts, strict=True):
                batch = self.packing.unpack([matrix[picks] for matrix in rows], count)
                with tf.GradientTape() as tape:
                    tape.watch(weights)
                    total = self.task.loss(weights, batch, seed).total
                step = trees.scale(tape.gradient(total, weights), 1 / count)
                gradients += trees.ravel(step).numpy()
                for name, offsets in (
                    self.trainer.unpadded(lesson[4]).items() if self.slopes else ()
                ):
                    step[name] += self.slopes[offsets.ndim == 1] * weights[name] + offsets
                weights = trees.subtract(weights, trees.scale(step, RATE))
                loss, examples = loss + float(total), examples + count
        return trees.ravel(weights).numpy(), loss, examples, seed, gradients / participant.steps

    def check(self, clients):
        trained = self.train(clients)
        for number, lesson in enumerate(clients):
            weights, loss, examples, seed, _ = self.expected(lesson)
            assert np.abs(weights - trees.ravel(self.weights)).max() > 1e-3
            np.testing.assert_allclose(trained.weights[number], weights, rtol=2e-6, atol=4e-6)
            assert trained.scores[number, [LOSS, EXAMPLES]] == pytest.approx([loss, examples], 1e-5)
            assert trained.seeds[number] == seed.view(np.uint64)


@pytest.mark.parametrize("name", NETWORKS)
def test_steps_equal_tensorflows(name):
    case = Case(NETWORKS[name])
    case.check([case.lesson([7], 3), case.lesson([1], 1)])


@pytest.mark.parametrize("name", NETWORKS)
def test_steps_with_a_term_equal_tensorflows(name):
    case = Case(NETWORKS[name], slopes=SLOPES)
    case.check([case.lesson([7], 3), case.lesson([1], 1)])


@pytest.mark.parametrize("slope", [0, 0.01, 0.9 / RATE, 1 / RATE, 1.5 / RATE])
def test_a_row_that_steps_have_skipped_catches_up_at_any_slope(slope, monkeypatch):
    # With one example a step, the row of an id is needed about once in seven, or never.
    monkeypatch.setattr(trainer, "CALL_PASSES", 1)
    case = Case(NETWORKS["regression"], batch_size=1, slopes=(slope, slope))
    case.check([case.lesson([5, 6], 16)])


@pytest.mark.parametrize("name", ["mixed", "one_block"])
def test_offsets_may_end_as_the_mean_gradient(name, monkeypatch):
    monkeypatch.setattr(trainer, "CALL_PASSES", 1)
    case = Case(NETWORKS[name], slopes=(0, 0))
    clients = [case.lesson([6], 5), case.lesson([3], 1)]
    expected = [case.expected(lesson)[-1] for lesson in clients]
    case.train(clients, keeps_gradients=True)
    found = [case.trainer.raveled(offsets) for *_, offsets in clients]
    np.testing.assert_allclose(found, expected, rtol=0, atol=5e-6)


@pytest.mark.parametrize("slopes", [None, SLOPES], ids=["plain", "term"])
@pytest.mark.parametrize("name", ["logistic", "wide", "one_block"])
def test_a_batch_may_have_more_examples_than_a_word_has_bits(name, slopes):
    case = Case(NETWORKS[name], batch_size=130, slopes=slopes)
    case.check([case.lesson([194], 2)])


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.exhaustive(but=["0", "1", "2"])
def test_random_networks_equal_tensorflow_and_stay_within_their_memory(seed):
    rng = np.random.default_rng([seed, 1])

    def some(most):
        return int(rng.integers(1, most + 1))

    network = {"hidden": [some(40) + 3 for _ in range(rng.integers(3))], "outputs": 1 + some(20)}
    if seed % 2:
        network |= {"numbers": some(80), "ids": some(9)}
    else:
        paddings = [*rng.choice(["same", "valid"], 2)]
        blocks = [(some(90) + 3, (some(3), some(3)), *paddings) for _ in range(some(2))]
        network |= {"image": (9 + some(5), 9 + some(5), some(4)), "blocks": blocks}
    case = Case(network, batch_size=some(70), seed=seed, slopes=SLOPES if seed % 4 > 1 else None)
    guards = [np.full(array.size + 2048, 77, array.dtype) for array in case.trainer._workspace()]
    workspace = [
        guard[1024:-1024].reshape(array.shape)
        for guard, array in zip(guards, case.trainer._workspace(), strict=True)
    ]
    for array in workspace:
        array[...] = 0
    case.trainer._thread.workspace = workspace
    case.check([case.lesson([case.batches.batch_size + 1], 2)])
    assert all((guard[:1024] == 77).all() and (guard[-1024:] == 77).all() for guard in guards)


@pytest.mark.parametrize(("seed", "shuffle"), [(0, True), (2**70 + 9, True), (1, False)])
def test_windows_and_epochs_are_dealt_as_for_tensorflow_over_any_calls(seed, shuffle, monkeypatch):
    monkeypatch.setattr(trainer, "CALL_PASSES", 2)
    case = Case(NETWORKS["one_input"], batch_size=64, seed=seed, shuffle=shuffle)
    case.check([case.lesson([128, 67], 7, key) for key in (0, 2**32 - 1, 2**32, 2**64 - 1)])


@pytest.mark.parametrize("slopes", [None, SLOPES], ids=["plain", "term"])
@pytest.mark.parametrize("name", ["mixed", "odd_sizes"])
def test_the_total_weighs_updates_and_a_client_that_diverges_leaves_no_trace(name, slopes):
    case = Case(NETWORKS[name], slopes=slopes)
    clients = [case.lesson([6], 2, weight=weight) for weight in (3, 5)]
    start = trees.ravel(case.weights).numpy()
    updates = case.train(clients).weights - start

    broken = Broadcast(ROUND, case.trainer.padded(case.weights), np.inf)
    lost = case.trainer.train(broken, clients, 2, summed=True)
    assert not lost.total.any() and not lost.scores[:, WEIGHT].any()

    trained = case.train(clients, summed=True)
    total = trees.ravel(case.trainer.unpadded(trained.total))
    np.testing.assert_allclose(total, [3, 5] @ updates, rtol=0, atol=1e-6)
    assert trained.scores[:, NORM] == pytest.approx(np.linalg.norm(updates, axis=1), 1e-5)
    assert trained.scores[:, WEIGHT].tolist() == [3, 5]


@pytest.mark.parametrize("label", ["class", "binary"])
def test_losses_are_stable_at_any_logit(label):
    case = Case({"numbers": 2, "label": label}, batch_size=20)
    case.weights = trees.scale(case.weights, 1e4)
    lesson = case.lesson([20], 1)
    weights, loss, *_ = case.expected(lesson)
    trained = case.train([lesson])
    assert loss > 1000 and trained.scores[0, LOSS] == pytest.approx(loss, 1e-5)
    np.testing.assert_allclose(trained.weights[0], weights, rtol=1e-6)


@pytest.mark.exhaustive
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the CPU is not an x86")
@pytest.mark.parametrize(("cpu", "features"), [("haswell", "+avx2,+fma"), ("x86-64", "+sse2")])
def test_other_cpus_get_the_same_results(cpu, features, tmp_path):
    chosen = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": tmp_path}
    command = [sys.executable, "-m", "pytest", __file__, "-k", "equal"]
    done = subprocess.run(command, env=os.environ | chosen, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
