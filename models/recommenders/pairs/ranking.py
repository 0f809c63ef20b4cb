"""Defines the task of ranking each example's item above those that its user does not have."""

import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from keras import ops

from models.heads import Head, Sums
from models.recommenders.pairs.catalog import Catalog, draws
from models.recommenders.pairs.config import SCORED_NEGATIVES, LossName
from models.recommenders.pairs.leakage import leaking
from models.recommenders.pairs.losses import ranking_loss
from models.recommenders.pairs.model import PairModel
from models.recommenders.pairs.roles import Roles, negative
from models.spec import Spec
from models.task import Task, Weights
from pipeline.encoders.base import FIRST_KNOWN_ID
from pipeline.errors import InputError
from pipeline.prepared.manifest import SPLITS
from pipeline.preprocess import Batch
from pipeline.reader import Reader

log = logging.getLogger("fedbeam")

_STUDY_BYTES = 2 << 20


class ScoreHead(Head):
    """Interprets a pair's score, which means something only beside the user's other scores."""

    def __init__(self) -> None:
        """There is no label."""

    def metrics(self, sums: Sums, examples: float) -> dict[str, float]:
        names = sorted(sums.keys() - {"examples", "loss"})
        return {name: float(sums[name]) / examples for name in names}

    def interpret(self, outputs: Any) -> dict[str, Any]:
        return {"prediction": outputs[:, 0]}

    def describe(self) -> dict[str, Any]:
        return {"score": "the higher, the better the item suits the user"}


class RankingTask(Task):
    """Ranks items. Training knows the train split alone, so it may draw one that is held out.

    Scoring skips a user's items of every split, and draws by the user and the item alone.
    """

    def __init__(
        self,
        model: PairModel,
        spec: Spec,
        roles: Roles,
        loss: LossName,
        negatives: int,
        cutoffs: Sequence[int],
        *,
        nodes: bool,
    ) -> None:
        super().__init__(model, ScoreHead())
        self.sampled = tuple(map(negative, roles.item_side))
        self._roles, self._loss, self._count, self._cutoffs = roles, loss, negatives, cutoffs
        self._sizes, self._items = spec.sizes, spec.sizes[roles.item] - FIRST_KNOWN_ID
        self._catalog = functools.partial(Catalog, spec, roles, nodes=nodes)

    def study(self, reader: Reader) -> None:
        self._train = self._catalog(_features(reader, ["train"]))
        self._whole = self._catalog(_features(reader, SPLITS))
        self._popularity = ops.convert_to_tensor(self._train.counts, "int32")
        if unknown := int(self._train.counts[:FIRST_KNOWN_ID].sum()):
            log.warning(
                "%s train examples teach nothing, as their '%s' is missing or outside its "
                "vocabulary. %s",
                *(f"{unknown:,}", self._roles.item),
                "Under privacy, give it a public one."
                if reader.manifest.release
                else "Check that feature's max_size and min_count.",
            )

    def check_start(self, reader: Reader) -> None:
        roles = self._roles
        names = [name for name in roles.user_side[1:] if name not in roles.declared]
        for name in leaking(names, roles, self._sizes, _features(reader, ["train"])):
            raise InputError(
                f"model.item_features: '{name}' has the same value in all or nearly all rows of "
                f"each '{roles.item}', so it would show the user's tower which item to find. List "
                "it in this key, or remove the feature. If it is known before the item is chosen, "
                "list it in model.user_features."
            )

    def sample(self, batch: Batch, seed: Any) -> dict[str, Any]:
        rows = ops.cumsum(ops.ones_like(batch.features[self._roles.item]))
        return self._train.negatives(batch.features, draws(self._count, seed[0], seed[1], rows))

    def metric_sums(self, weights: Weights, batch: Batch) -> dict[str, Any]:
        features = self._with_negatives(batch.features)
        return self._sums(features, self.outputs(weights, features), batch.weight)

    def sums_by(self, model: Callable[[dict[str, Any]], Any], batch: Batch) -> dict[str, Any]:
        """Scores a model that takes one pair a row."""
        features, count = self._with_negatives(batch.features), 1 + SCORED_NEGATIVES
        pairs = {name: ops.repeat(features[name], count, axis=0) for name in self._roles.user_side}
        for name in self._roles.item_side:
            pairs[name] = ops.reshape(_candidates(features, name), (-1, *features[name].shape[1:]))
        return self._sums(features, ops.reshape(model(pairs), (-1, count)), batch.weight)

    def _losses(self, batch: Batch, outputs: Any) -> Any:
        scores, penalty = outputs
        return self._loss_of(self._train, batch.features, scores) + penalty

    def _loss_of(self, catalog: Catalog, features: Mapping[str, Any], scores: Any) -> Any:
        choices = catalog.choices(features)
        # Unknown items share a row that is never drawn, which would learn to outscore all others.
        counts = ops.logical_and(features[self._roles.item] >= FIRST_KNOWN_ID, choices > 0)
        losses = ranking_loss(self._loss, scores, self._count, choices, self._items)
        return ops.where(counts, losses, 0.0)

    def _with_negatives(self, features: dict[str, Any]) -> dict[str, Any]:
        drawn = draws(SCORED_NEGATIVES, features[self._roles.user], features[self._roles.item])
        return features | self._whole.negatives(features, drawn)

    def _sums(self, features: Mapping[str, Any], scores: Any, weight: Any) -> dict[str, Any]:
        losses = self._loss_of(self._whole, features, scores)
        sums = {"examples": ops.sum(weight), "loss": ops.sum(weight * losses)}
        items = _candidates(features, self._roles.item)
        # No model can offer an item that it has no name for.
        weight = ops.where(items[:, 0] >= FIRST_KNOWN_ID, weight, 0.0)
        for prefix, each in (("", scores), ("popularity_", ops.take(self._popularity, items))):
            # Counting only those that it beats leaves a tie, and a NaN, ahead of the item.
            beaten = ops.sum(ops.cast(each[:, 1:] < each[:, :1], "float32"), axis=1)
            rank = 1 + SCORED_NEGATIVES - beaten
            for k in self._cutoffs:
                hits = ops.where(rank <= k, weight, 0.0)
                sums[f"{prefix}hit_rate_{k}"] = ops.sum(hits)
                sums[f"{prefix}ndcg_{k}"] = ops.sum(hits / ops.log2(rank + 1))
        return sums


def _candidates(features: Mapping[str, Any], name: str) -> Any:
    """Returns a feature of each example's own item, and then of its negatives."""
    return ops.concatenate([ops.expand_dims(features[name], 1), features[negative(name)]], axis=1)


def _features(reader: Reader, splits: Sequence[str]) -> Iterator[Mapping[str, Any]]:
    size = max(_STUDY_BYTES // reader.preprocessor.example_bytes, 1)
    for split in splits:
        if reader.manifest.splits[split].examples:
            yield from (batch.features for batch in reader.numpy_batches(split, batch_size=size))
