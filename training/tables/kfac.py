"""Implements K-FAC's block for a table: Martens and Grosse 2015, arXiv:1503.05671.

A lookup is a dense layer on a one-hot input, so the block is the Kronecker product of a diagonal,
each row's lookups an example, and the covariance of the gradients of the vectors. Those are the
training loss's gradients, which makes it the empirical Fisher.
"""

import dataclasses
import math

from keras import ops

from models.backend import Tensor
from training.tables import sparse_rows
from training.tables.config import KFac
from training.tables.sparse_rows import SparseRows
from training.trees import Tree


@dataclasses.dataclass(frozen=True)
class KFacBlock:
    """Preconditions the gradient of a table of `rows`, on batches of `examples`."""

    settings: KFac
    rows: int
    examples: int

    def for_rows(self, values: Tensor) -> Tree:
        """Returns rows' first state. An average is as of its `step`, and has only decayed since."""
        column = values[:, :1]
        return {"uses": ops.zeros_like(column), "step": ops.zeros_like(column, "int64")}

    def for_table(self, width: int) -> Tree:
        return {"uses": ops.zeros([]), "covariance": ops.zeros([width, width])}

    def precondition(
        self, rows: Tree, table: Tree, gradient: SparseRows, step: Tensor
    ) -> tuple[Tensor, Tree, Tree]:
        """Returns the natural gradient in `step` (from 1), and the next `rows` and `table`."""
        decay, each = self.settings.decay, gradient.values * self.examples
        # The padding of a list is looked up too, but is no part of the model.
        is_used = ops.cast(ops.any(each != 0, axis=1, keepdims=True), "float32")
        lookups = ops.sum(is_used)
        uses = sparse_rows.summed(SparseRows(is_used, gradient.indices), rows["uses"])
        faded = rows["uses"] * decay ** ops.cast(step - rows["step"], "float32")
        rows = {
            "uses": faded + (1 - decay) * uses / self.examples,
            "step": ops.zeros_like(rows["step"]) + step,
        }
        now = {
            "uses": lookups / self.examples,
            "covariance": ops.matmul(ops.transpose(each), each) / ops.maximum(lookups, 1.0),
        }
        table = {key: decay * table[key] + (1 - decay) * now[key] for key in table}

        share = -ops.expm1(ops.cast(step, "float32") * math.log(decay))  # As Adam corrects.
        diagonal, covariance = rows["uses"] / share, table["covariance"] / share
        # Section 6.3: the factors divide the damping by the sizes of their eigenvalues.
        width, root = each.shape[1], math.sqrt(self.settings.damping)
        sizes = table["uses"] / self.rows, ops.trace(table["covariance"]) / width
        balance = ops.sqrt(ops.where(ops.minimum(*sizes) > 0, sizes[0] / sizes[1], 1.0))
        scaled = sparse_rows.summed(gradient, diagonal) / (diagonal + root * balance)
        damped = covariance + root / balance * ops.eye(width)
        return ops.transpose(ops.solve(damped, ops.transpose(scaled))), rows, table
