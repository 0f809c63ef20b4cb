"""Follows He et al. 2016, "Deep Residual Learning for Image Recognition", arXiv:1512.03385.

A bottleneck strides in its 3x3 convolution, and each block starts as its shortcut alone (Goyal et
al. 2017, arXiv:1706.02677). Group norm (Wu and He 2018, arXiv:1803.08494) keeps no statistics,
which would differ from client to client.
"""

import dataclasses
from typing import Annotated, Any, Literal

import keras
import pydantic
from keras import layers

from models.config import when_federated
from models.spec import Spec
from models.vision.augmentation import Augment, augmented
from pipeline.errors import InputError
from pipeline.schema import Count, OneOrMore

_BLOCKS = {18: [2, 2, 2, 2], 34: [3, 4, 6, 3], 50: [3, 4, 6, 3]}
_EXPANSION = 4
#: Below this side, the large stem would leave the last stage a single pixel.
_LARGE_SIDE = 64


@when_federated(norm="group")
def build(
    spec: Spec,
    *,
    depth: Literal[18, 34, 50] = 18,
    norm: Literal["batch", "group"] = "batch",
    groups: Count = 32,
    width: Count = 64,
    blocks: Annotated[OneOrMore[Count], pydantic.Field(min_length=1, max_length=6)] | None = None,
    stem: Literal["auto", "large", "small"] = "auto",
    augment: Augment | None = None,
) -> keras.Model:
    """Each image has a network of its own; other features join at the output layer.

    Args:
        depth: Layers. At 50, the blocks are bottlenecks.
        norm: The normalization. When federated, the default is `group`.
        groups: For `group`: the most groups of channels in a layer.
        width: Channels of the first stage.
        blocks: Blocks in each stage, in place of those of `depth`.
        stem: `large` divides each side by 4 at the start. `auto` does from 64 pixels up.
        augment: Random resizing, crops and flips.
    """
    if not spec.images:
        raise InputError("model: `resnet` needs a feature of type image. For a table, use `mlp`.")
    parts = dict(spec.inputs)
    for number, (name, x) in enumerate(spec.images.items(), 1):
        trunk = _Trunk(f"image{number}_" if number > 1 else "", norm, groups)
        is_large = min(x.shape[1:3]) >= _LARGE_SIDE if stem == "auto" else stem == "large"
        x = trunk.stem(augmented(x, augment), width, is_large=is_large)
        for stage, count in enumerate(blocks or _BLOCKS[depth]):
            for block in range(count):
                place = f"stage{stage + 1}_block{block + 1}"
                stride = 2 if stage and not block else 1
                x = trunk.block(x, place, width << stage, stride, is_bottleneck=depth == 50)
        parts[name] = layers.GlobalAveragePooling2D()(x)
    return keras.Model(spec.inputs, layers.Dense(spec.outputs, name="output")(spec.vector(parts)))


@dataclasses.dataclass(frozen=True)
class _Trunk:
    prefix: str
    norm: str
    groups: int

    def stem(self, x: Any, width: int, *, is_large: bool) -> Any:
        if not is_large:
            return layers.ReLU()(self._convolve(x, "stem", width, 3))
        x = layers.ReLU()(self._convolve(x, "stem", width, 7, stride=2))
        return layers.MaxPooling2D(3, strides=2, padding="same")(x)

    def block(self, x: Any, name: str, width: int, stride: int, *, is_bottleneck: bool) -> Any:
        *inner, (channels, size, _) = (
            [(width, 1, 1), (width, 3, stride), (width * _EXPANSION, 1, 1)]
            if is_bottleneck
            else [(width, 3, stride), (width, 3, 1)]
        )
        residual = x
        for number, shape in enumerate(inner, 1):
            residual = layers.ReLU()(self._convolve(residual, f"{name}_{number}", *shape))
        residual = self._convolve(
            residual, f"{name}_{len(inner) + 1}", channels, size, gain="zeros"
        )
        if stride > 1 or x.shape[-1] != channels:
            x = self._convolve(x, f"{name}_shortcut", channels, 1, stride)
        return layers.ReLU()(layers.Add()([x, residual]))

    def _convolve(
        self, x: Any, name: str, channels: int, size: int, stride: int = 1, gain: str = "ones"
    ) -> Any:
        name = self.prefix + name
        x = layers.Conv2D(
            *(channels, size, stride, "same"),
            use_bias=False,
            kernel_initializer="he_normal",
            name=f"{name}_conv",
        )(x)
        # The kind is in the name, so that a warm start never takes one's scales for the other's.
        keys = {"epsilon": 1e-5, "gamma_initializer": gain, "name": f"{name}_{self.norm}_norm"}
        if self.norm == "batch":
            return layers.BatchNormalization(momentum=0.9, **keys)(x)
        # A group of one channel would lose its mean, which is all that pooling keeps of it.
        most = max(min(self.groups, channels // 2), 1)
        groups = next(count for count in range(most, 0, -1) if channels % count == 0)
        return layers.GroupNormalization(groups, **keys)(x)
