"""Makes the workloads' source files from MNIST and Tiny Shakespeare, and prepares them."""

import dataclasses
import gzip
import json
import re
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.errors import InputError
from pipeline.prepared.manifest import MANIFEST

WORDS, SENTENCE = 10_000, 20
_AUTHORS, _MOST_SENTENCES, _TEST_SENTENCES = 1000, 64, 1000
_CIFAR_TRAIN = 50_000
#: So many test images are the validation split too. A sweep needs one, but no figure goes by it.
_VALIDATION = 1000


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Describes a dataset, which lies in the benchmark's folder beside its source files.

    Attributes:
        write: Takes the folder of the public datasets and one for the source files, and returns
            the `data` section.
    """

    name: str
    write: Callable[[Path, Path], dict[str, Any]]

    def path(self, folder: Path) -> Path:
        return folder / self.name / "data"

    def section(self, folder: Path) -> dict[str, Any]:
        return json.loads((folder / self.name / "section.json").read_text(encoding="utf-8"))

    def prepare(self, datasets: Path, folder: Path) -> None:
        """Prepares it unless it is there, in which case neither `datasets` nor Beam is needed."""
        if (self.path(folder) / MANIFEST).exists():
            return
        from pipeline.run import prepare

        (sources := folder / self.name / "sources").mkdir(parents=True, exist_ok=True)
        try:
            section = self.write(datasets, sources)
        except FileNotFoundError as error:
            raise InputError(
                f"{self.path(folder)} is not prepared, and {error.filename} is missing. Give the "
                "public datasets' folder as --datasets, or one that was prepared as --folder."
            ) from None
        (folder / self.name / "section.json").write_text(json.dumps(section), encoding="utf-8")
        prepare({"data": section}, self.path(folder))


def _digits(clients: int, *, as_cifar: bool = False) -> Callable[[Path, Path], dict[str, Any]]:
    def write(datasets: Path, sources: Path) -> dict[str, Any]:
        splits = {
            "train": ("train", _CIFAR_TRAIN if as_cifar else None),
            "validation": ("t10k", _VALIDATION),
            "test": ("t10k", None),
        }
        files: dict[str, list[str]] = {split: [] for split in splits}
        for split, (prefix, count) in splits.items():
            for kind in ("images-idx3", "labels-idx1"):
                items = _read_idx(datasets / "mnist" / f"{prefix}-{kind}-ubyte.gz")[:count]
                if as_cifar and items.ndim > 1:
                    items = np.pad(items, ((0, 0), (2, 2), (2, 2)))[..., None].repeat(3, axis=-1)
                path = sources / f"{split}-{kind.partition('-')[0]}.idx"
                header = struct.pack(f">3sB{items.ndim}I", b"\0\0\x08", items.ndim, *items.shape)
                path.write_bytes(header + items.tobytes())
                files[split].append(str(path))
        return {
            "source": {"format": "idx", "files": files},
            "features": {"image": "image"},
            # A private run of so few clients could not name the classes.
            "label": {"column": "label", "type": "class", "vocabulary": list("0123456789")},
            "split": {"copies": "apart"},
            "client": {"partition": "iid", "count": clients},
        }

    return write


def _read_idx(path: Path) -> np.ndarray:
    content = gzip.decompress(path.read_bytes())
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)


def _sentences(datasets: Path, sources: Path) -> dict[str, Any]:
    """Cuts runs of tokens at random from the text. Those for test come from its last tenth."""
    text = (datasets / "shakespeare" / "input.txt").read_text(encoding="utf-8")
    tokens, rng = re.findall(r"[a-z]+|\S", text.lower()), np.random.default_rng(0)
    # About half of the clients reach the limit.
    sizes = np.minimum(rng.integers(1, 2 * _MOST_SENTENCES, _AUTHORS), _MOST_SENTENCES)
    owners = {"train": np.repeat(np.arange(_AUTHORS), sizes)}
    owners["test"] = np.arange(_TEST_SENTENCES) % _AUTHORS
    parts = {"train": tokens[: len(tokens) * 9 // 10], "test": tokens[len(tokens) * 9 // 10 :]}
    files = {split: sources / f"{split}.jsonl" for split in parts}
    for split, part in parts.items():
        starts = rng.integers(len(part) - SENTENCE, size=len(owners[split]))
        rows = (
            {"user": str(user), "text": " ".join(part[start : start + SENTENCE])}
            for user, start in zip(owners[split], starts, strict=True)
        )
        files[split].write_text("".join(f"{json.dumps(row)}\n" for row in rows), encoding="utf-8")
    # Two more ids stand for an unknown word and for the end.
    feature = {"type": "text", "max_size": WORDS - 2, "min_count": 1, "max_length": SENTENCE}
    return {
        "source": {"format": "jsonl", "files": {split: str(path) for split, path in files.items()}},
        "features": {"text": feature},
        "client": {"column": "user"},
    }


MNIST_100 = Dataset("mnist_100", _digits(100))
MNIST_1000 = Dataset("mnist_1000", _digits(1000))
CIFAR_SHAPED = Dataset("cifar_shaped", _digits(1000, as_cifar=True))
SENTENCES = Dataset("sentences", _sentences)
