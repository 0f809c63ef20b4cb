"""Holds what the report knows of one run."""

import collections
import copy
import dataclasses
import functools
import itertools
import json
import math
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, Self

from federated.evaluation.config import ClientEval
from launch.experiment import repeats
from launch.terminal import plural
from pipeline.prepared import held_out
from pipeline.prepared.manifest import Manifest
from training import backends

#: Matches a run of `fedbeam run --splits` after the first: its output, split number and name.
LATER_SPLIT = re.compile(rf"(.*)/{repeats.FOLDER}/(\d+)/([^/]+)$")
#: A row that took this many times its due, and this many seconds more, must have compiled.
_COMPILING_RATIO, _COMPILING_SECONDS = 3, 0.1


@dataclasses.dataclass(frozen=True)
class StoredRun:
    """Holds a run's files, in memory.

    Attributes:
        name: What the report calls it; unique within a report.
        rows: The rows of `metrics.csv`, without their empty cells.
        result: The content of `result.json`; None until the run has finished.
        baselines, inspection: The content of the files so named; empty for a run that lacks them.
        refitted: Where the scores are those with another run's personal variables, its `knowledge`.
    """

    name: str
    config: Mapping[str, Any]
    manifest: Manifest
    rows: Sequence[Mapping[str, float]]
    result: Mapping[str, Any] | None
    baselines: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    inspection: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    refitted: str = ""

    @property
    def mode(self) -> str:
        if self.result:
            return self.result["mode"]
        return "federated" if "federated" in self.config else "central"

    @property
    def privacy(self) -> Mapping[str, Any] | None:
        """Returns the guarantee of a private run that has finished."""
        return (self.result or {}).get("privacy")

    @property
    def is_private(self) -> bool:
        return bool(self.privacy or self.config.get("federated", {}).get("privacy"))

    @property
    def knowledge(self) -> str:
        return self.refitted or knowledge_of(self.config)

    @property
    def is_refitted(self) -> bool:
        return bool(self.refitted)

    def as_compared(self) -> Self:
        """Returns the run with the scores that go with its replicates.

        Those of a run with personal variables are on the query sets that all runs share.
        """
        if not (self.result and self.knowledge and self.baselines.get("jackknife")):
            return self
        blocks = self.baselines["jackknife"][0]
        split, own = blocks["split"], blocks["estimates"]["run"]["scores"]
        return dataclasses.replace(self, result={**self.result, split: self.result[split] | own})

    def personalized(self, knowledge: str) -> Self | None:
        """Returns the run as it scores with this knowledge of each client, if that is stored."""
        baselines = self.baselines.get("personalized", {}).get(knowledge)
        if not (self.result and baselines and baselines["jackknife"]):
            return None
        result = {key: x for key, x in self.result.items() if key not in self.manifest.splits}
        result[baselines["jackknife"][0]["split"]] = {}
        changes = {"result": result, "baselines": baselines, "refitted": knowledge}
        return dataclasses.replace(self, name=f"{self.name}, personalized", **changes).as_compared()

    @property
    def chosen(self) -> list[str]:
        """Lists the dotted keys whose values the search chose."""
        return [
            f"{self.mode}.{key}" for key in (self.result or {}).get("search", {}).get("chosen", ())
        ]

    @property
    def unit(self) -> str:
        return "round" if self.mode == "federated" else "step"

    @property
    def length(self) -> str:
        """Returns how far it has trained, as in `40 rounds`."""
        return plural(int(self.rows[-1][self.unit]) if self.rows else 0, self.unit)

    @property
    def remarks(self) -> list[str]:
        """Returns notes on an unusual start, a search, an early stop, the weights and devices."""
        result, notes = self.result or {}, []
        if start := self.config.get(self.mode, {}).get("warm_start"):
            notes.append(f"It started from the weights of {start['run']}.")
        if loaded := self.config.get(self.mode, {}).get("load_tables"):
            notes.append(f"It started with vectors from files for {', '.join(loaded)}.")
        if self.chosen:
            trials = result["search"]["trials"]
            how = f"by {plural(trials, 'trial')} on validation" if trials else "with no trials"
            notes.append(f"These were chosen {how}: {', '.join(result['search']['chosen'])}.")
        if stop := result.get("stopped_early"):
            notes.append(f"It stopped early, as {stop['metric']} no longer improved.")
        if best := result.get("best"):
            (_, metric), (unit, count) = best.items()
            notes.append(f"Its final scores are those of {unit} {count:,}, the best by {metric}.")
        if name := result.get("backend"):
            notes.append(f"It ran on {backends.TITLES.get(name, name)}, with {_devices(result)}.")
        return notes

    @property
    def clients(self) -> str:
        """Describes the clients, as in `16 clients by carrier`."""
        count, how = self.manifest.splits["train"].clients, self.manifest.config.get("client") or {}
        by = how.get("column") or (how.get("file") and "file")
        kind = f" by {by}" if by else f", dealt {how['partition']}" if "partition" in how else ""
        return f"{plural(count, 'client')}{kind}"

    @property
    def question(self) -> str:
        return held_out.question(self.manifest)

    def total(self, axis: str) -> float:
        return (self.along(axis) or [0.0])[-1]

    def along(self, axis: str) -> list[float]:
        """Returns how far the run had come on `axis` at each row; empty if it has no such axis.

        `passes` are the examples trained on over the size of the train split. Steps and rounds are
        not comparable, but these are.
        """
        if axis in ("round", "privacy/epsilon"):
            return [row.get(axis, math.nan) for row in self.rows]
        if axis == "seconds":
            return list(itertools.accumulate(self._training_seconds()))
        columns = {"passes": ["examples"], "bytes": ["bytes_down", "bytes_up"]}.get(axis, [axis])
        if not all(column in row for row in self.rows for column in columns):
            return []
        unit = self.manifest.splits["train"].examples if axis == "passes" else 1
        return list(itertools.accumulate(sum(row[c] for c in columns) / unit for row in self.rows))

    def _training_seconds(self) -> list[float]:
        """Returns each row's time without compilation, which a run of one row cannot tell apart.

        The first row compiles. So does the first after a resume, which only its time shows. Such a
        row counts as long as its examples take in the others.
        """
        if len(self.rows) < 2 or not all({"seconds", "examples"} <= x.keys() for x in self.rows):
            return []
        usual = statistics.median_low(row["seconds"] for row in self.rows[1:])
        pace = statistics.median_low(x["seconds"] / max(x["examples"], 1) for x in self.rows[1:])
        seconds = []
        for place, row in enumerate(self.rows):
            due = pace * row["examples"]
            is_slow = row["seconds"] > _COMPILING_RATIO * max(due, usual) + _COMPILING_SECONDS
            seconds.append(min(due, row["seconds"]) if is_slow or not place else row["seconds"])
        return seconds

    def curve(self, column: str, axis: str = "passes") -> list[tuple[float, float]]:
        """Returns pairs of a place on `axis` and a value, from the rows that have both."""
        pairs = zip(self.along(axis), self.rows, strict=False)
        return [(x, row[column]) for x, row in pairs if column in row and not math.isnan(x)]

    @functools.cached_property
    def dataset(self) -> str:
        """Returns a key that is equal for datasets prepared alike from the same bytes."""
        return json.dumps(identity(self.manifest), sort_keys=True)

    @functools.cached_property
    def held_out(self) -> str:
        """Returns a key that is equal if splits have the same rows, whatever their encoding.

        Their clients may differ too.
        """
        manifest, dataset = self.manifest, identity(self.manifest)
        config = dataset["config"]
        client, splitting = config.get("client") or {}, held_out.splitting(manifest)
        keys = {k: x for k, x in config.get("split", {}).items() if k != "within" and x is not None}
        config["split"] = keys | {"by": held_out.method(manifest)}
        drops_rows = manifest.counters.get("missing_client") or config.get("exclude_clients")
        is_limited = client.get("min_examples") or client.get("max_examples")
        if splitting.by in ("example", "time") and not (drops_rows or is_limited):
            config.pop("client", None)
        # A feature can make a row unreadable, and windows make several examples of one.
        if not manifest.rejected and all(f.type != "windows" for f in manifest.features.values()):
            features = config.pop("features", {})
            if splitting.copies:  # The features say which rows are copies.
                config["features"] = {name: keys["type"] for name, keys in features.items()}
        if manifest.scores_own_encoding:
            dataset["encodings"] = manifest.model_dump(mode="json", include={"features"})
        return json.dumps(dataset, sort_keys=True)


def _devices(result: Mapping[str, Any]) -> str:
    """Counts names like `gpu:0 (NVIDIA L4)` by kind, as in `4 GPUs (NVIDIA L4)`."""
    parts = (name.partition(" ") for name in result["devices"])
    kinds = collections.Counter((place.partition(":")[0], model) for place, _, model in parts)
    return ", ".join(
        f"{plural(n, kind.upper())} {model}".strip() for (kind, model), n in kinds.items()
    )


def knowledge_of(config: Mapping[str, Any]) -> str:
    """Describes what a run learns of each client before it is scored, if anything."""
    section = config.get("federated", {})
    if not (personal := section.get("personal")):
        return ""
    share = (section.get("client_eval") or {}).get("support", ClientEval().support)
    return f"{', '.join(sorted(personal['variables']))}; support {share:g}"


def identity(manifest: Manifest) -> dict[str, Any]:
    """Returns what identifies a dataset, with checksums in place of its input files' paths."""
    config = copy.deepcopy(manifest.config)
    for reader in (config, *(config.get("join") or {}).values()):
        reader.get("source", {}).pop("files", None)
    if transform := config.get("transform"):
        transform["name"] = transform["name"].rpartition(":")[2]
    if exclusions := config.get("exclude_clients"):
        del exclusions["file"]
    return {
        "config": config,
        "checksums": [file.sha256 for file in (*manifest.sources, *manifest.imports)],
        "linked": manifest.linked_sha256,
        "sizes": {name: split.examples for name, split in manifest.splits.items()},
    }
