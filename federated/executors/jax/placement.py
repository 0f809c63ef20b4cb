"""Puts arrays and functions on a mesh. On one device, it leaves them as they are."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from training.distribution.jax.mesh import AXIS, Mesh

#: Each device has a part of an array's first axis, or each has all of the array.
BY_DEVICE, WHOLE = PartitionSpec(AXIS), PartitionSpec()


def on_each(function: Callable[..., Any], mesh: Mesh, inputs: Any, outputs: Any) -> Any:
    """Has each device call `function` on its own part of the arguments."""
    if len(mesh.devices) == 1:
        return function
    return jax.shard_map(
        function, mesh=mesh.grid, in_specs=inputs, out_specs=outputs, check_vma=False
    )


def summed(tree: Any, mesh: Mesh) -> Any:
    """Within `on_each`, adds a tree up over the devices."""
    return tree if len(mesh.devices) == 1 else jax.lax.psum(tree, AXIS)


def of_all_processes(by_device: jax.Array, mesh: Mesh) -> jax.Array:
    """Takes an array with a row for each of this process's devices as part of one for all."""
    if mesh.group.size == 1:
        return by_device
    return jax.make_array_from_single_device_arrays(
        (len(mesh.devices), *by_device.shape[1:]),
        NamedSharding(mesh.grid, BY_DEVICE),
        [shard.data for shard in by_device.addressable_shards],
    )
