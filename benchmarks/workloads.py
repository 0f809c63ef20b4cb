"""What is timed. A workload is a config: every peer takes its sizes and its data from there."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.config import Config, load_config
from pipeline.manifest import CLIENT_ID

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"


@dataclasses.dataclass(frozen=True)
class Workload:
    """A config with its prepared dataset."""

    config: Config
    data: Path

    def job(self) -> dict[str, Any]:
        """The model and the round, for a peer that cannot read our config."""
        federated = self.config.values["federated"]
        return {
            "seed": self.config.seed,
            "hidden": self.config.values["model"]["hidden"],
            "learning_rate": federated["client_optimizer"]["learning_rate"],
            **{key: federated[key] for key in ("rounds", "clients_per_round", "batch_size")},
        }

    def arrays(self) -> dict[str, np.ndarray]:
        """The very examples that we train and test on, each with its client, as NumPy arrays."""
        import tensorflow as tf

        from pipeline.dataset import read_manifest

        splits = read_manifest(str(self.data)).splits
        spec = {key: tf.io.FixedLenFeature([], tf.string) for key in ("image", "label", CLIENT_ID)}
        arrays = {}
        for name in ("train", "test"):
            records = tf.data.TFRecordDataset([str(self.data / f) for f in splits[name].files])
            whole = records.batch(splits[name].examples).get_single_element()
            columns = tf.io.parse_example(whole, spec)
            arrays[f"{name}_x"] = tf.io.decode_raw(columns["image"], tf.uint8).numpy()
            arrays[f"{name}_y"] = tf.strings.to_number(columns["label"], tf.int32).numpy()
            arrays[f"{name}_client"] = tf.unique(columns[CLIENT_ID]).idx.numpy()
        return arrays


def mnist_mlp(datasets: Path, rounds: int) -> Config:
    """784-200-200-10; 10 of 100 clients a round, each with 600 examples in batches of 10."""
    files = {
        split: [
            str(datasets.resolve() / "mnist" / f"{prefix}-{kind}-ubyte.gz")
            for kind in ("images-idx3", "labels-idx1")
        ]
        for split, prefix in (("train", "train"), ("test", "t10k"))
    }
    overrides = [
        f"data.source.files={json.dumps(files, ensure_ascii=False)}",
        *(f"federated.{key}={rounds}" for key in ("rounds", "rounds_per_eval")),
    ]
    return load_config(EXAMPLES / "mnist.yaml", overrides)


#: Each makes its config from the folder of the public datasets and a number of rounds.
WORKLOADS: dict[str, Callable[[Path, int], Config]] = {"mnist_mlp": mnist_mlp}
