"""Runs `predict` and `export`, which need TensorFlow's graph, whichever back end trained the run.

Keras keeps one back end for the life of a process. Where that is JAX, or is going to be, they run
in a child.
"""

import importlib.util
import os
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from pipeline.config import Config
from pipeline.errors import InputError, suggest
from pipeline.runtime.child import call_in_child
from training import backends
from training.runs.backend import file_calling_jax

Path = str | os.PathLike[str]

FORMATS = ("saved_model", "tflite")


class Predicted(NamedTuple):
    """Counts the `rows` that were written, and those that have a reason and no prediction."""

    rows: int
    unpredicted: int


def predict(
    run: Path,
    input: Path | Sequence[Path],
    output: Path,
    *,
    overrides: Sequence[str] = (),
    new_client: bool = False,
    keep: Sequence[str] = (),
) -> Predicted:
    """Writes a run's predictions for raw files to a CSV, which appears whole or not at all.

    Args:
        input: Files, patterns or folders, as the run's `data.source` takes them.
        overrides: Spelt as for `--set`, for files that are saved otherwise than the run's.
        new_client: For a run with personal variables: use their initial values.
        keep: Columns of the input to copy beside the predictions, such as an id.
    """
    paths = [os.fspath(x) for x in ([input] if isinstance(input, str | os.PathLike) else input)]
    keep = list(dict.fromkeys([keep] if isinstance(keep, str) else keep))
    given = os.fspath(run), paths, os.fspath(output), overrides, new_client, keep
    return Predicted(*_call("predict", *given))


def export(
    run: Path,
    output: Path,
    *,
    format: Literal["saved_model", "tflite"] = "saved_model",
    quantize: bool = False,
    data: Path | None = None,
    new_client: bool = False,
) -> dict[str, Any]:
    """Writes a run's model to a folder, in place of any earlier export. Returns `export.json`.

    Args:
        quantize: For TFLite: store weights as int8.
        data: For TFLite: a prepared dataset, on which to measure what conversion costs.
        new_client: For a run with personal variables: use their initial values.
    """
    if format not in FORMATS:
        raise InputError(f"--format: unknown format '{format}'. {suggest(format, FORMATS)}")
    if format != "tflite" and (quantize or data is not None):
        raise InputError(f"--{'quantize' if quantize else 'data'} needs --format tflite.")
    data = None if data is None else os.fspath(data)
    return _call("export", os.fspath(run), os.fspath(output), format, quantize, data, new_client)


def start(command: str) -> None:
    """Starts Keras on TensorFlow, for a process that does nothing but `command`."""
    _require(command)
    backends.start(Config({"backend": "tensorflow"}))


def _require(command: str) -> None:
    if not importlib.util.find_spec("tensorflow"):
        raise InputError(
            f"{command}: it runs TensorFlow's graph, and TensorFlow is not installed. Install "
            "tensorflow, or copy the run to a machine that has it. `fedbeam evaluate` needs none."
        )


def _call(command: str, *arguments: Any) -> Any:
    _require(command)
    if backends.choose(Config({})) == "tensorflow":
        return _run(command, *arguments)
    return call_in_child(command, _run, command, *arguments)


def _run(command: str, *arguments: Any) -> Any:
    start(command)
    from training.serving.exports import write_export
    from training.serving.predictions import write_predictions

    write: Any = write_export if command == "export" else write_predictions
    try:
        return write(*arguments)
    except (TypeError, ValueError, NotImplementedError) as error:
        if isinstance(error, InputError) or not (file := file_calling_jax(arguments[0])):
            raise
        raise InputError(
            f"{command}: it runs TensorFlow's graph, which cannot hold the calls of JAX in {file}. "
            "Write the model in keras.ops and train it again, or use `fedbeam evaluate`."
        ) from error
