"""Refuses an algorithm or an aggregator of a user's that would draw once, as it is traced.

What NumPy or Python computes then is a constant of the compiled round. So noise from there would be
the same for every client in every round, and nothing would show it.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from keras import ops

from federated.aggregators.base import CohortCombiner
from federated.engines.server import Collected, ServerStep
from federated.executors.segments import first_step
from federated.programs.training import TrainingProgram
from federated.simulation import Simulation
from models import backend
from pipeline.errors import InputError
from training import trees
from training.trees import Tree

HOW_TO_DRAW = "Draw from the `seed` that a method is given, with models.backend.normal or uniform."


def check(program: TrainingProgram, step: ServerStep, simulation: Simulation, shared: Tree) -> None:
    """Traces each part of a round twice, and compares the constants."""
    chain, combiner = program.chain, program.chain.combiner

    def client(shared: Tree, phase: int) -> Any:
        return program.finish(*first_step(program, simulation, shared, phase))

    def server(shared: Tree) -> Any:
        update, sums = trees.zeros_like(step.update), client(shared, 0).summed
        if isinstance(combiner, CohortCombiner):
            rows = ops.tile(trees.ravel(update)[None], (simulation.cohort_size, 1))
            update = trees.unravel(update, combiner.combine(rows, ops.ones(rows.shape[:1])))
        return step.finish(shared["server"], shared["rates"], drawn, Collected([sums], update))

    drawn = trees.as_tensors(chain.draw(shared["server"]["aggregator"], 1))
    parts: list[Callable[[Tree], Any]] = [server]
    parts += [functools.partial(client, phase=phase) for phase in range(1, program.phases)]
    if any(_differs(part, shared) for part in parts):
        raise InputError(
            "federated: your algorithm or aggregator gives other numbers each time that it is "
            "traced, as with np.random. Compiled, it would use the same ones for every client in "
            f"every round. {HOW_TO_DRAW}"
        )


def _differs(function: Callable[[Tree], Any], shared: Tree) -> bool:
    with contextlib.suppress(Exception):  # The first round meets it too, and says it better.
        return backend.constants(function, shared) != backend.constants(function, shared)
    return False
