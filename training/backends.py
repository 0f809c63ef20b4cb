"""Chooses the back end of a process, and imports it. Keras fixes its own as it is imported."""

import ast
import contextlib
import glob
import importlib.metadata
import importlib.util
import logging
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from pipeline.config import Config
from pipeline.errors import InputError
from pipeline.plugins.user_code import UserCode
from pipeline.prepared import dataset
from pipeline.runtime.command import start_tensorflow
from pipeline.schema import Backend
from training.distribution import cluster

log = logging.getLogger("fedbeam")

TITLES = {"tensorflow": "TensorFlow", "jax": "JAX"}
_TRAINERS = ("central", "federated")
#: These layers of Keras compute in TensorFlow, whatever its back end is.
_TENSORFLOW_LAYERS = {
    *("HashedCrossing", "Hashing", "IntegerLookup", "StringLookup"),
    *("TextVectorization", "TFSMLayer"),
}
#: Without it, a GPU adds in any order and times its kernels to choose them, so a resume differs.
_DETERMINISTIC = "--xla_gpu_deterministic_ops"


def start(config: Config | None = None, data: str | os.PathLike[str] | None = None) -> Backend:
    """Imports the back end for `config` on the prepared `data`, and returns its name."""
    name = choose(config or Config({}), data)
    # Importing TensorFlow imports Keras. A child process makes its own choice.
    with _environment("KERAS_BACKEND", name):
        if name == "tensorflow":
            start_tensorflow()
        else:
            _configure_jax()
        import keras  # noqa: F401
    import models.backend  # noqa: F401

    return name


def choose(config: Config, data: str | os.PathLike[str] | None = None) -> Backend:
    """Returns the back end that `start` would take. Raises InputError if none can do."""
    if "keras" not in sys.modules:
        return for_new_process(config, data)
    return _of_keras(*_asked(config, data))


def for_new_process(config: Config, data: str | os.PathLike[str] | None = None) -> Backend:
    """Returns the back end that `start` takes where Keras is yet to be imported."""
    asked, obstacle = _asked(config, data)
    name: Backend = asked if asked != "auto" else "tensorflow" if obstacle else _preferred(config)
    if not _is_installed(name):
        cause = f"{obstacle}, so this needs TensorFlow" if obstacle else f"it is {name}"
        remedy = "fedbeam's extra `jax`, `gpu` or `tpu`" if name == "jax" else "tensorflow"
        raise InputError(f"backend: {cause}, which is not installed. Install {remedy}.")
    return name


def is_accelerated(config: Config) -> bool:
    """Tells whether a new process would train on JAX with a GPU or a TPU."""
    return for_new_process(config) == "jax" and _has_accelerator(config)


def why_not_jax(config: Config, data: str | os.PathLike[str] | None = None) -> str | None:
    """Returns, as a clause, what in `config` or in its prepared `data` needs TensorFlow."""
    strategy: str | None = _value(config, "central", "strategy") or "auto"
    strategy = cluster.implied_strategy() if strategy == "auto" else strategy
    if strategy == "parameter_server":
        return "it trains on parameter servers"
    if _value(config, "federated", "engine") == "tff":
        return "federated.engine is tff"
    if dynamic := next(_dynamic_features(config, data), None):
        return f"the feature '{dynamic}' has a dynamic table"
    uses = ((name, _use_of_tensorflow(nodes)) for name, nodes in _user_code(config))
    return next((f"{name} {use}" for name, use in uses if use), None)


def file_calling_jax(config: Config) -> str | None:
    """Names a file of the user's that imports JAX, and so will hardly run on TensorFlow."""
    return next((name for name, nodes in _user_code(config) if "jax" in _imported(nodes)), None)


def jax_refusal(obstacle: str) -> InputError:
    return InputError(f"backend: JAX cannot run this, as {obstacle}. Set backend: tensorflow.")


def unused_accelerator(name: str, devices: Sequence[str]) -> str | None:
    """Says how to train on this machine's GPU or TPU, if it has one that `devices` leave idle."""
    if not all(device.startswith("cpu") for device in devices):
        return None
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not (kind := _hardware()):
        return None
    has, extra = f"This machine has a {kind}, but the run is on the CPU.", kind.lower()
    if not _has_jax_plugin():
        return f"{has} To use it, install fedbeam's extra `{extra}`: pip install '.[{extra}]'."
    if name == "tensorflow":
        return f"{has} Use backend: jax, or install a TensorFlow that can use it."
    return f"{has} JAX could not start it: check the driver against the extra `{extra}`."


def _asked(
    config: Config, data: str | os.PathLike[str] | None
) -> tuple[Literal["auto", Backend], str | None]:
    """Returns the config's key, and anything that rules JAX out."""
    asked, obstacle = config.backend, why_not_jax(config, data)
    if asked == "jax" and obstacle:
        raise jax_refusal(obstacle)
    return asked, obstacle


def _of_keras(asked: str, obstacle: str | None) -> Backend:
    name: Backend = sys.modules["keras"].backend.backend()
    needed = "tensorflow" if obstacle else name if asked == "auto" and name in TITLES else asked
    if name != needed:
        cause = f"{obstacle}, so this needs TensorFlow" if obstacle else f"it is {asked}"
        wanted = "tensorflow" if needed == "auto" else needed
        raise InputError(
            f"backend: {cause}, but Keras has already started on {TITLES.get(name, name)} in "
            f"this process. Start a new one with the environment variable KERAS_BACKEND={wanted}."
        )
    return name


def _preferred(config: Config) -> Backend:
    if (named := os.environ.get("KERAS_BACKEND")) in TITLES:
        return "jax" if named == "jax" else "tensorflow"
    if not _is_installed("jax"):
        return "tensorflow"
    if file_calling_jax(config):
        return "jax"
    return "jax" if not _is_installed("tensorflow") or _has_accelerator(config) else "tensorflow"


def _has_accelerator(config: Config) -> bool:
    if not _has_jax_plugin() or os.environ.get("JAX_PLATFORMS") == "cpu":
        return False
    strategies = {cluster.implied_strategy(), *(_value(config, x, "strategy") for x in _TRAINERS)}
    # JAX can join others only before it has looked, and to look at a TPU is to take it.
    if strategies & {"multi_worker", "tpu"} or _is_installed("libtpu"):
        return "tpu" in strategies or bool(_hardware())
    _configure_jax()
    import jax

    try:
        return jax.default_backend() != "cpu"
    except RuntimeError as error:  # The plug-in does not fit the driver.
        log.info("backend: JAX could not start (%s).", str(error).partition("\n")[0])
        return False


def _configure_jax() -> None:
    """Sets what JAX reads as it starts its devices, unless the user has."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # A sweep's jobs share a GPU.
    if _DETERMINISTIC not in (flags := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{flags} {_DETERMINISTIC}=true".strip()


def _has_jax_plugin() -> bool:
    return bool(importlib.metadata.entry_points(group="jax_plugins")) or _is_installed("libtpu")


def _hardware() -> str | None:
    """Names the kind of accelerator that the drivers show, unless the user has hidden it."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    if glob.glob("/dev/nvidia[0-9]*") and not is_hidden:
        return "GPU"
    chips = glob.glob("/dev/accel[0-9]*")
    chips += glob.glob("/dev/vfio/[0-9]*") if _is_installed("libtpu") else []  # From v5 on.
    return "TPU" if chips or os.environ.get("TPU_NAME") else None


def _is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def _value(config: Config, section: str, key: str) -> str | None:
    """Reads a word from a section that nothing has checked yet."""
    keys = config.values.get(section)
    value = keys.get(key) if isinstance(keys, Mapping) else None
    return value if isinstance(value, str) else None


def _dynamic_features(config: Config, data: str | os.PathLike[str] | None) -> Iterator[str]:
    if data is not None:
        with contextlib.suppress(InputError):  # It may be yet to be prepared.
            features = dataset.read_manifest(data).features
            yield from (name for name, info in features.items() if info.dynamic)
    section = config.values.get("data")
    given = section.get("features") if isinstance(section, Mapping) else None
    for name, keys in given.items() if isinstance(given, Mapping) else ():
        if isinstance(keys, Mapping) and keys.get("dynamic"):
            yield name


def _user_files(value: Any) -> Iterator[str]:
    """Yields the file of each `file.py:name` among a config's values."""
    if isinstance(value, str) and (path := value.rpartition(":")[0]).endswith(".py"):
        yield os.path.expanduser(path)
    elif isinstance(value, Mapping | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _user_files(each)


def _user_code(config: Config) -> Iterator[tuple[str, list[ast.AST]]]:
    """Yields the name and the syntax of each file that the model or a trainer runs."""
    for path in _user_files([config.values.get(key) for key in ("model", *_TRAINERS)]):
        # Whoever loads the file says what is wrong with it.
        with contextlib.suppress(InputError, SyntaxError, ValueError):
            code = UserCode.read(os.path.abspath(os.path.join(config.folder, path)), "")
            yield from ((name, list(ast.walk(ast.parse(source)))) for name, source in code.files)


def _imported(nodes: list[ast.AST]) -> set[str]:
    modules = [x.name for node in nodes if isinstance(node, ast.Import) for x in node.names]
    modules += [x.module or "" for x in nodes if isinstance(x, ast.ImportFrom) and not x.level]
    return {module.partition(".")[0] for module in modules}


def _use_of_tensorflow(nodes: list[ast.AST]) -> str | None:
    if any(module.startswith(("tensorflow", "tf_keras")) for module in _imported(nodes)):
        return "imports TensorFlow"
    names = {x.attr for x in nodes if isinstance(x, ast.Attribute)}
    names |= {x.name for x in nodes if isinstance(x, ast.alias)}
    layers = sorted(names & _TENSORFLOW_LAYERS)
    return f"uses {layers[0]}, which computes in TensorFlow" if layers else None


@contextlib.contextmanager
def _environment(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        del os.environ[name]
        os.environ.update({} if before is None else {name: before})
