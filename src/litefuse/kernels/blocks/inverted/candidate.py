"""What the families whose settings make a `Tiling` share."""

from abc import abstractmethod

from litefuse.kernels.blocks.inverted.shapes import Layers, layers_of
from litefuse.kernels.blocks.inverted.tiling import Tiling
from litefuse.kernels.candidate import Candidate, Task
from litefuse.kernels.cost import Work, microseconds


class TiledCandidate(Candidate):
    @abstractmethod
    def _new_tiling(self, layers: Layers) -> Tiling: ...

    def _tiling(self, task: Task) -> Tiling:
        tilings: dict[Candidate, Tiling] = task.notes.setdefault(Tiling, {})
        if self not in tilings:
            tilings[self] = self._new_tiling(layers_of(task))
        return tilings[self]

    def work(self, task: Task) -> Work:
        return self._tiling(task).work

    def estimate(self, task: Task) -> float:
        return microseconds(self.name, self.work(task), task.capabilities)
