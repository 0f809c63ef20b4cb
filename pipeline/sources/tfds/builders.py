"""Finds a dataset in TFDS's catalogue, in a user's file or on disk, and has TFDS prepare it."""

import contextlib
import functools
import logging
import os
import sys
from typing import Any

from pipeline import storage
from pipeline.errors import InputError, suggest
from pipeline.plugins import user_code
from pipeline.plugins.registry import user_code_error

log = logging.getLogger("fedbeam")

INFO = "dataset_info.json"
_KEY = "data.source"
#: TFDS accepts a class that is called `Builder` only in a module whose name ends so.
_SUFFIX = "_dataset_builder"


def library() -> Any:
    """Returns TFDS, kept from asking Cloud Storage about every builder that it makes."""
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True  # It has no public switch.
    return tfds


def from_directory(directory: str) -> Any:
    """Returns a prepared dataset's builder. `directory` may be a folder above its only one."""
    if not storage.exists(f"{directory}/{INFO}"):
        infos = (path for path in storage.walk(directory) if os.path.basename(path) == INFO)
        # TFDS writes into `incomplete.*` first, and leaves that behind if it is killed.
        below = sorted(os.path.dirname(p) for p in infos if "incomplete" not in p[len(directory) :])
        if len(below) != 1:
            remedy = f"Choose from: {', '.join(below[:5])}." if below else "Check the path."
            raise InputError(f"{_KEY}.directory: {directory} has no {INFO}. {remedy}")
        (directory,) = below
    try:
        return library().builder_from_directory(directory)
    except Exception as error:
        raise _failure(f"{_KEY}.directory: TFDS cannot open {directory}", error) from error


def from_name(name: str, data_dir: str | None) -> Any:
    """Returns the builder that `name/config:version` or `file.py:Class/config` stands for."""
    tfds = library()
    path, is_file, rest = name.rpartition(".py:")
    if is_file:
        attribute, _, config = rest.partition("/")
        make = functools.partial(_user_class(f"{path}.py", attribute), config=config or None)
    else:
        make = functools.partial(tfds.builder, name)
    try:
        return make(data_dir=data_dir)
    except tfds.core.registered.DatasetNotFoundError:
        known = tfds.list_builders(with_community_datasets=False)
        remedy = suggest(name.partition("/")[0].partition(":")[0], known, most=5)
        raise InputError(
            f"{_KEY}.name: TFDS has no dataset '{name}'. {remedy} For your own: file.py:Class."
        ) from None
    except Exception as error:
        raise _failure(f"{_KEY}.name: TFDS cannot make '{name}'", error) from error


def prepare(builder: Any, manual_dir: str | None) -> None:
    """Runs the builder, which checks each file that it fetches against its checksums."""
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    if not sys.stderr.isatty():
        library().disable_progress_bar()
    download = library().download
    # A builder may use Beam, whose default runner would download a program.
    config = download.DownloadConfig(
        manual_dir=manual_dir, try_download_gcs=False, beam_runner=FnApiRunner()
    )
    log.info("TFDS is preparing %s", builder.data_dir)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            builder.download_and_prepare(download_config=config)
    except download.download_manager.NonMatchingChecksumError as error:
        cause = " ".join(str(error).partition("To debug")[0].split())
        raise InputError(
            f"{_KEY}.name: {cause}. Restore the file, or update the builder's checksums.tsv."
        ) from error
    except Exception as error:
        raise _failure(f"{_KEY}.name: TFDS cannot prepare '{builder.name}'", error) from error


def _user_class(path: str, attribute: str) -> Any:
    code = user_code.UserCode.read(path, f"{_KEY}.name")
    try:
        with library().core.registered.skip_registration():  # The catalogue may have the same name.
            module = user_code.execute(code, _SUFFIX)
    except Exception as error:
        raise user_code_error(error, path, f"{_KEY}.name") from error
    base = library().core.DatasetBuilder
    classes: dict[str, Any] = {
        n: v for n, v in vars(module).items() if isinstance(v, type) and issubclass(v, base)
    }
    if attribute not in classes:
        raise InputError(
            f"{_KEY}.name: {path} defines no builder '{attribute}'. {suggest(attribute, classes)}"
        )
    # TFDS takes the dataset's name and its files from the module, whose name here is made up.
    builder, file = classes[attribute], library().core.Path(path)
    if builder.__module__.startswith(user_code.PREFIX):
        builder.code_path, builder.pkg_dir_path = file, file.parent
    if builder.name.startswith(user_code.PREFIX):
        builder.name = file.stem.replace(".", "_").removesuffix(_SUFFIX)
    return builder


def _failure(what: str, error: Exception) -> InputError:
    cause = " ".join(str(error).split())[:1000].rstrip(".")
    return InputError(f"{what}: {type(error).__name__}: {cause}.")
