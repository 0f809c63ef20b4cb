"""Models of a user's own, which between them hold every public layer of Keras.

`build` makes one of a family. Each layer is a branch between two dense layers, so a fault in one
shows in weights that bear its name.
"""

import keras
import numpy as np
from keras import constraints, layers, ops, regularizers

FLAT, SEQUENCE, IMAGE, VOLUME, VIDEO = (8,), (4, 4), (4, 4, 3), (2, 2, 2, 2), (2, 2, 2, 2, 1)
BY_RANK = {"1D": SEQUENCE, "2D": IMAGE, "3D": VOLUME}


def one(kind, shape, *arguments, **keys):
    return {kind: (shape, lambda x: getattr(layers, kind)(*arguments, **keys)(x))}


def each(kinds, shape, *arguments, **keys):
    return {k: v for kind in kinds.split() for k, v in one(kind, shape, *arguments, **keys).items()}


def of_each_rank(kinds, *arguments, ranks="1D 2D 3D", **keys):
    pairs = [(kind.format(rank), BY_RANK[rank]) for kind in kinds.split() for rank in ranks.split()]
    return {k: v for pair in pairs for k, v in one(*pair, *arguments, **keys).items()}


def of_two(kinds, shape, **keys):
    def branch(kind):
        return shape, lambda x: getattr(layers, kind)(**keys)([x, ops.sin(3 * x)])

    return {kind: branch(kind) for kind in kinds.split()}


def adapted(x):
    layer = layers.Normalization()
    layer.adapt(np.random.default_rng(0).normal(1, 2, size=(50, 8)))
    return layer(x)


def lora(x):
    layer = layers.Dense(3)
    layer.build(x.shape)
    layer.enable_lora(2)
    return layer(x)


def reversible(ids):
    layer = layers.ReversibleEmbedding(6, 3)
    return layer(layer(ids), reverse=True)


def hot(ids):
    return layers.CategoryEncoding(6, "multi_hot")(ids)


def hot_after(kind, **keys):
    return lambda ids: hot(getattr(layers, kind)(**keys)(ids))


class Counter(layers.Layer):
    """Counts its steps, and scales its input by the count, as a schedule would."""

    def build(self, shape):
        self.steps = self.add_weight((), "zeros", dtype="int64", trainable=False, name="steps")
        self.began = self.add_weight((), "zeros", dtype="bool", trainable=False, name="began")

    def call(self, x, training=False):
        if training:
            self.steps.assign(self.steps + 1)
            self.began.assign(True)
        return x * (1 + ops.cast(self.steps, "float32") / 10)


class Penalized(layers.Layer):
    def __init__(self, penalty):
        super().__init__()
        self.penalty = penalty

    def call(self, x):
        self.add_loss(self.penalty(x))
        return x


class Shaped(layers.Layer):
    """Holds a layer that Keras cannot place in a functional model by itself."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def call(self, x):
        return self.layer(x)

    def compute_output_shape(self, shape):
        return shape


class Centred(layers.Layer):
    """Looks across the batch, and keeps no state that would show it."""

    def call(self, x, training=False):
        return x - ops.mean(x, axis=0) if training else x


#: A shape of None stands for a list of ids.
FAMILIES = {
    "core": {
        **each("ELU LeakyReLU PReLU ReLU Softmax Identity Masking UnitNormalization", FLAT),
        **each("LayerNormalization RMSNormalization", FLAT),
        **one("Activation", FLAT, "tanh"),
        **each("Dense TernaryDense RepeatVector", FLAT, 2),
        **one("EinsumDense", FLAT, "ab,bc->ac", 2, bias_axes="c"),
        **one("GroupNormalization", SEQUENCE, 2),
        **one("Lambda", FLAT, ops.square),
        **one("Rescaling", FLAT, 2.0, 1.0),
        **one("Flatten", IMAGE),
        **one("Reshape", FLAT, (2, 4)),
        **one("Permute", SEQUENCE, (2, 1)),
        **of_two("Add Average Concatenate Maximum Minimum Multiply Subtract", FLAT),
        **of_two("Dot", FLAT, axes=1),
        "Pipeline": (FLAT, lambda x: layers.Pipeline([layers.Rescaling(2.0)])(x)),
        "TimeDistributed": (SEQUENCE, lambda x: layers.TimeDistributed(layers.Dense(2))(x)),
    },
    "attention": {
        **of_two("AdditiveAttention Attention", SEQUENCE),
        "MultiHeadAttention": (SEQUENCE, lambda x: layers.MultiHeadAttention(2, 2)(x, x)),
        "GroupQueryAttention": (SEQUENCE, lambda x: layers.GroupQueryAttention(2, 2, 1)(x, x)),
    },
    "convolutions": {
        **of_each_rank("Conv{} Conv{}Transpose", 2, 2),
        **of_each_rank("SeparableConv{}", 2, 2, ranks="1D 2D"),
        **of_each_rank("DepthwiseConv{}", 2, ranks="1D 2D"),
    },
    "pooling": {
        **of_each_rank("AveragePooling{} MaxPooling{} UpSampling{}", 2),
        **of_each_rank("AdaptiveAveragePooling{} AdaptiveMaxPooling{}", 2),
        **of_each_rank("GlobalAveragePooling{} GlobalMaxPooling{} ZeroPadding{}"),
        **of_each_rank("Cropping{}", 1, ranks="1D 2D"),
        **one("Cropping3D", VOLUME, ((0, 1),) * 3),
    },
    "recurrent": {
        **each("GRU LSTM SimpleRNN", SEQUENCE, 2),
        "Bidirectional": (SEQUENCE, lambda x: layers.Bidirectional(layers.SimpleRNN(2))(x)),
        "RNN GRUCell LSTMCell SimpleRNNCell StackedRNNCells": (
            SEQUENCE,
            lambda x: layers.RNN(
                layers.StackedRNNCells(
                    [layers.GRUCell(2), layers.LSTMCell(2), layers.SimpleRNNCell(2)]
                )
            )(x),
        ),
        **one("ConvLSTM1D", IMAGE, 2, 2),
        **one("ConvLSTM2D", VOLUME, 2, 2),
        **one("ConvLSTM3D", VIDEO, 2, 2),
    },
    "ids": {
        **one("Embedding", None, 6, 2),
        "ReversibleEmbedding": (None, reversible),
        "CategoryEncoding": (None, hot),
        "Discretization": (None, lambda ids: hot(layers.Discretization([1.5, 3.5])(ids * 1.0))),
    },
    # These compute in TensorFlow. A file that spelt them as attributes could not go to JAX at all.
    "lookups": {
        "IntegerLookup": (None, hot_after("IntegerLookup", vocabulary=[2, 3])),
        "Hashing": (None, hot_after("Hashing", num_bins=6)),
        "HashedCrossing": (
            None,
            lambda ids: hot_after("HashedCrossing", num_bins=6)((ids[:, :1], ids[:, 1:2])),
        ),
    },
    "signals": {
        **each("CenterCrop Resizing", IMAGE, 2, 2),
        **one("AutoContrast", IMAGE, (-3, 3)),
        "Equalization": (IMAGE, lambda x: Shaped(layers.Equalization((-3, 3), 8))(x)),
        "ContrastLimitedAdaptiveHistogramEqualization": (
            IMAGE,
            lambda x: Shaped(
                layers.ContrastLimitedAdaptiveHistogramEqualization((-3, 3), 4.0, (2, 2))
            )(x),
        ),
        **one("STFTSpectrogram", (16, 1), "magnitude", 8, 4, 8),
        **one("MelSpectrogram", (32,), 16, 8, num_mel_bins=2, power_to_db=False),
    },
    "state": {
        **one("BatchNormalization", FLAT, momentum=0.8),
        "Normalization": (FLAT, adapted),
        "SpectralNormalization": (FLAT, lambda x: layers.SpectralNormalization(layers.Dense(3))(x)),
        "lora": (FLAT, lora),
        "counter": (FLAT, lambda x: Counter()(x)),
        "float64": (FLAT, lambda x: ops.cast(layers.Dense(2, dtype="float64")(x), "float32")),
    },
    "penalties": {
        **one("ActivityRegularization", FLAT, 0.01, 0.02),
        "activity": (FLAT, lambda x: layers.Dense(2, activity_regularizer=regularizers.L2(0.1))(x)),
        "kernel": (FLAT, lambda x: layers.Dense(2, kernel_regularizer=regularizers.L2(0.1))(x)),
        "mean": (FLAT, lambda x: Penalized(lambda x: ops.mean(ops.square(x)))(x)),
        "sum": (FLAT, lambda x: Penalized(lambda x: ops.sum(ops.square(x)) / 100)(x)),
        "non_neg": (FLAT, lambda x: layers.Dense(2, kernel_constraint=constraints.NonNeg())(x)),
        "unit": (FLAT, lambda x: layers.Dense(2, kernel_constraint=constraints.UnitNorm())(x)),
        "gradual": (
            FLAT,
            lambda x: layers.Dense(2, kernel_constraint=constraints.MinMaxNorm(0, 0.1, 0.3))(x),
        ),
    },
    "across_rows": {"centred": (FLAT, lambda x: Centred()(x))},
}

PIXELS = {"value_range": (0, 1)}
RANDOM = {
    **each("AlphaDropout Dropout GaussianDropout GaussianNoise", FLAT, 0.3),
    **of_each_rank("SpatialDropout{}", 0.3),
    **each("AugMix RandAugment RandomErasing RandomGaussianBlur RandomInvert", IMAGE, **PIXELS),
    **each("RandomBrightness RandomColorDegeneration RandomContrast", IMAGE, 0.3, **PIXELS),
    **each("RandomHue RandomSaturation RandomSharpness", IMAGE, 0.3, **PIXELS),
    **one("RandomColorJitter", IMAGE, brightness_factor=0.3, **PIXELS),
    **one("RandomElasticTransform", IMAGE, **PIXELS),
    **one("RandomPosterization", IMAGE, (2, 6), **PIXELS),
    **one("Solarization", IMAGE, 0.2, 0.5, **PIXELS),
    **each("CutMix MixUp Mosaic RandomFlip RandomGrayscale RandomPerspective", IMAGE),
    **each("RandomRotation RandomShear RandomZoom", IMAGE, 0.3),
    **one("RandomTranslation", IMAGE, 0.3, 0.3),
    "RandomCrop": (IMAGE, lambda x: layers.Resizing(2, 2)(layers.RandomCrop(2, 2)(x))),
    "unseeded": (FLAT, lambda x: Noisy()(x)),
}


class Noisy(layers.Layer):
    """Draws without a seed, as the sampling layer of Keras's own VAE example long did."""

    def call(self, x, training=False):
        return x + keras.random.normal(ops.shape(x)) if training else x


#: No model of numeric features can hold these.
UNUSABLE = {
    **dict.fromkeys(["Layer", "Wrapper", "InputLayer", "InputSpec"], "it computes nothing"),
    **dict.fromkeys(["StringLookup", "TextVectorization"], "it takes strings"),
    **dict.fromkeys(["FlaxLayer", "JaxLayer", "TorchModuleWrapper"], "it needs another framework"),
    "MaxNumBoundingBoxes": "it takes bounding boxes",
    "TFSMLayer": "it wraps a SavedModel",
}


def build(spec, *, family: str, only: str = ""):
    branches = RANDOM if family == "random" else FAMILIES[family]
    outputs = []
    for name, (shape, branch) in branches.items():
        if only and name not in only.split():
            continue
        x, name = spec.inputs["words"], name.split()[0]
        if shape:
            # Keras cannot differentiate every image layer, so those get the features as they are.
            is_first = family in ("signals", "random")
            spread = layers.Dense(int(np.prod(shape)), "sigmoid", name=f"before_{name}")
            spread.trainable = not is_first
            x = ops.reshape(spread(spec.inputs["x"]), (-1, *shape))
        outputs.append(layers.Dense(1, name=f"after_{name}")(layers.Flatten()(branch(x))))
    return keras.Model(spec.inputs, sum(outputs) / len(outputs))
