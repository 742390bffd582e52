"""The cache on disk. Whatever is missing from it, or damaged, is worked out again."""

from litefuse.cache.bulk import digest_in_pieces, read_whole
from litefuse.cache.folder import cache_folder, code_version, write_atomically
from litefuse.cache.shelf import BINARIES, PLANS, TUNING, Shelf, key_of

__all__ = [
    "BINARIES",
    "PLANS",
    "TUNING",
    "Shelf",
    "cache_folder",
    "code_version",
    "digest_in_pieces",
    "key_of",
    "read_whole",
    "write_atomically",
]
