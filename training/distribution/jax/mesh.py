"""Lays JAX's devices out along one axis, and moves trees between it and this process."""

import collections
import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from models import backend
from models.task import Task
from pipeline.errors import InputError
from pipeline.reader import Reader
from training.distribution.engine import Engine
from training.distribution.evaluation import Evaluator
from training.distribution.jax import joining
from training.distribution.jax.engine import DataParallel
from training.distribution.jax.evaluation import JaxEvaluator
from training.distribution.process_group import ProcessGroup
from training.optimization.step import Step

#: The mesh's only axis. Examples lie along it in a central step, and clients in a round.
AXIS = "replicas"


class Mesh:
    """Holds the `devices` of every process of the `group`, in the order of the processes.

    Outside an engine, a tree lies on this process's first device, where anything can read it.
    """

    #: A central step sees one global batch, however many devices share the work.
    replicas = 1

    def __init__(self, devices: Sequence[Any], group: ProcessGroup) -> None:
        self.devices, self.group = list(devices), group
        self.names = [_name(device, number) for number, device in enumerate(devices)]
        self.grid = jax.sharding.Mesh(np.array(devices), (AXIS,))

    @functools.cached_property
    def local(self) -> "Mesh":
        """Holds this process's own devices, as a mesh that needs no other process."""
        own = [each for each in self.devices if each.process_index == jax.process_index()]
        return self if self.group.size == 1 else Mesh(own, ProcessGroup())

    def engine(self, step: Step, reader: Reader, steps_per_loop: int) -> Engine:
        return DataParallel(step, reader, self)

    def evaluator(self, task: Task, reader: Reader, batch_size: int) -> Evaluator:
        return JaxEvaluator(task, reader, batch_size, self.local)

    def sharding(self, axis: int | None = None) -> NamedSharding:
        """Divides this axis of an array among the devices. With None, each has the whole."""
        spec = PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, AXIS)
        return NamedSharding(self.grid, spec)

    def placement(self, axis: int | None = None) -> NamedSharding | None:
        """Returns the `sharding` for a compiled function's result. One device needs none."""
        return self.sharding(axis) if len(self.devices) > 1 else None

    def divided(self, tree: Any, axis: int) -> Any:
        """Divides an axis of NumPy arrays among the devices. Each process brings the whole."""

        def divide(leaf: np.ndarray) -> jax.Array:
            parts = np.split(leaf, len(self.devices), axis)
            own = [x for x, d in zip(parts, self.devices, strict=True) if d in self.local.devices]
            return self._of_parts(own, axis)

        return jax.tree.map(divide, tree)

    def joined(self, tree: Any) -> Any:
        """Joins the processes' NumPy arrays end to end, divided among the devices."""
        return jax.tree.map(lambda x: self._of_parts(np.split(x, len(self.local.devices)), 0), tree)

    def _of_parts(self, parts: Sequence[np.ndarray], axis: int) -> jax.Array:
        with jax.enable_x64():  # Or 64 bits would be cut to 32.
            if len(self.devices) == 1:
                return jax.device_put(parts[0])
            own = jax.device_put(list(parts), self.local.devices)
        shape = list(parts[0].shape)
        shape[axis] *= len(self.devices)
        return jax.make_array_from_single_device_arrays(tuple(shape), self.sharding(axis), own)

    def spread(self, tree: Any) -> Any:
        """Has a compiled function divide a tree's first axis, of any length, among the devices."""
        if len(self.devices) == 1:
            return tree
        return jax.lax.with_sharding_constraint(tree, self.sharding(0))

    def replicated(self, tree: Any) -> Any:
        """Puts a copy of a tree on every device. Each process brings the same values."""
        tree = jax.tree.map(backend.as_tensor, tree)
        if len(self.devices) == 1:
            return tree
        whole = self.sharding()
        if self.group.size == 1:
            return jax.device_put(tree, whole)

        def on_all(leaf: Any) -> Any:
            copies = [jax.device_put(leaf, device) for device in self.local.devices]
            return jax.make_array_from_single_device_arrays(leaf.shape, whole, copies)

        return jax.tree.map(on_all, tree)

    def own_copy(self, tree: Any) -> Any:
        """Returns this process's copy of a tree that is the same on every device."""
        if len(self.devices) == 1:
            return tree
        return jax.tree.map(lambda leaf: leaf.addressable_data(0), tree)


def reserve_devices(name: str, replicas: int | None, key: str) -> list[Any]:
    """Returns this process's devices for a local strategy. See `devices.reserve`."""
    if replicas and replicas > max(jax.config.jax_num_cpu_devices, 1):
        with contextlib.suppress(RuntimeError):  # Too late, but there may be enough already.
            jax.config.update("jax_num_cpu_devices", replicas)
    devices = jax.local_devices()
    count = 1 if name == "one_device" else replicas or len(devices)
    if count > len(devices) and backend.only_cpus():
        raise InputError(
            f"{key}.replicas: JAX has already started in this process, so the CPU can no longer "
            f"be split into {count}. Train in a new process."
        )
    if count > len(devices):
        there = f"{len(devices)} {devices[0].platform.upper()}s"
        raise InputError(f"{key}.replicas: {count} are asked for, but there are {there}.")
    return devices[:count]


def start(name: str, replicas: int | None, key: str) -> Mesh:
    """Starts the devices of a strategy. For a cluster, call it before any operation of JAX."""
    if name not in ("multi_worker", "tpu"):
        return Mesh(reserve_devices(name, replicas, key), ProcessGroup())
    group = joining.join(name, key)
    devices = sorted(jax.devices(), key=lambda device: device.process_index)
    counts = collections.Counter(device.process_index for device in devices)
    if len(set(counts.values())) > 1:
        raise InputError(
            f"{key}.strategy: the workers have {', '.join(map(str, counts.values()))} devices. "
            "Give each the same number, as with CUDA_VISIBLE_DEVICES."
        )
    return Mesh(devices, group)


def _name(device: Any, number: int) -> str:
    """JAX's own ids leave gaps between processes."""
    kind = "" if device.platform == "cpu" else f" ({device.device_kind})"
    return f"{device.platform}:{number}{kind}"
