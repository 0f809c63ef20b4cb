"""Follows Béthune et al. 2023, "Robust One-Class Classification with Signed Distance Function
using 1-Lipschitz Neural Networks", arXiv:2303.01978.

A 1-Lipschitz network learns the signed distance to the edge of the normal examples, positive
inside. It tells them from negatives of its own making: random points, stepped towards that edge.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import keras
import numpy as np
import pydantic
from keras import ops

from models.config import unguided
from models.coordinates import Coordinates, is_continuous, lengths, with_gradients
from models.heads import Head, Sums
from models.media import Findings, Histogram, Media
from models.metrics import auc
from models.one_class import lipschitz, plots
from models.spec import Spec
from models.task import Task, Weights
from pipeline.errors import InputError, suggest
from pipeline.prepared.manifest import LabelInfo, Manifest
from pipeline.preprocess import Batch
from pipeline.reader import Reader
from pipeline.schema import Count, OneOrMore, Positive, Text, Whole

#: The examples of a split that are plotted, and at which the gradient is measured.
_MOST_SAMPLED, _SAMPLED_BYTES = 10_000, 8 << 20
_MOST_IN_MEDIA, _SAMPLED_NEGATIVES = 512, 512
_STRAY_SHARE = 0.01
#: The entry under which the task takes points in place of features.
_POINTS = "\0points"


@unguided  # That loss lacks the negatives, and with a label it has seen anomalies.
def build(
    spec: Spec,
    *,
    normal: Annotated[OneOrMore[Text], pydantic.Field(min_length=1)] | None = None,
    hidden: OneOrMore[Annotated[Count, pydantic.Field(multiple_of=2)]] = [64, 64],  # noqa: B006
    margin: Positive = 0.1,
    hinge: Positive = 100.0,
    negatives: Count = 64,
    steps: Whole = 4,
    extent: Positive = 5.0,
    certify: OneOrMore[Positive] = [],  # noqa: B006 - it is only read.
) -> Task:
    """`hinge` is the paper's lambda, and `steps` its T.

    Args:
        normal: The classes to learn. Required with a label.
        hidden: Units of each hidden layer.
        margin: Normal examples should score above it, and negatives below its negative.
        hinge: The weight of the margin against the distance between the two sides.
        negatives: How many are made for each batch.
        steps: Newton steps that bring each one towards the edge.
        extent: Negatives start with numbers within this of 0, or as far out as train's reach.
        certify: Radii for which to give a certified AUC.
    """
    features, label = spec.manifest.features, spec.manifest.label
    for name in (name for name, info in features.items() if not is_continuous(info)):
        raise InputError(
            f"data.features.{name}: `lipschitz_one_class` measures distances, so takes only "
            "images, vectors and numbers that are not in buckets. Remove this feature."
        )
    if certify and not label:
        raise InputError("model.certify: an AUC needs a data.label. Set one, or remove this key.")
    keras.config.set_dtype_policy("float32")  # In 16 bits, rounding alone would break the bound.
    head = _DistanceHead(label, _normal_ids(normal, label), margin, hinge, certify)
    coordinates = Coordinates(features)
    box = _box(spec.manifest, coordinates, extent)
    model = _Distance(coordinates, hidden, margin, negatives, steps, box)
    return _OneClass(model, head)


def _box(manifest: Manifest, coordinates: Coordinates, extent: float) -> np.ndarray:
    """Returns the least and the greatest value of each coordinate of a negative.

    Nothing beyond them learns to look odd, so they take in all that train's statistics show. Public
    and private statistics show no range.
    """
    sides = []
    for name, shape in coordinates.shapes.items():
        side = np.outer([-1.0, 1.0], np.full(math.prod(shape), extent))
        is_given = manifest.config.get("features", {}).get(name, {}).get("std")
        if (bounds := manifest.features[name].outliers) and not (is_given or manifest.release):
            # What stands in for an outlier lies about 2 beyond every other value. A thin rim would
            # hold too few negatives, so the box goes twice as far as values that reach its edge.
            reach = np.abs([bounds.low, bounds.high]) - 2
            stretch = np.where(reach + 1 > extent, 2 * reach / extent, 1)
            side[:, : len(bounds.low)] *= stretch.clip(1)
        if overall := manifest.features[name].overall:
            start = len(manifest.features[name].means or [0])
            side[:, start : start + len(overall.components)] = [[-overall.limit], [overall.limit]]
        sides.append(side)
    is_unit = coordinates.is_pixel | coordinates.is_flag
    return np.where(is_unit, [[0], [1]], np.hstack(sides)).astype(np.float32)


def _normal_ids(normal: Sequence[str] | None, label: LabelInfo | None) -> list[int]:
    if label is None:
        if normal:
            raise InputError("model.normal: with no data.label, all is normal. Remove this key.")
        return [0]
    if label.type == "number":
        raise InputError(
            "data.label: `lipschitz_one_class` needs a class or binary label, or none. Change it."
        )
    spellings = label.vocabulary or []
    if label.type == "binary":
        ids = {"negative": 0, "positive": 1}
        sides = {name: int(name in (label.positive or ())) for name in spellings}
        # A spelling may name its side only where that takes in no other.
        ids |= {name: n for name, n in sides.items() if list(sides.values()).count(n) == 1}
    else:
        ids = {name: number for number, name in enumerate(spellings)}
    if not normal:
        raise InputError(
            f"model.normal: say which class of '{label.column}' to learn, as in "
            f"normal: {next(iter(ids))}. The others count as anomalies."
        )
    for name in normal:
        if name not in ids:
            raise InputError(
                f"model.normal: '{label.column}' has no class '{name}'. {suggest(name, ids)}"
            )
    chosen = sorted({ids[name] for name in normal})
    if label.counts and not any(label.counts[number] for number in chosen):
        raise InputError(f"model.normal: train has no example of '{normal[0]}'. Name another.")
    return chosen


class _Distance(keras.Model):
    """Gives each example's score, and in training those of a fresh draw of negatives too."""

    def __init__(
        self,
        coordinates: Coordinates,
        hidden: Sequence[int],
        margin: float,
        negatives: int,
        steps: int,
        box: np.ndarray,
    ) -> None:
        super().__init__(name="distance")
        self.coordinates, self._margin = coordinates, margin
        self._count, self._steps = negatives, steps
        self.low, self.high = box
        self._stack = lipschitz.stack(coordinates.size, hidden)
        self._seeds = keras.random.SeedGenerator()
        self.built = True

    def call(self, points: Any, training: bool = False) -> Any:
        score = lipschitz.network(self._stack)
        scores = score(points)
        if not training:
            return scores
        negatives = ops.stop_gradient(self.negatives(score, self._count, self._seeds))
        return scores, score(negatives)

    def negatives(self, score: Callable[[Any], Any], count: int, seed: Any) -> Any:
        """Takes damped Newton steps from uniform points of the box towards the level -margin."""
        draws = keras.random.uniform((count, 1 + self.coordinates.size), seed=seed)
        rates, points = draws[:, :1], self.low + (self.high - self.low) * draws[:, 1:]

        def step(_: Any, points: Any) -> Any:
            scores, gradients = with_gradients(score, points)
            newton = (
                (scores + self._margin) * gradients / ops.maximum(lengths(gradients) ** 2, 1e-4)
            )
            return ops.minimum(ops.maximum(points - rates * newton, self.low), self.high)

        return ops.fori_loop(0, self._steps, step, points) if self._steps else points


class _DistanceHead(Head):
    """The one output is the score. Without a label, every example has the id 0 and is normal."""

    def __init__(
        self,
        label: LabelInfo | None,
        normal: Sequence[int],
        margin: float,
        hinge: float,
        radii: Sequence[float],
    ) -> None:
        if label:
            super().__init__(label)
        self._normal, self._margin, self._hinge = np.array(normal, np.int32), margin, hinge
        self._radii = {"auc": 0.0} | {f"certified_auc_{radius:g}": radius for radius in radii}

    def is_normal(self, labels: Any) -> Any:
        return ops.any(ops.equal(ops.cast(labels, "int32")[:, None], self._normal), axis=1)

    def hkr(self, signed: Any) -> Any:
        """Returns the paper's loss over lambda. Scores that should be low come negated."""
        return ops.relu(self._margin - signed) - signed / self._hinge

    def loss(self, labels: Any, outputs: Any) -> Any:
        return self.hkr(ops.where(self.is_normal(labels), outputs[:, 0], -outputs[:, 0]))

    def sums(self, labels: Any, outputs: Any, weights: Any) -> dict[str, Any]:
        # Moving an example by r moves its score by r at most: at worst, towards the other side.
        is_normal = self.is_normal(labels)
        wrong_way = ops.where(is_normal, -1.0, 1.0)
        return {
            name: auc.histogram(is_normal, outputs[:, 0] + radius * wrong_way, weights)
            for name, radius in self._radii.items()
        }

    def metrics(self, sums: Sums, examples: float) -> dict[str, float]:
        return {name: area for name in self._radii if (area := auc.area(sums[name])) is not None}

    def interpret(self, outputs: Any) -> dict[str, Any]:
        return {"prediction": outputs[:, 0]}

    def describe(self) -> dict[str, Any]:
        return {"score": "the signed distance to the edge of the normal: the lower, the odder"}


class _OneClass(Task):
    model: _Distance
    head: _DistanceHead
    takes_blocks = True

    def study(self, reader: Reader) -> None:
        self._reader = reader

    def check_start(self, reader: Reader) -> None:
        if self.model.coordinates.is_pixel.all():
            return
        points, is_normal = self._sampled("train")
        points = points[is_normal]
        is_outside = (points < self.model.low) | (points > self.model.high)
        if (strays := is_outside.any(axis=1)).sum() > _STRAY_SHARE * len(strays):
            raise InputError(
                f"model.extent: {strays.mean():.0%} of the normal examples have a number beyond "
                "it, where no negative is drawn, so nothing beyond them would look odd. Set it to "
                f"{math.ceil(np.abs(points[is_outside]).max()) + 1}, or let the features be "
                "standardized by train's statistics."
            )

    def media(self, weights: Weights) -> Media:
        scored = self._scored(weights, *self._watched)
        shown = {f"scores/{name}": Histogram(x.scores) for name, x in scored.items()}
        norms = np.concatenate([each.gradient_norms for each in scored.values()])
        return shown | {"gradient_norms": Histogram(norms)}

    def findings(self, weights: Weights) -> Findings:
        entries = {}
        for split in self._splits:
            scored = self._scored(weights, *self._sampled(split))
            norms = np.concatenate([each.gradient_norms for each in scored.values()])
            if split != "train":
                entries[split] = {
                    "max_gradient_norm": float(norms.max()),
                    "mean_gradient_norm": float(norms.mean()),
                }
        figures = {
            "scores": plots.scores(scored, split),
            "gradient_norms": plots.gradient_norms(scored, split),
        }
        if (coordinates := self.model.coordinates).size == 2:
            axes = [name for name, x in coordinates.shapes.items() for _ in range(math.prod(x))]
            score = functools.partial(self._score, weights)
            figures["level_sets"] = plots.level_sets(scored, split, score, axes)
        return Findings(entries, figures)

    def _call(self, inputs: Mapping[str, Any], *, training: bool) -> Any:
        join = self.model.coordinates.join
        points = inputs[_POINTS] if _POINTS in inputs else join(inputs, self.layout)
        return self.model(points, training=training)

    def _losses(self, batch: Batch, outputs: Any) -> Any:
        """Each normal example bears the negatives' mean loss, so the two sides weigh the same."""
        scores, negatives = outputs
        losses = self.head.hkr(scores[:, 0]) + ops.mean(self.head.hkr(-negatives))
        return ops.where(self.head.is_normal(batch.label), losses, 0.0)

    @property
    def _splits(self) -> list[str]:
        splits = self._reader.manifest.splits
        return [name for name in ("validation", "test") if splits[name].examples] or ["train"]

    @functools.cached_property
    def _watched(self) -> tuple[np.ndarray, np.ndarray]:
        return self._examples(self._splits[0], _MOST_IN_MEDIA)

    def _sampled(self, split: str) -> tuple[np.ndarray, np.ndarray]:
        most = _SAMPLED_BYTES // self._reader.preprocessor.example_bytes
        return self._examples(split, min(most, _MOST_SAMPLED))

    def _examples(self, split: str, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the split's first examples as points, and which of them are normal."""
        batch = next(self._reader.numpy_batches(split, batch_size=max(most, 1)))
        points = self.model.coordinates.join(batch.features)
        return np.asarray(points), np.asarray(self.head.is_normal(batch.label))

    def _score(self, weights: Weights, points: Any) -> Any:
        return self.outputs(weights, {_POINTS: points})

    def _scored(
        self, weights: Weights, points: np.ndarray, is_normal: np.ndarray
    ) -> dict[str, plots.Points]:
        score = functools.partial(self._score, weights)
        negatives = np.asarray(self.model.negatives(score, _SAMPLED_NEGATIVES, seed=0))
        scored = {}
        groups = {"normal": points[is_normal], "other": points[~is_normal], "negatives": negatives}
        for name, group in groups.items():
            if len(group):
                scores, gradients = with_gradients(score, group)
                columns = (np.asarray(each)[:, 0] for each in (scores, lengths(gradients)))
                scored[name] = plots.Points(group, *columns)
        return scored
