import numpy as np
import pytest

from models import backend
from models.layers.tables import places_key
from tests.models.conftest import loss_and_gradients
from training import trees

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]


def test_the_touched_rows_stand_in_for_a_table(make_task):
    task, batch = make_task("mlp")
    batch = trees.map_leaves(lambda x: backend.gather(x, np.array([0, 1, 0])), batch)
    weights, local, ids, places = task.initial_weights(), {}, {}, {}
    assert task.tables
    for name, table in task.tables.items():
        (feature,) = table.features
        ids[name], inverse = np.unique(batch.features[feature], return_inverse=True)
        places[places_key(name, feature)] = inverse.reshape(batch.features[feature].shape)
        local[name] = backend.gather(weights[name], ids[name])
        assert len(ids[name]) < table.rows
    expected, whole = loss_and_gradients(task, weights, batch)
    placed = batch._replace(features=batch.features | places)
    found, rows = loss_and_gradients(task, weights | local, placed)
    assert found == expected
    for name in task.tables:
        np.testing.assert_allclose(rows[name], backend.gather(whole[name], ids[name]), atol=1e-7)
