"""Manages a sweep's folder: its own files, and the datasets and runs inside it."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from launch import report
from pipeline import storage
from pipeline.job.output import DatasetFolder
from pipeline.prepared.manifest import load_versioned
from pipeline.storage import outputs

FORMAT_VERSION = 1
RESULT, SUMMARY, TRIALS = "sweep.json", "summary.csv", "trials.csv"
DATA, RUNS = "data", "runs"

_NAME = "([0-9a-f]{10}|base)"
_SETTING, _SEED = f"(central|federated)-{_NAME}", r"seed-\d+"
_is_job = outputs.starts_with(rb"folder: .*\norigin: ")


def _is_beside_a_job(path: str) -> bool:
    job = f"{path.rpartition('.')[0]}.yaml"
    return storage.is_file(job) and _is_job(job)


class SweepFolder(outputs.Output):
    """Reads, writes and clears the files of a sweep."""

    what = "a sweep"

    def files(self) -> Mapping[str, outputs.Proof]:
        return {
            **report.FILES,
            re.escape(SUMMARY): outputs.starts_with(rb"trainer,[^\n]*best,runs,failed"),
            re.escape(TRIALS): outputs.starts_with(rb"trainer,[^\n]*run,error"),
            rf"{RUNS}/{_SETTING}/{_SEED}\.(log|done)": _is_beside_a_job,
            rf"{RUNS}/{_SETTING}/{_SEED}\.yaml": _is_job,
            re.escape(RESULT): outputs.starts_with(
                rb'\s*\{\s*"format_version":\s*\d+\s*(\}|,\s*"metric")'
            ),
        }

    def read_result(self) -> dict[str, Any] | None:
        """Returns the content of `sweep.json`, which names the `best` once the sweep is over."""
        if (content := storage.read_if_present(path := self / RESULT)) is None:
            return None
        damaged = f"{path} is damaged. Delete it, and sweep again."
        return load_versioned(content, FORMAT_VERSION, path, damaged)

    def write_result(self, **content: Any) -> None:
        result = {"format_version": FORMAT_VERSION, **content}
        self.write(RESULT, json.dumps(result, indent=2).encode())

    def begin(self) -> None:
        """Drops what sums the runs up. The sweep is unfinished from here on."""
        self.write_result()
        self.remove(report.REPORT, report.VERDICT, SUMMARY, TRIALS)

    def clear(self, keeping: Collection[str]) -> None:
        """Deletes all that sweeps have written here, but for the datasets in `keeping`."""
        from training.runs.run_folder import RunFolder

        self.remove()
        runs = list(self._folders(RUNS, _SETTING, _SEED))
        datasets = [name for name in self._folders(DATA, _NAME) if name not in keeping]
        for inner in (
            *(RunFolder(self / n) for n in runs),
            *(DatasetFolder(self / n) for n in datasets),
        ):
            inner.remove()
        self.prune_above(f"{name}/" for name in (*runs, *datasets))

    def _folders(self, *patterns: str, under: str = "") -> Iterator[str]:
        for name, kind in storage.entries(self / under):
            if kind == "folder" and re.fullmatch(patterns[0], name):
                rest = patterns[1:]
                yield from self._folders(*rest, under=f"{under}{name}/") if rest else [under + name]
