"""Manages the files in a run's folder, and checks that a config may go on with it."""

import contextlib
import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from pipeline import config_yaml, storage
from pipeline.config import describe_differences, differences
from pipeline.errors import InputError
from pipeline.plugins import user_code
from pipeline.prepared import dataset, withholding
from pipeline.prepared.manifest import Manifest, is_manifest, load_versioned
from pipeline.storage import outputs
from training.runs import checkpoint_files, summaries, writers
from training.runs.inputs import Inputs, relocated

FORMAT_VERSION = 1

CONFIG, INPUTS, METRICS, RESULT = "config.yaml", "inputs.json", "metrics.csv", "result.json"
CHECKPOINTS, BEST, TENSORBOARD = "checkpoints", "best", "tensorboard"
#: A copy of the dataset's manifest, for its statistics.
DATASET = "dataset.json"
#: In a private run: the manifest's exact counts, and the key to the noise. `predict` needs neither.
COUNTS, KEY = "counts.json", "privacy.key"
WARM_START, EVALUATIONS, FIGURES = "warm_start.json", "evaluations", "figures"
LOADED = "load_tables.json"
#: The values that were chosen for keys which the config left unset, and the trials that did it.
SEARCH = "search.json"
#: What the report needs of the dataset, and has to do without once the two have parted.
BASELINES, INSPECTION = "baselines.json", "inspection.json"
#: How the name of a profile ends, unlike that of one which a user captured in TensorBoard.
PROFILE = ".fedbeam.xplane.pb"
REMEDY = "Choose another output, or pass --overwrite."

_KEY_START = b"fedbeam privacy key "
_FIGURE = rf"{FIGURES}/.+\.png"
_EVALUATION = rf"{EVALUATIONS}/(train|validation|test)(-[0-9a-f]{{8}})?/\d{{10}}\.json"
_PROFILE = rf"{TENSORBOARD}/plugins/profile/.+/.+{re.escape(PROFILE)}"


class RunFolder(outputs.Output):
    what, marks, shared = "a run", (DATASET,), (_FIGURE,)

    def files(self) -> Mapping[str, outputs.Proof]:
        """Lists the result first, as a half-cleared run must look neither finished nor foreign."""
        named: list[str] = []
        with contextlib.suppress(InputError):
            named += (self.read_result() or {}).get("figures", [])
        figures = dict.fromkeys(map(re.escape, named), outputs.by_name)
        documents = (RESULT, BASELINES, INSPECTION, WARM_START, LOADED, COUNTS, SEARCH)
        saved = (f"({BEST}|{CHECKPOINTS})/{name}" for name in checkpoint_files.FILES)
        return {
            **dict.fromkeys(map(re.escape, documents), outputs.VERSIONED_JSON),
            **figures,
            _FIGURE: summaries.is_our_png,
            _EVALUATION: outputs.by_name,
            **dict.fromkeys(saved, outputs.by_name),
            re.escape(METRICS): outputs.starts_with(rb"\W{0,4}(step|round)\W+seconds\W"),
            f"{TENSORBOARD}/{writers.EVENTS}": outputs.by_name,
            _PROFILE: outputs.by_name,
            re.escape(KEY): outputs.starts_with(_KEY_START),
            re.escape(CONFIG): outputs.by_name,
            re.escape(INPUTS): outputs.starts_with(rb'\s*\{\s*"fedbeam_|.{0,100}"format_version"'),
            re.escape(DATASET): is_manifest,
        }

    def read_config(self) -> dict[str, Any]:
        """Returns the settings that it was trained with, even if `config.yaml` was edited since."""
        values = config_yaml.parse(self._require(CONFIG).decode(errors="replace"), self / CONFIG)
        if not isinstance(values, dict):
            raise InputError(f"{self / CONFIG} is damaged. Start again with --overwrite.")
        values.pop(
            "backend", None
        )  # It is there to repeat the run, which may go on with the other.
        return relocated(inputs.config, values) if (inputs := self.read_inputs()) else values

    def read_inputs(self) -> Inputs | None:
        """Returns the run's inputs, or None for a run from before they were recorded."""
        content = storage.read_if_present(self / INPUTS)
        return None if content is None else Inputs.from_json(content, self / INPUTS)

    def read_code(self, config: Mapping[str, Any]) -> dict[str, user_code.UserCode]:
        """Returns the users' files that `config` names, as they were in training, by path."""
        return inputs.code_in(config) if (inputs := self.read_inputs()) else {}

    def read_encodings(self) -> Manifest:
        """Returns as much of the manifest as a model needs. A private run's has no counts."""
        return Manifest.from_json(self._require(DATASET), self / DATASET)

    def read_manifest(self) -> Manifest:
        if not (manifest := self.read_encodings()).release:
            return manifest
        counts = self.read_versioned(COUNTS)
        with contextlib.suppress(ValueError):
            if counts:
                return Manifest.model_validate(dict(manifest) | counts)
        raise InputError(
            f"{self / COUNTS} is missing or damaged. Without it a private run can predict and be "
            "exported, but no more. Copy it again."
        )

    def read_key(self) -> bytes | None:
        with contextlib.suppress(ValueError):
            if content := storage.read_if_present(self / KEY):
                return bytes.fromhex(content.removeprefix(_KEY_START).decode())
        return None

    def write_key(self, key: bytes) -> None:
        with self.create(KEY, secret=True) as file:
            file.write(_KEY_START + key.hex().encode() + b"\n")

    def read_metrics(self) -> list[dict[str, float]]:
        return writers.read_csv(self / METRICS)

    def read_result(self) -> dict[str, Any] | None:
        """Returns the result, or None while the run is unfinished."""
        return self.read_versioned(RESULT)

    def write_result(self, result: dict[str, Any]) -> dict[str, Any]:
        return self.write_versioned(RESULT, result)

    def read_versioned(self, name: str) -> dict[str, Any] | None:
        if (content := storage.read_if_present(path := self / name)) is None:
            return None
        damaged = f"{path} is damaged. Delete it, and run again."
        return load_versioned(content, FORMAT_VERSION, path, damaged)

    def write_versioned(self, name: str, content: dict[str, Any]) -> dict[str, Any]:
        """Writes a JSON file, and returns its content as a reader will find it."""
        content, text = versioned(content)
        self.write(name, text)
        return content

    def begin(
        self,
        inputs: Inputs,
        manifest: Manifest,
        search: Mapping[str, Any] | None = None,
        backend: str = "auto",
    ) -> None:
        """Records what is about to be trained. The run is unfinished from here on."""
        self.remove(RESULT, BASELINES, FIGURES)  # They are of the weights that are about to change.
        self.write(DATASET, withholding.without_counts(manifest).to_json().encode())
        if manifest.release:
            counts = manifest.model_dump(mode="json", include=withholding.COUNTS)
            self.write_versioned(COUNTS, counts)
        if search:
            self.write_versioned(SEARCH, dict(search))
        else:
            self.remove(SEARCH)
        self.write(INPUTS, inputs.to_json())
        self.write(CONFIG, config_yaml.dump({"backend": backend, **inputs.config}).encode())

    def write_figure(self, name: str, png: bytes) -> str:
        """Writes a figure and returns its path. Too late to refuse a taken name, it alters it."""
        path = f"{FIGURES}/{name}.png"
        while storage.kind(self / path):
            path = f"{path.removesuffix('.png')}_.png"
        self.write(path, png)
        return path

    def check_early(self, *, overwrite: bool) -> None:
        """Refuses what it can before there is a dataset. A run that is done needs no writing."""
        if overwrite or not self.is_ours():
            self.check()

    def is_live(self) -> bool | None:
        """Tells whether a trainer holds the folder. It is None where there are no locks."""
        return outputs.is_locked(self.path)

    def check_same(self, config: dict[str, Any], manifest: Manifest, free: Collection[str]) -> None:
        """Refuses a run of other settings, data or code. Keys in `free` may differ."""
        if not any(storage.exists(self / name) for name in (CONFIG, METRICS, RESULT)):
            return  # It was stopped as it began.
        old, inputs = self.read_config(), self.read_inputs()
        if inputs:  # Code is known by its text, so its file may move.
            old = relocated(old, config, within=".py:")
        if other := sorted(old.keys() - config.keys()):
            raise InputError(f"{self.path} holds a {other[0]} run. {REMEDY}")
        within = tuple(f"{key}." for key in free)  # A free section's own keys are free too.
        changed = dataset.compare(self.read_manifest(), manifest) | {
            key: pair
            for key, pair in differences({**old, "data": None}, {**config, "data": None}).items()
            if not f"{key}.".startswith(within)
        }
        if changed.keys() == {"data.checksums"}:
            raise InputError(f"{self.path} was trained on other source files. {REMEDY}")
        changed.pop("data.checksums", None)
        if changed:
            changes = describe_differences(changed)
            raise InputError(f"{self.path} holds a run with other settings: {changes}. {REMEDY}")
        for file in inputs.changes(config) if inputs else ():
            raise InputError(f"{self.path} was trained before {file} changed. {REMEDY}")

    def _require(self, name: str) -> bytes:
        if (content := storage.read_if_present(self / name)) is None:
            raise InputError(f"{self.path} is not a run: it has no {name}.")
        return content


def versioned(content: Mapping[str, Any]) -> tuple[dict[str, Any], bytes]:
    """Returns a JSON file as it will be read, and its bytes. NaN and infinity become null."""
    text = json.dumps({"format_version": FORMAT_VERSION, **content})
    parsed = json.loads(text, parse_constant=lambda _: None)
    return parsed, (json.dumps(parsed, indent=2) + "\n").encode()
