"""Saves a model's outputs."""

import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from litefuse.errors import InputError
from litefuse.numeric import Array

ARRAY_SUFFIXES = (".npz", ".npy")


def check_destination(path: Path, output_count: int, sources: Sequence[Path]) -> None:
    if path.suffix == ".npy" and output_count != 1:
        raise InputError(f"the model has {output_count} outputs, so they need a .npz file, not {path}")
    if os.path.isdir(path):
        raise InputError(f"can't write {path}: it is a folder")
    if os.path.exists(path) and any(path.samefile(source) for source in sources):
        raise InputError(f"{path} is read by this command, and would be overwritten")


def save_outputs(path: Path, names: Sequence[str], arrays: Sequence[Array]) -> None:
    with replacing(path) as file:
        if path.suffix == ".npy":
            np.save(file, arrays[0])
            return
        # np.savez would take an output called `file` for its own argument.
        with zipfile.ZipFile(file, "w") as archive:
            for key, array in zip(archive_keys(names), arrays, strict=True):
                with new_member(archive, key) as member:
                    np.save(member, array)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns the system's errors into one line. Its cause is the system's error."""
    try:
        yield
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror or error}") from error


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes this name once it is complete. A failure leaves an older one as it was."""
    partial = path.with_name(f".litefuse-{os.getpid()}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def new_member(archive: zipfile.ZipFile, key: str) -> IO[bytes]:
    return archive.open(f"{key}.npy", "w", force_zip64=True)


def archive_keys(names: Sequence[str], taken: Sequence[str] = ()) -> list[str]:
    """The outputs' own names, if they all can name a member of an archive."""
    if len({*names, *taken}) < len(names) + len(taken) or not all(map(_is_safe_in_archive, names)):
        return [f"output_{number}" for number in range(len(names))]
    return list(names)


def _is_safe_in_archive(name: str) -> bool:
    return name.isprintable() and len(name) < 1024 and not {"", ".."} & set(name.split("/"))
