"""Convolutions in a row, dense and depthwise, as one kernel on tensor cores."""
