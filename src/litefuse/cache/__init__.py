"""The cache on disk. Whatever is missing from it, or damaged, is worked out again."""

from litefuse.cache.folder import cache_folder, code_version, write_atomically
from litefuse.cache.shelf import BINARIES, PLANS, TUNING, Shelf, key_of

__all__ = [
    "BINARIES",
    "PLANS",
    "TUNING",
    "Shelf",
    "cache_folder",
    "code_version",
    "key_of",
    "write_atomically",
]
