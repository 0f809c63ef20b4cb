"""Maps a client program over the lanes of one device."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from federated.executors.jax import widths
from federated.executors.segments import Carry, Company, SegmentRunner, zeros_of
from federated.programs import ClientProgram
from federated.simulation import Simulation
from models import backend
from training import trees
from training.distribution.jax import convolutions
from training.trees import Tree

_AXIS = "lanes"


class _SideBySide(Company):
    def most(self, value: Any) -> Any:
        return value if isinstance(value, int) else lax.pmax(value, _AXIS)

    def stepped(self, has_batch: Any, new: Any, old: Any) -> Any:
        return jax.tree.map(lambda x, y: x if x is y else jnp.where(has_batch, x, y), new, old)

    def total(self, reports: Any, summed: Tree) -> Tree:
        return jax.tree.map(lambda x: lax.psum(jnp.where(reports, x, 0), _AXIS), summed)


class Lanes:
    """Runs `program` for `width` clients at once, on each of so many `devices`.

    Attributes:
        state, output: Zeros in the shapes of one client's.
        step_bytes: About how much memory a step of all lanes goes through, if it can be mapped.
    """

    def __init__(
        self, program: ClientProgram, simulation: Simulation, shared: Tree, devices: int
    ) -> None:
        self._program = program
        self.state, self.output = zeros_of(program, shared)
        with self.own_kernels():
            step = widths.step_of(program, simulation, shared)
        self.width = widths.choose(step, simulation, devices)
        self.step_bytes = self.width * step.bytes if step.can_map else None
        company = _SideBySide() if self.width > 1 else Company()
        self.run_segment = SegmentRunner(program, simulation.data.packing, self.output.own, company)

    def map(
        self, work: Callable[[Any, Carry], tuple[Carry, Tree]], inputs: Any, carry: Carry
    ) -> tuple[Carry, Tree]:
        """Calls `work` on each lane's part of `inputs` and of the carried state."""
        if self.width == 1:  # Mapped, a branch on a client's own values would compute both sides.
            inputs, state = jax.tree.map(lambda x: x[0], (inputs, carry.state))
            # Inside a loop, XLA has no fast kernel for a convolution's gradient on a CPU.
            with self.own_kernels() if backend.only_cpus() else contextlib.nullcontext():
                (summed, state), own = work(inputs, Carry(carry.summed, state))
            state, own = jax.tree.map(lambda x: x[None], (state, own))
            return Carry(summed, state), own
        axes = Carry(summed=None, state=0)  # type: ignore[arg-type]
        with self.own_kernels():
            return jax.vmap(work, (0, axes), (axes, 0), axis_name=_AXIS)(inputs, carry)

    def idle(self, count: int) -> Any:
        """Returns the states of so many lanes, before any has a client."""
        return trees.map_leaves(lambda x: jnp.zeros((count, *x.shape), x.dtype), self.state)

    def own_kernels(self) -> contextlib.AbstractContextManager[None]:
        """Surrounds a trace that is mapped over clients or trials."""
        return convolutions.by_patches() if self._program.trains else contextlib.nullcontext()
