"""How a matmul's operands lie in shared memory, so that a warp reads them from all banks at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from litefuse._support.numeric import DType
from litefuse.kernels.gemm import matrices
from litefuse.kernels.gemm.pipeline import Chunk
from litefuse.lang import Builder, Expr
from litefuse.lang.ir import WARP, Lines


class Stages(ABC):
    """Stages of `lines` × `depth` elements, in chunks of 16 bytes."""

    padding = 0
    """Elements after each line."""

    def __init__(self, k: Builder, dtype: DType, stages: int, lines: int, depth: int) -> None:
        self._k, self._lines, self._depth, self._run = k, lines, depth, 16 // dtype.itemsize
        self.shared = k.shared(dtype, stages * lines * (depth + self.padding))

    @abstractmethod
    def index(self, stage: Expr, line: Expr, chunk: Expr) -> Expr: ...

    @abstractmethod
    def read(self, stage: Expr, line: Expr, count: int, chunk: Expr, depth: int) -> matrices.Lines:
        """A warp's operand: `count` fp16 lines from this one on, and `depth` of each from this chunk on."""

    def pieces(
        self, stage: Expr, turn: Expr, element: Callable[[Expr, Expr], Expr], is_transposed: bool = False
    ) -> list[Chunk]:
        """This thread's share of a stage, from elements by line and depth.

        Neighbouring threads take what lies side by side in memory, which is lines if they are transposed.
        """
        thread, chunks = self._k.thread, self._depth // self._run
        result = []
        for first in range(0, self._lines * chunks, thread.high + 1):
            line, chunk = divmod(thread + first, chunks)
            exists, line = line < self._lines, self._k.min(line, self._lines - 1)
            if is_transposed:
                chunk, line = divmod(self._k.min(thread + first, self._lines * chunks - 1), self._lines)
            start = turn * self._depth + chunk * self._run
            values = [element(line, start + i) for i in range(self._run)]
            result.append(Chunk(self.shared, self.index(stage, line, chunk), values, exists))
        return result


class SwizzledStages(Stages):
    """Each line's chunks are permuted across the banks."""

    def index(self, stage: Expr, line: Expr, chunk: Expr) -> Expr:
        chunks = min(8, self._depth // self._run)
        block, within = divmod(chunk, chunks)
        turn = line // (8 // chunks) % chunks
        if not self._k.capabilities.ldmatrix:  # vectors come from 2 or 4 lines at once, not 8
            turn = turn % 2 * (chunks // 2) + turn // 2 % 2 * (chunks // 4) + turn // 4
        turned = within ^ turn
        place = (block * self._lines + line) * chunks + turned
        return stage * (self._lines * self._depth) + place * self._run

    def read(self, stage: Expr, line: Expr, count: int, chunk: Expr, depth: int) -> matrices.Lines:
        k, (own, quarter) = self._k, divmod(self._k.thread % WARP, 4)
        later, inner = divmod(quarter * (depth // 4), self._run)
        starts = [self.index(stage, line + own + i, chunk + later) + inner for i in range(0, count, 8)]
        elements = [[k.load(self.shared.buffer, start + i) for i in range(depth // 4)] for start in starts]
        if self.shared.buffer.dtype.itemsize == 4:
            return elements
        return [list(map(k.half2, each[::2], each[1::2])) for each in elements]

    def lines(self, stage: Expr, line: Expr, chunk: Expr) -> Lines:
        """From this line on, which is a multiple of 8."""
        chunks = min(8, self._depth // self._run)
        block, within = divmod(chunk, chunks)
        place = (block * self._lines + line) * chunks + within
        start = stage * (self._lines * self._depth) + place * self._run
        return Lines(self.shared.buffer, start, line_bytes=16 * chunks)


class PaddedStages(Stages):
    """For cooperative matrices, whose lines must lie evenly apart."""

    padding = 2 * matrices.PADDING

    def index(self, stage: Expr, line: Expr, chunk: Expr) -> Expr:
        return (stage * self._lines + line) * (self._depth + self.padding) + chunk * self._run

    def read(self, stage: Expr, line: Expr, count: int, chunk: Expr, depth: int) -> matrices.Lines:
        start = self.index(stage, line, chunk)
        return matrices.SharedLines(self.shared, start, self._depth + self.padding, depth)
