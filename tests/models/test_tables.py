import numpy as np
import tensorflow as tf

from models.layers.tables import places_key

SEED = np.array([1, 2], np.int32)


def loss_and_gradients(task, weights, batch):
    with tf.GradientTape() as tape:
        tape.watch(weights)
        total = task.loss(weights, batch, SEED).total
    return total, tf.nest.map_structure(tf.convert_to_tensor, tape.gradient(total, weights))


def test_the_touched_rows_stand_in_for_a_table(make_task):
    task, batch = make_task("mlp")
    batch = tf.nest.map_structure(lambda x: tf.gather(x, [0, 1, 0]), batch)
    weights, local, ids, places = task.initial_weights(), {}, {}, {}
    assert task.tables
    for name, table in task.tables.items():
        (feature,) = table.features
        ids[name], inverse = np.unique(batch.features[feature], return_inverse=True)
        places[places_key(name, feature)] = inverse.reshape(batch.features[feature].shape)
        local[name] = tf.gather(weights[name], ids[name])
        assert len(ids[name]) < table.rows
    expected, whole = loss_and_gradients(task, weights, batch)
    placed = batch._replace(features=batch.features | places)
    found, rows = loss_and_gradients(task, weights | local, placed)
    assert found == expected
    for name in task.tables:
        np.testing.assert_allclose(rows[name], tf.gather(whole[name], ids[name]), atol=1e-7)
