"""Holds what every command shares: flags, logging and the exit status."""

import argparse
import contextlib
import gc
import io
import logging
import os
import platform
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

from absl import app, flags
from absl import logging as absl_logging
from absl.flags import argparse_flags

from pipeline.errors import InputError, Terminated

log = logging.getLogger("fedbeam")


class Parser(argparse_flags.ArgumentParser):
    """Takes Abseil's own flags too, and no abbreviations, which a new flag could break."""

    def __init__(self, **settings: object) -> None:
        super().__init__(allow_abbrev=False, **settings)


def add_set_flag(parser: argparse.ArgumentParser, help: str) -> None:
    """Adds `--set KEY=VALUE`, whose values gather in `overrides`."""
    parser.add_argument(
        "--set", action="append", default=[], dest="overrides", metavar="KEY=VALUE", help=help
    )


def add_common_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags of a command that writes an output folder from a config."""
    add_set_flag(
        parser, "change one config key, as in federated.rounds=20; repeatable, VALUE is YAML"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="start again, replacing what fedbeam wrote there"
    )
    parser.add_argument(
        "--verbose", action="store_true", help="show TensorFlow's and Beam's logs, and tracebacks"
    )


def execute(action: Callable[[], object], *, verbose: bool = False) -> int:
    """Runs a command's work with progress on standard error, and returns its exit status."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    level, propagate, root_level = log.level, log.propagate, logging.getLogger().level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    # Saving a model resets the root logger's level to Abseil's, and then logs each of its steps.
    verbosity = absl_logging.get_verbosity()
    absl_logging.set_verbosity("info" if verbose else "error")
    logging.getLogger().setLevel(logging.INFO if verbose else logging.ERROR)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "0" if verbose else "3")
    os.environ.setdefault("GRPC_VERBOSITY", "INFO" if verbose else "NONE")
    try:
        action()
    except InputError as error:
        log.error("%s", error, exc_info=verbose)
        return 2
    except (OSError, Terminated) as error:
        log.error("%s", re.sub(r"^\[Errno \d+\] ", "", str(error)), exc_info=verbose)
        return 1
    except KeyboardInterrupt:
        log.error("interrupted. Run the same command again to go on.")
        return 1
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate
        absl_logging.set_verbosity(verbosity)
        logging.getLogger().setLevel(root_level)
    return 0


@contextlib.contextmanager
def unlogged() -> Iterator[list[logging.LogRecord]]:
    """Silences the log, for work whose notes and warnings the real run gives. Yields those."""
    held: list[logging.LogRecord] = []

    def nothing(record: logging.LogRecord) -> bool:
        held.append(record)
        return False

    log.filters.insert(0, nothing)  # Inside another such block, this one gets them.
    try:
        yield held
    finally:
        log.removeFilter(nothing)


def launch(command: Callable[[Sequence[str]], int]) -> NoReturn:
    """Runs `command` on the process's arguments, and exits with the status that it returns."""

    def leave_flags_to_command(argv: list[str]) -> list[str]:
        flags.FLAGS.mark_as_parsed()
        return argv[1:]

    if isinstance(sys.stdout, io.TextIOWrapper):
        # Results hold the user's own names, which the locale may be unable to spell.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Importing Beam or TensorFlow, and tracing, make millions of objects that all stay alive.
    gc.set_threshold(20_000)
    app.run(command, flags_parser=leave_flags_to_command)
    raise AssertionError("app.run always exits")


def start_tensorflow() -> None:
    """Imports TensorFlow and sets it up for this machine, but for what the user has set."""
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        # TensorFlow leaves this off on some processors, though it speeds convolutions there too.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # Or the first process takes nearly all of every GPU's memory, and a sweep's others find none.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if "tensorflow" not in sys.modules and os.environ.get("TF_CPP_MIN_LOG_LEVEL", "0") != "0":
        _import_quietly()
    import tensorflow as tf

    if tf.config.get_visible_devices("GPU") and "TF_DETERMINISTIC_OPS" not in os.environ:
        # A GPU otherwise adds in any order and times its kernels to choose, so a resume differs.
        tf.config.experimental.enable_op_determinism()
        # With that, each write of a few rows would copy the whole table to the host and back. Ours
        # need no order, as a repeated id comes with the same row.
        os.environ.setdefault("TF_DISABLE_SCATTER_OP_DETERMINISM", "1")


def _import_quietly() -> None:
    """Some start-up chatter is written to the file descriptor before its level takes effect."""
    sys.stderr.flush()
    with tempfile.TemporaryFile() as sink:
        stderr = os.dup(2)
        os.dup2(sink.fileno(), 2)
        try:
            import tensorflow as tf

            tf.config.list_physical_devices()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
    tf.get_logger().setLevel(logging.ERROR)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return prefix + super().format(record)
