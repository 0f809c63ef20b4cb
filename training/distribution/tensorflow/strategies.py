"""Chooses a `tf.distribute` strategy, and joins its cluster."""

import contextlib
import dataclasses
import logging
import threading
from collections.abc import Iterator
from typing import NoReturn

import tensorflow as tf

from models.task import Task
from pipeline.errors import InputError
from pipeline.reader import Reader
from training.distribution import local_server
from training.distribution.cluster import Cluster, read_cluster
from training.distribution.engine import Engine
from training.distribution.evaluation import Evaluator
from training.distribution.process_group import ProcessGroup
from training.distribution.tensorflow import messages, tpu
from training.distribution.tensorflow.evaluation import StrategyEvaluator
from training.distribution.tensorflow.lockstep import Lockstep, check_fit_for_tpu
from training.distribution.tensorflow.parameter_server import ParameterServers
from training.optimization.step import Step

log = logging.getLogger("fedbeam")


@dataclasses.dataclass
class Strategy:
    """Holds the devices of the `strategy` that a config's `name` stands for."""

    name: str
    strategy: tf.distribute.Strategy
    group: ProcessGroup = dataclasses.field(default_factory=ProcessGroup)
    names: list[str] = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        own = self.strategy.extended.worker_devices
        kind = tf.DeviceSpec.from_string(own[0]).device_type or "CPU"
        gpus = tf.config.get_visible_devices("GPU") if kind == "GPU" else []
        model = gpus and tf.config.experimental.get_device_details(gpus[0]).get("device_name")
        count = max(self.strategy.num_replicas_in_sync, len(own))
        self.names = [f"{kind.lower()}:{n}{f' ({model})' * bool(model)}" for n in range(count)]

    @property
    def replicas(self) -> int:
        return 1 if self.name == "parameter_server" else self.strategy.num_replicas_in_sync

    def engine(self, step: Step, reader: Reader, steps_per_loop: int) -> Engine:
        if self.name == "parameter_server":
            return ParameterServers(step, reader, self.strategy, steps_per_loop)
        if on_tpu := self.name == "tpu":
            check_fit_for_tpu(step, reader.preprocessor.example_spec)
        return Lockstep(step, reader, self.strategy, self.group, on_tpu=on_tpu)

    def evaluator(self, task: Task, reader: Reader, batch_size: int) -> Evaluator:
        is_cluster = self.name in ("multi_worker", "parameter_server")
        strategy = own_device() if is_cluster else self.strategy
        return StrategyEvaluator(task, reader, strategy, batch_size)


def reserve_devices(name: str, replicas: int | None, key: str) -> list[str]:
    """Returns the devices of a local strategy. See `devices.reserve`."""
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


def start(name: str, replicas: int | None, key: str) -> Strategy:
    """Starts a strategy and its process group. Call it before any TensorFlow operation.

    In a worker or a server of `parameter_server`, it never returns.
    """
    if name == "multi_worker":
        return Strategy(name, *_join(key))
    if name == "parameter_server":  # The chief drives the others, which only serve.
        return Strategy(name, _coordinate(key))
    if name == "tpu":  # One process drives all of a pod.
        return Strategy(name, tpu.connect(key))
    return Strategy(name, create(name, reserve_devices(name, replicas, key)))


def is_one_device(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.OneDeviceStrategy)


def own_device() -> tf.distribute.Strategy:
    """Returns a strategy on one device of this process, whatever cluster it is part of."""
    with tf.device(None):
        host = tf.DeviceSpec.from_string(tf.identity(0.0).device)  # A GPU, if it has one.
    return tf.distribute.OneDeviceStrategy(host.to_string())


def _join(key: str) -> tuple[tf.distribute.Strategy, ProcessGroup]:
    cluster = read_cluster(key)
    group = ProcessGroup(cluster.rank, len(cluster.addresses), messages.gather_block)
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
