"""Opens a workload's prepared dataset, and spells the work out for a peer that cannot read it."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.config import Config

if TYPE_CHECKING:
    from pipeline.preprocess import Batch
    from pipeline.reader import Reader


@dataclasses.dataclass(frozen=True)
class Prepared:
    """Holds a workload's config and the folder of its prepared dataset."""

    config: Config
    data: Path

    @functools.cached_property
    def _reader(self) -> "Reader":
        from pipeline.reader import Reader

        return Reader(self.data)

    def job(self) -> dict[str, Any]:
        """Returns the plain fields of `benchmarks.peers.job.Job`: the model and the round."""
        model, federated = self.config.values["model"], self.config.values["federated"]
        label, features = self._reader.manifest.label, self._reader.manifest.features.values()
        if label is None:  # A language model has a logit for each token.
            outputs = self._reader.preprocessor.features["text"].size  # type: ignore[attr-defined]
        else:
            outputs = len(label.vocabulary or []) if label.type == "class" else 1
        return {
            "seed": self.config.seed,
            "model": model,
            "image": next((info.shape for info in features if info.type == "image"), None),
            "filters": model.get("filters", []),
            "kernel_size": model.get("kernel_size"),
            "hidden": np.ravel(model.get("hidden", [])).tolist(),
            "outputs": outputs,
            "learning_rate": federated["client_optimizer"]["learning_rate"],
            **{key: federated[key] for key in ("rounds", "clients_per_round", "batch_size")},
        }

    @functools.cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """Returns the examples that we train and test on, their clients, and our cohorts."""
        from federated.sampling import UniformSampler

        reader, job = self._reader, self.job()
        clients = list(reader.clients())
        records = [record for client in clients for run in client.records() for record in run]
        train = reader.preprocessor(records)
        sample = UniformSampler(len(clients), job["clients_per_round"], job["seed"])
        arrays = {
            "train_client": np.repeat(
                np.arange(len(clients), dtype=np.int32), [client.examples for client in clients]
            ),
            "cohorts": np.stack([sample(round) for round in range(1, job["rounds"] + 1)]),
        }
        for split, batches in (("train", [train]), ("test", list(reader.numpy_batches("test")))):
            arrays[f"{split}_x"], arrays[f"{split}_y"] = self._rows(batches)
        return arrays

    def _rows(self, batches: "Sequence[Batch]") -> tuple[np.ndarray, np.ndarray]:
        """Returns one flat row an example, and the labels.

        Ids are one-hot, and pixels stay bytes. The ids of a text with no label are both.
        """
        from pipeline.encoders.base import IdEncoder

        if self._reader.manifest.label is None:
            ids = np.concatenate([batch.features["text"] for batch in batches])
            return ids, ids
        columns = []
        for name, encoder in sorted(self._reader.preprocessor.features.items()):
            values = np.concatenate([batch.features[name] for batch in batches])
            if isinstance(encoder, IdEncoder):
                values = np.eye(encoder.size, dtype=np.float32)[values]
            columns.append(values.reshape(len(values), -1))
        labels = np.concatenate([batch.label for batch in batches])
        return np.concatenate(columns, axis=1), labels.astype(np.int32)
