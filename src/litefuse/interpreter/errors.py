"""Errors of the types that programs written for LiteRT catch."""

from litefuse.errors import LitefuseError, ModelError


class RunError(LitefuseError, RuntimeError):
    """The model can't be prepared or run as it stands."""


class BadModelError(RunError, ModelError):
    """The file is at fault, which LiteRT finds only when it prepares or runs the model."""


class LibraryError(LitefuseError, OSError):
    """A delegate's library can't be loaded."""


class IndexTypeError(LitefuseError, TypeError):
    """A tensor's or a subgraph's number is no integer."""
