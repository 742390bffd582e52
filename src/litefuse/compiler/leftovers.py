"""A compilation's graph is cyclic, so its weights linger until Python's collector makes a full pass.

The collector counts objects and not bytes, and would let gigabytes pile up first.
"""

import gc
import weakref

from litefuse.ir import Graph, Value

MOST_BYTES = 64 << 20

_constants: list[tuple[weakref.ref[Value], int]] = []
"""With their bytes. Most go with the first pass over the young objects."""


def note(graph: Graph) -> None:
    values = {value for node in graph.nodes for value in node.inputs}
    _constants.extend([(weakref.ref(x), x.data.nbytes) for x in values if x.data is not None])


def sweep() -> None:
    """Collect if much may be waiting, unless the program has turned the collector off."""
    _constants[:] = [each for each in _constants if each[0]()]
    if sum(nbytes for _, nbytes in _constants) > MOST_BYTES and gc.isenabled():
        _constants.clear()
        gc.collect()
