"""Chooses a `tf.distribute` strategy, and keeps a copy of a tree on each of its replicas."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import tensorflow as tf

from pipeline.errors import InputError
from training import trees
from training.distribution import local_server, tpu
from training.distribution.cluster import Cluster, read_cluster
from training.distribution.process_group import ProcessGroup

log = logging.getLogger("fedbeam")

MIRRORED = (tf.distribute.MirroredStrategy, tf.distribute.MultiWorkerMirroredStrategy)


def reserve_devices(name: str, replicas: int | None, key: str) -> list[str]:
    """Returns the devices to train on. With no GPU, splits the CPU into as many as are needed.

    TensorFlow allows that only before its first operation, so this comes before all else.
    """
    gpus = len(tf.config.get_visible_devices("GPU"))
    count = 1 if name == "one_device" else replicas or gpus or 1
    if gpus:
        if count > gpus:
            raise InputError(f"{key}.replicas: {count} are asked for, but there are {gpus} GPUs.")
        return [f"/GPU:{number}" for number in range(count)]
    if count > 1:
        with contextlib.suppress(RuntimeError):  # Too late, but there may be enough already.
            tf.config.set_logical_device_configuration(
                tf.config.list_physical_devices("CPU")[0],
                [tf.config.LogicalDeviceConfiguration()] * count,
            )
        if len(tf.config.list_logical_devices("CPU")) < count:
            raise InputError(
                f"{key}.replicas: TensorFlow has already started in this process, so the CPU can "
                f"no longer be split into {count}. Train in a new process."
            )
    return [f"/CPU:{number}" for number in range(count)]


def create(name: str, devices: list[str]) -> tf.distribute.Strategy:
    if len(devices) == 1 and name != "mirrored":
        return tf.distribute.OneDeviceStrategy(devices[0])
    # NCCL, the default, needs GPUs.
    reduction = tf.distribute.ReductionToOneDevice() if "CPU" in devices[0] else None
    return tf.distribute.MirroredStrategy(devices, cross_device_ops=reduction)


def start(name: str, replicas: int | None, key: str) -> tuple[tf.distribute.Strategy, ProcessGroup]:
    """Starts a strategy and its process group. Call it before any TensorFlow operation.

    In a worker or a server of `parameter_server`, it never returns.
    """
    if name == "multi_worker":
        return _join(key)
    if name == "parameter_server":  # The chief drives the others, which only serve.
        return _coordinate(key), ProcessGroup()
    if name == "tpu":  # One process drives all of a pod.
        return tpu.connect(key), ProcessGroup()
    return create(name, reserve_devices(name, replicas, key)), ProcessGroup()


def is_one_device(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.OneDeviceStrategy)


def own_device() -> tf.distribute.Strategy:
    """Returns a strategy on one device of this process, whatever cluster it is part of."""
    with tf.device(None):
        host = tf.DeviceSpec.from_string(tf.identity(0.0).device)  # A GPU, if it has one.
    return tf.distribute.OneDeviceStrategy(host.to_string())


def _join(key: str) -> tuple[tf.distribute.Strategy, ProcessGroup]:
    cluster = read_cluster(key)
    group = ProcessGroup(cluster.rank, len(cluster.addresses))
    log.info("%s: worker %d is waiting for all %d to start.", key, group.rank, group.size)
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver(cluster.job, cluster.task)
    with _joining(key, cluster):
        return tf.distribute.MultiWorkerMirroredStrategy(resolver), group


def _coordinate(key: str) -> tf.distribute.Strategy:
    cluster = read_cluster(key, "parameter_server")
    if cluster.job != "chief":
        _serve(key, cluster)
    log.info("%s: the chief is waiting for all %d to start.", key, len(cluster.addresses))
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver(cluster.job, cluster.task)
    with _joining(key, cluster):
        return tf.distribute.ParameterServerStrategy(resolver)


def _serve(key: str, cluster: Cluster) -> NoReturn:
    with _joining(key, cluster):
        server = tf.distribute.Server(cluster.jobs, cluster.job, cluster.task)
    log.info("%s: serving at %s until stopped.", key, server.target)
    while True:
        threading.Event().wait()  # Unlike `server.join`, this hears Ctrl-C.


@contextlib.contextmanager
def _joining(key: str, cluster: Cluster) -> Iterator[None]:
    host = cluster.loopback_host()
    try:
        with local_server.listening_on(host, key) if host else contextlib.nullcontext():
            yield
    except RuntimeError as error:
        raise InputError(
            f"{key}.strategy: TensorFlow has already started in this process, so it can no longer "
            "join a cluster. Run the trainer's own command, in a new process on each worker."
        ) from error
    except tf.errors.OpError as error:
        cause = error.message.strip().partition("\n")[0]
        raise ConnectionError(
            f"Could not join the cluster as {cluster.addresses[cluster.rank]} ({cause}). Check "
            "that the port is free, and that no worker of an earlier attempt is still running."
        ) from error


def iterate(
    strategy: tf.distribute.Strategy,
    build: Callable[[tf.distribute.InputContext], tf.data.Dataset],
    group: ProcessGroup | None = None,
) -> Iterator[Any]:
    """Returns an iterator whose elements `strategy.run` takes, in one process of `group`."""
    group, devices = group or ProcessGroup(), strategy.extended.worker_devices
    if "TPU" in devices[0]:  # Each host of a pod reads for its own cores.
        return iter(strategy.distribute_datasets_from_function(build))
    # TensorFlow's own fetcher can take a minute a device to shut down.
    context = tf.distribute.InputContext(group.size, group.rank, strategy.num_replicas_in_sync)
    elements = iter(build(context))
    return elements if len(devices) == 1 and "CPU" in devices[0] else _Dealer(strategy, elements)


class _Dealer(Iterator[Any]):
    """Deals the next elements to this process's replicas, one each."""

    def __init__(self, strategy: tf.distribute.Strategy, elements: Iterator[Any]) -> None:
        self._strategy, self._elements = strategy, elements

    def __next__(self) -> Any:
        devices = iter(self._strategy.extended.worker_devices)

        def deal(_: tf.distribute.experimental.ValueContext) -> Any:
            element = next(self._elements)
            with tf.device(next(devices)):
                return tf.nest.map_structure(tf.identity, element)

        return self._strategy.experimental_distribute_values_from_function(deal)


def on_each_replica(strategy: tf.distribute.Strategy, value: tf.Tensor) -> tf.Variable:
    with strategy.scope():
        return tf.Variable(
            value,
            trainable=False,
            synchronization=tf.VariableSynchronization.ON_READ,
            aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
        )


class Replicated:
    """Keeps a tree of tensors on the devices between steps.

    Inside `strategy.run` each replica reads and assigns its own copy, with no traffic between
    them; they stay equal because all apply the same reduced gradient. Outside, `read` gives the
    first copy and `assign` sets all.
    """

    def __init__(self, strategy: tf.distribute.Strategy, tree: trees.Tree) -> None:
        self._variables = trees.map_leaves(lambda x: on_each_replica(strategy, x), tree)

    def read(self) -> trees.Tree:
        return trees.map_leaves(lambda variable: variable.read_value(), self._variables)

    def assign(self, tree: trees.Tree) -> None:
        trees.map_leaves(lambda v, new: v.assign(new, read_value=False), self._variables, tree)
