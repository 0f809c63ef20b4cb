"""Spells a convolution as a matrix product of patches, for clients or trials side by side.

With a kernel for each of them, XLA would make it a grouped convolution, which is slower.
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
from jax import lax
from keras import ops
from keras.layers import Conv2D

_AS_KERAS_DOES = Conv2D.convolution_op


@contextlib.contextmanager
def by_patches() -> Iterator[None]:
    """Applies to each `Conv2D` that is traced within the block."""
    before, Conv2D.convolution_op = Conv2D.convolution_op, _convolve
    try:
        yield
    finally:
        Conv2D.convolution_op = before


def _convolve(layer: Conv2D, inputs: Any, kernel: Any) -> Any:
    is_plain = layer.groups == 1 and layer.data_format == "channels_last"
    if not is_plain or inputs.ndim != kernel.ndim:
        return _AS_KERAS_DOES(layer, inputs, kernel)
    window, strides, gaps = kernel.shape[:-2], layer.strides, layer.dilation_rate
    spans = [(size - 1) * gap + 1 for size, gap in zip(window, gaps, strict=True)]
    pads = lax.padtype_to_pads(inputs.shape[1:-1], spans, strides, layer.padding.upper())
    padded = jnp.pad(inputs, [(0, 0), *pads, (0, 0)])
    reach = [size - span + 1 for size, span in zip(padded.shape[1:-1], spans, strict=True)]

    def shifted(offsets: tuple[int, ...]) -> Any:
        starts = [offset * gap for offset, gap in zip(offsets, gaps, strict=True)]
        stops = [start + length for start, length in zip(starts, reach, strict=True)]
        return lax.slice(
            padded, (0, *starts, 0), (len(padded), *stops, padded.shape[-1]), (1, *strides, 1)
        )

    patches = jnp.concatenate(list(map(shifted, itertools.product(*map(range, window)))), -1)
    return patches @ ops.reshape(kernel, (-1, kernel.shape[-1]))
