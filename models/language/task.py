"""Defines the task of predicting each token of a text from those before it."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from keras import ops

from models import backend
from models.language import sampling, tokens
from models.language.bigram import Bigram
from models.language.config import Samples
from models.language.model import SCORING, LanguageModel, Network, scores
from models.media import Findings, Media, Text
from models.spec import Spec
from models.task import Task, Weights
from pipeline.encoders.base import Encoder
from pipeline.encoders.parsing import Texts
from pipeline.encoders.text import PromptEncoder
from pipeline.errors import InputError, suggest
from pipeline.features.categorical import CHEAP_SIZE, SMALL_SHARE
from pipeline.features.cuts import has_cut_rows, is_sized_by_data
from pipeline.features.sequence import CHEAP_LENGTH
from pipeline.features.text import ENOUGH_UNKNOWN
from pipeline.prepared.manifest import Manifest
from pipeline.preprocess import Batch
from pipeline.reader import Reader

_STUDY_BYTES = 2 << 20
#: A step holds so many logits for each text: 1 GiB in a batch of 32, and again as gradients.
_MOST_LOGITS = 1 << 23


def language_task(
    spec: Spec,
    network: Network,
    *,
    text: str | None,
    width: int,
    sampled_softmax: int | None,
    samples: Samples | None,
    bigram: bool,
) -> Task:
    """Builds a language model's task. The keywords are the keys that all families have."""
    text = text_of(spec, text)
    if sampled_softmax and sampled_softmax >= spec.sizes[text]:
        raise InputError(
            f"model.sampled_softmax: there are only {spec.sizes[text]:,} tokens, so this would "
            "cost more than the full softmax. Draw fewer, or remove this key."
        )
    _check_unknown(spec.manifest, text)
    if not sampled_softmax:
        _check_logits(spec.manifest, text)
    model = LanguageModel(spec, text, width, network, sampled_softmax)
    return LanguageTask(model, spec.manifest, text, samples or Samples(), bigram=bigram)


class LanguageTask(Task):
    """Sums an example's loss over its tokens, so that every token weighs the same."""

    head: tokens.TokenHead

    def __init__(
        self,
        model: LanguageModel,
        manifest: Manifest,
        text: str,
        samples: Samples,
        *,
        bigram: bool,
    ) -> None:
        super().__init__(model, tokens.TokenHead(manifest.features[text]))
        self._manifest = manifest
        self._text, self._samples, self._wants_bigram = text, samples, bigram
        self._bigram: Bigram | None = None

    def study(self, reader: Reader) -> None:
        encoder = reader.preprocessor.features[self._text]
        prompts = encoder(Texts.of(self._samples.prompts))
        if (full := prompts[:, -1] != tokens.BOUNDARY).any():
            raise InputError(
                f"model.samples.prompts: {self._samples.prompts[full.argmax()][:60]!r} leaves no "
                f"room within the max_length of '{self._text}', {prompts.shape[1]}. Shorten it."
            )
        self._prompts = np.repeat(prompts, self._samples.count, axis=0)
        if self._wants_bigram and reader.manifest.splits["train"].examples:
            self._bigram = Bigram(self._train_ids(reader), self.head.width)

    def serving_encoders(self) -> dict[str, Encoder]:
        manifest, info = self._manifest, self._manifest.features[self._text]
        is_given = manifest.config["features"][self._text]["max_length"]
        is_whole = not is_given and not has_cut_rows(manifest, self._text)
        # Where the longest texts just fill max_length, they all ended there, so a prompt does.
        return {self._text: PromptEncoder(info, (info.max_length or 1) - (not is_whole))}

    def metric_sums(self, weights: Weights, batch: Batch) -> dict[str, Any]:
        return self._sums(self.outputs(weights, batch.features | {SCORING: batch.weight}), batch)

    def sums_by(self, model: Callable[[dict[str, Any]], Any], batch: Batch) -> dict[str, Any]:
        """Scores a model that gives only the next token, on each prefix of a text in turn."""
        ids = batch.features[self._text]

        def logits_at(place: Any) -> Any:
            beginning = ops.where(ops.arange(ids.shape[1]) < place, ids, tokens.BOUNDARY)
            return model(batch.features | {self._text: beginning})

        return self._sums(scores(logits_at, ids), batch)

    def media(self, weights: Weights) -> Media:
        texts = self._write(weights)
        return {"samples": Text("\n".join(texts))} if texts else {}

    def findings(self, weights: Weights) -> Findings:
        texts = self._write(weights)
        return Findings({"samples": texts} if texts else {})

    def _losses(self, batch: Batch, outputs: Any) -> Any:
        return outputs

    def _sums(self, scores: Any, batch: Batch) -> dict[str, Any]:
        ids = batch.features[self._text]
        counted = ops.cast(tokens.counted(ids), "float32")
        each = {"loss": scores[:, 0], "correct": scores[:, 1], "tokens": ops.sum(counted, axis=1)}
        if self._bigram:
            each["bigram_loss"] = ops.sum(counted * self._bigram.cross_entropy(ids), axis=1)
        sums = {name: ops.sum(batch.weight * values) for name, values in each.items()}
        return {"examples": ops.sum(batch.weight), **sums}

    def _train_ids(self, reader: Reader) -> Iterator[Any]:
        size = max(_STUDY_BYTES // reader.preprocessor.example_bytes, 1)
        return (batch.features[self._text] for batch in reader.numpy_batches(batch_size=size))

    def _write(self, weights: Weights) -> list[str]:
        def logits_after(ids: np.ndarray) -> np.ndarray:
            return np.asarray(self._compiled(weights, ids))

        ids = sampling.continued(logits_after, self._prompts, self._samples)
        return [self.head.spell(row) for row in ids]

    @functools.cached_property
    def _compiled(self) -> Callable[[Weights, Any], Any]:
        return backend.jit(lambda weights, ids: self.outputs(weights, {self._text: ids}))


def text_of(spec: Spec, named: str | None) -> str:
    features = spec.manifest.features
    texts = [name for name, info in features.items() if info.type == "text"]
    if label := spec.manifest.label:
        raise InputError(
            f"model: a language model predicts its text, and would ignore the label "
            f"'{label.column}'. Remove data.label, or use `transformer` to predict it."
        )
    if not texts:
        raise InputError("model: a language model needs a feature of type text. Add one.")
    if named is None and len(features) > 1:
        raise InputError(
            f"model.text: a language model reads one feature, and the data has {len(features)}. "
            f"Name it, as in text: {texts[0]}."
        )
    if (text := texts[0] if named is None else named) not in texts:
        raise InputError(f"model.text: '{text}' is no feature of type text. {suggest(text, texts)}")
    info, key = features[text], f"data.features.{text}"
    if info.hash_buckets:
        raise InputError(
            f"{key}.hash_buckets: a language model must spell the tokens that it predicts. "
            "Use max_size in its place."
        )
    if not info.vocabulary and spec.manifest.release:
        raise InputError(
            f"{key}.vocabulary: under federated.privacy, no token has enough clients to be named. "
            "Give a public vocabulary in this key, and prepare the data again."
        )
    if not info.vocabulary:
        raise InputError(f"{key}: train has no token to predict. Check the column, and min_count.")
    return text


def _check_unknown(manifest: Manifest, text: str) -> None:
    held_out = dict((manifest.coverage or {}).get(text, {}))
    if not held_out or held_out.pop("train").unknown:
        return
    unknown = sum(split.unknown for split in held_out.values())
    values = sum(split.values for split in held_out.values())
    if unknown >= max(ENOUGH_UNKNOWN, SMALL_SHARE * values):
        raise InputError(
            f"data.features.{text}.min_count: {unknown:,} of {values:,} held-out tokens are "
            "unknown and none of train's is, so the model would learn that no token is ever new. "
            "Raise this key or shorten the vocabulary, until train's rarest tokens are left out."
        )


def _check_logits(manifest: Manifest, text: str) -> None:
    info = manifest.features[text]
    size, length = len(info.vocabulary or ()), info.max_length or 1
    large = {"max_size": size > CHEAP_SIZE, "max_length": length > CHEAP_LENGTH}
    for key in large if size * length > _MOST_LOGITS else ():
        if large[key] and is_sized_by_data(manifest, text, key):
            raise InputError(
                f"data.features.{text}.{key}: the data has {size:,} different tokens and texts of "
                f"{length:,}, for which a full softmax takes {size * length >> 18:,} MiB a text. "
                "Set this key to what you can afford, or set model.sampled_softmax."
            )
