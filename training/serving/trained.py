"""Rebuilds a run's model from its folder alone."""

import dataclasses
import functools
import logging
import os
import zlib
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from models import backend
from models.building import build_task
from models.config import model_config
from models.functional import takes_any_length
from models.task import Task, Weights
from pipeline import storage
from pipeline.config import load_config
from pipeline.encoders.base import ListEncoder
from pipeline.encoders.served import ServedList
from pipeline.errors import InputError
from pipeline.features import cuts
from pipeline.features.sequence import histogram
from pipeline.plugins import user_code
from pipeline.prepared import dataset, withholding
from pipeline.prepared.manifest import Manifest
from pipeline.preprocess import Preprocessor
from pipeline.reader import Reader
from training.runs import served
from training.runs.run_folder import CONFIG, DATASET, RunFolder

if TYPE_CHECKING:
    from pipeline.in_graph.raw import RawInputs

log = logging.getLogger("fedbeam")

_BATCH_BYTES = 32 << 20
#: Each id of a list becomes a vector, which takes many times its bytes.
_WIDENED_BATCH_BYTES = 1 << 20


@dataclasses.dataclass(frozen=True)
class Trained:
    """Holds a run's task and encoders. `config` and `manifest` are the run's own copies."""

    folder: RunFolder
    config: dict[str, Any]
    manifest: Manifest
    preprocessor: Preprocessor
    task: Task

    @classmethod
    def open(cls, run: str | os.PathLike[str], *, new_client: bool | None) -> Self:
        """Opens a run. With None for `new_client`, the caller leaves out any personal variables."""
        folder = RunFolder(run)
        for mode in ("central", "federated"):
            if not storage.exists(folder / DATASET) and storage.is_folder(folder / mode):
                raise InputError(
                    f"{folder.path} is not a run, but holds one. Give {folder / mode}."
                )
        values, manifest = folder.read_config(), folder.read_encodings()
        if (personal := served.personal(values)) and new_client is False:
            raise InputError(
                f"{folder.path} left {', '.join(personal)} on its clients (federated.personal), so "
                "its shared model holds them untrained. The run's result.json scores the clients' "
                "own models. To use the model that a new client starts from, pass --new_client."
            )
        if new_client and not personal:
            raise InputError(
                f"--new_client: {folder.path} has no personal variables. Leave it out."
            )
        config = dataclasses.replace(load_config(values), origin=folder / CONFIG)
        preprocessor = Preprocessor(manifest)
        with user_code.frozen(folder.read_code(values)):
            task = build_task(model_config(config), manifest, preprocessor, config.seed)
        task.model.input_spec = None  # A list may be longer than in training: see `lengths`.
        return cls(folder, values, manifest, preprocessor, task)

    @property
    def mode(self) -> str:
        return "federated" if "federated" in self.config else "central"

    def batch_size(self, example_bytes: int) -> int:
        most = self.config[self.mode]["eval_batch_size"]
        is_padded = backend.NAME == "jax" and example_bytes > self.preprocessor.example_bytes
        room = _WIDENED_BATCH_BYTES if is_padded else _BATCH_BYTES
        return max(min(most, room // example_bytes), 1)

    @functools.cached_property
    def lengths(self) -> dict[str, int]:
        """Says how many items the model reads of each text or list with a default `max_length`."""
        is_pooled = functools.partial(takes_any_length, self.task.model)
        return cuts.served_lengths(self.manifest, is_pooled)

    def raw_inputs(self) -> "RawInputs":
        from pipeline.in_graph.raw import RawInputs

        lists = {name: ServedList(self._list(name), most) for name, most in self.lengths.items()}
        encoders = self.preprocessor.features | lists | self.task.serving_encoders()
        return RawInputs(self.manifest, encoders)

    def outputs(self, weights: Weights, features: Mapping[str, Any]) -> Any:
        """Returns the task's outputs, for features whose lists may be longer than in training."""
        model = functools.partial(self.task.outputs, weights)
        if backend.NAME == "jax":  # Its shapes are static, so `batch_size` bounds a call instead.
            return model(features)
        from training.serving.grouping import call_by_length

        return call_by_length(model, features, self.growing_lists)

    @property
    def growing_lists(self) -> dict[str, ListEncoder]:
        """Holds the encoders of the features that the model reads beyond their `max_length`."""
        lists = {name: self._list(name) for name in self.lengths}
        return {name: e for name, e in lists.items() if self.lengths[name] > e.spec.shape[0]}

    def _list(self, feature: str) -> ListEncoder:
        encoder = self.preprocessor.features[feature]
        assert isinstance(encoder, ListEncoder)
        return encoder

    def origin(self, step: int) -> dict[str, Any]:
        """Returns what a file that is made from a checkpoint says of it."""
        origin: dict[str, Any] = {"round" if self.mode == "federated" else "step": step}
        personal = served.personal(self.config)
        return origin | {"untrained_variables": personal} if personal else origin

    def weights(self) -> tuple[int, Weights]:
        """Returns the step and the weights that the run stands for."""
        step, arrays = served.of_run(self.folder.path)
        return step, self.fitting(arrays)

    def fitting(self, arrays: Mapping[str, np.ndarray]) -> Weights:
        """Returns a checkpoint's weights as tensors, unless the user's model has changed since."""
        like = self.task.initial_weights()
        for name in sorted(like.keys() | arrays.keys()):
            had, has = (
                tuple(each[name].shape) if name in each else None for each in (arrays, like)
            )
            if had != has:
                raise InputError(
                    f"{self.folder.path} does not fit the model {self.config['model']['name']}: "
                    f"the shape of {name} was {had} and is now {has}. Undo the change to the model."
                )
        weights = {name: backend.as_tensor(arrays[name]) for name in like}
        self.task.load(weights)
        return weights

    def reader(self, data: str | os.PathLike[str], split: str) -> Reader:
        """Opens a dataset with the run's encoders, which suit any that has the same raw columns.

        The task studies it, so that it can score `split`.
        """
        ours, theirs = _stored(self.manifest), _stored(dataset.read_manifest(data))
        for what, form in ours.items():
            if theirs.get(what) != form:
                raise InputError(
                    f"{os.fspath(data)} does not suit {self.folder.path}, which needs {what} as "
                    f"{form}: it has {theirs.get(what, 'none')}. Prepare it with the run's "
                    "data.features and data.label."
                )
        reader = Reader(data)
        manifest = self.manifest
        if self.lengths and dataset.compare(self.folder.read_manifest(), reader.manifest):
            manifest = self._fitted(reader, split)
        manifest = withholding.for_labels_of(manifest, reader.manifest)
        is_same = manifest is self.manifest
        reader.preprocessor = self.preprocessor if is_same else Preprocessor(manifest)
        self.task.study(reader)
        return reader

    def _fitted(self, reader: Reader, split: str) -> Manifest:
        """Widens the run's manifest for another dataset's rows, which it cuts as `predict` does."""
        lengths = {name: Counter[int]() for name in self.lengths}
        table = reader.blocks(split)
        with reader.unchanged():
            for records in table.read_each(range(len(table.examples))):
                values = self.preprocessor.parse(records)
                for name in lengths:
                    lengths[name] += histogram(self._list(name).ids(values[name]).row_lengths())
        features = dict(self.manifest.features)
        for name, limit in self.lengths.items():
            own = features[name].max_length or 0
            if reader.manifest.config["features"].get(name, {}).get("max_length") != limit:
                remedy = f"prepare --data with it at {limit}"
                cuts.check_new_rows(name, lengths[name], limit, remedy)
            if cut := sum(count for length, count in lengths[name].items() if length > limit):
                log.warning(
                    "The model reads only the first %s items of '%s', and %s rows are longer.",
                    *(f"{limit:,}", name, f"{cut:,}"),
                )
            width = min(max([own, *lengths[name]]), limit)
            features[name] = features[name].model_copy(update={"max_length": width})
        return self.manifest.model_copy(update={"features": features})


def _stored(manifest: Manifest) -> dict[str, str]:
    """Describes how records hold each column."""
    forms = {}
    for name, info in manifest.features.items():
        size = "x".join(map(str, [len(info.means)] if info.means else info.shape or ()))
        if info.type == "windows":  # Their records hold ids, and not raw values.
            tokens = zlib.crc32(repr((info.vocabulary, info.hash_buckets, info.lowercase)).encode())
            size = f"of {info.max_length} tokens, from the tokenizer {tokens:08x}"
        forms[f"the feature '{name}'"] = f"{info.type} {size}".strip()
    if label := manifest.label:
        forms[f"the label '{label.column}'"] = "a number" if label.vocabulary is None else "text"
    return forms
