"""Scores a Ray Data dataset on many GPUs and machines. It needs the extra litefuse[ray]."""

import importlib.util

if importlib.util.find_spec("ray") is None:
    raise ModuleNotFoundError("litefuse.ray needs Ray: install the extra litefuse[ray]", name="ray")

from litefuse.ray.predictor import Predictor, predict

__all__ = ["Predictor", "predict"]
