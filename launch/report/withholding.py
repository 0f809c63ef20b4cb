"""Keeps the data's cells out of a report: those of rejected rows always, and under privacy all."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from launch.report.runs import StoredRun
from pipeline.prepared.withholding import without_cells

#: From the first quotation mark to the last, as a cell may hold any of them and may be cut short.
_QUOTED = re.compile(r"""(?<!\w)b?['"].*['"]|(?<!\w)b?['"].*""", re.DOTALL)
_FIRST_REJECTED = re.compile(r"(?<=rows could not be read).*", re.DOTALL)
#: The only warning of the job that a verdict needs. It quotes nothing, unlike some others.
SINGLE_CLASS = "test split has a single class"


def reason(text: str) -> str:
    """Returns why a row was rejected, without anything that the row held."""
    return _QUOTED.sub("...", text)


def showable(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """Returns the runs as a report may show them.

    Beside a private run, the others are of the same people, and the page is passed on as a whole.
    """
    is_private = any(run.is_private for run in runs)
    return [_private(run) if is_private else _plain(run) for run in runs]


def _plain(run: StoredRun) -> StoredRun:
    listed = [x | {"reason": reason(x["reason"])} for x in run.inspection.get("rejections", ())]
    warnings = [_FIRST_REJECTED.sub(".", text, count=1) for text in run.manifest.warnings]
    return dataclasses.replace(
        run,
        manifest=run.manifest.model_copy(update={"warnings": warnings}),
        inspection=run.inspection and {**run.inspection, "rejections": listed},
    )


def _private(run: StoredRun) -> StoredRun:
    warnings = [text for text in run.manifest.warnings if text.startswith(f"The {SINGLE_CLASS}")]
    update = {"config": without_cells(run.manifest.config), "warnings": warnings}
    return dataclasses.replace(
        run,
        config={key: without_cells(x) if key == "data" else x for key, x in run.config.items()},
        manifest=run.manifest.model_copy(update=update),
        inspection={key: x for key, x in run.inspection.items() if key != "rejections"},
        baselines=_without_names(run.baselines),
    )


def _without_names(baselines: Mapping[str, Any]) -> dict[str, Any]:
    kept = dict(baselines)
    if "clients" in kept:
        kept["clients"] = {key: x for key, x in kept["clients"].items() if key != "names"}
    if "personalized" in kept:
        kept["personalized"] = {k: _without_names(x) for k, x in kept["personalized"].items()}
    return kept
