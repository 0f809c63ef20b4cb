"""Writes the report, which sets runs side by side in one HTML file that needs no network."""

import os
import re
from collections.abc import Sequence

from pipeline.errors import InputError
from pipeline.storage import outputs

Path = str | os.PathLike[str]

REPORT, VERDICT, _WHAT = "report.html", "report.json", "a report"
is_report = outputs.starts_with(rb"\s*<!doctype html>.{0,500}<title>fedbeam: ")
is_verdict = outputs.starts_with(rb'\s*\{\s*"format_version":\s*\d+,\s*"comparisons"')
#: The files of a report under their usual names, as `Output.files` lists them.
FILES = {re.escape(REPORT): is_report, re.escape(VERDICT): is_verdict}


def verdict_beside(page: Path) -> str:
    """Returns the path of the JSON file that goes with a report's page."""
    return f"{os.path.splitext(page)[0]}.json"


def write_report(runs: Sequence[Path], output: Path, *, data: Path | None = None) -> None:
    """Writes the report on `runs` to the file `output`, and its verdict as JSON beside it.

    An unfinished run shows its curves so far.

    Args:
        runs: Folders, each of a run, of several runs, or of a sweep.
        data: A prepared dataset. The runs that were trained on it first gain their baselines.
    """
    output = os.fspath(output)
    if not runs:
        raise InputError("a report needs at least one run.")
    if not output.lower().endswith((".html", ".htm")) or os.path.isdir(output):
        raise InputError(f"{output}: the report is one HTML file. Give a name like report.html.")
    outputs.check_file(output, _WHAT, is_report)
    outputs.check_file(verdict_beside(output), _WHAT, is_verdict)

    from launch.report import folders
    from training.runs.backend import start_for_trainers

    names = folders.find_runs([os.fspath(run) for run in runs])
    start_for_trainers([] if data is None else list(names), data)
    from launch.report.page import render
    from launch.report.verdict import Verdict

    if data is not None:
        from launch.report.measuring import add_baselines

        add_baselines(list(names), os.fspath(data))
    verdict = Verdict.on(folders.read_runs(names))
    page = render(verdict)
    with outputs.create_file(verdict_beside(output), _WHAT, is_verdict) as file:
        file.write(verdict.as_json())
    with outputs.create_file(output, _WHAT, is_report) as file:
        file.write(page.encode(errors="backslashreplace"))
