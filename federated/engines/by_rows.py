"""This is the `compiled` engine's round for large tables, in which nothing is as large as one.

Algorithms and aggregators run unchanged on smaller models. A client's has only the rows that it
touches, and the server's those of the whole cohort. The host moves rows from one to the other.
"""

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from federated.algorithms.base import Rates
from federated.engines import RoundResult
from federated.engines.server import ServerStep, kept_outputs
from federated.executors import ClientInput, CohortInput, Executors
from federated.programs.training import TrainingProgram
from federated.sampling import Cohort, Participant
from federated.simulation import Simulation
from federated.tables import storage
from federated.tables.memories import RowMemories
from federated.tables.rows import Flat, Ids, RowTables, union
from federated.tables.touched import Lookups, RowFinder
from training import trees
from training.tables import layout
from training.tables.layout import Leaf, Sizes
from training.trees import Tree


class _ClientResult(NamedTuple):
    """Holds a client's `update` and `memory` by leaf, and its rows' `places` among the cohort's."""

    places: Ids
    update: list[np.ndarray]
    weight: Any
    memory: list[np.ndarray]


class _SizedProgram:
    """Holds a program for one size of tables, with the layouts of its clients' vectors."""

    def __init__(self, program: TrainingProgram, aggregator: Tree) -> None:
        memory = layout.leaves(program.memory, program.tables)
        self.program, self.update = program, Flat(program.unsummed(aggregator))
        self.values, self.memory = Flat(memory + program.rows), Flat(memory)


class RowRounds:
    """Runs rounds by rows, and compiles once for each size of a client's and a cohort's tables.

    Args:
        make_program: Takes the `sizes` of a client's tables, and the `extras_like`.
    """

    def __init__(
        self,
        make_program: Callable[..., TrainingProgram],
        rows: RowTables,
        simulation: Simulation,
        executors: Executors,
        memories: RowMemories | None,
    ) -> None:
        self._make_program, self._rows, self._memories = make_program, rows, memories
        self._simulation, self._executors = simulation, executors
        self._program = make_program(sizes=rows.least)
        self._finder = RowFinder(self._program.algorithm.task, rows.tables, simulation, draws=True)
        self._programs: dict[Sizes, _SizedProgram] = {}
        self._servers: dict[Sizes, ServerStep] = {}

    def next(self, state: Tree, rates: Rates, cohort: Cohort) -> RoundResult:
        state, lookups = storage.take_over(state, self._rows), self._lookups(cohort)
        ids = {name: union(x.ids[name] for x in lookups.values()) for name in self._rows.tables}
        sizes = self._rows.sizes(ids)
        small = storage.gather(state, ids, sizes)
        sums, results = self._train(small, rates, cohort.round, ids, lookups)
        kept = {id: results[id] for id in lookups if id in results}
        small, metrics = self._step(small, rates, cohort, sizes, sums, kept)
        metrics |= self._program.traffic([each.ids for each in lookups.values()])
        memories = {
            id: self._memories.updated(id, lookups[id].ids, result.memory)
            for id, result in kept.items()
            if self._memories
        }
        state, writes = storage.put_back(state, small, ids)
        return RoundResult(state, metrics, memories, writes)

    def _lookups(self, cohort: Cohort) -> dict[str, Lookups]:
        """Returns each client's lookups by its id, in the cohort's order."""
        data, batches = self._simulation.data, self._simulation.batches
        inputs = [
            ClientInput(participant, self._program.passes(participant, windows, batches))
            for participant, windows in zip(
                cohort.participants, data.windows(cohort.clients), strict=True
            )
        ]
        ids = (client.id for client in cohort.clients)
        return dict(zip(ids, self._finder(cohort.round, inputs), strict=True))

    def _train(
        self, state: Tree, rates: Rates, round: int, ids: Ids, lookups: dict[str, Lookups]
    ) -> tuple[Tree, dict[str, _ClientResult]]:
        """Returns the cohort's sums, and the results of the clients that did not diverge."""
        broadcast = layout.row_leaves(self._program.algorithm.broadcast(state), ids)
        sent = [leaf._replace(value=np.asarray(leaf.value)) for leaf in broadcast]
        shared = {"server": layout.resized(state, self._rows.least), "rates": rates}
        by_size, places = collections.defaultdict(list), {}
        for id, each in lookups.items():
            by_size[self._rows.sizes(each.ids)].append(each.input.participant)
            places[id] = {name: ids[name].searchsorted(own) for name, own in each.ids.items()}

        sums, results, none = [], {}, np.zeros(0)
        for sizes in sorted(by_size) or [self._rows.sizes(ids)]:  # With no client too.
            if sizes not in self._programs:
                program = self._make_program(sizes=sizes, extras_like=self._finder.extras_like)
                self._programs[sizes] = _SizedProgram(program, state["aggregator"])
            sized, group = self._programs[sizes], by_size[sizes]
            load = functools.partial(self._load, sized.values, sent, lookups, places)
            cohort = CohortInput(round, group, load)
            output = self._executors.for_each_client(sized.program, shared, cohort)
            sums += output.partial_sums
            for id, own in kept_outputs(output, group).items():
                update = sized.update.split(own.get("update", none), lookups[id].ids)
                memory = sized.memory.split(own.get("memory", none), lookups[id].ids)
                results[id] = _ClientResult(places[id], update, own.get("weight"), memory)
        return functools.reduce(trees.add, sums), results

    def _load(
        self,
        values: Flat,
        sent: list[Leaf],
        lookups: dict[str, Lookups],
        places: dict[str, Ids],
        share: Sequence[Participant],
    ) -> Iterator[ClientInput]:
        """Gives each client its memory, and its own among the `sent` rows of the cohort."""
        for id in (participant.client.id for participant in share):
            memory = self._memories.read(id, lookups[id].ids) if self._memories else []
            rows = [x.take(places[id][str(table)], axis=-2) for _, table, x in sent]
            yield lookups[id].input._replace(values=values.join(memory + rows))

    def _step(
        self,
        state: Tree,
        rates: Rates,
        cohort: Cohort,
        sizes: Sizes,
        sums: Tree,
        kept: dict[str, _ClientResult],
    ) -> tuple[Tree, dict[str, float]]:
        """Takes the server's step, on updates that are widened to the cohort's rows."""
        program, own = self._program, {}
        if sizes not in self._servers:
            like = layout.resized(program.update, sizes)
            self._servers[sizes] = ServerStep(
                program.algorithm, program.chain, self._simulation, like
            )
        server = self._servers[sizes]
        if "total" in sums:
            sums = sums | {"total": _with_rows_added(sums["total"], sizes, list(kept.values()))}
        else:
            flat = Flat(layout.leaves(server.update, program.tables))
            for id, result in kept.items():
                own[id] = {
                    "update": flat.join(result.update, result.places),
                    "weight": result.weight,
                }
        return server(state, rates, cohort, [sums], own)


def _with_rows_added(total: Tree, sizes: Sizes, results: list[_ClientResult]) -> Tree:
    size, added = dict(sizes), []
    for number, (_, table, like) in enumerate(layout.row_leaves(total, size)):
        assert table is not None
        added.append(np.zeros(layout.shape_with(like.shape, size[table]), np.float32))
        for result in results:
            added[-1][..., result.places[table], :] += result.update[number]
    return layout.with_rows(total, size, added)
