"""Loads `model.backbone`, a pretrained text encoder from keras-hub, in place of a new one."""

import contextlib
import inspect
import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from keras import ops

from models.spec import Spec
from pipeline import storage
from pipeline.encoders.base import MISSING_ID
from pipeline.errors import InputError
from pipeline.questions.windows import CLS, PAD, SEP
from pipeline.storage import hub
from pipeline.tokenizers.wordpiece import UNKNOWN

_KEY = "model.backbone"


class Backbone:
    """Wraps a preset that reads the ids of a feature, which must be those of its own tokenizer.

    Args:
        added: How many tokens the model adds to the feature's.
    """

    def __init__(self, preset: str, spec: Spec, feature: str, added: int = 0) -> None:
        self._preset, self._key = preset, f"data.features.{feature}"
        self._info = spec.manifest.features[feature]
        with self._loading():
            keras_hub = hub.require("keras_hub")
            tokenizer = keras_hub.tokenizers.Tokenizer.from_preset(preset)
        if not isinstance(tokenizer, keras_hub.tokenizers.WordPieceTokenizer):
            raise InputError(
                f"{_KEY}: {preset} has a {type(tokenizer).__name__}, and fedbeam has only "
                "WordPiece. Choose a model such as BERT or DistilBERT."
            )
        self._pieces = list(tokenizer.get_vocabulary())
        self._check_tokens(tokenizer.lowercase)
        with self._loading():
            self._model = keras_hub.models.Backbone.from_preset(preset)
        length, most = self._info.max_length, self._model.max_sequence_length - added
        if length > most:
            raise InputError(
                f"{self._key}.max_length: {preset} reads {most} tokens at most, not {length}. "
                "Lower it, and prepare the data again."
            )

    def encode(self, ids: Any, segments: Any) -> Any:
        """Returns a vector for each of `ids`, which are from `own_ids`, with [CLS] and [SEP]."""
        present = ops.cast(ops.not_equal(ids, self._pieces.index(PAD)), "int32")
        inputs = {"token_ids": ids, "padding_mask": present, "segment_ids": segments}
        outputs = self._model({name: inputs[name] for name in self._model.input})
        return outputs["sequence_output"] if isinstance(outputs, dict) else outputs

    def own_ids(self, ids: Any) -> Any:
        """Maps a feature's ids to the backbone's, with the two reserved for unknown and padding."""
        reserved = [self._pieces.index(UNKNOWN), self._pieces.index(PAD)]
        return ops.take(np.array([*reserved, *range(len(self._pieces))], np.int32), ids)

    def summarize(self, ids: Any) -> Any:
        """Returns one vector for a text: that of [CLS], with the text between it and [SEP]."""
        cls, sep = (np.int32(self._pieces.index(token)) for token in (CLS, SEP))
        ids = ops.pad(ids, [[0, 0], [1, 1]], constant_values=MISSING_ID)
        places = np.arange(ids.shape[1], dtype=np.int32)
        count = ops.sum(ops.cast(ops.not_equal(ids, MISSING_ID), "int32"), axis=1, keepdims=True)
        ids = ops.where(ops.equal(count + 1, places), sep, self.own_ids(ids))
        ids = ops.where(places == 0, cls, ids)
        return self.encode(ids, ops.zeros_like(ids))[:, 0]

    def span_weights(self) -> list[np.ndarray] | None:
        """Returns the kernel and bias for an answer's start and end, if it was tuned for that.

        Only Hugging Face's checkpoints have them, and keras-hub leaves them out.
        """
        with self._loading():
            path = hub.find(self._preset, "config.json")
            config = json.loads(storage.read(path)) if path else {}
            if not any("QuestionAnswering" in each for each in config.get("architectures") or ()):
                return None
            if not (path := hub.find(self._preset, "model.safetensors")):
                raise hub.HubError(f"{self._preset} has no model.safetensors. Save it as one file")
            with hub.require("safetensors").safe_open(path, framework="np") as tensors:
                return [tensors.get_tensor(f"qa_outputs.{part}").T for part in ("weight", "bias")]

    def _check_tokens(self, lowercase: bool) -> None:
        given, own = self._info.vocabulary or [], self._pieces
        is_pieces = self._info.type == "windows" or self._info.tokenizer == "wordpiece"
        # keras-hub strips each line, also where that leaves nothing of a piece.
        if not is_pieces or [piece.rstrip() for piece in given] != own:
            remedy = "the path of its vocabulary file"
            if self._preset.startswith(hub.SCHEME) or hub.find(self._preset, "config.json"):
                remedy = self._preset
            raise InputError(
                f"{self._key}.vocabulary: it is not that of {_KEY}, which would misread every "
                f"id. Set it to {remedy}{'' if is_pieces else ' with tokenizer: wordpiece'}, and "
                "prepare the data again."
            )
        if bool(self._info.lowercase) != lowercase:
            raise InputError(
                f"{self._key}.lowercase: {self._preset} needs this to be {str(lowercase).lower()}. "
                "Set it so, and prepare the data again."
            )

    @contextlib.contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except hub.HubError as error:
            raise InputError(f"{_KEY}: {error}.") from None
        except Exception as error:  # Each hub's client has its own.
            raise InputError(
                f"{_KEY}: keras-hub cannot load {self._preset}: {hub.first_line(error)}. Give "
                "hf://OWNER/NAME, a preset's name or a folder, and check the network."
            ) from error


def refuse_own_keys(build: Callable[..., Any], **given: Any) -> None:
    """Refuses the keys that shape an encoder which starts anew, unless at `build`'s defaults."""
    for key, value in given.items():
        if value != inspect.signature(build).parameters[key].default:
            raise InputError(f"model.{key}: {_KEY} settles this. Remove one of the two.")
