"""Finds the images in a folder."""

import os
from dataclasses import dataclass, field

from PIL import Image

from litefuse.errors import InputError

SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".tga", ".jp2", ".j2k", ".qoi", ".avif", ".heic", ".heif", ".jxl"),
}
"""Such a file counts even if it can't be decoded, so that it is reported and not passed over."""
KNOWN_BY_CONTENTS = ("JPEG", "PNG", "WEBP")
"""Not TIFF, as which a camera's raw file would give its thumbnail."""


@dataclass
class Listing:
    names: list[str] = field(default_factory=list)
    """Of the images, from the folder on, with forward slashes, sorted."""
    hidden: int = 0
    """How many files and folders have a name that starts with a dot."""
    others: int = 0
    """How many files are no images."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """The subfolders that can't be listed, with the reason."""


def find_images(folder: str | os.PathLike[str]) -> Listing:
    """In its subfolders too. Links are followed, but for those back to a folder that holds them."""
    listing = Listing()
    waiting: list[tuple[str, tuple[str, ...]]] = [("", ())]
    while waiting:
        prefix, parents = waiting.pop()
        path = os.path.realpath(os.path.join(folder, prefix))
        if path in parents:
            continue
        try:
            waiting += [(name, (*parents, path)) for name in _scan(path, prefix, listing)]
        except OSError as error:
            reason = f"can't list {os.path.join(folder, prefix)}: {error.strerror}"
            if not prefix:
                raise InputError(reason) from None
            listing.unreadable[prefix] = reason
    listing.names.sort()
    return listing


def _scan(path: str, prefix: str, listing: Listing) -> list[str]:
    """Adds one folder's files to the listing, and returns its subfolders."""
    subfolders = []
    with os.scandir(path) as entries:
        for entry in entries:
            # A link may be broken or circular, on which only os.path's questions don't raise.
            is_link = entry.is_symlink()
            if entry.name.startswith("."):
                listing.hidden += 1
            elif os.path.isdir(entry) if is_link else entry.is_dir():
                subfolders.append(f"{prefix}{entry.name}/")
            elif _is_image(entry, os.path.isfile(entry) if is_link else entry.is_file()):
                listing.names.append(prefix + entry.name)
            else:
                listing.others += 1
    return subfolders


def _is_image(entry: os.DirEntry[str], is_file: bool) -> bool:
    if not is_file and os.path.exists(entry):  # reading a pipe or a device might never end
        return False
    if os.path.splitext(entry.name)[1].lower() in SUFFIXES:
        return True
    try:
        Image.open(entry.path, formats=KNOWN_BY_CONTENTS).close()
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
    return True
