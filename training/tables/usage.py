"""Defines the part of a state that says how a dynamic table's rows are used."""

from keras import ops

from models.layers.tables import Table
from pipeline.encoders.base import NO_KEY
from training.trees import Tree

#: The entries of `totals`.
TOTALS = ("admitted", "evicted")


def initialize(table: Table) -> Tree:
    """Returns what training keeps beside the directory: each row's count of uses, and last step."""
    assert table.dynamic is not None

    def usage() -> Tree:
        return {name: ops.zeros([table.rows], "int64") for name in ("count", "step")}

    state = {"held": usage(), "totals": ops.zeros([len(TOTALS)], "int64")}
    if table.dynamic.admit_after > 1:
        state["waiting"] = {"keys": ops.full([table.rows], NO_KEY, "int64"), **usage()}
    return state
