"""Models that take frames of any size, and make their inputs from them on the device."""

from litefuse.frames.model import FrameModel

__all__ = ["FrameModel"]
