"""A run's model, rebuilt from its folder alone."""

import dataclasses
import os
import zlib
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import tensorflow as tf

from models.building import build_task
from models.config import model_config
from models.task import Task, Weights
from pipeline import dataset, storage, user_code
from pipeline.config import load_config
from pipeline.encoders.raw import RawInputs
from pipeline.errors import InputError
from pipeline.manifest import Manifest
from pipeline.preprocess import Preprocessor
from pipeline.reader import Reader
from training import served
from training.run_folder import CONFIG, DATASET, RunFolder

_BATCH_BYTES = 32 << 20


@dataclasses.dataclass(frozen=True)
class Trained:
    """`config` and `manifest` are the run's own copies."""

    folder: RunFolder
    config: dict[str, Any]
    manifest: Manifest
    preprocessor: Preprocessor
    task: Task

    @classmethod
    def open(cls, run: str | os.PathLike[str], *, new_client: bool | None) -> Self:
        """With None for `new_client`, the caller itself leaves out any personal variables."""
        folder = RunFolder(run)
        for mode in ("central", "federated"):
            if not storage.exists(folder / DATASET) and storage.is_folder(folder / mode):
                raise InputError(
                    f"{folder.path} is not a run, but holds one. Give {folder / mode}."
                )
        values, manifest = folder.read_config(), folder.read_manifest()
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
        return cls(folder, values, manifest, preprocessor, task)

    @property
    def mode(self) -> str:
        return "federated" if "federated" in self.config else "central"

    @property
    def batch_size(self) -> int:
        most = self.config[self.mode]["eval_batch_size"]
        return max(min(most, _BATCH_BYTES // self.preprocessor.example_bytes), 1)

    def raw_inputs(self) -> RawInputs:
        return RawInputs(self.manifest, self.preprocessor.features | self.task.serving_encoders())

    def origin(self, step: int) -> dict[str, Any]:
        """What a file that is made from a checkpoint says of it."""
        found: dict[str, Any] = {"round" if self.mode == "federated" else "step": step}
        personal = served.personal(self.config)
        return found | {"untrained_variables": personal} if personal else found

    def weights(self) -> tuple[int, Weights]:
        """The step and the weights that the run stands for."""
        step, arrays = served.of_run(self.folder.path)
        return step, self.fitting(arrays)

    def fitting(self, arrays: Mapping[str, np.ndarray]) -> Weights:
        """A checkpoint's weights as tensors, unless the user's model has changed since."""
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
        return {name: tf.constant(arrays[name]) for name in like}

    def reader(self, data: str | os.PathLike[str]) -> Reader:
        """Records hold raw values, so any dataset of the same columns suits the run's encoders.

        The task studies it, so that it can score it.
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
        reader.preprocessor = self.preprocessor
        self.task.study(reader)
        return reader


def _stored(manifest: Manifest) -> dict[str, str]:
    """How records hold each column."""
    forms = {}
    for name, info in manifest.features.items():
        size = "x".join(map(str, [len(info.means)] if info.means else info.shape or ()))
        if info.type == "windows":  # Their records hold ids, and not raw values.
            tokens = zlib.crc32(repr((info.vocabulary, info.hash_buckets, info.lowercase)).encode())
            size = f"of {info.max_length} tokens, from the tokenizer {tokens:08x}"
        forms[f"the feature '{name}'"] = f"{info.type} {size}".strip()
    if label := manifest.label:
        forms[f"the label '{label.column}'"] = "text" if label.vocabulary else "a number"
    return forms
