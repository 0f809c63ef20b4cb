"""The report: runs side by side in one HTML file that needs no network."""

import os
from collections.abc import Sequence

from pipeline.command import start_tensorflow
from pipeline.errors import InputError


def write_report(runs: Sequence[str | os.PathLike[str]], output: str | os.PathLike[str]) -> None:
    """Writes the report on the run folders `runs` to the file `output`.

    A run that has not finished shows its curves so far.
    """
    output = os.fspath(output)
    if not runs:
        raise InputError("a report needs at least one run.")
    # This also keeps a slip of the hand from replacing a config or a run's own files.
    if not output.lower().endswith((".html", ".htm")) or os.path.isdir(output):
        raise InputError(f"{output}: the report is one HTML file. Give a name like report.html.")

    start_tensorflow()
    from launch.report.folders import read_runs
    from launch.report.page import render
    from training import files

    files.write_atomic(output, render(read_runs([os.fspath(run) for run in runs])).encode())
