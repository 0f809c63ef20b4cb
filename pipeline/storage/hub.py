"""Finds the files of a pretrained model, in a folder or on the Hugging Face Hub."""

import importlib
import os
from types import ModuleType

SCHEME = "hf://"
#: Where Hugging Face's and Keras's formats keep a WordPiece vocabulary.
_VOCABULARIES = ("vocab.txt", "assets/tokenizer/vocabulary.txt")


class HubError(ValueError):
    """Gives the cause and the remedy for a model's missing file, but not the config's key."""


def require(module: str) -> ModuleType:
    """Imports a module that the `hub` extra installs."""
    try:
        return importlib.import_module(module)
    except (ImportError, AttributeError) as error:
        # keras-hub imports parts of Keras that are private, and that come and go.
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == module
        cause = "is not installed" if is_absent else f"fails to import ({first_line(error)})"
        raise HubError(
            f"a pretrained model needs {module}, which {cause}. Run: pip install 'fedbeam[hub]'"
        ) from None


def find(preset: str, name: str) -> str | None:
    """Returns the local path of a model's file, if there is one. The Hub's client caches it."""
    if not preset.startswith(SCHEME):
        return path if os.path.isfile(path := os.path.join(preset, name)) else None
    client, errors = require("huggingface_hub"), require("huggingface_hub.errors")
    try:
        return client.hf_hub_download(preset.removeprefix(SCHEME), name)
    except errors.EntryNotFoundError:  # Also if it is not in the cache, and the Hub is away.
        return None
    except Exception as error:  # The client lets those of its HTTP library through.
        raise HubError(
            f"cannot fetch {name} of {preset}: {first_line(error)}. Check the name and the network"
        ) from None


def vocabulary_file(given: str) -> str:
    """Returns the path of a model's vocabulary. Any other path stays as it is."""
    if not (given.startswith(SCHEME) or os.path.isdir(given)):
        return given
    for name in _VOCABULARIES:
        if path := find(given, name):
            return path
    network = ", and check the network" if given.startswith(SCHEME) else ""
    raise HubError(f"found no vocab.txt in {given}. Name a model such as BERT{network}")


def first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".:")
