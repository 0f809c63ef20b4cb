"""Native code must leave to TensorFlow whatever it would get wrong."""

import keras
import numpy as np
import pytest
from keras import layers, ops

from federated.algorithms.fedavg import FedAvg
from federated.algorithms.fednova import FedNova
from federated.algorithms.fedprox import FedProx
from federated.algorithms.scaffold import Scaffold
from federated.executors.native.choice import MAX_BATCH, native_network
from federated.executors.native.network import recognise
from federated.packing import Packing
from models.heads import NumberHead
from models.recipe import Recipe
from models.task import Task
from pipeline.encoders.base import ArraySpec
from pipeline.preprocess import Batch
from tests.federated.native.networks import task_of
from training.optimizers.adam import Adam
from training.optimizers.classic import SGD
from training.optimizers.schedules import RateSchedule


class Doubled(layers.Dense):
    def call(self, x):
        return 2 * super().call(x)


def chain(*steps, shape=(4,)):
    x = given = keras.Input(shape, name="x")
    for step in steps:
        x = step(x)
    return task_of({"x": given}, x)


def tower(*steps):
    return chain(*steps, layers.Dense(4))


def block(*between, pooling=None, **options):
    convolution = layers.Conv2D(2, 3, **{"activation": "relu"} | options)
    pooling = pooling or layers.MaxPooling2D()
    return chain(convolution, *between, pooling, layers.Flatten(), layers.Dense(3), shape=(9, 9, 2))


def changed(**attributes):
    task = tower()
    vars(task).update(attributes)
    return task


def frozen():
    task = tower()
    task.freeze(task.trainable[:1])
    return task


def subclassed():
    task = tower()
    return type("Own", (Task,), {})(task.model, task.head)


UNKNOWN = {
    "tanh": lambda: tower(layers.Dense(4, "tanh")),
    "no activation": lambda: tower(layers.Dense(4)),
    "a last relu": lambda: chain(layers.Dense(4, "relu")),
    "no bias": lambda: tower(layers.Dense(4, "relu", use_bias=False)),
    "dropout": lambda: tower(layers.Dense(4, "relu"), layers.Dropout(0.1)),
    "a subclass": lambda: tower(Doubled(4, "relu")),
    "a shared layer": lambda: tower(*[layers.Dense(4, "relu")] * 2),
    "low rank": lambda: tower(layers.Dense(4, "relu", lora_rank=2)),
    "a penalty": lambda: tower(layers.Dense(4, "relu", bias_regularizer="l2")),
    "a penalty on outputs": lambda: tower(layers.Flatten(activity_regularizer="l2")),
    "half precision": lambda: tower(layers.Dense(4, "relu", dtype="mixed_bfloat16")),
    "arithmetic": lambda: tower(lambda x: x * 2),
    "a skip": lambda: tower(lambda x: layers.Concatenate()([x, layers.Dense(4, "relu")(x)])),
    "ids from numbers": lambda: tower(lambda x: ops.one_hot(ops.argmax(x, axis=1), 4)),
    "dense on pixels": lambda: chain(
        layers.Dense(2, "relu"), layers.Flatten(), layers.Dense(3), shape=(2, 2, 1)
    ),
    "channels first": lambda: chain(
        layers.Flatten(data_format="channels_first"), layers.Dense(3), shape=(2, 2, 2)
    ),
    "strides": lambda: block(strides=2),
    "dilation": lambda: block(dilation_rate=2),
    "groups": lambda: block(groups=2),
    "a linear convolution": lambda: block(activation=None),
    "batch norm": lambda: block(layers.BatchNormalization()),
    "two convolutions": lambda: block(layers.Conv2D(2, 1, activation="relu")),
    "mean pooling": lambda: block(pooling=layers.AveragePooling2D(2)),
    "wider pooling": lambda: block(pooling=layers.MaxPooling2D(3, 2)),
    "overlapping pooling": lambda: block(pooling=layers.MaxPooling2D(2, 1)),
    "a recipe": lambda: changed(recipe=Recipe(label_smoothing=0.1)),
    "example weights": lambda: changed(example_weight="w"),
    "an adversary": lambda: changed(adversary=lambda batch, seed, losses: batch),
    "another head": lambda: Task(chain(layers.Dense(1)).model, NumberHead(tower().head.label)),
    "frozen weights": frozen,
    "a task of its own": subclassed,
}


def test_the_models_that_those_below_depart_from_are_known():
    assert len(recognise(tower(layers.Flatten(), layers.Dense(4, "relu"))).dense) == 2
    assert len(recognise(block()).blocks) == 1


@pytest.mark.parametrize("name", UNKNOWN)
def test_anything_more_is_not(name):
    assert recognise(UNKNOWN[name]()) is None


def packed(name="x", shape=(4,), dtype=np.float32, label=np.int32):
    return Packing(Batch({name: ArraySpec(shape, dtype)}, ArraySpec([], label), None))


@pytest.mark.parametrize(
    "data", [{"dtype": np.int32}, {"shape": (4, 1)}, {"name": "y"}, {"label": np.float32}]
)
def test_a_model_whose_inputs_are_not_the_datas_is_left_to_keras(data):
    assert native_network(FedAvg(tower(), SGD(), SGD()), packed(**data), 8) is None


@pytest.mark.parametrize("known", [FedAvg, FedProx, Scaffold])
def test_it_takes_three_algorithms_with_plain_sgd_on_small_batches(known):
    task = tower()

    def is_native(optimizer, algorithm=known, batch_size=MAX_BATCH):
        return native_network(algorithm(task, optimizer, Adam()), packed(), batch_size) is not None

    assert is_native(SGD(learning_rate=0.3, schedule=RateSchedule(warmup=3)))
    assert is_native(SGD(weight_decay=0.1)) == (known is not Scaffold)
    assert not any(map(is_native, [Adam(), SGD(momentum=0.5), SGD(clipnorm=1), SGD(clipvalue=1)]))
    assert not is_native(SGD(), FedNova) and not is_native(SGD(), batch_size=MAX_BATCH + 1)
    assert not is_native(SGD(), type("Own", (known,), {"descend": FedAvg.descend}))
