"""What the families whose settings make a `Tiling` share."""

from abc import abstractmethod

from litefuse.kernels.candidate import Task
from litefuse.kernels.cost import Work, microseconds
from litefuse.kernels.fused.inverted.shapes import Layers, layers_of
from litefuse.kernels.fused.inverted.tiling import Tiling
from litefuse.kernels.search_space import SearchSpace


class TiledCandidate(SearchSpace):
    @abstractmethod
    def _tiling(self, layers: Layers) -> Tiling: ...

    def work(self, task: Task) -> Work:
        return self._tiling(layers_of(task)).work

    def code_size(self, task: Task) -> float:
        return self.work(task).code

    def _fits(self, tiling: Tiling, task: Task) -> bool:
        return tiling.fits(task.capabilities)

    def weigh(self, task: Task) -> tuple[bool, float]:
        tiling = self._tiling(layers_of(task))
        return self._fits(tiling, task), microseconds(self.name, tiling.work, task.capabilities)

    def microseconds(self, task: Task) -> float:
        return microseconds(self.name, self.work(task), task.capabilities)
