"""Decides which tables go by rows, and tells where that changes the mathematics."""

import functools
import logging
from collections.abc import Collection
from typing import Any, NamedTuple

from keras import ops

from federated.aggregators.quantization import Quantization
from federated.algorithms.base import Algorithm
from federated.algorithms.fedsgd import FedSGD
from federated.config import FederatedConfig
from federated.parts import Parts
from federated.personal import Personalized
from federated.tables.rows import RowTables
from pipeline.errors import InputError
from pipeline.features.cuts import is_sized_by_data
from pipeline.prepared.manifest import Manifest
from training import trees
from training.optimizers import Optimizer

log = logging.getLogger("fedbeam")

#: Below this many numbers in all tables together, rows save few bytes and cost much time.
SMALL = 30_000
#: A round does not send a larger table whole unless the config has chosen that.
_MOST_WHOLE_ROWS = 100_000


class TableChoice(NamedTuple):
    """Holds the tables that go by `rows`, and the run's entries of `result.json` about that."""

    rows: RowTables
    result: dict[str, Any]


def choose(
    algorithm: Algorithm, settings: FederatedConfig, parts: Parts, manifest: Manifest
) -> TableChoice:
    """Chooses the tables that go by rows. Raises InputError if `tables: rows` cannot be had."""
    tied = algorithm.task.behaviour.whole_tables
    tables = {name: table for name, table in algorithm.task.tables.items() if name not in tied}
    if tied and settings.tables == "rows":
        raise InputError(
            f"federated.tables: the model uses {min(tied)} beyond looking up a feature's ids, so "
            "every client needs all its rows. Remove this key."
        )
    local = algorithm.names if isinstance(algorithm, Personalized) else []
    personal = [name for name in tables if name in local]
    obstacles = _obstacles(algorithm, settings, parts)
    if settings.tables == "rows" and not tables:
        raise InputError("federated.tables: the model has no table. Remove this key.")
    if settings.tables == "rows" and obstacles:
        raise InputError(
            f"federated.tables: shared tables must go whole under {' and '.join(obstacles)}. "
            "Change that, or remove this key."
        )
    is_large = sum(table.rows * table.width for table in tables.values()) >= SMALL
    if settings.tables == "whole" or not (is_large or personal or settings.tables == "rows"):
        return TableChoice(RowTables(), {})

    chosen = {name: tables[name] for name in (personal if obstacles else tables)}
    whole = [name for name in tables if name not in chosen]
    column = manifest.config["client"].get("column")
    by_client = [name for name, table in chosen.items() if table.features == (column,)]
    trained = set(chosen).intersection(algorithm.task.trainable)
    differences = _differences(algorithm, parts, trained, personal)
    report: dict[str, Any] = {"by_rows": list(chosen), "differs_from_whole": differences}
    if chosen:
        named = ", ".join(chosen) if len(chosen) <= 4 else f"{len(chosen)} tables"
        log.info("federated: clients work on only the rows they touch of %s.", named)
    for difference in differences:
        log.info("federated: unlike with `tables: whole`, %s.", difference)
    if whole:
        report |= {"whole": whole, "whole_because": obstacles}
        names, causes = ", ".join(whole), " and ".join(obstacles)
        for feature in (feature for name in whole for feature in tables[name].features):
            if is_sized_by_data(manifest, feature, "max_size"):
                _check_size(manifest, feature, causes)
        log.warning("federated: under %s, every client gets all the rows of %s.", causes, names)
    return TableChoice(RowTables(chosen, personal, by_client), {"tables": report})


def _check_size(manifest: Manifest, feature: str, causes: str) -> None:
    if (size := len(manifest.features[feature].vocabulary or ())) > _MOST_WHOLE_ROWS:
        section = "features" if feature in manifest.config["features"] else "history"
        raise InputError(
            f"data.{section}.{feature}.max_size: train has {size:,} different values, and under "
            f"{causes} every client gets and returns a vector for each. Set this key to what you "
            "can afford, or set federated.tables: whole."
        )


def _obstacles(algorithm: Algorithm, settings: FederatedConfig, parts: Parts) -> list[str]:
    """Lists the settings that need the rows which a client does not touch."""
    if settings.engine == "tff":
        return ["engine: tff"]
    # What a class inherits says nothing of the methods that it overrides.
    plugins = parts.algorithm, *parts.aggregator
    unfit = [plugin.name for plugin in plugins if not vars(plugin.target).get("by_rows")]
    others = {
        "privacy": settings.privacy,
        "a gradient pass": not unfit and algorithm.gradient_pass(),
        # Each follows every row in every round. To skip one would leave it stale, not merely slow.
        "server_optimizer.moving_average": algorithm.server_optimizer.moving_average,
        "server_optimizer.lookahead": algorithm.server_optimizer.lookahead,
    }
    return unfit + [name for name, is_used in others.items() if is_used]


def _differences(
    algorithm: Algorithm, parts: Parts, trained: Collection[str], personal: Collection[str]
) -> list[str]:
    differences, travel = [], any(name not in personal for name in trained)
    steps = parts.algorithm.target is not FedSGD or bool(personal)
    if trained and steps and _needs_other_rows(algorithm.client_optimizer, has_history=False):
        differences.append("client_optimizer sees only the rows that its client touches")
    if travel and _needs_other_rows(algorithm.server_optimizer, has_history=True):
        differences.append("server_optimizer is lazy: a row moves only in rounds that touch it")
    if travel and any(plugin.target is Quantization for plugin in parts.aggregator):
        differences.append("quantization draws other random numbers")
    if personal and ":" in parts.algorithm.name:
        differences.append("your algorithm sees only the personal rows that its client touches")
    return differences


def _needs_other_rows(optimizer: Optimizer, *, has_history: bool) -> bool:
    """Tries whether a step with no gradient for a row bears on that row, then or later, or another.

    A client's untouched row never has a gradient, so for it there is no history and no later.
    """
    values, gradient = ops.convert_to_tensor([[1.0], [2.0]]), ops.convert_to_tensor([[1.0], [0.0]])
    step = functools.partial(optimizer.direction, step=ops.ones([]))
    slots = optimizer.slots(values)
    if has_history:
        _, slots = step(values, values, slots)
    direction, after = step(values, gradient, slots)
    alone, _ = step(values[:1], gradient[:1], trees.map_leaves(lambda x: x[:1], slots))
    gaps = [direction[1], direction[0] - alone[0]]
    if has_history:
        gaps.append(step(values, values, after)[0][1] - step(values, values, slots)[0][1])
    return bool(ops.max(ops.abs(ops.stack(gaps))) > 1e-6)
