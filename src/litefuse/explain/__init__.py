"""A report on how a model was compiled."""

from litefuse.explain.names import printable
from litefuse.explain.text import explain

__all__ = ["explain", "printable"]
