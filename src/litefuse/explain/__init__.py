"""A report on how a model was compiled: gathered once, and shown as text, as data or as a page."""

from litefuse.explain.facts import Explanation
from litefuse.explain.gather import gather
from litefuse.explain.text import as_lines

__all__ = ["Explanation", "as_lines", "gather"]
