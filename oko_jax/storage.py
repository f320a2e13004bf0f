"""Saving and loading: arrays and JSON with a format version, written atomically, never pickled."""

import errno
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from oko_jax import limits
from oko_jax.errors import InputError

PathLike = str | os.PathLike[str]
LOCK = ".lock"
_HEADER = "header.json"
NO_ROOM = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a hidden file name that replaces `path` only if the block completes."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{target} is a folder; give the name of a file")
    target.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".partial-{zlib.crc32(os.fsencode(target.name)):08x}-"
    for abandoned in target.parent.glob(f"{prefix}*"):  # by a writer of this file that was killed
        with suppress(OSError):
            abandoned.unlink()
    # The suffix is kept because NumPy and matplotlib choose a format by it.
    partial = target.with_name(f"{prefix}{uuid.uuid4().hex}{target.suffix}")
    try:
        yield partial
        if not partial.exists():
            raise InputError(f"another command began to write {target}")
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        if (cause := os.strerror(error.errno or 0)) not in NO_ROOM:
            raise
        raise no_room(target, cause) from error
    finally:
        partial.unlink(missing_ok=True)


def no_room(path: Path, cause: str) -> InputError:
    return InputError(f"cannot write {path}: {cause}. Make room, and run the command again")


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keep other commands out of `folder`. The lock goes with the process, however that ends."""
    import filelock

    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / LOCK).acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"another command is working in {folder}") from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):
                (folder / LOCK).unlink()
                folder.rmdir()  # only if nothing was written


def write_text(path: PathLike, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(path: PathLike, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, default=str) + "\n")


def write_npz(path: PathLike, arrays: Mapping[str, Any]) -> None:
    # `np.savez` takes the names as keywords, so it could not save an array called "file".
    with atomic_path(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_npz(path: PathLike) -> dict[str, np.ndarray]:
    with Path(path).open("rb") as file:
        arrays: dict[str, np.ndarray] = {}
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                assert archive.zip is not None
                size = sum(member.file_size for member in archive.zip.infolist())
                limits.check_loading(path, size, "use fewer rows")
                for name in archive.files:
                    arrays[name] = np.asarray(archive[name])
        except InputError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
            if "allow_pickle" in str(error):
                raise InputError(
                    f"{path}: the array {name!r} holds pickled Python objects, which are never "
                    "loaded; save it with .astype(str) or .astype(float)"
                ) from error
            raise InputError(f"{path} is not a readable .npz file: {error}") from error
    return arrays


def save_record(
    path: PathLike, kind: str, version: int, fields: Mapping[str, Any], arrays: Mapping[str, Any]
) -> None:
    """Write JSON `fields` and named `arrays` as one .npz file that says what it is."""
    header = json.dumps({"kind": kind, "version": version, "fields": fields})
    write_npz(path, {_HEADER: np.bytes_(header), **arrays})


def load_record(
    path: PathLike, kind: str, version: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Read the fields and arrays of `save_record`; `version` is the newest one understood."""
    arrays = read_npz(path)
    try:
        header = json.loads(arrays.pop(_HEADER).item())
        found, newer, fields = header["kind"], header["version"] > version, header["fields"]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a {kind} saved by oko_jax") from error
    if found != kind:
        raise InputError(f"{path} holds a {found}, not a {kind}")
    if newer:
        raise InputError(f"{path} was saved by a newer oko_jax; upgrade to open it")
    return fields, arrays
