"""Traces roles, mbarriers, bulk copies and clusters. They need the capability `clusters`.

`cluster_ir` says what each statement means.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from litefuse.ir.sizes import Size
from litefuse.lang import cluster_ir as ir
from litefuse.lang.builder import Builder
from litefuse.lang.cluster_ir import Element
from litefuse.lang.expr import Expr, Offset, Operand
from litefuse.lang.ir import Buffer
from litefuse.lang.tensor_maps import Extent, Im2col, TensorMap
from litefuse.lang.tracer import Shared
from litefuse.lang.types import Type


def _emit(k: Builder, statement: ir.Concurrent) -> None:
    assert k.capabilities.clusters
    k.emit_for_subgroup(statement)
    k.forget_shared()


def _optional(k: Builder, operand: Operand | None) -> Expr | None:
    return None if operand is None else k.value(operand)


@contextmanager
def role(k: Builder, first: int, count: int, registers: int | None = None) -> Iterator[None]:
    with k.inside(ir.Role(first, count, registers)):
        yield


def uniform(k: Builder, index: Expr, below: int | None = None) -> Expr:
    """`below` is a bound that only the caller knows, as in a role."""
    result = k.pool.symbol(k.fresh("s"), Type.INDEX, index.low, index.high if below is None else below - 1)
    if not result.is_constant:
        _emit(k, ir.Broadcast(result, index))
    return result


def named_barrier(k: Builder, number: Operand, warps: int, waits: bool = True) -> None:
    _emit(k, ir.NamedBarrier(k.value(number), warps, waits))


def async_fence(k: Builder) -> None:
    _emit(k, ir.AsyncFence())


class Barriers:
    """An array of mbarriers. Declare it where all threads pass, before a group's or a cluster's barrier."""

    def __init__(self, k: Builder, count: int, arrivals: int) -> None:
        self._k, self._buffer = k, k.shared(np.uint64, count).buffer
        _emit(k, ir.InitBarriers(self._buffer, arrivals))

    def __getitem__(self, index: Operand) -> Element:
        return Element(self._buffer, self._k.value(index))

    def arrive(self, index: Operand, nbytes: Operand = 0, rank: Operand | None = None) -> None:
        k = self._k
        expected = None if k.value(nbytes) is k.pool.zero else k.value(nbytes)
        assert rank is None or expected is None
        _emit(k, ir.Arrive(self[index], expected, _optional(k, rank)))

    def wait(self, index: Operand, phase: Operand) -> None:
        _emit(self._k, ir.AwaitPhase(self[index], self._k.value(phase)))


class Cluster:
    """Makes each run of `size` groups a cluster, whose groups run at the same time. Set the grid first."""

    def __init__(self, k: Builder, size: int) -> None:
        assert size <= k.capabilities.clusters
        self._k, k.cluster = k, size
        self.rank = k.group % size

    def arrive(self, releases: bool = True) -> None:
        _emit(self._k, ir.ClusterArrive(releases))

    def wait(self) -> None:
        _emit(self._k, ir.ClusterWait())

    def barrier(self, releases: bool = True) -> None:
        self.arrive(releases)
        self.wait()

    def store(
        self,
        shared: Shared,
        index: Operand,
        rank: Operand,
        values: Sequence[Expr],
        barrier: Element | None = None,
    ) -> None:
        """Values of 4 bytes: into an fp16 array go pairs from `half2`, and into one of bytes, words."""
        k = self._k
        assert all(value.type is _register_type(shared) for value in values)
        _emit(k, ir.RemoteStore(Element(shared.buffer, k.value(index)), k.value(rank), list(values), barrier))

    def load(self, shared: Shared, index: Operand, rank: Operand, registers: int) -> list[Expr]:
        k = self._k
        results = [k.pool.symbol(k.fresh("r"), _register_type(shared)) for _ in range(registers)]
        _emit(k, ir.RemoteLoad(results, Element(shared.buffer, k.value(index)), k.value(rank)))
        return results


def _register_type(shared: Shared) -> Type:
    return {1: Type.U32, 2: Type.HALF2, 4: shared.buffer.register_type}[shared.buffer.dtype.itemsize]


def bulk_copy(
    k: Builder,
    shared: Shared,
    index: Operand,
    source: Element,
    count: int,
    barrier: Element,
    ranks: Operand | None = None,
) -> None:
    """Both places and the count are multiples of 16 bytes."""
    target = Element(shared.buffer, k.value(index))
    _emit(k, ir.BulkCopy(target, source, count, barrier, _optional(k, ranks)))


class Boxes:
    """A parameter that is copied box by box, through a `TensorMap`. Its sizes may be symbolic."""

    def __init__(
        self,
        k: Builder,
        tensor: Buffer,
        sizes: Sequence[int],
        strides: Sequence[int],
        box: Sequence[int],
        start: int = 0,
        im2col: Im2col | None = None,
    ) -> None:
        self._k, self._tensor, self._number = k, tensor, len(k.tensor_maps)
        extents = (tuple(map(self._extent, each)) for each in (sizes, strides))
        place = list(k.parameters.values()).index(tensor), tensor.dtype.itemsize, self._extent(start)
        k.tensor_maps.append(TensorMap(*place, next(extents), next(extents), tuple(box), im2col))

    def _extent(self, size: int) -> Extent:
        if not isinstance(size, Size | Offset):
            return Extent(int(size))
        symbol, factor = self._k.pool.uniform(size)
        return Extent(factor, list(self._k.pool.uniforms.values()).index(symbol))

    def load(
        self,
        corner: Sequence[Operand],
        shared: Shared,
        index: Operand,
        barrier: Element,
        offsets: Sequence[Operand] = (),
        ranks: Operand | None = None,
    ) -> None:
        """The index is a multiple of 128 bytes. The barrier counts the whole box, zeros included."""
        k = self._k
        ends = [k.value(x) for x in corner], Element(shared.buffer, k.value(index))
        moved = [k.value(x) for x in offsets]
        _emit(k, ir.TensorLoad(self._number, self._tensor, *ends, barrier, moved, _optional(k, ranks)))

    def store(self, corner: Sequence[Operand], shared: Shared, index: Operand) -> None:
        k = self._k
        ends = [k.value(x) for x in corner], Element(shared.buffer, k.value(index))
        _emit(k, ir.TensorStore(self._number, self._tensor, *ends))


def await_stores(k: Builder, pending: int) -> None:
    _emit(k, ir.AwaitStores(pending))
