"""Where a network's weights, activations and gradients lie in the one array of native code.

The weights come first. Widths are padded to whole vectors, with units whose weights are zero.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from federated.executors.native.network import ConvBlock, Network
from federated.executors.native.sparse import BITS
from federated.executors.native.vectors import LANES
from federated.packing import Packing
from models.task import Task

PIXELS, NUMBERS, ONE_HOT = range(3)
_Shape = tuple[int, ...]


class Layer(NamedTuple):
    """A layer of `units`, or filters, padded to `width`. Its outputs are the next one's inputs.

    An example has `size` numbers among the `inputs`, and as many `deltas`: their gradient, times
    minus the learning rate. From `channels` on, the attributes are for a block.

    Attributes:
        bias: It follows the `kernel`.
        owes: Where a number for each row of the kernel begins, if it has rows. See `terms`.
        channels: Numbers in a pixel of the input.
        pitch: Numbers in a row of it, with any border of zeros.
        origin: Where the image begins within that border.
        kernel_rows: Each filter has so many runs of `span` weights, of which `taps` are real.
        rows: With `columns`, the shape of the sums before they are pooled.
        winners: Where its own begin in the array of those.
    """

    width: int
    size: int
    units: int = 0
    inputs: int = 0
    deltas: int = 0
    kernel: int = 0
    bias: int = 0
    owes: int = 0
    channels: int = 0
    pitch: int = 0
    origin: int = 0
    kernel_rows: int = 0
    span: int = 0
    taps: int = 0
    rows: int = 0
    columns: int = 0
    pooled_rows: int = 0
    pooled_columns: int = 0
    winners: int = 0


class InputRun(NamedTuple):
    """`length` of the first layer's inputs from `target` on, which come from a packed `column`."""

    kind: int
    column: int
    target: int
    length: int


class MemoryLayout:
    """
    Attributes:
        layers: The blocks, the dense layers, and one whose inputs are the model's outputs.
        shapes: Those of the weights in Keras, by name.
        raveled: Where each lies among the `real_weights` numbers of `trees.ravel`.
        weights: How many numbers the padded weights take.
        owing: How many follow them, for what the layers' rows owe.
        spare: Where the room begins that a layer may use within one pass.
        size: How many numbers there are in all.
        winners: How many pooled outputs a batch has.
        longest: The most entries in a table.
    """

    def __init__(self, network: Network, task: Task, packing: Packing, batch_size: int) -> None:
        self.layers: list[Layer] = []
        self.shapes: dict[str, _Shape] = {}
        self.size = self.winners = self._spare = 0
        self._task, self._batch_size = task, batch_size
        self._views: dict[str, tuple[int, _Shape, _Shape]] = {}

        # The next layer's inputs are an image, each of whose pixels has so many real numbers.
        rows, columns, real = 1, 1, sum(source.size for source in network.sources)
        for block in network.blocks:
            self._add_block(block)
            rows, columns, real = block.pooled_shape
        for dense in network.dense:
            self._add_dense(dense, rows, columns, real)
            rows, columns, real = 1, 1, dense.units
        self.layers.append(Layer(_whole(real), _whole(real), real))

        names = sorted(self.shapes)
        edges = [0, *itertools.accumulate(math.prod(self.shapes[name]) for name in names)]
        self.raveled = dict(zip(names, map(slice, edges, edges[1:]), strict=True))
        self.real_weights, self.weights = edges[-1], self.size
        for number, layer in enumerate(self.layers[:-1]):
            if number >= len(network.blocks) and layer.width > LANES:
                self.layers[number] = layer._replace(owes=self._take(layer.size))
        self.owing = self.size - self.weights
        for number, layer in enumerate(self.layers):
            inputs, deltas = (self._take(batch_size * layer.size) for _ in range(2))
            self.layers[number] = layer._replace(inputs=inputs, deltas=deltas)
        self.spare = self._take(self._spare)
        groups = -(-batch_size // BITS)
        lengths = [(groups * x.size, x.kernel_rows * x.span, x.width) for x in self.layers]
        self.longest = max(2 * BITS, *map(max, lengths))
        self.runs = _runs(network, self.layers[0], packing)

    def cells(self, padded: np.ndarray) -> dict[str, np.ndarray]:
        """Views of each weight's own cells, in Keras's order."""
        unit = padded.itemsize
        return {
            name: np.ndarray(shape, padded.dtype, padded, start * unit, [n * unit for n in strides])
            for name, (start, shape, strides) in self._views.items()
        }

    def places(self) -> np.ndarray:
        """Where each weight lies, in the order of `trees.ravel`."""
        cells = self.cells(np.arange(self.weights, dtype=np.uint64))
        return np.concatenate([cells[name].ravel() for name in self.raveled])

    def _add_block(self, block: ConvBlock) -> None:
        (height, breadth, _), convolution = block.input_shape, block.convolution
        tall, wide, real_channels, filters = shape = convolution.kernel.shape
        more_rows, more_columns = (tall - 1, wide - 1) if convolution.padding == "same" else (0, 0)
        channels = self.layers[-1].width if self.layers else real_channels
        pitch, width, taps = (breadth + more_columns) * channels, _whole(filters), wide * channels
        layer = Layer(
            width=width,
            units=filters,
            size=_whole((height + more_rows) * pitch),
            channels=channels,
            pitch=pitch,
            origin=more_rows // 2 * pitch + more_columns // 2 * channels,
            kernel_rows=tall,
            span=_whole(taps),
            taps=taps,
            rows=height + more_rows - tall + 1,
            columns=breadth + more_columns - wide + 1,
            pooled_rows=block.pooled_shape[0],
            pooled_columns=block.pooled_shape[1],
            winners=self.winners,
        )
        strides = layer.span, channels, 1, tall * layer.span
        self._add(layer, convolution, width * tall * layer.span, tuple(shape), strides)
        self.winners += self._batch_size * layer.pooled_rows * layer.pooled_columns * width
        self._spare = max(self._spare, (tall * taps + layer.rows * layer.columns) * width)

    def _add_dense(self, dense: keras.Layer, rows: int, columns: int, real: int) -> None:
        width, pixel = _whole(dense.units), _whole(real)
        size, shape = rows * columns * pixel, (rows * columns, real, dense.units)
        layer = Layer(width, size, dense.units, pitch=columns * pixel)
        if width == LANES:  # See `narrow`.
            self._add(layer, dense, dense.units * size, shape, (pixel, 1, size))
        else:
            self._add(layer, dense, size * width, shape, (pixel * width, width, 1))

    def _add(
        self, layer: Layer, owner: keras.Layer, size: int, shape: _Shape, strides: _Shape
    ) -> None:
        """The `owner`'s kernel takes `size` numbers, among which it has this view."""
        kernel, bias = self._take(size), self._take(layer.width)
        self.layers.append(layer._replace(kernel=kernel, bias=bias))
        of_kernel, of_bias = map(self._task.name_of, (owner.kernel, owner.bias))
        self._views[of_kernel] = kernel, shape, strides
        self._views[of_bias] = bias, (layer.units,), (1,)
        self.shapes |= {of_kernel: tuple(owner.kernel.shape), of_bias: (layer.units,)}

    def _take(self, count: int) -> int:
        start, self.size = self.size, self.size + _whole(count)
        return start


def records(kind: Any, items: Sequence[tuple[int, ...]]) -> np.ndarray:
    """Named tuples of whole numbers, as native code takes them."""
    return np.fromiter(itertools.chain(*items), np.int64).view(_record_type(kind))


@functools.cache
def _record_type(kind: Any) -> np.dtype:
    return np.dtype([(name, np.int64) for name in kind._fields], align=True)


def _whole(count: int) -> int:
    return -(-count // LANES) * LANES


def _runs(network: Network, first: Layer, packing: Packing) -> list[InputRun]:
    runs: list[InputRun] = []
    target = 0
    for source in network.sources:
        dtype, column = packing.place(source.feature)
        kind = ONE_HOT if source.one_hot else PIXELS if dtype == np.uint8 else NUMBERS
        last = runs[-1] if runs else None
        if last and last.kind == kind == NUMBERS and last.column + last.length == column:
            runs[-1] = last._replace(length=last.length + source.size)
        else:
            runs.append(InputRun(kind, column, target, source.size))
        target += source.size
    if not network.blocks:
        return runs
    (image,), rows = runs, network.blocks[0].input_shape[0]
    count = image.length // rows
    return [
        InputRun(image.kind, image.column + row * count, first.origin + row * first.pitch, count)
        for row in range(rows)
    ]
