"""What `ResizeFrame` takes for frames of one layout. Of a frame on the host, that may be only some rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from litefuse._support.numeric import Array
from litefuse.frames.geometry import Resizer, fit_frame
from litefuse.images.pixels import Size
from litefuse.ir.ops.filters import Filter, table_of
from litefuse.ir.ops.frames import THIN, Layout
from litefuse.runtime.arrays import DeviceArray, Tensor

MOST_PICKED = 0.7
"""Of a frame's rows. Picking more takes longer than to send all."""


class Resizing:
    def __init__(
        self,
        frame: Tensor,
        layout: Layout,
        size: Size,
        fit: str,
        resizer: Resizer,
        to_device: Callable[[Array], Tensor],
    ) -> None:
        """The frame is one row of bytes. If it is on the device, the other inputs are put there too."""
        self._kind, self._layout = type(frame), layout
        across, down, placement = fit_frame((layout.width, layout.height), size, fit, resizer)
        is_thin, rows = layout.height > THIN * layout.width, _read_by(down)
        is_on_host = self._kind is not DeviceArray
        is_dense = layout.row_step == 3 * layout.width and frame.size == layout.height * layout.row_step
        self.picked: Callable[[Any], Any] = lambda frame: frame
        """What the device needs of such a frame. It holds until the next call."""
        if is_on_host and is_dense and 0 < len(rows) <= MOST_PICKED * layout.height:
            self.picked = _picker(rows, layout.row_step)
            layout = layout._replace(height=len(rows))
            down = down._replace(first=rows.searchsorted(down.first))
        arrays = *np.array([self._layout, layout], np.int32), table_of(across, down, is_thin), placement
        given: list[Tensor] = [x if is_on_host else to_device(x) for x in arrays]
        self.whole_layout, self.layout, self.filters, self.placement = given

    def suits(self, frame: Tensor, layout: Layout) -> bool:
        return layout == self._layout and type(frame) is self._kind


def _picker(rows: Array, row_bytes: int) -> Callable[[Array], Array]:
    """Runs of rows at even steps are a view. Others go into one array, which the runtime therefore pins."""
    run = int(np.count_nonzero(rows - np.arange(len(rows)) == rows[0]))
    count, step = len(rows) // run, int(rows[run % len(rows)] - rows[0])
    if np.array_equal(rows, (rows[0] + step * np.arange(count)[:, None] + np.arange(run)).ravel()):
        shape, start, strides = (count, run * row_bytes), int(rows[0]) * row_bytes, (step * row_bytes, 1)
        return lambda frame: np.ndarray(shape, frame.dtype, frame, start, strides)
    picked = np.empty((len(rows), row_bytes), np.uint8)
    return lambda frame: frame.reshape(-1, row_bytes).take(rows, 0, picked, "clip")


def _read_by(each: Filter) -> Array:
    taps = np.arange(len(each.weights))[:, None]
    return np.unique((each.first + taps)[taps < each.length])
