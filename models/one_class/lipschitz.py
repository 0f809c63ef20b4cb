"""These layers never move two inputs further apart in L2, whatever their weights are.

Every product is exact, as an accelerator's usual rounding alone would break that bound.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import layers, ops

from models.backend import exact_matmul

_ITERATIONS = 5


def orthogonalized(kernel: Any) -> Any:
    """Bounds a kernel's singular values by 1, and brings them near 1 unless ill-conditioned.

    The bound is that of Prach and Lampert 2022 (arXiv:2208.03160), which unlike power iteration is
    exact and keeps no state. Each of Björck's iterations then takes a singular value s to
    s (3 - s²) / 2, which is nearer to 1 and never beyond it.
    """
    if kernel.shape[0] < kernel.shape[1]:
        return ops.transpose(orthogonalized(ops.transpose(kernel)))
    kernel = kernel / ops.stop_gradient(ops.maximum(ops.max(ops.abs(kernel)), 1e-30))
    gram = exact_matmul(ops.transpose(kernel), kernel)
    identity = np.eye(kernel.shape[1], dtype=np.float32)
    scales = ops.rsqrt(ops.sum(ops.abs(gram), axis=0) + 1e-12)
    if len(identity) == 1:  # A vector, which this brings to length 1.
        return kernel * scales
    # The iterations act on the small square `factor`, and `gram` is that of kernel @ factor.
    factor, gram = scales * identity, gram * scales * scales[:, None]
    for _ in range(_ITERATIONS):
        step = 1.5 * identity - 0.5 * gram
        factor = exact_matmul(factor, step)
        gram = exact_matmul(exact_matmul(ops.transpose(step), gram), step)
    return exact_matmul(kernel, factor)


def sort_pairs(x: Any) -> Any:
    """Applies GroupSort (Anil et al. 2019, arXiv:1811.05381), which keeps a gradient's norm."""
    first, second = ops.split(x, 2, axis=-1)
    return ops.concatenate([ops.maximum(first, second), ops.minimum(first, second)], axis=-1)


class OrthogonalDense(layers.Layer):
    def __init__(self, units: int, **options: Any) -> None:
        super().__init__(**options)
        self.units = units

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.kernel = self.add_weight((input_shape[-1], self.units), "orthogonal", name="kernel")
        self.bias = self.add_weight((self.units,), "zeros", name="bias")

    def call(self, x: Any) -> Any:
        return self.function()(x)

    def function(self) -> Callable[[Any], Any]:
        """Returns the layer at its present weights, orthogonalized once for many calls."""
        kernel, bias = orthogonalized(self.kernel.value), self.bias.value
        return lambda x: exact_matmul(x, kernel) + bias


def stack(inputs: int, hidden: Sequence[int]) -> list[OrthogonalDense]:
    """Builds layers of these widths, and then one with a single output."""
    dense = [OrthogonalDense(units, name=f"hidden_{n}") for n, units in enumerate(hidden, 1)]
    dense.append(OrthogonalDense(1, name="output"))
    for layer, width in zip(dense, [inputs, *hidden], strict=True):
        layer.build((None, width))
    return dense


def network(dense: Sequence[OrthogonalDense]) -> Callable[[Any], Any]:
    """Returns a function of the layers in turn, with `sort_pairs` between them."""
    *hidden, last = (layer.function() for layer in dense)

    def apply(x: Any) -> Any:
        for layer in hidden:
            x = sort_pairs(layer(x))
        return last(x)

    return apply
