"""Decides how many clients a device trains side by side.

The choice follows from shapes and sizes, and never from a timing, so that a resumed run makes it
again and comes to the same weights.
"""

import functools
import math
from typing import Any

import numpy as np

from federated.client_data import WINDOW_BYTES
from federated.executors.segments import first_step
from federated.programs import ClientProgram
from federated.simulation import Simulation
from training.distribution.jax import capacity
from training.distribution.jax.capacity import Footprint
from training.trees import Tree

#: The examples of a group's clients are in the host's memory together.
_HOST_BYTES = 2 << 30
_MADE_UP_COHORTS = 8


def step_of(program: ClientProgram, simulation: Simulation, shared: Tree) -> Footprint:
    """Describes the largest of a client's kinds of step."""

    def step(shared: Tree, phase: int) -> Any:
        return first_step(program, simulation, shared, phase)[1]

    phases = [
        capacity.footprint(functools.partial(step, phase=phase), shared)
        for phase in range(program.phases)
    ]
    return Footprint(max(each.bytes for each in phases), all(each.can_map for each in phases))


def choose(step: Footprint, simulation: Simulation, devices: int) -> int:
    """Returns the number of lanes a device that makes a usual cohort the quickest.

    More lanes need fewer steps, but more of them idle beside a group's largest client.
    """
    cohorts, device = _made_up_cohorts(simulation), capacity.of_device()
    needed = math.ceil(max(map(len, cohorts)) / devices)
    if not step.can_map:
        return 1
    if simulation.parallel_clients:
        return min(simulation.parallel_clients, needed)
    held = min(simulation.mean_examples * simulation.data.packing.row_bytes, WINDOW_BYTES)
    most = min(needed, device.room // max(step.bytes, 1), _HOST_BYTES // (held * devices + 1))

    def cost(width: int) -> float:
        steps = sum(int(cohort[:: width * devices].sum()) for cohort in cohorts)
        return steps * (device.overhead + width * step.bytes)

    return min(range(1, max(int(most), 1) + 1), key=cost)


def _made_up_cohorts(simulation: Simulation) -> list[np.ndarray]:
    """Returns the steps of each client of some cohorts, the most first."""
    rng, size = np.random.default_rng(0), simulation.cohort_size
    examples = np.array(simulation.client_sizes() or [math.ceil(simulation.mean_examples)])
    steps = np.ceil(examples / simulation.batches.batch_size)
    spread = 2 * math.sqrt(size) if simulation.cohort_varies else 0
    counts = np.linspace(size - spread, size + spread, _MADE_UP_COHORTS).round()
    counts = np.clip(counts, 1, max(simulation.population, size)).astype(int)
    # With none twice, as far as there are enough, since a cohort may be everyone.
    return [-np.sort(-np.resize(rng.permutation(steps), count)) for count in counts]
