"""Find the images in folders, and the classes, splits and groups that the folders stand for."""

import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from oko_jax.data.labels import sort_names
from oko_jax.data.parts import Part, Parts, group_names
from oko_jax.errors import InputError
from oko_jax.wording import some

# HEIC cannot be decoded. It is listed so that it gives an error, not a smaller data set.
_IMAGE_SUFFIXES = tuple(
    f".{suffix}"
    for suffix in [
        "jpg",
        "jpeg",
        "jpe",
        "jfif",
        "png",
        "bmp",
        "gif",
        "tif",
        "tiff",
        "webp",
        "avif",
        "ppm",
        "pgm",
        "pbm",
        "heic",
        "heif",
    ]
)
_COMPANION_SUFFIXES = (".txt", ".md", ".csv", ".json", ".xml", ".db", ".ini", ".xmp", ".aae")
_SPLIT_FOLDERS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_IMAGE_SUFFIXES)


def walk_images(folder: Path) -> Iterator[str]:
    """The images at any depth, in order, as paths from `folder` with forward slashes."""
    skipped: list[str] = []

    def walk(path: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
        if (real := os.path.realpath(path)) in ancestors:
            return
        for entry in _visible(path):
            if entry.is_dir():
                yield from walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
            elif is_image_name(entry.name):
                yield prefix + entry.name
            elif not entry.name.lower().endswith(_COMPANION_SUFFIXES):
                skipped.append(prefix + entry.name)

    yield from walk(str(folder), "", frozenset())
    if skipped:
        warnings.warn(f"{folder}: left out, as not images: {some(skipped, 3)}", stacklevel=2)


def find_split_folders(root: Path) -> dict[str, Path]:
    """The train, validation and test folders; none if the folders are classes (a train is one)."""
    folders = {entry.name.lower(): Path(entry) for entry in _visible(root) if entry.is_dir()}
    splits = {
        split: folders[name]
        for split, names in _SPLIT_FOLDERS.items()
        for name in names
        if name in folders
    }
    has_classes = any(entry.is_dir() for folder in splits.values() for entry in _visible(folder))
    return splits if has_classes and (len(splits) > 1 or len(folders) == 1) else {}


def read_image_folder(root: Path) -> Parts:
    """Beside a test folder, val joins the training part; without one, val is the test part."""
    splits = find_split_folders(root)
    if not splits:
        return _read_classes(root, [root]), None
    test = splits.pop("test", None)
    if test and not any(entry.is_dir() for entry in _visible(test)):
        warnings.warn(f"{test} has no class folders, so it is not used", stacklevel=2)
        test = None
    test = test or splits.pop("validation", None)
    train = _read_classes(root, list(splits.values())) if splits else None
    return train, _read_classes(root, [test]) if test else None


def _visible(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        kept = [
            entry for entry in entries if not entry.name.startswith((".", "__MACOSX", "@eaDir"))
        ]
    return sorted(kept, key=lambda entry: entry.name)


def _read_classes(root: Path, folders: Sequence[Path]) -> Part:
    """The first folder declares the classes."""
    ids, labels, subfolders = [], [], []
    for folder in folders:
        prefix = "" if folder == root else f"{folder.name}/"
        images = [image.split("/") for image in walk_images(folder)]
        if loose := [parts[0] for parts in images if len(parts) == 1]:
            if len(loose) == len(images):
                raise InputError(f"{folder} has no class folders; give each class its own folder")
            warnings.warn(f"{folder}: left out, as in no class: {some(loose, 3)}", stacklevel=2)
        for parts in images:
            if len(parts) > 1:
                ids.append(prefix + "/".join(parts))
                labels.append(parts[0])
                subfolders.append(parts[1] if len(parts) > 2 else "")
    if not ids:
        raise InputError(f"{folders[0]} holds no images and no idx files")
    classes = sort_names(entry.name for entry in _visible(folders[0]) if entry.is_dir())
    # One name throughout, as in cat/images and dog/images, is a layout and not a group.
    groups = group_names(subfolders) if len(set(subfolders)) > 1 else None
    origin, base = " and ".join(map(str, folders)), f"{root.absolute()}{os.sep}"
    files = [base + name for name in ids]
    return Part(origin, files, np.array(labels), groups, np.array(ids, object), tuple(classes))
