"""Defines the `images` source: a root folder with one subfolder a class."""

import dataclasses
import glob
import itertools
import os
import unicodedata
from collections.abc import Iterator, Sequence

import pyarrow as pa

from pipeline import storage
from pipeline.errors import InputError, suggest
from pipeline.sources import kinds
from pipeline.sources.base import Column, Input, Rows
from pipeline.sources.cells import RowBuilder
from pipeline.sources.files import FileSource
from pipeline.sources.kinds import images, pixels

_KEY = "data.source.files"
_NAMES = ("image", "label")
_PIECE_FILES = 4096
#: Files that claim to be pictures. Those that cannot be read are rejected, not passed over.
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff"),
    *(".pbm", ".pgm", ".ppm", ".avif", ".heic", ".heif", ".jp2", ".jxl", ".svg", ".dcm"),
}
_SPLIT_FOLDERS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}


@dataclasses.dataclass(frozen=True)
class _ImagesPiece:
    """Refers to some files of `root`. Their names are in the file `listing`, parted by NULs."""

    root: str
    counts: range
    listing: str

    def names(self) -> list[str]:
        return os.fsdecode(storage.read(self.listing)).split("\0")


class ImagesSource(FileSource):
    """Reads the columns `image` and `label`. A root is one input, and an image file one row."""

    def inputs(self) -> list[Input]:
        by_split = self.files.items() if isinstance(self.files, dict) else [(None, self.files)]
        inputs: list[Input] = []
        seen: dict[str, str] = {}
        for split, patterns in by_split:
            key = f"{_KEY}.{split}" if split else _KEY
            for root in (root for pattern in patterns for root in _roots(pattern, key)):
                real = f"{os.path.realpath(root)}/"
                for other, path in seen.items():
                    if real.startswith(other) or other.startswith(real):
                        raise InputError(
                            f"{key}: {root} and {path} share their images. List each folder once."
                        )
                seen[real] = root
                inputs.append(Input(len(inputs), split, (root,)))
        return inputs

    def names(self, input: Input) -> list[str]:
        return list(_NAMES)

    def check(self, input: Input, columns: Sequence[Column]) -> None:
        for column in columns:
            if column.name not in _NAMES:
                raise InputError(
                    f"{column.key}: a folder of images has no column '{column.name}'. "
                    f"{suggest(column.name, _NAMES)}"
                )
            if (column.name == "image") != (column.kind in images.KINDS):
                raise InputError(f"{column.key}: 'image', and only 'image', is of type image.")
        (root,) = input.paths
        # The folders of the first image in each subfolder show how the tree is laid out.
        firsts: dict[str, list[str]] = {}
        for name in storage.listing(root):
            *folders, _ = name.split("/")
            if (top := "".join(folders[:1])) not in firsts and _is_image(root, name):
                firsts[top] = folders
        if not firsts:
            raise InputError(f"{root} holds no images. Name another folder in {_KEY}.")
        if any(column.name == "label" for column in columns):
            _check_classes(root, [folders for folders in firsts.values() if folders])

    def cut(self, input: Input, columns: Sequence[Column], scratch: str) -> Iterator[_ImagesPiece]:
        (root,) = input.paths
        names = (name for name in storage.listing(root) if _is_image(root, name))
        for start in itertools.count(0, _PIECE_FILES):
            if not (batch := list(itertools.islice(names, _PIECE_FILES))):
                return
            piece = _ImagesPiece(root, range(start, start + len(batch)), f"{scratch}files-{start}")
            storage.write(piece.listing, os.fsencode("\0".join(batch)))
            yield piece

    def read(self, piece: _ImagesPiece, columns: Sequence[Column]) -> Rows:
        names = piece.names()
        paths = pa.array([os.fsencode(f"{piece.root}/{name}") for name in names], pa.binary())
        # macOS spells the accents in a name apart from their letters.
        folders = (unicodedata.normalize("NFC", name.partition("/")[0]) for name in names)
        labels = [os.fsencode(f) if "/" in n else None for f, n in zip(folders, names, strict=True)]
        cells = {
            "image": pa.StructArray.from_arrays([paths], ["path"]),
            "label": pa.array(labels, pa.binary()),
        }
        rows = RowBuilder(len(names), kinds.Spelling())
        for column in columns:
            rows.add(column, cells[column.name])
        return rows.finish(lambda row: piece.counts[row] + 1, lambda row: names[row])

    def files_of(self, piece: _ImagesPiece) -> list[str]:
        return [f"{piece.root}/{name}" for name in piece.names()]


def _roots(pattern: str, key: str) -> list[str]:
    pattern = pattern.rstrip("/") or "/"
    if storage.is_folder(pattern):
        roots = [pattern]
    else:
        matches = sorted(glob.glob(pattern)) if storage.is_local(pattern) else []
        roots = [
            p for p in matches if os.path.isdir(p) and not storage.is_litter(os.path.basename(p))
        ]
        if not roots:
            cause = "is not a folder" if matches or storage.exists(pattern) else "does not exist"
            raise InputError(f"{key}: {pattern} {cause}. Name the folder that holds the classes.")
    for root in roots:
        if root != root.encode(errors="replace").decode():
            raise InputError(f"{root!a}: the folder's name is not UTF-8. Rename it.")
    return roots


def _is_image(root: str, name: str) -> bool:
    """Returns whether a file is an image, by its suffix or else by its first bytes."""
    if os.path.splitext(name)[1].lower() in _SUFFIXES:
        return True
    path = f"{root}/{name}"
    if storage.is_local(path) and not storage.is_file(path):
        return False
    try:
        with storage.open_binary(path) as file:
            pixels.own_shape(file)
    except pixels.Unreadable:
        return False
    return True


def _check_classes(root: str, firsts: list[list[str]]) -> None:
    """Refuses a root that is a level too low or too high, and would give wrong labels."""
    if not firsts:
        raise InputError(
            f"{root} has images, but no subfolders to name their classes. Name the folder above "
            f"it in {_KEY}, or drop data.label."
        )
    splits = [folders[0] for folders in firsts if folders[0].lower() in _SPLIT_FOLDERS]
    nested = any(len(folders) > 1 for folders in firsts)
    if len(splits) > 1 and (nested or len(splits) == len(firsts)):
        raise InputError(
            f"{root} holds the splits {', '.join(splits)}, not classes. Give {_KEY} by split, as "
            "in {train: FOLDER/train, test: FOLDER/test}."
        )
    if len(firsts) == 1 and nested:
        raise InputError(
            f"{root} has the single class '{firsts[0][0]}', with folders in it. If those are the "
            f"classes, name {root}/{firsts[0][0]} in {_KEY}."
        )
