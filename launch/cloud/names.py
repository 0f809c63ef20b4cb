"""Checks and derives the names of things in Google Cloud."""

import hashlib
import re

from pipeline.errors import InputError

_NAME = r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?"
_URL = r"gs://[a-z0-9][-_.a-z0-9]+[a-z0-9](/[^\r\n]*)?"


def check_name(flag: str, name: str) -> str:
    """Returns `name` if it is valid for a TPU or a Dataflow job."""
    if not re.fullmatch(_NAME, name):
        raise InputError(
            f"{flag}: {name!r} is not a valid name. Give up to 63 lower-case letters, digits and "
            "hyphens, with a letter first and no hyphen last."
        )
    return name


def name_for(output: str) -> str:
    """Derives a name from `output` alone, so that the cloud refuses a second writer to it."""
    output = output.rstrip("/")
    words = re.findall("[a-z0-9]+", output.rpartition("/")[2].lower()[:30])
    return "-".join(["fedbeam", *words, hashlib.sha256(ascii(output).encode()).hexdigest()[:8]])


def check_folder(flag: str, url: str) -> str:
    """Returns `url` less any last slash, if it is a folder in Cloud Storage."""
    if not re.fullmatch(_URL, url):
        raise InputError(
            f"{flag}: the cloud's machines cannot reach {url!r}. Give a folder in Cloud Storage, "
            "as in gs://my-bucket/folder."
        )
    if special := re.search(r"[][*?#]", url):
        raise InputError(
            f"{flag}: Cloud Storage's tools read the {special[0]} in {url} as a pattern or a "
            "version. Choose a name without it."
        )
    return url.rstrip("/")
