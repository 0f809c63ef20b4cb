"""From the same weights, every model gives on JAX what it gives on TensorFlow."""

import functools

import jax
import numpy as np
import pytest

from federated.config import FederatedConfig
from pipeline.runtime.child import call_in_child
from tests.models.cases import CASES
from tests.models.subjects import ROWS, measure, results
from training import trees

pytestmark = pytest.mark.jax

#: These keys switch off what a model draws at random.
FIXED = {"cnn": {"augment": None}}
EVERY = [(model, n) for model, case in CASES.items() for n in range(1 + len(case.also))]


@pytest.fixture(scope="module")
def references(request, subject_of):
    """For each case that is to run: its subject, and TensorFlow's weights and results."""
    asked = (item.callspec.params for item in request.session.items if item.path == request.path)
    subjects = {}
    for model, number in ((each["model"], each["number"]) for each in asked):
        subject = subject_of(model, number)
        config = subject.config | {"model": subject.config["model"] | FIXED.get(model, {})}
        batch = subject.batch._replace(weight=np.float32(np.arange(ROWS) < 10))
        subjects[model, number] = subject._replace(
            config=config, batch=trees.map_leaves(np.asarray, batch)
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERAS_BACKEND", "tensorflow")
        name, found = call_in_child("TensorFlow", measure, list(subjects.values()))
    assert name == "tensorflow"
    return {key: (subjects[key], *each) for key, each in zip(subjects, found, strict=True)}


@pytest.mark.parametrize(("model", "number"), EVERY)
@pytest.mark.exhaustive(but=[f"{model}-0" for model in CASES])
def test_a_client_among_others_gets_the_results_of_tensorflow(references, model, number):
    subject, weights, expected, used_ids = references[model, number]
    task = subject.task(FederatedConfig())

    def forms(tree):
        return {name: (x.shape, x.dtype) for name, x in trees.flatten(tree).items()}

    assert forms(task.initial_weights()) == forms(weights)
    assert subject.used_ids(task) == used_ids
    # The first client has other weights and other rows, which must not reach the second.
    both = trees.map_leaves(lambda x: np.stack([2 * x, x]), weights)
    batches = trees.map_leaves(lambda x: np.stack([x[::-1], x]), subject.batch)
    mapped = jax.jit(jax.vmap(functools.partial(results, task)))(both, batches)
    found = trees.map_leaves(lambda x: np.asarray(x)[1], mapped)
    if model == "lipschitz_one_class":  # Its step draws negatives.
        assert trees.all_finite(found.pop("step")) and expected.pop("step")
    assert forms(found) == forms(expected)
    # A last bit moves a score to another cell of the AUC's histogram, so the metrics stand in.
    assert task.metrics(found.pop("sums")) == pytest.approx(
        task.metrics(expected.pop("sums")), 1e-4
    )
    for name, value in trees.flatten(expected).items():
        np.testing.assert_allclose(trees.flatten(found)[name], value, 1e-5, 1e-5, err_msg=name)
