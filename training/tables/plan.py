"""Decides which tables go by rows, and which optimizer moves them."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from models.layers.tables import Table
from models.task import Task
from pipeline.errors import InputError
from pipeline.plugins.registry import Plugin
from training.optimization.config import StepKeys
from training.optimizers import Optimizer
from training.optimizers.adam import LAMB
from training.tables.config import EmbeddingOptimizer
from training.tables.kfac import KFacBlock
from training.tables.optimizers import BALL, OPTIMIZERS, RiemannianSGD, TableOptimizer

log = logging.getLogger("fedbeam")

#: From this many numbers on, a table's dense update takes several times as long as its rows'.
LARGE = 2**20
_KEY = "central.embedding_optimizer"


@dataclasses.dataclass(frozen=True)
class Plan:
    """Names the `tables` that go by rows. The main optimizer has those that `optimizer` lacks."""

    tables: Mapping[str, Table] = dataclasses.field(default_factory=dict)
    optimizer: TableOptimizer | None = None


def bound(choice: EmbeddingOptimizer) -> Plugin:
    """Returns the optimizer that the key names, if it can work on rows."""
    plugin = OPTIMIZERS.bind(choice, _KEY)
    if obstacle := _needs_all_rows(plugin()):
        raise InputError(f"{_KEY}: {obstacle} needs every row in every step. Do without it.")
    return plugin


def as_config(choice: EmbeddingOptimizer | None) -> dict[str, Any] | None:
    return choice.model_dump(mode="json") | bound(choice).as_config() if choice else None


def make(task: Task, settings: StepKeys, main: Optimizer) -> Plan:
    """Makes the plan. Raises InputError if the keys ask for what cannot be had."""
    choice, mode = settings.embedding_optimizer, settings.tables
    trained = [name for name in task.tables if name in task.trainable]
    if choice and not trained:
        raise InputError(f"{_KEY}: the model trains no table. Remove this key.")
    if mode == "rows" and not task.tables:
        raise InputError("central.tables: the model has no table. Remove this key.")
    own = trained if choice else [n for n in trained if task.tables[n].geometry == "poincare"]
    tied = sorted(task.behaviour.whole_tables)
    if tied and (mode == "rows" or set(tied) & {*own, *task.directories}):
        raise InputError(
            f"model: it uses {tied[0]} beyond looking up a feature's ids, so a step needs "
            "all its rows. Do without tables: rows, embedding_optimizer and dynamic."
        )
    if mode == "whole":
        if own or task.directories:
            cause = "embedding_optimizer" if choice else "riemannian_sgd"
            cause = cause if own else "a dynamic table"
            raise InputError(f"central.tables: {cause} works by rows. Remove this key.")
        return Plan()

    if set(own) == set(task.trainable) and "optimizer" in settings.model_fields_set:
        log.warning("central.optimizer moves nothing, as every weight is a table's. Use %s.", _KEY)
    needed = [n for n in task.tables if mode == "rows" or n in own or n in task.directories]
    wanted = [n for n, x in task.tables.items() if n in needed or x.rows * x.width >= LARGE]
    wanted = [name for name in wanted if name not in tied]
    lazy = [name for name in wanted if name in trained and name not in own]
    if lazy and (obstacle := _needs_all_rows(main)):
        cause = f"{obstacle} of central.optimizer needs every row of {lazy[0]} in every step"
        if set(lazy) & set(needed):
            raise InputError(f"{_KEY}: {cause}. Set this key, to move the tables without it.")
        log.warning("central: %s, which is slow. Set %s to go by rows.", cause, _KEY)
        wanted = [name for name in wanted if name not in lazy]
    if wanted:
        log.info("central: a step works on only the rows that it touches of %s.", ", ".join(wanted))
    choice = choice or EmbeddingOptimizer(name="riemannian_sgd")
    optimizer = _optimizer(choice, task, own, settings.batch_size) if own else None
    return Plan({name: task.tables[name] for name in wanted}, optimizer)


def _optimizer(
    choice: EmbeddingOptimizer, task: Task, tables: list[str], examples: int
) -> TableOptimizer:
    inner, most = bound(choice)(), choice.max_norm
    if isinstance(inner, RiemannianSGD):
        most = min(most or BALL, BALL)
    blocks = {
        n: KFacBlock(choice.kfac, task.tables[n].rows, examples) for n in tables if choice.kfac
    }
    return TableOptimizer(inner, tuple(tables), most, blocks)


def _needs_all_rows(optimizer: Optimizer) -> str | None:
    uses = {
        "lamb": isinstance(optimizer, LAMB),
        "lookahead": optimizer.lookahead,
        "moving_average": optimizer.moving_average,
    }
    return next((name for name, is_used in uses.items() if is_used), None)
