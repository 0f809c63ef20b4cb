"""Starts the back end on which a stored run is opened. It need not be the one that trained it."""

import contextlib
import os
from collections.abc import Sequence

from pipeline.config import Config
from pipeline.errors import InputError
from pipeline.plugins import user_code
from training import backends
from training.runs.run_folder import RunFolder

Path = str | os.PathLike[str]


def start_for_model(run: Path, data: Path | None = None, asked: str = "auto") -> None:
    """Starts one that can call the run's model, whatever its trainer needed."""
    config, code = _stored(run)
    model = {key: config.values[key] for key in ("data", "model") if key in config}
    with user_code.frozen(code):
        backends.start(Config({**model, "backend": asked}), data)


def start_for_trainers(runs: Sequence[Path], data: Path | None) -> None:
    """Starts one that can train as all the runs did, or the usual one if none here can."""
    for config, code in map(_stored, runs):
        with user_code.frozen(code), contextlib.suppress(InputError):
            if backends.why_not_jax(config, data) or backends.file_calling_jax(config):
                backends.start(config, data)
    backends.start()


def file_calling_jax(run: Path) -> str | None:
    """Names a file of the run's own code that imports JAX."""
    config, code = _stored(run)
    with user_code.frozen(code):
        return backends.file_calling_jax(config)


def _stored(run: Path) -> tuple[Config, dict[str, user_code.UserCode]]:
    with contextlib.suppress(InputError):  # Whoever opens the run says what is wrong with it.
        folder = RunFolder(run)
        values = folder.read_config()
        return Config(values), folder.read_code(values)
    return Config({}), {}
